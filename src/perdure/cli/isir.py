"""`perdure isir`."""

import sys
from collections.abc import Iterator
from datetime import date, timedelta
from typing import Annotated
lazy import asyncio
lazy import logging
lazy from contextlib import suppress

from cyclopts import App, Parameter, validators
lazy import uvloop

from perdure.cli import logs
from perdure.cli.options import Db, Flag, Json, Seconds
from perdure.cli.printing import print_json
from perdure.cli.stopping import on_stop
from perdure.cli.targets import DEFAULT_DB, HERE, Target
lazy import perdure
lazy from perdure.api.errors import InvalidArgument
lazy from perdure.isir import extra
lazy from perdure.isir.identifiers import Kind
lazy from perdure.isir.reports import CaseReport
lazy from perdure.isir.routes import isir_lookup
lazy from perdure.isir.sync import BEGINNING, CARRIERS, Options, Wanted, follow, once

URL = "https://isir.justice.cz:8443/isir_public_ws/IsirWsPublicService"
# 1 is an error.
EXIT_CODES = {"found": 0, "not_found": 3, "unknown": 4}

Span = Annotated[Seconds, Parameter(validator=validators.Number(gt=0, lte=365 * 86_400))]

app = App(name="isir", help="Copy and search the Czech insolvency register.")
app.command("perdure.cli.isir_extract:extract", name="extract", help="Read a PDF's balance sheet.")


@app.command
def sync(
    *,
    once: Flag = False,
    url: str = URL,
    from_id: Annotated[int | None, Parameter(validator=validators.Number(gte=-1, lt=2**63))] = None,
    documents: bool = True,
    all_documents: Flag = False,
    documents_since: date | None = None,
    interval: Span = 600,
    max_lag: Span = 3600,
    db: Db = DEFAULT_DB,
    namespace: str = "default",
    json: Json = False,
    log_level: logs.Level = "info",
    log_format: logs.Format = "auto",
) -> None:
    """Copy the register's events and read its balance sheets, until SIGINT or SIGTERM.

    Parameters
    ----------
    once
        Stop once caught up, or with an error at the first failure.
    url
        The SOAP service. Documents come from the same host.
    from_id
        Begin a new replica after this event. It is partial, so look-ups never say "not found".
    documents
        Fetch and read the documents of the types of event that may carry a balance sheet.
    all_documents
        Those of every type. The register publishes more than its limits let you fetch.
    documents_since
        Only those published on this day or later, as in 2026-01-31.
    interval
        How long to wait between requests once caught up, in seconds or as in 10m.
    max_lag
        How far behind the register look-ups begin to say "unknown" for "not found".
    namespace
        The namespace to keep the copy in.
    log_level
        The least severe events to log.
    log_format
        With auto: text on a terminal, and JSON lines otherwise.
    """
    extra.require()
    wanted = Wanted(None if all_documents else CARRIERS, documents_since or date.min)
    options = Options(
        url,
        wanted if documents else None,
        BEGINNING if from_id == 0 else from_id,
        timedelta(seconds=interval),
        timedelta(seconds=max_lag),
    )
    options.check()
    logs.configure(log_level, log_format)
    logging.getLogger("httpx").setLevel(logging.WARNING)
    uvloop.run(_once(db, namespace, options, json) if once else _follow(db, namespace, options))


async def _once(db: str, namespace: str, options: Options, json: bool) -> None:
    async with perdure.connect(db, namespace=namespace) as client:
        status, left_over = await once(client, options)
    if json:
        print_json(status)
        return
    print(f"Caught up at event {status.checkpoint}. The replica holds {status.events:,} events.")
    if left_over:
        print(f"Documents that wait for the day's request budget: {left_over:,}.")
    if status.review.pending:
        print(f"Items that wait for `perdure feed review`: {status.review.pending:,}.")


async def _follow(db: str, namespace: str, options: Options) -> None:
    async with perdure.connect(db, namespace=namespace) as client:
        following = asyncio.create_task(follow(client, options))
        on_stop(following.cancel)
        with suppress(asyncio.CancelledError):
            await following


@app.command
def lookup(
    *identifier: str,
    ico: str | None = None,
    birth_number: Annotated[str | None, Parameter(alias="--rc")] = None,
    case: str | None = None,
    full: Flag = False,
    target: Target = HERE,
) -> None:
    """Look up a debtor or a case. Exits with 0 if found, 3 if not found, and 4 if unknown.

    Parameters
    ----------
    identifier
        An IČO, a birth number or a case number, told apart by its form.
    ico
        A debtor's IČO.
    birth_number
        A debtor's birth number.
    case
        A case number, as in "INS 123/2020".
    full
        Also show creditors, entries and documents.
    """
    offered: dict[Kind | None, str | None] = {
        None: " ".join(identifier) or None,
        "ico": ico,
        "birth_number": birth_number,
        "case": case,
    }
    given = [(typed, kind) for kind, typed in offered.items() if typed is not None]
    if len(given) != 1:
        raise InvalidArgument("give one identifier, or one of --ico, --birth-number and --case")
    [(typed, kind)] = given
    reply = target.ask(isir_lookup, identifier=typed, kind=kind, full=full)
    if target.json:
        print_json(reply)
    else:
        lines = [reply.message, *filter(None, [reply.warning])]
        for line in lines + [line for each in reply.cases or () for line in _describe(each)]:
            # The register's text must not forge a line or drive the terminal.
            print("".join(character if character.isprintable() else " " for character in line))
    if code := EXIT_CODES[reply.answer]:
        sys.exit(code)


def _describe(case: CaseReport) -> Iterator[str]:
    state = case.state or "state unknown"
    if case.states:
        state += f" since {case.states[-1].since:%Y-%m-%d}"
    cancelled = case.cancelled_on and f"cancelled on {case.cancelled_on}"
    yield ""
    yield _joined(case.number, case.court, state, cancelled or ("ended" if case.ended else None))
    for person in case.persons:
        ico, born = person.ico and f"IČO {person.ico}", person.born_on and f"born {person.born_on}"
        yield f"  {person.role}: {_joined(person.name, ico, born)}"
        for at in person.addresses:
            street = " ".join(filter(None, (at.street, at.house_number)))
            if address := _joined(street, at.postcode, at.town):
                yield f"    {address}"
    if case.statements:
        yield "  Filed in the case, and not necessarily the debtor's own:"
    for sheet in case.statements:
        total = f"total assets {sheet.total_assets_czk:,} CZK".replace(",", " ")
        approved = sheet.approved_by and f"approved by {sheet.approved_by}"
        source = f"document {sheet.document_id}"
        yield f"    Balance sheet at {sheet.date}: {_joined(total, source, approved)}"
    for entry in case.entries or ():
        acts = [
            act.description + (" (cancelled)" if act.cancelled_on else "") for act in entry.acts
        ]
        yield f"  {entry.section}-{entry.number}  {entry.published_at:%Y-%m-%d}  {'; '.join(acts)}"
        for document in entry.documents:
            status = document.status.replace("_", " ")
            yield f"    document {document.id}: {_joined(status, document.digest)}"


def _joined(*parts: str | None) -> str:
    return ", ".join(filter(None, parts))
