"""Cleans the picture of a page, and finds where its phrases are. Sizes are for 300 dpi."""

import math
from dataclasses import dataclass

import cv2
import numpy as np
from cv2.typing import MatLike

from perdure.isir.statements.sheets import Phrase, joined, runs


@dataclass(frozen=True)
class Cleaned:
    grey: MatLike
    """Level, and black on white, with no shading or rules. It may be upside down."""
    boxes: list[Phrase]
    """As yet without their text."""

    def cut(self, box: Phrase, height: int, stretch: float = 1, weight: float = 1) -> MatLike:
        """A phrase on its own, `height` pixels tall. A `weight` above 1 thickens its strokes."""
        above, around = round(box.height * 0.22), round(box.height * 0.1)
        piece = self.grey[
            max(int(box.top) - above, 0) : int(box.bottom) + around,
            max(int(box.left) - around, 0) : int(box.right) + 2 * around,
        ]
        scale = height / box.height
        how = cv2.INTER_AREA if scale < 1 else cv2.INTER_CUBIC
        piece = cv2.resize(piece, None, fx=scale * stretch, fy=scale, interpolation=how)
        shades = (piece - piece.min()) / max(255 - int(piece.min()), 1)
        return np.pad((255 * shades**weight).astype(np.uint8), 12, constant_values=255)


def clean(picture: MatLike) -> Cleaned:
    grey = _without_shading(picture)
    if _runs_downwards(_ink(grey)):
        grey = cv2.rotate(grey, cv2.ROTATE_90_CLOCKWISE)
    grey = _levelled(grey)
    ink = _ink(grey)
    size = _letter_height(ink)
    faint = cv2.compare(grey, np.array([215.0]), cv2.CMP_LT)
    across = _long_strokes(faint, ink, round(size * 4), 1)
    down = _long_strokes(faint, ink, 1, round(size * 3))
    rules = cv2.dilate(cv2.max(across, down), np.ones((3, 3), np.uint8)) > 0
    grey[rules], ink[rules] = 255, 0
    return Cleaned(grey, _boxes(ink, down, size))


def _without_shading(picture: MatLike) -> MatLike:
    grey = cv2.GaussianBlur(picture, (0, 0), 0.8)
    dark = cv2.compare(cv2.medianBlur(grey[::4, ::4], 9), np.array([90.0]), cv2.CMP_LT)
    bands = cv2.morphologyEx(dark, cv2.MORPH_CLOSE, np.ones((1, 15), np.uint8))
    bands = cv2.morphologyEx(bands, cv2.MORPH_OPEN, np.ones((7, 75), np.uint8))
    white_on_dark = cv2.resize(bands, grey.shape[::-1], interpolation=cv2.INTER_NEAREST) > 0
    grey[white_on_dark] = 255 - grey[white_on_dark]
    paper = cv2.morphologyEx(cv2.blur(grey, (5, 5)), cv2.MORPH_CLOSE, np.ones((21, 21), np.uint8))
    return cv2.divide(grey, paper, scale=255)


def _ink(grey: MatLike) -> MatLike:
    threshold, _ = cv2.threshold(grey[::2, ::2], 0, 255, cv2.THRESH_OTSU)
    return cv2.compare(grey, np.array([min(threshold + 10, 205)]), cv2.CMP_LT)


def _blots(ink: MatLike) -> MatLike:
    """Left, top, width, height and area of each connected piece."""
    return cv2.connectedComponentsWithStats(ink)[2][1:]


def _letters(ink: MatLike) -> MatLike:
    blots = _blots(ink)
    sides = blots[:, 2:4]
    shorter, longer = sides.min(axis=1), sides.max(axis=1)
    return np.compress((shorter >= 6) & (longer >= 12) & (longer < 90), blots, axis=0)


def _letter_height(ink: MatLike) -> float:
    """That of a digit or a capital, in the page's usual type."""
    heights = _letters(ink)[:, 3]
    return float(np.percentile(heights, 75)) if len(heights) else 25.0


