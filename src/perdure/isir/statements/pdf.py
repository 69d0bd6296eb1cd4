"""A PDF's pages, those of its embedded files included."""

import math
from dataclasses import dataclass

import pypdfium2 as pdfium
from PIL.Image import Image

from perdure.isir.statements.readings import MAX_PAGES, MAX_PIXELS, Doubt


@dataclass(frozen=True)
class Page:
    document: pdfium.PdfDocument
    index: int

    def picture(self, dpi: int) -> Image:
        page = self.document[self.index]
        scale = min(dpi / 72, math.sqrt(MAX_PIXELS / math.prod(page.get_size())))
        picture: Image = page.render(scale=scale, grayscale=True).to_pil()
        return picture


def open_pages(pdf: bytes) -> list[Page]:
    try:
        document = pdfium.PdfDocument(pdf)
    except pdfium.PdfiumError as error:
        raise Doubt("broken_pdf", f"The file cannot be opened as a PDF. {error}") from None
    if len(document) > MAX_PAGES:
        raise Doubt("too_large", f"The document has more than {MAX_PAGES} pages.")
    return [Page(document, index) for index in range(len(document))]
