"""Tesseract, asked only to read single lines: it makes little sense of a table by itself."""

import io
import subprocess
from collections.abc import Sequence
from typing import NamedTuple

from cv2.typing import MatLike
from PIL import Image

from perdure.isir.statements.readings import ReaderFailed

_INSTALL = "Install Tesseract with Czech (on Debian: tesseract-ocr and tesseract-ocr-ces)."


class Line(NamedTuple):
    text: str
    confidence: float  # From 0 to 100.


def read_lines(pictures: Sequence[MatLike], *, only: str = "") -> list[Line]:
    """Read each picture as one line, all in one run. `only` names the characters allowed."""
    if not pictures:
        return []
    first, *rest = map(Image.fromarray, pictures)
    tiff = io.BytesIO()
    first.save(tiff, "TIFF", save_all=True, append_images=rest)
    settings = ["tessedit_create_tsv=1", "tessedit_do_invert=0", f"tessedit_char_whitelist={only}"]
    command = ["tesseract", "-", "-", "-l", "ces", "--psm", "7", "--dpi", "300"]
    command += [word for setting in settings for word in ("-c", setting)]
    words: dict[int, list[Line]] = {}
    for record in _run(command, tiff.getvalue()).split("\n")[1:-1]:
        _, page, *_, confidence, text = record.split("\t")
        found = words.setdefault(int(page), [])
        if text.strip():
            found.append(Line(text, float(confidence)))
    if len(words) != len(pictures):
        raise ReaderFailed(f"Tesseract answered for {len(words)} of {len(pictures)} lines.")
    return [
        Line(
            " ".join(word.text for word in line),
            sum(word.confidence for word in line) / max(len(line), 1),
        )
        for line in words.values()
    ]


def _run(command: list[str], tiff: bytes) -> str:
    try:
        done = subprocess.run(command, input=tiff, capture_output=True)
    except OSError as error:
        raise ReaderFailed(f"Tesseract cannot be run: {error.strerror}. {_INSTALL}") from None
    if b"Failed loading language" in done.stderr:
        raise ReaderFailed(f"Tesseract has no Czech language data. {_INSTALL}")
    if done.returncode:
        complaint = " ".join(done.stderr.decode(errors="replace").split())[-200:]
        raise ReaderFailed(f"Tesseract failed with status {done.returncode}. {complaint}")
    return done.stdout.decode()
