"""Is this debtor, or this case, in the register? Found, not found, or unknown.

Every answer is made from `_public`, which leaves out what has been struck off. A struck-off case
gets the very answer that a case gets which never was.
"""

from typing import assert_never

from perdure.feeds import Archive, Freshness, Item, Status, View
from perdure.feeds.home import Home
from perdure.isir import records, reports
from perdure.isir.identifiers import NAMES, Identifier, Kind, identify
from perdure.isir.records import CASES, ENTRIES, PERSONS, ROLES, Case, Entry, Filing, within
from perdure.isir.reports import CaseReport, Lookup
from perdure.operator.desk import Desk

ENDED = {"PRAVOMOCNA", "ODSKRTNUTA", "MYLNÝ ZÁP."}


async def isir_lookup(
    desk: Desk, identifier: str, kind: Kind | None = None, full: bool = False
) -> Lookup:
    """Look up a debtor's IČO or birth number, or a case number, in the Czech insolvency register.

    The status is 200 for `found`, 404 for `not_found` and 503 for `unknown`. `full` adds creditors,
    entries and documents.
    """
    wanted = identify(identifier, kind)
    view = await View.open(await Home.at(desk, records.FEED), records.PROJECTOR)
    archive = await Archive.at(desk, records.FEED)
    found = await _public(view, archive, wanted)
    cases = [await _report(view, archive, *each, full) for each in found.items()]
    freshness = view.freshness
    answer: reports.Answer = "found" if cases else "unknown" if freshness.doubts else "not_found"
    warning = None
    if not cases and not wanted.is_valid:
        warning = f"No such {NAMES[wanted.kind]} can have been issued: check it for a typing error."
    return Lookup(
        answer=answer,
        message=_message(answer, wanted, freshness),
        read_as=wanted.kind,
        cases=None if answer == "unknown" else cases,
        as_of_event=freshness.event_id,
        as_of=freshness.as_of,
        doubts=freshness.doubts,
        warning=warning,
    )


def _message(answer: reports.Answer, wanted: Identifier, freshness: Freshness) -> str:
    what = {
        "ico": f"a debtor with the IČO {wanted.value}",
        "birth_number": "a debtor with that birth number",
        "case": f"the case {wanted.value}",
    }[wanted.kind]
    as_of = (
        "with no event yet" if freshness.event_id is None else f"as of event {freshness.event_id}"
    )
    if freshness.as_of:
        as_of += f", {freshness.as_of:%Y-%m-%d %H:%M:%S} UTC"
    match answer:
        case "found" if freshness.doubts:
            return f"Found {what}, {as_of}. There may be more, or newer: {freshness.explain()}."
        case "found":
            return f"Found {what}, {as_of}."
        case "not_found":
            return f"Not found: the register does not show {what}, {as_of}."
        case "unknown":
            return f"Unknown whether the register shows {what}: {freshness.explain()}."
        case _:
            assert_never(answer)


async def _public(view: View, archive: Archive, wanted: Identifier) -> dict[str, Case]:
    """A creditor or a trustee is not insolvent, so only debtors match. The newest case is first."""
    numbers = {wanted.value}
    if wanted.kind != "case":
        numbers = {
            role.case
            for person in await view.find(PERSONS, **{wanted.kind: wanted.value})
            for role in (await view.find(ROLES, debtor=person)).values()
            if not role.removed_on
        }
    cases = await view.get_many(CASES, numbers - await archive.topics.withheld(numbers))
    return dict(sorted(cases.items(), key=lambda each: (each[0][-4:], each[0]), reverse=True))


