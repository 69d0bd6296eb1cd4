"""Reads the picture of a page."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from statistics import fmean

import cv2
import numpy as np
from PIL.Image import Image

from perdure.isir.statements import ocr
from perdure.isir.statements.pictures import Cleaned, clean
from perdure.isir.statements.readings import Doubt
from perdure.isir.statements.sheets import Phrase, Sheet

MAX_PHRASES = 1500  # The fullest page of the form has about 500.
_LEGIBLE = 55  # Tesseract's confidence. Text that is upside down gets about 35.
# Height in pixels, stretch and weight. They differ so as to make different mistakes:
# a bold 5 is taken for a 6 until it is made thin and wide, and faint print needs thickening.
_OTHER_LOOKS = [(24, 1.5, 0.5), (34, 1.25, 0.3), (32, 1.1, 1.5)]


def read_scan(picture: Image, page: int) -> Sheet:
    cleaned = clean(np.asarray(picture))
    if len(cleaned.boxes) > MAX_PHRASES:
        raise Doubt("illegible", "The page is too speckled or too crowded to be read.", page)
    sample = sorted(cleaned.boxes, key=lambda box: (box.left - box.right) / box.height)[:40:5]
    confidence = _confidence(cleaned, sample)
    if confidence < 75:
        turned = _upside_down(cleaned, sample)
        if (other := _confidence(turned, turned.boxes)) > confidence:
            cleaned, confidence = _upside_down(cleaned, cleaned.boxes), other
    made_out = confidence >= _LEGIBLE and len(cleaned.boxes) >= 5
    if not made_out and (len(cleaned.boxes) > 30 or _marked_share(picture) > 0.02):
        raise Doubt("illegible", "The page's text cannot be made out.", page)
    # Lines of prose are most of the cost of a long document, and no form has many.
    short = [box for box in cleaned.boxes if box.right - box.left < box.height * 32]
    boxes = short if len(cleaned.boxes) - len(short) > 12 else cleaned.boxes
    found = ocr.read_lines([cleaned.cut(box, 30) for box in boxes])
    phrases = [replace(box, text=line.text) for box, line in zip(boxes, found, strict=True)]
    return Sheet(page, phrases, partial(_look_again, cleaned))


def _marked_share(picture: Image) -> float:
    """How much of the page is not bare paper, however blurred or faint the marks."""
    coarse = np.asarray(picture.reduce(8))
    return float(np.mean(coarse < np.median(coarse) - 15))


def _confidence(cleaned: Cleaned, boxes: list[Phrase]) -> float:
    starts = [replace(box, right=min(box.right, box.left + box.height * 16)) for box in boxes]
    found = ocr.read_lines([cleaned.cut(box, 30) for box in starts])
    return fmean(line.confidence for line in found) if found else 100


def _upside_down(cleaned: Cleaned, boxes: list[Phrase]) -> Cleaned:
    height, width = cleaned.grey.shape
    turned = [
        Phrase("", width - box.right, height - box.bottom, width - box.left, height - box.top)
        for box in boxes
    ]
    return replace(cleaned, grey=cv2.rotate(cleaned.grey, cv2.ROTATE_180), boxes=turned)


def _look_again(cleaned: Cleaned, phrases: Sequence[Phrase], amounts: bool) -> list[list[str]]:
    pictures = [cleaned.cut(phrase, *look) for phrase in phrases for look in _OTHER_LOOKS]
    found = iter(ocr.read_lines(pictures, only="0123456789 -,.()" if amounts else ""))
    return [[next(found).text for _ in _OTHER_LOOKS] for _ in phrases]
