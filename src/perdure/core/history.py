"""Reading history: which events a reply needs, and serving them from memory where possible."""

from bisect import bisect_right
from contextlib import suppress
from operator import attrgetter

import msgspec
from google.protobuf.message import DecodeError
from temporalio.api.history.v1 import History
from temporalio.api.workflowservice.v1 import (
    GetWorkflowExecutionHistoryRequest,
    GetWorkflowExecutionHistoryReverseRequest,
)

from perdure.api import enums
from perdure.api.errors import InvalidArgument
from perdure.core import fields, limits
from perdure.core.records import Buffered, Run, Value
from perdure.core.workflow import WAIT, Wait, Workflow

PAGE_EVENTS = 1000
PAGE_BYTES = 2 * limits.MIB
_FIRST_ID = attrgetter("first_id")


class Span(Value, frozen=True):
    """Events of one run, both ends included. Encoded, it is a page token."""

    run_id: str
    first_id: int
    last_id: int
    page_events: int = PAGE_EVENTS
    # A transient workflow task's events, which follow the last stored one.
    unwritten: bytes = b""
    # The reader wants events as they happen, so there is a next page until the run closes.
    follow: bool = False


def span_of(run: Run, first_id: int, unwritten: bytes = b"") -> Span:
    """From `first_id` to the run's last event, in pages of about `PAGE_BYTES`."""
    fitting = PAGE_BYTES * run.next_event_id // (run.history_bytes + 1)
    page_events = max(1, min(PAGE_EVENTS, fitting))
    return Span(run.run_id, first_id, run.next_event_id - 1, page_events, unwritten)


def page_token(span: Span) -> bytes:
    return msgspec.msgpack.encode(span)


def parse_page_token(token: bytes) -> Span:
    with suppress(msgspec.DecodeError, UnicodeDecodeError, DecodeError):
        span = msgspec.msgpack.decode(token, type=Span)
        History.FromString(span.unwritten)
        sane = span.first_id > 0 and span.last_id >= 0 and 0 < span.page_events <= PAGE_EVENTS
        if sane and fields.RUN_ID.fullmatch(span.run_id):
            return span
    raise InvalidArgument("next_page_token is not one that this server issued")


def from_memory(workflow: Workflow, span: Span) -> bytes | None:
    """Chunks that hold the span, and perhaps more, if the workflow still has them."""
    tail = workflow.tail
    if not tail or tail[0].run_id != span.run_id or tail[0].first_id > span.first_id:
        return None
    start = bisect_right(tail, span.first_id, key=_FIRST_ID) - 1
    page_ends = span.first_id + span.page_events
    page = tail[start : start + span.page_events]
    return b"".join([chunk.data for chunk in page if chunk.first_id < page_ends])


def fill_page(page: History, span: Span, chunks: bytes) -> bytes:
    """Put the span's first page, cut from `chunks`, into `page`. Return the next page's token."""
    page.MergeFromString(chunks)
    events = page.events
    last_id = min(span.last_id, span.first_id + span.page_events - 1)
    if events:
        offset = events[0].event_id
        if len(events) > last_id - offset + 1:
            del events[max(0, last_id - offset + 1) :]
        if offset < span.first_id:
            del events[: span.first_id - offset]
    if last_id < span.last_id or span.follow:
        return page_token(msgspec.structs.replace(span, first_id=last_id + 1))
    if span.unwritten:
        page.MergeFromString(span.unwritten)
    return b""


class Reading:
    """One call for history. Its rules return the span to send, and its chunks if in memory."""

    def __init__(self, request: GetWorkflowExecutionHistoryRequest) -> None:
        fields.check_enum(request, "history_event_filter_type")
        filter_type = request.history_event_filter_type
        self._only_close = filter_type == enums.HISTORY_EVENT_FILTER_TYPE_CLOSE_EVENT
        self._follow = request.wait_new_event
        self.awaits_close = self._only_close and self._follow
        self._page_events = max(0, request.maximum_page_size) or PAGE_EVENTS
        self.run_id = request.execution.run_id
        self._resumed = None
        if request.next_page_token:
            self._resumed = parse_page_token(request.next_page_token)
            if self.run_id not in ("", self._resumed.run_id):
                raise InvalidArgument("next_page_token belongs to another run")
            self.run_id = self._resumed.run_id

    def advance(self, workflow: Workflow) -> tuple[Span, bytes | None] | Wait:
        if self.awaits_close and not workflow.find_run(self.run_id).closed_at:
            return WAIT  # The usual case, met at each step of the run, so it is kept short.
        span, chunks = self.stay(workflow)
        return WAIT if span.follow and span.first_id > span.last_id else (span, chunks)

    def stay(self, workflow: Workflow) -> tuple[Span, bytes | None]:
        """Like `advance`, but with an empty page in place of waiting."""
        run, resumed = workflow.find_run(self.run_id), self._resumed
        follow = self._follow and not run.closed_at
        if self._only_close:
            last_id = run.next_event_id - 1
            span = Span(run.run_id, last_id + (not run.closed_at), last_id, follow=follow)
        elif resumed and not resumed.follow and resumed.last_id < run.next_event_id:
            span = resumed  # Its end is fixed, as that of a workflow task's history must be.
        else:
            span = span_of(run, min(resumed.first_id, run.next_event_id) if resumed else 1)
            page_events = min(span.page_events, self._page_events)
            span = msgspec.structs.replace(span, follow=follow, page_events=page_events)
        return span, b"" if span.first_id > span.last_id else from_memory(workflow, span)


def span_backwards(workflow: Workflow, request: GetWorkflowExecutionHistoryReverseRequest) -> Span:
    """The events that are still to be sent, newest first."""
    run_id, resumed = request.execution.run_id, None
    if request.next_page_token:
        resumed = parse_page_token(request.next_page_token)
        if run_id not in ("", resumed.run_id):
            raise InvalidArgument("next_page_token belongs to another run")
    span = span_of(workflow.find_run(resumed.run_id if resumed else run_id), 1)
    return msgspec.structs.replace(
        span,
        last_id=max(1, min(span.last_id, (resumed or span).last_id)),
        page_events=min(span.page_events, max(0, request.maximum_page_size) or PAGE_EVENTS),
    )


def excess(workflow: Workflow) -> str:
    """Which limit the current run's history has passed, if any."""
    run = workflow.run
    if run.next_event_id - 1 > limits.HISTORY_EVENTS:
        return "Workflow history count exceeds limit."
    if run.history_bytes > limits.HISTORY_BYTES:
        return "Workflow history size exceeds limit."
    return ""


def check_room(workflow: Workflow) -> None:
    """Refuse a signal or update to a full history, so that callers alone cannot overfill it."""
    run = workflow.run
    if run.next_event_id + len(workflow.all(Buffered)) > limits.HISTORY_EVENTS:
        raise InvalidArgument(
            f"the run's history is at its limit of {limits.HISTORY_EVENTS} events"
        )
    if run.history_bytes + workflow.buffered_bytes >= limits.HISTORY_BYTES:
        raise InvalidArgument(f"the run's history is at its limit of {limits.HISTORY_BYTES} bytes")