def _runs_downwards(ink: MatLike) -> bool:
    """Letters are nearer to those of their own line than to those of the next."""
    letters = np.zeros((ink.shape[0] // 2 + 1, ink.shape[1] // 2 + 1), np.uint8)
    for left, top, width, height, _ in _letters(ink) // 2:
        letters[top : top + height, left : left + width] = 255
    across, down = (
        cv2.connectedComponents(cv2.dilate(letters, np.ones(reach, np.uint8)))[0]
        for reach in [(1, 6), (6, 1)]
    )
    return down < across


def _levelled(grey: MatLike) -> MatLike:
    """Turned, by up to 8°, to where the ink gathers most sharply into lines."""
    ys, xs = np.nonzero(_ink(grey)[:, ::6])
    if not len(ys):
        return grey

    def sharpness(degrees: float) -> float:
        rows = np.rint(ys - xs * 6 * math.tan(math.radians(degrees))).astype(int)
        return float(np.square(np.bincount(rows - rows.min()), dtype=float).sum())

    rough = max(np.linspace(-8, 8, 41), key=sharpness)
    angle = float(max(rough + np.linspace(-0.3, 0.3, 21), key=sharpness))
    if abs(angle) < 0.05:
        return grey
    margin = round(max(grey.shape) * abs(math.sin(math.radians(angle))) / 2)
    grey = np.pad(grey, margin, constant_values=255)
    height, width = grey.shape
    turn = cv2.getRotationMatrix2D((width / 2, height / 2), angle, 1)
    return cv2.warpAffine(grey, turn, (width, height), flags=cv2.INTER_CUBIC, borderValue=[255])


def _long_strokes(faint: MatLike, ink: MatLike, width: int, height: int) -> MatLike:
    """Rules. A faint one counts only if it is thin: blurred words also run together faintly."""

    def opened(marks: MatLike, width: int, height: int) -> MatLike:
        return cv2.morphologyEx(marks, cv2.MORPH_OPEN, np.ones((height | 1, width | 1), np.uint8))

    long = opened(faint, width * 2 if height == 1 else 1, height)
    return cv2.max(opened(ink, width, height), cv2.subtract(long, opened(long, 11, 11)))


def _boxes(ink: MatLike, rules_down: MatLike, size: float) -> list[Phrase]:
    """Join up the middles of neighbouring letters, which keeps close lines apart."""
    marks = []
    middles = np.zeros_like(ink)
    for left, top, width, height, _ in _blots(ink):
        is_letter = size * 0.4 <= height <= size * 4 and width > 2
        is_dash = 2 <= height < size * 0.3 and max(height * 1.4, size * 0.2) <= width < size * 1.5
        is_scrap_of_rule = height > size * 1.45 and width < height / 6
        if (is_letter or is_dash) and not is_scrap_of_rule:
            marks.append((Phrase("", left, top, left + width, top + height), is_letter))
            middles[top + height // 4 : top + height - height // 4, left : left + width] = 255
    middles = cv2.morphologyEx(
        middles, cv2.MORPH_CLOSE, np.ones((1, int(size * 1.3) | 1), np.uint8)
    )
    _, owners = cv2.connectedComponents(cv2.subtract(middles, rules_down))
    groups: dict[int, list[tuple[Phrase, bool]]] = {}
    for mark, is_letter in marks:
        groups.setdefault(owners[int(mark.y), int(mark.x)], []).append((mark, is_letter))
    groups.pop(0, None)
    boxes = [
        joined([mark for mark, _ in group], "")
        for group in groups.values()
        if any(is_letter for _, is_letter in group)
    ]

    def spaced_out(before: Phrase, box: Phrase) -> bool:
        """Such as a date with a space, or a box, for each digit."""
        narrow = max(before.right - before.left, box.right - box.left) < box.height * 2.6
        single = min(before.right - before.left, box.right - box.left) < box.height
        ruled = rules_down[int(box.y), int(before.right) : int(box.left)].any()
        return narrow and single and not ruled and box.left - before.right < box.height * 2.5

    return [joined(run, "") for run in runs(boxes, spaced_out)]
