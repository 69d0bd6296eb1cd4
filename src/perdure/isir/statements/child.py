"""The process that opens a PDF, given on standard input. Its arguments: SECONDS [PAGE]."""

import io
import math
import resource
import signal
import sys

import msgspec

from perdure.isir.statements.readings import MAX_MEMORY_BYTES, Doubt, ReaderFailed


def answer(pdf: bytes, page: int | None) -> bytes:
    try:
        import cv2

        from perdure.isir.statements.pdf import open_pages
        from perdure.isir.statements.reader import read_document
    except ModuleNotFoundError as error:
        raise ReaderFailed(f"{error}: install perdure[isir].") from None
    cv2.setNumThreads(0)  # One document, one core.
    if page is None:
        return msgspec.json.encode(read_document(pdf))
    pages = open_pages(pdf)
    if not 1 <= page <= len(pages):
        raise Doubt("incomplete", f"There is no page {page}: the document has {len(pages)}.")
    png = io.BytesIO()
    pages[page - 1].picture(dpi=150).save(png, "PNG")
    return png.getvalue()


def main(seconds: str, page: str | None = None) -> None:
    # The parent keeps the time, but may itself be killed.
    signal.alarm(math.ceil(float(seconds)) + 5)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    if sys.platform == "linux":  # macOS refuses this limit.
        resource.setrlimit(resource.RLIMIT_DATA, (MAX_MEMORY_BYTES, MAX_MEMORY_BYTES))
    try:
        reply = answer(sys.stdin.buffer.read(), None if page is None else int(page))
    except Doubt as doubt:
        reply = msgspec.json.encode(doubt.review)
    except ReaderFailed as error:
        sys.exit(str(error))
    sys.stdout.buffer.write(reply)


if __name__ == "__main__":
    main(*sys.argv[1:])
