"""A PDF's pages, those of its embedded files included: as pictures, and as text."""

import math
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

import pypdfium2 as pdfium
import pypdfium2.raw as raw
from PIL.Image import Image

from perdure.isir.statements.readings import MAX_BYTES, MAX_PAGES, MAX_PIXELS, Doubt
from perdure.isir.statements.sheets import Phrase, folded, joined, runs

_MAX_NESTING = 3
_MAX_CHARACTERS = 30_000  # Of one page's text layer.
# Any page of Czech has some of these, unless its fonts turn the text into nonsense.
_COMMON_WORDS = re.compile(
    r"\b(ze|se|na|pro|dne|nebo|podle|soud\w*|dluzn\w+|celkem|obdobi|\w+(eni|ych|ost|eho))\b"
)


@dataclass(frozen=True)
class Text:
    phrases: list[Phrase]
    is_all: bool
    """Whether it is legible, and the page has nothing else that could be writing."""


@dataclass(frozen=True)
class Page:
    document: pdfium.PdfDocument
    index: int

    def picture(self, dpi: int) -> Image:
        page = self._load()
        scale = min(dpi / 72, math.sqrt(MAX_PIXELS / math.prod(page.get_size())))
        picture: Image = page.render(scale=scale, grayscale=True).to_pil()
        return picture

    def text(self) -> Text:
        """Leaves out the text that a scanner hides behind its picture: that is unchecked OCR."""
        page = self._load()
        pictured, curves, has_text = 0.0, 0, False
        for item in page.get_objects():
            if item.type == raw.FPDF_PAGEOBJ_TEXT:
                has_text = True
                if raw.FPDFTextObj_GetTextRenderMode(item) == raw.FPDF_TEXTRENDERMODE_INVISIBLE:
                    return Text([], is_all=False)
            elif item.type == raw.FPDF_PAGEOBJ_IMAGE:
                left, bottom, right, top = item.get_bounds()
                share = (right - left) * (top - bottom) / math.prod(page.get_size())
                if has_text and share > 0.8:
                    return Text([], is_all=False)
                # Within a form, bounds are in the form's own units.
                pictured += share if item.level == 0 else math.prod(item.get_px_size()) / 2e6
            elif item.type == raw.FPDF_PAGEOBJ_PATH and (n := raw.FPDFPath_CountSegments(item)) > 9:
                curves += n  # Letters may be drawn as outlines.
        phrases = _phrases(page.get_textpage())
        words = folded(" ".join(phrase.text for phrase in phrases))
        legible = len(_COMMON_WORDS.findall(words)) >= max(len(words) / 150, 1)
        return Text(phrases, is_all=legible and pictured < 0.1 and curves < 2000)

    def _load(self) -> pdfium.PdfPage:
        try:
            return self.document[self.index]
        except pdfium.PdfiumError:
            raise Doubt("broken_pdf", "One of the document's pages cannot be opened.") from None


def open_pages(pdf: bytes) -> list[Page]:
    """The file's own pages, and then those of each PDF in it."""
    pages: list[Page] = []
    files, room = [(pdf, 0)], MAX_BYTES
    while files:
        data, depth = files.pop(0)
        document = _open(data, "An embedded file" if depth else "The file")
        if len(pages) + len(document) > MAX_PAGES:
            raise Doubt("too_large", f"The document has more than {MAX_PAGES} pages.")
        pages += [Page(document, index) for index in range(len(document))]
        for embedded in _embedded_pdfs(document):
            room -= len(embedded)
            if room < 0 or depth == _MAX_NESTING:
                raise Doubt("too_large", "The embedded files are too large, or nested too deep.")
            files.append((embedded, depth + 1))
    return pages


def _open(data: bytes, what: str) -> pdfium.PdfDocument:
    try:
        document = pdfium.PdfDocument(data)
    except pdfium.PdfiumError as error:
        raise Doubt("broken_pdf", f"{what} cannot be opened as a PDF. {error}") from None
    if document.get_formtype() == raw.FORMTYPE_XFA_FULL:
        raise Doubt("illegible", f"{what} is an XFA form, whose pages only Adobe Reader shows.")
    if document.get_formtype() == raw.FORMTYPE_ACRO_FORM:
        document.init_forms()
    return document


def _embedded_pdfs(document: pdfium.PdfDocument) -> Iterator[bytes]:
    for index in range(document.count_attachments()):
        try:
            attachment = document.get_attachment(index)
            data = bytes(attachment.get_data())
        except pdfium.PdfiumError:
            raise Doubt("broken_pdf", "An embedded file cannot be taken out.") from None
        if b"%PDF" in data[:1024] or attachment.get_name().lower().endswith(".pdf"):
            yield data


def _phrases(text: pdfium.PdfTextPage) -> list[Phrase]:
    """Turned so that most of the text is upright. What runs another way is a stamp or a margin."""
    indexes = range(min(text.count_chars(), _MAX_CHARACTERS))
    turns = [round(raw.FPDFText_GetCharAngle(text, i) / (math.pi / 18)) % 36 for i in indexes]
    usual = Counter(turns).most_common(1)[0][0] if turns else 0
    upright = complex(math.cos(usual * math.pi / 18), math.sin(usual * math.pi / 18))
    letters = []
    for index in indexes:
        letter = chr(min(raw.FPDFText_GetUnicode(text, index), 0xD7FF))
        if turns[index] == usual and not re.match(r"[\s|\u2500-\u257f]", letter):
            left, bottom, right, top = text.get_charbox(index, loose=True)
            one, other = complex(left, bottom) * upright, complex(right, top) * upright
            xs, ys = sorted([one.real, other.real]), sorted([-one.imag, -other.imag])
            letters.append(Phrase(letter.replace("\x02", "-"), xs[0], ys[0], xs[1], ys[1]))
    words = [joined(run, "") for run in runs(letters, lambda a, b: _gap(a, b) < 0.13)]
    return [joined(run) for run in runs(words, _are_one_phrase)]


def _gap(before: Phrase, after: Phrase) -> float:
    return (after.left - before.right) / max(before.height, 0.1)


def _are_one_phrase(before: Phrase, word: Phrase) -> bool:
    """Amounts in neighbouring columns can be little further apart than their own thousands."""
    gap = _gap(before, word)
    letter = (before.right - before.left) / len(before.text) / max(before.height, 0.1)
    is_typewriter_space = abs(gap - letter) < 0.02
    return is_typewriter_space or gap < (0.38 if before.text[-1].isdigit() else 0.6)
