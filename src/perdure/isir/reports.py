"""The answer to a look-up. It holds no birth number, and none of the register's IDs of persons."""

from datetime import datetime
from typing import Literal

from perdure.feeds import Doubt
from perdure.isir.identifiers import Kind
from perdure.operator.reports import Report

Answer = Literal["found", "not_found", "unknown"]
DocumentStatus = Literal[
    "not_fetched", "unread", "no_balance_sheet", "accepted", "review", "approved", "rejected"
]


class StateReport(Report, frozen=True):
    state: str
    since: datetime


class AddressReport(Report, frozen=True):
    kind: str | None
    street: str | None
    house_number: str | None
    town: str | None
    postcode: str | None


class PersonReport(Report, frozen=True):
    role: str
    name: str
    kind: str | None
    ico: str | None
    born_on: str | None
    addresses: list[AddressReport]


class ActReport(Report, frozen=True):
    type: str
    description: str
    final_on: str | None
    cancelled_on: str | None


class DocumentReport(Report, frozen=True):
    id: int
    side: bool
    status: DocumentStatus
    digest: str | None
    """Its name in the feed's document store."""


class EntryReport(Report, frozen=True):
    section: str
    number: int | None
    published_at: datetime
    acts: list[ActReport]
    documents: list[DocumentReport]


class StatementReport(Report, frozen=True):
    """A balance sheet that was filed in the case."""

    document_id: int
    page: int | None
    date: str
    total_assets_czk: int
    rows_czk: dict[str, int]
    approved_by: str | None
    """None if it passed every check without a person."""
    owner: Literal["unverified"] = "unverified"
    """Whose it is, is not read. It may be a creditor's or a parent company's, not the debtor's."""


class CaseReport(Report, frozen=True):
    number: str
    court: str | None
    state: str | None
    ended: bool
    """False also for a state that is missing, or new to this release."""
    cancelled_on: str | None
    states: list[StateReport]
    persons: list[PersonReport]
    statements: list[StatementReport]
    entries: list[EntryReport] | None


class Lookup(Report, frozen=True):
    answer: Answer
    message: str
    read_as: Kind
    cases: list[CaseReport] | None
    """None if the answer is unknown, so that no script takes that for an empty list."""
    as_of_event: int | str | None
    as_of: datetime | None
    doubts: list[Doubt]
    """With `found`, these mean that there may be more, or newer, than is shown."""
    warning: str | None
