"""Reading the events that memory no longer holds."""

from collections.abc import AsyncIterator
from contextlib import suppress

from google.protobuf.message import DecodeError
from temporalio.api.history.v1 import History
from temporalio.api.workflowservice.v1 import PollActivityTaskQueueResponse

from perdure.api.errors import Damaged, NotFound
from perdure.core import fields, history
from perdure.core.history import Span
from perdure.core.leases import Grant
from perdure.core.ledger import attributes_of
from perdure.store import inspection
from perdure.store.database import Database
from perdure.store.workflows import read_events, read_last_events


async def read_page(database: Database, span: Span, page: History) -> bytes:
    """Put the span's first page into `page`, and return the token for the next."""
    last_id = min(span.last_id, span.first_id + span.page_events - 1)
    chunks = await database.read(read_events(span.run_id, span.first_id, last_id))
    with suppress(DecodeError):
        token = history.fill_page(page, span, chunks)
        events, last = page.events, last_id - span.first_id
        if len(events) > last and (events[0].event_id, events[last].event_id) == (
            span.first_id,
            last_id,
        ):
            return token
    if not await database.read(inspection.load([span.run_id])):
        raise NotFound("the run's history has been deleted")
    raise Damaged(
        f"run {span.run_id} is damaged, as its events {span.first_id} to {last_id} cannot all be"
        " read: restore a backup, or delete the run"
    )


async def pages(database: Database, span: Span) -> AsyncIterator[History]:
    while True:
        page = History()
        token = await read_page(database, span, page)
        yield page
        if not token:
            return
        span = history.parse_page_token(token)


async def end_of_chain(database: Database, run_id: str) -> tuple[str, bytes]:
    """The last run of a closed chain, and its last event unless that has been deleted."""
    while chunk := await database.read(read_last_events(run_id)):
        event = History.FromString(chunk).events[-1]
        if not (successor := getattr(attributes_of(event), "new_execution_run_id", "")):
            return run_id, event.SerializeToString()
        run_id = successor
    return run_id, b""


async def complete_grant(database: Database, grant: Grant) -> None:
    if grant.missing is None:
        return
    if isinstance(grant.task, PollActivityTaskQueueResponse):
        page = History()
        await read_page(database, grant.missing, page)
        scheduled = page.events[0].activity_task_scheduled_event_attributes
        fields.copy_fields(scheduled, grant.task, "input")
        if scheduled.HasField("header"):
            grant.task.header.MergeFrom(scheduled.header)
    else:
        grant.task.next_page_token = await read_page(database, grant.missing, grant.task.history)
