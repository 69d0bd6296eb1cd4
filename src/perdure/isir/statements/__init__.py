"""Reads Czech balance sheets (rozvaha) from PDF files. docs/statements.md has the method.

Each call works in a process of its own: PDFium is not thread-safe, and a broken file may crash
it or keep it busy for ever. So any thread may call, and the caller imports no imaging library.
"""

import os
import signal
import subprocess
import sys

import msgspec

from perdure.api.errors import InvalidArgument
from perdure.isir.statements.readings import (
    MAX_BYTES,
    MAX_PAGES,
    MAX_SECONDS,
    Accepted,
    NotABalanceSheet,
    ReaderFailed,
    Reading,
    Review,
)

__all__ = [
    "MAX_BYTES",
    "MAX_PAGES",
    "MAX_SECONDS",
    "Accepted",
    "NotABalanceSheet",
    "ReaderFailed",
    "Reading",
    "Review",
    "read_statement",
    "render_page",
]

_TOO_LARGE = f"The file is larger than {MAX_BYTES // 2**20} MiB."


def read_statement(pdf: bytes, *, timeout_seconds: float = MAX_SECONDS) -> Reading:
    """Find the balance sheet in a PDF and check it. Blocks, for about a second a scanned page.

    A file that is broken or past a limit goes to review. `ReaderFailed` is raised if Tesseract
    or its Czech data is missing, if anything crashes, or if time runs out.
    """
    if len(pdf) > MAX_BYTES:
        return Review(reason="too_large", detail=_TOO_LARGE)
    reading: Reading = msgspec.json.decode(_in_child(pdf, timeout_seconds), type=Reading)
    return reading


def render_page(pdf: bytes, page: int, *, timeout_seconds: float = 30) -> bytes:
    """A page as PNG. Pages count from 1, on through embedded files, as a reading's do.

    Blocks. Raises `InvalidArgument` if there is no such page to show, or else `ReaderFailed`.
    """
    if len(pdf) > MAX_BYTES:
        raise InvalidArgument(_TOO_LARGE)
    reply = _in_child(pdf, timeout_seconds, str(page))
    if not reply.startswith(b"\x89PNG"):
        raise InvalidArgument(msgspec.json.decode(reply, type=Review).detail)
    return reply


def _in_child(pdf: bytes, seconds: float, *arguments: str) -> bytes:
    with subprocess.Popen(
        [sys.executable, "-P", "-m", f"{__name__}.child", str(seconds), *arguments],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        env=os.environ | {"OMP_THREAD_LIMIT": "1", "OPENBLAS_NUM_THREADS": "1"},
        process_group=0,  # So that Tesseract can be ended with it.
    ) as child:
        try:
            reply, complaint = child.communicate(pdf, seconds)
        except subprocess.TimeoutExpired:
            raise ReaderFailed(f"The document was not read within {seconds:g} s.") from None
        finally:
            if child.returncode is None:
                os.killpg(child.pid, signal.SIGKILL)
    if child.returncode < 0:
        raise ReaderFailed(f"The PDF reader crashed: {signal.strsignal(-child.returncode)}.")
    if child.returncode:
        last_line = complaint.decode(errors="replace").strip().rpartition("\n")[2]
        raise ReaderFailed(f"The document could not be read. {last_line}")
    return reply
