"""An IČO, a birth number or a case number, as people type them.

No message here repeats what was typed, which may be a birth number.
"""

import re
import unicodedata
from datetime import date
from typing import Literal, NamedTuple

from perdure.api.errors import InvalidArgument

Kind = Literal["ico", "birth_number", "case"]

NAMES: dict[Kind, str] = {"ico": "IČO", "birth_number": "birth number", "case": "case number"}
MOST_CHARACTERS = 100
FIRST_YEAR = 2008

_FORMS: dict[Kind, str] = {
    "ico": "an IČO has up to 8 digits, as in 00001350",
    "birth_number": "a birth number has 6 digits and then 3 or 4, as in 000101/0009",
    "case": f"a case number ends in a year from {FIRST_YEAR} on, as in INS 123/2020",
}
_LABELS: dict[Kind, re.Pattern[str]] = {
    "ico": re.compile(r"I[ČC]O?[.:]*|CZ(?=\d{8}$)"),  # A company's tax number holds its IČO.
    "birth_number": re.compile(r"R\.?[ČC][.:]*"),
    # The court and the senate may come first. The number is unique in the country without them.
    "case": re.compile(r"(SP\.?ZN[.:]*|[ČC]\.?J[.:]*)?([A-Z]{4})?\d{0,3}INS[-_.:]?"),
}
# A document's reference adds its place in the file, as in INS 123/2020-A-12.
_CASE = re.compile(r"0*([1-9]\d{0,5})(?:[-/_]?(20\d\d)|/(\d\d))(?:-[A-P]\d*-\d+)?", re.ASCII)
_NOT_DIGITS = re.compile(r"[^0-9]+")
_BIRTH_NUMBER = re.compile(r"(\d{1,6})[-/](\d{3,4})", re.ASCII)


class Identifier(NamedTuple):
    kind: Kind
    # As the projections hold it: 00001350, 0001010009 or INS 123/2020.
    value: str

    @property
    def is_valid(self) -> bool:
        """Whether such a number can have been issued. The register holds some that cannot."""
        if self.kind == "ico":
            weighted = sum(int(digit) * (8 - place) for place, digit in enumerate(self.value[:7]))
            return (11 - weighted % 11) % 10 == int(self.value[7])
        return self.kind == "case" or _can_be_born(self.value)


def identify(typed: str, kind: Kind | None = None) -> Identifier:
    """Raises `InvalidArgument` unless the text has exactly one meaning."""
    if len(typed) > MOST_CHARACTERS:
        raise InvalidArgument(f"an identifier has at most {MOST_CHARACTERS} characters")
    text = _bare(typed)
    for labelled, label in _LABELS.items():
        if found := label.match(text):
            if kind not in (None, labelled):
                raise InvalidArgument(f"that is labelled as {NAMES[labelled]}: {_FORMS[kind]}")
            kind, text = labelled, text[found.end() :]
            break
    readings = _readings(text, kind) if kind else _unlabelled(text)
    if not readings:
        forms = _FORMS[kind] if kind else "; ".join(_FORMS.values())
        raise InvalidArgument(f"cannot read that identifier: {forms}")
    if len(readings) == 1:
        return readings[0]
    if readings[0].kind == readings[1].kind:
        raise InvalidArgument(
            "that is ambiguous: it is either a birth number from before 1954, or one from 2000 or"
            " later without its leading zero. Type six digits, the slash, and the rest"
        )
    raise InvalidArgument(
        f"that is ambiguous: it is either the {NAMES[readings[0].kind]}, or a birth number without"
        " its leading zeros. Say which, by putting IČO, RČ or INS before it"
    )


def registered_ico(text: str) -> str:
    """The register's clerks type these too."""
    digits = (text if text.isdigit() else _NOT_DIGITS.sub("", text)).lstrip("0")
    return digits and digits.zfill(8)


def registered_birth_number(text: str) -> str:
    return _NOT_DIGITS.sub("", text)


def _bare(typed: str) -> str:
    """Without spaces of any width or invisible marks, and with plain digits and dashes."""
    kept = []
    for character in unicodedata.normalize("NFKC", typed).upper():
        category = unicodedata.category(character)
        if not character.isspace() and category != "Cf":
            kept.append("-" if category == "Pd" else character)
    return "".join(kept).strip("'\"")  # Spreadsheets keep leading zeros with an apostrophe.


def _unlabelled(text: str) -> list[Identifier]:
    born = _readings(text, "birth_number")
    head = re.split("[-/]", text)[0]
    if len(head) == 6 < len(text) or (head == text and len(text) > 8):
        return born
    others = _readings(text, "ico" if head == text else "case")
    if others and text.startswith("0"):  # Zeros are dropped all together, or not at all.
        return others
    return others + [each for each in born if each.is_valid] if others else born


def _readings(text: str, kind: Kind) -> list[Identifier]:
    is_number = text.isascii() and text.isdigit()
    values = []
    if kind == "case":
        found = _CASE.fullmatch(text)
        if found and (year := int(found[2] or f"20{found[3]}")) >= FIRST_YEAR:
            values = [f"INS {found[1]}/{year}"]
    elif kind == "ico":
        if is_number and 0 < len(text.lstrip("0")) <= 8:
            values = [registered_ico(text)]
    elif found := _BIRTH_NUMBER.fullmatch(text):
        values = [found[1].zfill(6) + found[2]]
    elif is_number and len(text) == 9:
        values = [each for each in (text, f"0{text}") if _can_be_born(each)] or [text]
    elif is_number and len(text) <= 10:
        values = [text.zfill(10)]
    return [Identifier(kind, value) for value in values]


def _can_be_born(digits: str) -> bool:
    """Numbers have had ten digits, the last a check digit, since 1954."""
    year, month, day = (int(digits[at : at + 2]) for at in (0, 2, 4))
    month %= 50  # A woman's has 50 added.
    if len(digits) == 10:
        if int(digits[:9]) % 11 % 10 != int(digits[9]):
            return False
        year += 100 if year < 54 else 0
        month -= 20 if month > 20 and year >= 104 else 0  # For days whose numbers ran out.
    elif year >= 54:
        return False
    try:
        date(1900 + year, month, day)
    except ValueError:
        return False
    return True
