"""A page as the reader sees it, whether it came from a text layer or from a scan."""

import unicodedata
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Phrase:
    """Words on one line with no wide gap or rule between them: a label, or an amount."""

    text: str
    left: float
    top: float
    right: float
    bottom: float

    @property
    def x(self) -> float:
        return (self.left + self.right) / 2

    @property
    def y(self) -> float:
        return (self.top + self.bottom) / 2

    @property
    def height(self) -> float:
        return self.bottom - self.top

    def is_level_with(self, other: Phrase) -> bool:
        return abs(self.y - other.y) < max(self.height, other.height) / 2


@dataclass(frozen=True)
class Sheet:
    page: int
    phrases: list[Phrase]
    look_again: Callable[[Sequence[Phrase], bool], list[list[str]]] | None = None
    """On a scan: several more readings of each phrase, as an amount (True) or as any text."""

    def readings(self, phrases: Sequence[Phrase], *, amounts: bool) -> list[list[str]]:
        if self.look_again is None:
            return [[phrase.text] for phrase in phrases]
        more = self.look_again(phrases, amounts)
        return [[phrase.text, *others] for phrase, others in zip(phrases, more, strict=True)]


def joined(phrases: Sequence[Phrase], between: str = " ") -> Phrase:
    return Phrase(
        between.join(phrase.text for phrase in phrases),
        min(phrase.left for phrase in phrases),
        min(phrase.top for phrase in phrases),
        max(phrase.right for phrase in phrases),
        max(phrase.bottom for phrase in phrases),
    )


def lines(phrases: Iterable[Phrase]) -> list[list[Phrase]]:
    """Top to bottom, and each left to right."""
    found: list[list[Phrase]] = []
    for phrase in sorted(phrases, key=lambda phrase: phrase.y):
        if found and phrase.is_level_with(found[-1][0]):
            found[-1].append(phrase)
        else:
            found.append([phrase])
    return [sorted(line, key=lambda phrase: phrase.left) for line in found]


def runs(phrases: Iterable[Phrase], near: Callable[[Phrase, Phrase], bool]) -> list[list[Phrase]]:
    """The lines, cut wherever a phrase is not `near` the one before it."""
    found: list[list[Phrase]] = []
    for line in lines(phrases):
        for before, phrase in zip([None, *line], line, strict=False):
            if before and near(before, phrase):
                found[-1].append(phrase)
            else:
                found.append([phrase])
    return found


def folded(text: str) -> str:
    """In lower case and without accents, which OCR and old printers lose."""
    letters = unicodedata.normalize("NFKD", text.lower())
    return "".join(letter for letter in letters if not unicodedata.combining(letter))
