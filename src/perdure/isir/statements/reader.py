"""From a document to a reading: which pages to read how, and what to make of what they hold."""

from collections.abc import Iterable, Iterator
from contextlib import suppress

from msgspec.structs import replace

from perdure.isir.statements.columns import columns_of, shows_gross
from perdure.isir.statements.form import ASSETS, LIABILITIES, TOTALS, amount
from perdure.isir.statements.heading import statement_date, statement_unit
from perdure.isir.statements.pdf import open_pages
from perdure.isir.statements.readings import Accepted, Doubt, NotABalanceSheet, Reading, Review
from perdure.isir.statements.scans import read_scan
from perdure.isir.statements.sheets import Phrase, Sheet
from perdure.isir.statements.sums import Cell, Figures, confirmed_rows
from perdure.isir.statements.tables import Statement, resembles_the_form, statements

# A text layer may lack what its page shows: filled-in fields, or some letters of a font.
_WORTH_A_LOOK = {"incomplete", "illegible", "not_statutory", "column_uncertain", "sums_differ"}
_MAX_PAGES_OF_A_STATEMENT = 8


def read_document(pdf: bytes) -> Reading:
    pages = open_pages(pdf)
    illegible: list[Review] = []
    by_text: set[int] = set()

    def sheets(numbers: range, *, use_text: bool) -> Iterator[Sheet]:
        for number in numbers:
            page = pages[number - 1]
            text = page.text()
            sheet = Sheet(number, text.phrases)
            if use_text and (text.is_all or resembles_the_form(sheet)):
                by_text.add(number)
                yield sheet
                continue
            try:
                yield read_scan(page.picture(dpi=300), number)
            except Doubt as doubt:
                illegible.append(doubt.review)

    numbers = range(1, len(pages) + 1)
    reading = read_sheets(sheets(numbers, use_text=True))
    if reading is None:
        return illegible[0] if illegible else NotABalanceSheet(pages=len(pages))
    if isinstance(reading, Review) and reading.reason in _WORTH_A_LOOK and reading.page in by_text:
        nearby = numbers[numbers.index(reading.page) :][:_MAX_PAGES_OF_A_STATEMENT]
        if isinstance(seen := read_sheets(sheets(nearby, use_text=False)), Accepted):
            return seen
    return reading


def read_sheets(sheets: Iterable[Sheet]) -> Accepted | Review | None:
    """None if they hold nothing like a balance sheet."""
    suspects: list[int] = []

    def noted(sheet: Sheet) -> Sheet:
        if resembles_the_form(sheet):
            suspects.append(sheet.page)
        return sheet

    found = statements(map(noted, sheets))
    whole = [each for each in found if _has_both_sides(each)]
    # An annual report's table of key figures has both totals too, but no column for brutto.
    whole = [each for each in whole if shows_gross(each.assets[0])] or whole
    readings = [_read(each) for each in whole or found[:1]]
    if not readings:
        detail = "The page looks like a balance sheet, but neither total was found."
        return Review(reason="incomplete", detail=detail, page=suspects[0]) if suspects else None
    first = readings[0]
    if len(readings) == 1 or all(_says_the_same(first, other) for other in readings[1:]):
        return first
    pages = ", ".join(str(each.page) for each in whole)
    detail = f"There are balance sheets on pages {pages}, and they do not read alike."
    return Review(reason="several_statements", detail=detail, page=first.page)


def _has_both_sides(statement: Statement) -> bool:
    return bool(statement.assets and statement.liabilities)


def _says_the_same(one: Reading, other: Reading) -> bool:
    return (
        isinstance(one, Accepted)
        and isinstance(other, Accepted)
        and one.date == other.date
        and all(one.rows_czk.get(row, czk) == czk for row, czk in other.rows_czk.items())
    )


def _read(statement: Statement) -> Accepted | Review:
    top = (statement.assets + statement.liabilities)[0]
    figures = None
    try:
        figures = _figures(statement)
        rows = confirmed_rows(figures)
        unit = statement_unit(top.sheet, top.above)
        return Accepted(
            page=statement.page,
            date=statement_date(top.sheet, top.above),
            unit_czk=unit,
            total_assets_czk=rows["total_assets"] * unit,
            rows_czk={name: value * unit for name, value in rows.items()},
        )
    except Doubt as doubt:
        review = doubt.review
    with suppress(Doubt):
        review = replace(review, date=statement_date(top.sheet, top.above))
    with suppress(Doubt):
        review = replace(review, unit_czk=statement_unit(top.sheet, top.above))
    cells = figures.net.items() if figures else ()
    read = {name: next(iter(cell.votes)) for name, cell in cells if cell.votes}
    read.pop("accruals_within", None)
    return replace(review, rows_as_read=read)


def _figures(statement: Statement) -> Figures:
    rows = statement.rows()
    if not _has_both_sides(statement):
        missing = "PASIVA" if statement.assets else "AKTIVA"
        raise Doubt("incomplete", f"The row {missing} CELKEM was not found.", statement.page)
    if not (rows.keys() & ASSETS) - set(TOTALS) or not (rows.keys() & LIABILITIES) - set(TOTALS):
        detail = "The rows under the totals are not those of the statutory form."
        raise Doubt("not_statutory", detail, statement.page)
    figures = Figures(statement.page, {}, {}, {})
    for tables in statement.assets, statement.liabilities:
        all_columns = columns_of(tables, assets=tables is statement.assets)
        for table, columns in zip(tables, all_columns, strict=True):
            places = [
                (column, name, span.cell(row))
                for column, span in zip(
                    (figures.net, figures.gross, figures.correction), columns, strict=True
                )
                for name, (home, row) in rows.items()
                if span and home is table
            ]
            cells = _cells(table.sheet, [phrase for _, _, phrase in places if phrase])
            for column, name, phrase in places:
                column[name] = cells[phrase] if phrase else Cell((0,))
    return figures


def _cells(sheet: Sheet, phrases: list[Phrase]) -> dict[Phrase, Cell]:
    readings = sheet.readings(phrases, amounts=True)
    return {
        phrase: Cell(tuple(map(amount, texts)))
        for phrase, texts in zip(phrases, readings, strict=True)
    }
