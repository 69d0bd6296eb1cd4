"""Decides which column is which: by their headings, or else by the order that the form sets."""

import re
from difflib import get_close_matches
from itertools import pairwise
from typing import NamedTuple

from perdure.isir.statements.form import amount
from perdure.isir.statements.heading import date_in
from perdure.isir.statements.readings import Doubt
from perdure.isir.statements.sheets import Phrase, folded, lines
from perdure.isir.statements.tables import Row, Table


class Span(NamedTuple):
    """Where the right edges of a column's amounts fall."""

    left: float
    right: float

    def cell(self, row: Row) -> Phrase | None:
        inside = [cell for cell in row.cells if self.left <= cell.right <= self.right]
        return max(inside, key=lambda cell: cell.right - cell.left, default=None)


class Columns(NamedTuple):
    """Those of the current period."""

    net: Span
    gross: Span | None = None
    correction: Span | None = None


def columns_of(tables: list[Table], *, assets: bool) -> list[Columns]:
    """One for each page of a side. A page that gives no clue is like the one before."""
    found: list[Columns] = []
    for table in tables:
        columns = _of_assets(table) if assets else _of_liabilities(table)
        if not (columns or found):
            side = "assets" if assets else "liabilities"
            detail = f"Which column has the current period's {side} is not certain."
            raise Doubt("column_uncertain", detail, table.sheet.page)
        found.append(columns or found[-1])
    return found


def shows_gross(table: Table) -> bool:
    return bool(_headed(table, "brutto")) or len(_filled_columns(table)) == 4


def _of_assets(table: Table) -> Columns | None:
    current, prior = _periods(table)
    corrections = _headed(table, "korekce")
    if prior and corrections:
        # The prior period may have its own three columns, and be all that is left of the page.
        corrections = [
            each
            for each in corrections
            if abs(each.x - prior.x) > (abs(each.x - current.x) if current else each.height * 6)
        ]
        if not corrections:
            return None
    spans = _filled_columns(table)
    if len(spans) == 4:
        gross, correction, net = spans[1:] if _is_reversed(current, prior) else spans[:3]
        if all(gross.right - each.height < each.x < net.left for each in corrections):
            return Columns(net, gross, correction)
    if len(corrections) == 1 and (columns := _around(corrections[0], table)):
        return columns
    return _under(current, prior) if current and len(spans) <= 2 else None


def _around(correction: Phrase, table: Table) -> Columns | None:
    """By the headings alone, since a column may be wholly blank."""
    before = [each.x for each in _headed(table, "brutto") if each.x < correction.x]
    if not before:
        return None
    pitch = correction.x - before[-1]
    after = [each.x for each in _headed(table, "netto") if 0 < each.x - correction.x < pitch * 1.6]
    net = after[0] if after else correction.x + pitch
    return Columns(
        Span(net, net + pitch * 0.9), Span(before[-1], correction.x), Span(correction.x, net)
    )


def _is_reversed(current: Phrase | None, prior: Phrase | None) -> bool:
    return bool(current and prior and prior.x < current.x)


def _of_liabilities(table: Table) -> Columns | None:
    current, prior = _periods(table)
    spans = _filled_columns(table)
    if len(spans) == 2:
        return Columns(spans[1 if _is_reversed(current, prior) else 0])
    if current:
        return _under(current, prior)
    is_alone = len(spans) == 1 and not (prior and spans[0].right > prior.x)
    return Columns(spans[0]) if is_alone else None


def _under(current: Phrase, prior: Phrase | None) -> Columns:
    pitch = abs(prior.x - current.x) if prior else current.height * 10
    return Columns(Span(current.x, current.x + pitch * 0.9))


def _headed(table: Table, word: str) -> list[Phrase]:
    def is_it(text: str) -> bool:
        words = re.findall("[a-z]+", folded(text))
        return len(words) <= 3 and bool(get_close_matches(word, words, cutoff=0.8))

    return sorted((each for each in table.above if is_it(each.text)), key=lambda each: each.x)


def _periods(table: Table) -> tuple[Phrase | None, Phrase | None]:
    """The headings of the current period and of the one before, be they words or dates."""
    label = table.rows[0].label
    beside = [phrase for phrase in table.above if phrase.left > label.right]

    def lowest(stems: str) -> Phrase | None:
        named = (p for p in beside if re.match(rf"(stav )?(v ?|za )?({stems})", folded(p.text)))
        return max(named, key=lambda phrase: phrase.y, default=None)

    current, prior = lowest("bezn|sledovan|aktualn"), lowest("minul|predch")
    if not (current and prior):
        for line in lines(beside)[:-4:-1]:
            dated = {when: phrase for phrase in line if (when := _when(phrase.text))}
            if len(dated) == 2:
                return dated[max(dated)], dated[min(dated)]
    return current, prior


def _when(text: str) -> str | None:
    if year := re.fullmatch(r"(?:rok )?(20\d\d)", folded(text)):
        return year[1]
    return date.isoformat() if (date := date_in(text)) else None


def _filled_columns(table: Table) -> list[Span]:
    """Left to right, not counting the column of row numbers."""
    cells = [cell for row in table.rows for cell in row.cells if amount(cell.text) is not None]
    stacks: list[list[Phrase]] = []
    for cell in sorted(cells, key=lambda cell: cell.left):
        if stacks and cell.left < max(other.right for other in stacks[-1]):
            stacks[-1].append(cell)
        else:
            stacks.append([cell])
    fullest = max(map(len, stacks), default=0)
    first_row = set(table.rows[0].cells)  # Most of a small firm's form is blank.
    stacks = [stack for stack in stacks if len(stack) * 5 > fullest or first_row & set(stack)]
    if stacks and _counts_rows(stacks[0]):
        del stacks[0]
    return [
        Span(min(cell.left for cell in stack), max(cell.right + cell.height for cell in stack))
        for stack in stacks
    ]


def _counts_rows(stack: list[Phrase]) -> bool:
    numbers = [amount(cell.text) or 0 for cell in sorted(stack, key=lambda cell: cell.y)]
    rising = sum(0 < before < after < 200 for before, after in pairwise(numbers))
    return rising >= max((len(numbers) - 1) * 0.7, 1)
