"""What is kept of the register: the projection's tables, and a note on each document.

Dates are ISO text, as the register's own are not always real days. Records are stored as arrays,
so any change to one needs a higher `VERSION`.
"""

from datetime import datetime
from typing import Literal

from msgspec import Struct, field

from perdure.feeds import Table
from perdure.isir.events import Event
from perdure.isir.statements.readings import Accepted

FEED = "isir"
PROJECTOR = "register"
VERSION = 1

DEBTOR, TRUSTEE = "DLUŽNÍK", "SPRÁVCE"


class Record(Struct, array_like=True, gc=False):
    pass


class Stage(Record):
    state: str
    since: datetime


class Case(Record):
    court: str | None = None
    stages: list[Stage] = field(default_factory=list)
    cancelled_on: str | None = None


class Address(Record):
    id: str
    kind: str | None = None
    street: str | None = None
    house_number: str | None = None
    town: str | None = None
    postcode: str | None = None
    since: str | None = None
    until: str | None = None


class Person(Record):
    name: str | None = None
    first_name: str | None = None
    kind: str | None = None
    ico: str | None = None
    birth_number: str | None = None
    born_on: str | None = None
    addresses: list[Address] = field(default_factory=list)


class Role(Record):
    case: str
    # The person's key, which spells out a name and a date of birth, and is in no answer.
    person: str
    role: str
    removed_on: str | None
    # Of a debtor: the IDs of the addresses that this case has told.
    addresses: tuple[str, ...] = ()


class Act(Record):
    type: str
    description: str
    final_on: str | None = None
    cancelled_on: str | None = None


class Attachment(Record):
    id: int
    is_side: bool


class Entry(Record):
    """One place in a case's file. A document that does several things has an act for each."""

    section: str
    number: int | None
    published_at: datetime
    acts: list[Act]
    documents: list[Attachment]


CASES = Table("cases", Case)
PERSONS = Table(
    "persons", Person, ico=lambda each: each.ico, birth_number=lambda each: each.birth_number
)
ROLES = Table("roles", Role, debtor=lambda each: each.person if each.role == DEBTOR else None)
ENTRIES = Table("entries", Entry)


class Filing(Struct, frozen=True):
    """What became of a document. It is a note, not a projection: no replay could work it out."""

    id: int
    # The key of its entry.
    entry: str
    digest: str | None = None
    outcome: Literal["unread", "accepted", "review", "no_balance_sheet"] = "unread"
    statement: Accepted | None = None


def within(case: str, rest: object = "") -> str:
    """The key of a case's role, entry or filing. With no `rest`, what all such keys begin with."""
    return f"{case}\t{rest}"


def entry_key(event: Event) -> str:
    """An entry comes again, under new event IDs, for each side document and each correction."""
    return within(event.case, f"{event.section}-{event.number}" if event.section else event.id)


def review_subject(case: str, document_id: int) -> str:
    return f"{case}, document {document_id}"
