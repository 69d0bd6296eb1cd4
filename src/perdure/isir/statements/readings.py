"""What reading a document can come to, and the limits on reading one."""

import datetime
from typing import Literal

import msgspec

from perdure.api.errors import PerdureError

MAX_BYTES = 50 * 2**20
MAX_PAGES = 200  # Those of embedded files count too.
MAX_PIXELS = 18_000_000  # A3 at 300 dpi. A larger page is rendered more coarsely.
MAX_MEMORY_BYTES = 3 * 2**30
MAX_SECONDS = 600.0

Reason = Literal[
    "too_large",
    "broken_pdf",
    "illegible",
    "not_a_balance_sheet",
    "incomplete",
    "not_statutory",
    "column_uncertain",
    "unbalanced",
    "sums_differ",
    "unit_uncertain",
    "date_uncertain",
    "several_statements",
]


class ReaderFailed(PerdureError):
    """The reader or its OCR is missing, crashed or ran out of time. Nothing is known."""


class Accepted(msgspec.Struct, frozen=True, kw_only=True, tag_field="status", tag="accepted"):
    """A balance sheet that passed every check. Its amounts are net, of the current period."""

    page: int
    date: datetime.date
    unit_czk: int
    total_assets_czk: int
    rows_czk: dict[str, int]
    """The main rows that the form's sums confirm. One that is left out is unknown, not zero."""


class Review(msgspec.Struct, frozen=True, kw_only=True, tag_field="status", tag="review"):
    """A document that a person must look at. Any figure here may be wrong."""

    reason: Reason
    detail: str
    page: int | None = None
    """None if the file could not be opened."""
    date: datetime.date | None = None
    unit_czk: int | None = None
    rows_as_read: dict[str, int] = {}
    """In the unit of the page, whatever that is."""


class NotABalanceSheet(
    msgspec.Struct, frozen=True, kw_only=True, tag_field="status", tag="not_a_balance_sheet"
):
    """Every page was read, and none holds a balance sheet."""

    pages: int


Reading = Accepted | Review | NotABalanceSheet


class Doubt(Exception):
    """Raised inside the reader by the check that sends a document to review."""

    def __init__(self, reason: Reason, detail: str, page: int | None = None) -> None:
        super().__init__(detail)
        self.review = Review(reason=reason, detail=detail, page=page)
