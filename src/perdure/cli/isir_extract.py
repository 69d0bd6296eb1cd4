"""`perdure isir extract`."""

from pathlib import Path

from perdure.cli.options import Json
from perdure.cli.printing import print_json, print_table
lazy from perdure.api.errors import InvalidArgument
lazy from perdure.isir import extra, statements


def extract(file: Path, /, *, json: Json = False) -> None:
    """Read the balance sheet in a PDF, and say whether its figures can be trusted.

    Parameters
    ----------
    file
        A PDF, scanned or not.
    """
    extra.require()
    try:
        with file.open("rb") as opened:
            pdf = opened.read(statements.MAX_BYTES + 1)
    except OSError as error:
        raise InvalidArgument(f"{file} cannot be read: {error.strerror}.") from None
    reading = statements.read_statement(pdf)
    if isinstance(reading, statements.NotABalanceSheet):
        # Whoever names a file expects one in it, so this too is for a person to look into.
        reading = statements.Review(reason="not_a_balance_sheet", detail="No page holds one.")
    if json:
        print_json(reading)
    elif isinstance(reading, statements.Accepted):
        print(f"Accepted: the balance sheet at {reading.date}, on page {reading.page}.")
        _print_rows(reading.rows_czk, "czk")
    else:
        where = f", page {reading.page}" if reading.page else ""
        print(f"For review ({reading.reason}{where}): {reading.detail}")
        _print_rows(reading.rows_as_read, "as read, unchecked")


def _print_rows(rows: dict[str, int], heading: str) -> None:
    amounts = {row: f"{amount:,}".replace(",", " ") for row, amount in rows.items()}
    width = max(map(len, amounts.values()), default=0)
    table = [{"row": row, heading: amount.rjust(width)} for row, amount in amounts.items()]
    print_table(table, "No figure was read.")
