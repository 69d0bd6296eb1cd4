"""From events to cases, persons, roles and entries.

An event tells part of what is known, so a field that it leaves out keeps its value.
"""

from msgspec.structs import astuple

from perdure.feeds import Draft
from perdure.isir import notes
from perdure.isir.events import SYSTEM_CASE, Event
from perdure.isir.identifiers import registered_birth_number, registered_ico
from perdure.isir.notes import Note
from perdure.isir.records import (
    DEBTOR,
    Act,
    Address,
    Attachment,
    Case,
    Entry,
    Person,
    Role,
    Stage,
    entry_key,
    within,
)


def project(
    event: Event,
    cases: Draft[Case],
    persons: Draft[Person],
    roles: Draft[Role],
    entries: Draft[Entry],
) -> None:
    if (case := event.case) == SYSTEM_CASE:
        return
    note = notes.read_note(event.note)
    cases.update(case, _case, event, note)
    for told in note.persons:
        key = f"{note.court}\t{told.id}"
        persons.update(key, _person, told)
        roles.update(within(case, f"{key}\t{told.role}"), _role, case, key, told)
    if event.section or event.document_url:
        entries.update(entry_key(event), _entry, event, note)


def _case(case: Case | None, event: Event, note: Note) -> Case:
    case = case or Case()
    # After a transfer, the old court goes on sending changes to its persons.
    if note.court and not (case.court and note.persons):
        case.court = note.court
    if note.state and not (case.stages and case.stages[-1].state == note.state):
        case.stages.append(Stage(note.state, event.published))
    case.cancelled_on = note.case_cancelled_on or case.cancelled_on
    return case


def _person(person: Person | None, told: notes.Person) -> Person:
    person = person or Person()
    person.name = told.name or person.name
    person.first_name = told.first_name or person.first_name
    person.kind = told.kind or person.kind
    person.born_on = told.born_on or person.born_on
    if told.ico:
        person.ico = registered_ico(told.ico) or person.ico
    if told.birth_number:
        person.birth_number = registered_birth_number(told.birth_number) or person.birth_number
    for address in told.addresses:
        by_id = {each.id: each for each in person.addresses}
        fields = zip(astuple(address), astuple(by_id.get(address.id, address)), strict=True)
        by_id[address.id] = Address(*[new or old for new, old in fields])
        person.addresses = list(by_id.values())
    return person


def _role(role: Role | None, case: str, person: str, told: notes.Person) -> Role:
    addresses = role.addresses if role else ()
    if told.addresses and told.role == DEBTOR:
        addresses = tuple(sorted({*addresses, *[each.id for each in told.addresses]}))
    return Role(case, person, told.role, told.removed_on, addresses)


def _entry(entry: Entry | None, event: Event, note: Note) -> Entry:
    entry = entry or Entry(event.section, event.number, event.published, [], [])
    for act in entry.acts:
        if act.type == event.type:
            break
    else:
        entry.acts.append(act := Act(event.type, ""))
    act.description = event.description.replace("\N{NO-BREAK SPACE}", " ")
    act.final_on = note.final_on or act.final_on
    act.cancelled_on = note.entry_cancelled_on or act.cancelled_on
    document = event.document_id
    if document is not None and document not in [each.id for each in entry.documents]:
        entry.documents.append(Attachment(document, note.is_side_document))
    return entry
