"""Finds the form's rows on the pages, and gathers them into statements."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import pairwise

from perdure.isir.statements.form import (
    ACCRUAL_SECTIONS,
    ASSETS,
    LIABILITIES,
    TOTALS,
    amount,
    gist,
    rows_called,
)
from perdure.isir.statements.sheets import Phrase, Sheet, folded, joined, runs

_MAX_PAGES_OF_A_SIDE = 5
_TAIL = re.compile(r"let\b|\(?\+ ?/")  # The last line of a label may be no more than this.
_FORMULA = re.compile(r"\+|\(.*[^\W\d]|účt")  # (ř. 02), B.I.+B.II., účty 013


@dataclass(frozen=True)
class Row:
    label: Phrase
    names: frozenset[str]
    """Empty for a row that is of no interest."""
    cells: list[Phrase] = field(default_factory=list)


@dataclass(frozen=True)
class Table:
    """As much of one side, assets or liabilities, as is on one page."""

    sheet: Sheet
    above: list[Phrase]
    """What comes before its first known row: the title and the columns' headings."""
    rows: list[Row]


@dataclass(frozen=True)
class Statement:
    assets: list[Table] = field(default_factory=list)
    liabilities: list[Table] = field(default_factory=list)

    @property
    def page(self) -> int:
        return (self.assets + self.liabilities)[0].sheet.page

    def rows(self) -> dict[str, tuple[Table, Row]]:
        """Of rows with one label the first counts, but the section of accruals comes last."""
        found: dict[str, tuple[Table, Row]] = {}
        for tables, names in (self.assets, ASSETS), (self.liabilities, LIABILITIES):
            for table in tables:
                for row in table.rows:
                    for name in sorted(row.names & names.keys()):
                        if name not in found or name in ACCRUAL_SECTIONS:
                            found[name] = table, row
        return found


def statements(sheets: Iterable[Sheet]) -> list[Statement]:
    """Each side starts with its total, and goes on over the pages that follow."""
    found: list[Statement] = []
    side: list[Table] = []
    for sheet in sheets:
        for table in _tables(sheet):
            opens = next(row.names for row in table.rows if row.names)
            if TOTALS[0] in opens:
                found.append(Statement())
                side = found[-1].assets
            elif TOTALS[1] in opens:
                if not found or found[-1].liabilities:
                    found.append(Statement())
                side = found[-1].liabilities
            elif not side or sheet.page - side[0].sheet.page >= _MAX_PAGES_OF_A_SIDE:
                continue
            side.append(table)
    return found


def resembles_the_form(sheet: Sheet) -> bool:
    """Enough for a person to look at the page, even if no statement can be made of it."""
    names = {rows_called(phrase.text) for phrase in sheet.phrases} - {frozenset()}
    amounts = sum(bool(re.search(r"\d{3}", phrase.text)) for phrase in sheet.phrases)
    headings = r"\W*(rozvaha|bilance|brutto|korekce)\b|r o z v a h a"
    titled = any(re.match(headings, folded(phrase.text)) for phrase in sheet.phrases)
    return len(names) >= 4 or ((titled or len(names) >= 2) and amounts >= 10)


def _tables(sheet: Sheet) -> Iterator[Table]:
    for phrases in _halves(sheet.phrases):
        rows = _rows(phrases)
        known = [index for index, row in enumerate(rows) if row.names and row.cells]
        starts = [i for i in known if i == known[0] or rows[i].names.intersection(TOTALS)]
        top = float("-inf")
        for start, end in pairwise([*starts, len(rows)]):
            first = min(phrase.top for phrase in [rows[start].label, *rows[start].cells])
            above = [phrase for phrase in phrases if top < phrase.y < first]
            yield Table(sheet, above, rows[start:end])
            top = max(rows[i].label.bottom for i in known if i < end)


def _halves(phrases: list[Phrase]) -> list[list[Phrase]]:
    """A short form may have its liabilities beside its assets."""
    totals = {name: phrase for phrase in phrases for name in rows_called(phrase.text)}
    assets, liabilities = map(totals.get, TOTALS)
    if not (assets and liabilities and assets.is_level_with(liabilities)):
        return [phrases]
    title = [phrase for phrase in phrases if phrase.y < assets.top - 6 * assets.height]
    return [
        [phrase for phrase in phrases if phrase.right < liabilities.left or phrase in title],
        [phrase for phrase in phrases if phrase.right >= liabilities.left],
    ]


def _rows(phrases: list[Phrase]) -> list[Row]:
    """Each cell goes to the nearest label on its left, as they are seldom exactly level."""
    words = [phrase for phrase in phrases if _is_wordy(phrase.text) or _TAIL.match(phrase.text)]
    rows = _labels(words)
    for cell in sorted(set(phrases) - set(words), key=lambda phrase: phrase.left):
        apart = {
            index: max(row.label.top - cell.y, cell.y - row.label.bottom)
            for index, row in enumerate(rows)
            if row.label.right < cell.left
        }
        if apart and min(apart.values()) < cell.height * 0.8 and not _FORMULA.search(cell.text):
            rows[min(apart, key=apart.__getitem__)].cells.append(cell)
    return [row if _has_figures(row) else replace(row, cells=[]) for row in rows]


def _has_figures(row: Row) -> bool:
    return any(amount(cell.text) is not None or re.search(r"\d", cell.text) for cell in row.cells)


def _is_wordy(text: str) -> bool:
    return len(gist(text)) >= 4


def _labels(wordy: list[Phrase]) -> list[Row]:
    """Labels, each with the lines it wraps onto, and without the remarks printed beside them."""
    labels: list[Phrase] = []
    for run in runs(wordy, lambda before, phrase: phrase.left - before.right < 2 * phrase.height):
        has_remark = rows_called(run[0].text) and not run[-1].text.islower()
        phrase = run[0] if has_remark else joined(run)
        recent = range(len(labels))[-4:]
        goes_on = phrase.text[0].islower() or phrase.text[0] in "(+"
        above = [index for index in recent if goes_on and _wraps_onto(labels[index], phrase)]
        if above:
            labels[above[-1]] = joined([labels[above[-1]], phrase])
        elif (rows_called(phrase.text) or not goes_on) and not any(
            labels[index].is_level_with(phrase) and rows_called(labels[index].text)
            for index in recent
        ):
            labels.append(phrase)
    return [Row(label, rows_called(label.text)) for label in labels]


def _wraps_onto(label: Phrase, phrase: Phrase) -> bool:
    is_under = label.left - phrase.height < phrase.left < label.x
    is_next = abs(phrase.top - label.bottom) < phrase.height * 0.9
    # OCR may give a label a small first letter: "cizí zdroje".
    is_whole = rows_called(phrase.text) and " " in phrase.text
    completes = rows_called(f"{label.text} {phrase.text}") == rows_called(phrase.text)
    return is_under and is_next and (completes or not is_whole)
