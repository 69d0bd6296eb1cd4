"""A run's events, a page at a time from either end. A page costs the same in a run of any size."""

from datetime import datetime
from functools import cache
from typing import Annotated, Literal, NamedTuple

from msgspec import Meta
from temporalio.api.enums.v1 import EventType
from temporalio.api.history.v1 import HistoryEvent

from perdure.api import enums
from perdure.api.errors import InvalidArgument
from perdure.core import fields, history, mishaps
from perdure.core.ledger import attributes_of
from perdure.core.records import Run
from perdure.operator.desk import Desk
from perdure.operator.reports import moment
from perdure.operator.reports.histories import Event, HistoryPage
from perdure.operator.runs.lookup import find_run, read_events
from perdure.operator.runs.payloads import fields_of, result_of

PageSize = Annotated[int, Meta(ge=1, le=history.PAGE_EVENTS)]
Order = Literal["asc", "desc"]


class Bookmark(NamedTuple):
    """Where a page begins. It names the run, so that paging stays there after continue-as-new."""

    run_id: str
    event_id: int = 0

    @classmethod
    def read(cls, token: str | None, run_id: str) -> Bookmark:
        if not token:
            return cls(run_id)
        named, _, number = token.partition(".")
        is_number = number.isascii() and number.isdigit() and len(number) < 10
        if not (is_number and fields.RUN_ID.fullmatch(named) and run_id.lower() in ("", named)):
            raise InvalidArgument("next_page_token does not belong to this run's history")
        return cls(named, int(number))


async def read_history(
    desk: Desk,
    workflow_id: str,
    run_id: str = "",
    order: Order = "asc",
    page_size: PageSize = 100,
    next_page_token: str | None = None,
) -> HistoryPage:
    """Read a page of a run's events, oldest or newest first."""
    bookmark = Bookmark.read(next_page_token, run_id)
    run = await find_run(desk, workflow_id, bookmark.run_id)
    events, token = await read_page(desk, run, bookmark.event_id, order, page_size)
    shown = [report_event(event) for event in (events if order == "asc" else events[::-1])]
    return HistoryPage(workflow_id, run.run_id, run.next_event_id - 1, shown, token)


async def read_page(
    desk: Desk, run: Run, from_id: int, order: Order, size: int
) -> tuple[list[HistoryEvent], str | None]:
    """The events, oldest first whichever way the pages go, and the next page's token."""
    whole = history.span_of(run, 1)
    if from_id > whole.last_id:
        raise InvalidArgument("next_page_token does not belong to this run's history")
    size = min(size, whole.page_events)
    if order == "asc":
        first_id = from_id or 1
        last_id = min(whole.last_id, first_id + size - 1)
        next_id = last_id + 1
    else:
        last_id = from_id or whole.last_id
        first_id = max(1, last_id - size + 1)
        next_id = first_id - 1
    token = f"{run.run_id}.{next_id}" if 1 <= next_id <= whole.last_id else None
    return await read_events(desk, run, first_id, last_id), token


def name_of(event: HistoryEvent) -> str:
    return _name_of_type(event.event_type)


@cache
def _name_of_type(event_type: EventType.ValueType) -> str:
    name = EventType.Name(event_type).removeprefix("EVENT_TYPE_").title().replace("_", "")
    return name.replace("Execution", "").replace("Canceled", "Cancelled")


def time_of(event: HistoryEvent) -> datetime:
    return moment(event.event_time.ToNanoseconds())


def report_event(event: HistoryEvent) -> Event:
    attributes = attributes_of(event)
    payload = fields_of(attributes)
    # Under these names too, where the operator contract's clients look for them.
    if event.event_type == enums.EVENT_TYPE_WORKFLOW_EXECUTION_COMPLETED:
        payload["output"] = result_of(attributes.result)
    elif event.event_type == enums.EVENT_TYPE_WORKFLOW_EXECUTION_FAILED:
        payload["message"] = attributes.failure.message
        payload["exception_class"] = mishaps.kind_of(attributes.failure)
    return Event(event.event_id, name_of(event), time_of(event), payload)
