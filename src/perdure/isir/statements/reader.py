"""Finds the balance sheet in a document."""

import io
import re
import subprocess

from perdure.isir.statements.pdf import open_pages
from perdure.isir.statements.readings import NotABalanceSheet, ReaderFailed, Reading, Review


def read_document(pdf: bytes) -> Reading:
    pages = open_pages(pdf)
    for number, page in enumerate(pages, 1):
        image = io.BytesIO()
        page.picture(dpi=300).save(image, "PPM")
        command = ["tesseract", "-", "-", "-l", "ces"]
        try:
            done = subprocess.run(command, input=image.getvalue(), capture_output=True, check=True)
        except (OSError, subprocess.CalledProcessError) as error:
            raise ReaderFailed(f"Tesseract, with Czech, is needed: {error}") from None
        if re.search(r"(?im)^rozvaha|(aktiva|pasiva) celkem", done.stdout.decode()):
            return Review(reason="illegible", detail="The figures were not read.", page=number)
    return NotABalanceSheet(pages=len(pages))
