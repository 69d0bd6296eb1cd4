"""The date and the unit. No sum checks these, so every reading of them must agree."""

import datetime
import math
import re
from collections.abc import Callable, Iterator

from perdure.isir.statements.readings import Doubt, Reason
from perdure.isir.statements.sheets import Phrase, Sheet, folded, joined, lines, runs

_MONTHS = [
    *("ledn", "unor", "brezn", "dubn", "kvetn", "cervn"),
    *("cervenc", "srpn", "zar", "rijn", "listopad", "prosinc"),
]
_DATE = re.compile(
    r"(?<!\d)(?P<day>\d ?\d?)(?:[.,/ ]+(?P<month>\d ?\d?)[.,/ ]+"
    rf"|[., ]*(?P<name>{'|'.join(_MONTHS)})[aeiu] ?)(?P<year>(?:2 ?0|1 ?9) ?\d ?\d)(?!\d)"
)
_AS_AT = re.compile(
    r"(\b(k|ke ?dni|k ?datu|do|az|rozvahovy den|rozvahovemu dni|\w*koncici\w*|rozvaha|rozsahu)"
    r"|datum (ucetni )?zaverky|\d{4} ?[-\u2013])\W*$"
)
_OTHER_DATE = re.compile(r"sestav|tisk|tisten|zapsan|zneni|platn|minul|predch|vyhotov|schval")
_COLUMN_HEADING = re.compile(r"oznac|a ?k ?t ?i ?v ?a$|brutto|korekce|netto|stav k")
_IN = r"\b(?:v ?(?:celych ?)?|celych ?)"
_CROWNS = r"(?:kc|czk|korun)"
_UNITS = {
    1: rf"({_IN}|jednotk[ay]\W+(1 )?){_CROWNS}(?!\W*(tis|mil|000))",
    1000: rf"{_IN}tis(ic|\b|kc)|(?<![\d ]) ?\b(tis\w*\W*|t){_CROWNS}|(\bv|:) ?1 ?000 ?{_CROWNS}",
    1_000_000: rf"{_IN}mil(ion|\b|kc)|(?<![\d ]) ?\bmil\w*\W*{_CROWNS}",
}
_FOREIGN = re.compile(r"(\bv|mena|\btis\w*|\bmil\w*|celych)\W+(t?eur(o|ech)?\b|usd|gbp|dolar)|€")


def statement_date(sheet: Sheet, heading: list[Phrase]) -> datetime.date:
    """The day that the balance is struck at, which need not be the only date up there."""
    table_top = min(
        (phrase.top for phrase in heading if _COLUMN_HEADING.match(folded(phrase.text))),
        default=math.inf,
    )
    places = []
    for line in lines(heading):
        dated = list(_dates(line))
        cued = [place for place in dated if _is_as_at(place, heading)]
        if line[0].bottom > table_top:
            # Over the columns, one date by itself could as well be the prior period's.
            cued = dated if len(dated) > 1 else []
        if cued:
            places.append(max(cued, key=lambda place: date_in(place.text) or datetime.date.min))
    date = _agreed(sheet, places, date_in, "date_uncertain", "date")
    if date > datetime.date.today():
        raise Doubt("date_uncertain", f"The date reads as {date}, which is to come.", sheet.page)
    return date


def statement_unit(sheet: Sheet, heading: list[Phrase]) -> int:
    """In crowns."""
    close = runs(heading, lambda before, phrase: phrase.left - before.right < phrase.height * 1.5)
    phrases = [joined(run) for run in close]
    if any(_FOREIGN.search(folded(phrase.text)) for phrase in phrases):
        raise Doubt("unit_uncertain", "The amounts are not in Czech crowns.", sheet.page)
    places = [phrase for phrase in phrases if _units_in(phrase.text)]
    if any(len(_units_in(place.text)) > 1 for place in places):
        raise Doubt("unit_uncertain", "The heading names more than one unit.", sheet.page)
    return _agreed(
        sheet, places, lambda text: min(_units_in(text), default=None), "unit_uncertain", "unit"
    )


def date_in(text: str) -> datetime.date | None:
    """The last one, if there are several."""
    found = list(_DATE.finditer(_day_first(text)))
    if not found:
        return None
    day, month, name, year = (part.replace(" ", "") for part in found[-1].groups(""))
    try:
        return datetime.date(int(year), int(month or _MONTHS.index(name) + 1), int(day))
    except ValueError:
        return None


def _day_first(text: str) -> str:
    return re.sub(r"\b(20\d\d)-(\d\d)-(\d\d)\b", r"\3.\2.\1", folded(text))


def _units_in(text: str) -> list[int]:
    return [unit for unit, pattern in _UNITS.items() if re.search(pattern, folded(text))]


def _dates(line: list[Phrase]) -> Iterator[Phrase]:
    """Each shortest stretch of the line that holds a date."""
    start = 0
    for end in range(1, len(line) + 1):
        stretches = (joined(line[first:end]) for first in range(end - 1, start - 1, -1))
        if place := next((each for each in stretches if date_in(each.text)), None):
            yield place
            start = end


def _is_as_at(place: Phrase, heading: list[Phrase]) -> bool:
    """Judged by the words before the date: in its phrase, or else to its left, or else above."""
    text = _day_first(place.text)
    words = text[: list(_DATE.finditer(text))[-1].start()]
    left = [
        phrase
        for phrase in heading
        if 0 <= place.left - phrase.right < place.height * 12
        and abs(phrase.y - place.y) < place.height
    ]
    over = [
        phrase
        for phrase in heading
        if 0 < place.y - phrase.bottom < place.height * 4
        and phrase.left < place.right
        and place.left < phrase.right
    ]
    beside = folded(max(left, key=lambda phrase: phrase.right).text) if left else ""
    above = folded(max(over, key=lambda phrase: phrase.y).text) if over else ""
    if re.search("[a-z]{3}", words):
        context = words
    elif words.strip() or beside:
        context = f"{beside} {words}"
    else:
        context = above
    if _OTHER_DATE.search(context[-40:]):
        return False
    return bool(_AS_AT.search(context))


def _agreed[T](
    sheet: Sheet, places: list[Phrase], parse: Callable[[str], T | None], reason: Reason, what: str
) -> T:
    readings = [list(map(parse, texts)) for texts in sheet.readings(places, amounts=False)]
    values = {value for place in readings for value in place if value is not None}
    if len(values) > 1:
        both = " and as ".join(sorted(map(str, values)))
        raise Doubt(reason, f"The {what} reads both as {both}.", sheet.page)
    if not any(place.count(None) <= 1 for place in readings):
        raise Doubt(reason, f"The heading has no {what} that can be read for certain.", sheet.page)
    return values.pop()