async def _report(view: View, archive: Archive, number: str, case: Case, full: bool) -> CaseReport:
    filings = (await archive.notes.starting_with(within(number), Filing)).values()
    if full:
        entries = {key: entry async for key, entry in view.items(ENTRIES, within(number))}
    else:
        entries = await view.get_many(ENTRIES, [each.entry for each in filings])
    standing = {key for key, entry in entries.items() if not _is_cancelled(entry)}
    filed = {each.id: each for each in filings if each.entry in standing}
    items = {
        each.id: await archive.review.get(records.review_subject(number, each.id), each.digest)
        for each in filed.values()
        if each.outcome == "review"
    }
    statements = filter(None, (_statement(each, items.get(each.id)) for each in filed.values()))
    in_order = sorted(entries.values(), key=_place)
    state = case.stages[-1].state if case.stages else None
    return CaseReport(
        number=number,
        court=case.court,
        state=state,
        ended=state in ENDED or case.cancelled_on is not None,
        cancelled_on=case.cancelled_on,
        states=[reports.StateReport(each.state, each.since) for each in case.stages],
        persons=await _persons(view, archive, number, full),
        statements=sorted(statements, key=lambda each: (each.date, each.document_id)),
        entries=[_entry(each, filed, items) for each in in_order] if full else None,
    )


async def _persons(
    view: View, archive: Archive, number: str, full: bool
) -> list[reports.PersonReport]:
    """Debtors first. Of the others, no date of birth or address is told."""
    roles = [
        role
        async for _, role in view.items(ROLES, within(number))
        if not role.removed_on and (full or role.role in (records.DEBTOR, records.TRUSTEE))
    ]
    persons = await view.get_many(PERSONS, [role.person for role in roles])
    found = []
    for role in sorted(roles, key=lambda role: (role.role != records.DEBTOR, role.role)):
        person, is_debtor = persons[role.person], role.role == records.DEBTOR
        public = await _public_addresses(view, archive, role.person) if is_debtor else set()
        addresses = [
            reports.AddressReport(at.kind, at.street, at.house_number, at.town, at.postcode)
            for at in person.addresses
            if at.id in public and not at.until
        ]
        name = " ".join(filter(None, (person.first_name, person.name)))
        born_on = person.born_on if is_debtor else None
        found.append(
            reports.PersonReport(role.role, name, person.kind, person.ico, born_on, addresses)
        )
    return found


async def _public_addresses(view: View, archive: Archive, debtor: str) -> set[str]:
    """A person's cases share one record. What only a struck-off one told stays out."""
    roles = (await view.find(ROLES, debtor=debtor)).values()
    struck_off = await archive.topics.withheld([role.case for role in roles])
    return {id for role in roles if role.case not in struck_off for id in role.addresses}


def _is_cancelled(entry: Entry) -> bool:
    return all(act.cancelled_on for act in entry.acts)


def _place(entry: Entry) -> tuple[str, int, str, int]:
    """P2 comes before P10."""
    return entry.section[:1], len(entry.section), entry.section, entry.number or 0


def _entry(
    entry: Entry, filed: dict[int, Filing], items: dict[int, Item | None]
) -> reports.EntryReport:
    documents = []
    for each in [] if _is_cancelled(entry) else entry.documents:
        filing, item = filed.get(each.id), items.get(each.id)
        status: reports.DocumentStatus = filing.outcome if filing else "not_fetched"
        if item and item.decision:
            status = "approved" if item.status is Status.APPROVED else "rejected"
        digest = filing.digest if filing else None
        documents.append(reports.DocumentReport(each.id, each.is_side, status, digest))
    acts = [
        reports.ActReport(a.type, a.description, a.final_on, a.cancelled_on) for a in entry.acts
    ]
    return reports.EntryReport(entry.section, entry.number, entry.published_at, acts, documents)


def _statement(filing: Filing, item: Item | None) -> reports.StatementReport | None:
    if read := filing.statement:
        date = read.date.isoformat()
        return reports.StatementReport(
            filing.id, read.page, date, read.total_assets_czk, read.rows_czk, None
        )
    if not (item and item.decision and item.status is Status.APPROVED):
        return None
    figures = dict(item.decision.figures)
    date, unit = str(figures.pop("date")), figures.pop("unit_czk")
    assert isinstance(unit, int | float), "the review queue checks that"
    rows = {row: round(n * unit) for row, n in figures.items() if isinstance(n, int | float)}
    return reports.StatementReport(
        filing.id, item.page, date, rows["total_assets"], rows, item.decision.actor
    )
