"""A document's way from the register to a stored statement, or to a review item.

Fetching waits for the request budget and reading for a core, so each has a queue of its own, in
which a backlog costs nothing. A history holds IDs and digests, never a case's number or what a
document says: anyone who may read histories could go on reading it after a strike-off.
"""

import asyncio
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass
from datetime import timedelta
from typing import assert_never

from msgspec.structs import replace
from temporalio.api.workflowservice import v1 as rpc

import perdure
from perdure import feeds
from perdure.api.errors import InvalidArgument, NotFound, PerdureError
from perdure.core.breaker import Breaker
from perdure.core.time import SECOND
from perdure.feeds.budgets import sleep_until
from perdure.feeds.home import Home
from perdure.feeds.reports import Figure
from perdure.isir import events, records, statements
from perdure.isir.events import Event
from perdure.isir.records import Filing
from perdure.isir.service import Gone, Service, TooLarge
from perdure.sdk.worker import Definition

QUEUE, FETCH_QUEUE = "isir", "isir-fetch"
# Readers at once, per process. Each is a process that fills a core.
READERS = 2
# A longer wait for the budget is for the day's limit, not the minute's.
SHORT_WAIT = timedelta(minutes=2)
# `finish` waits for a retry that is this near, such as the first after a crash.
SOON = 20 * SECOND
# The pauses before a document that got HTTP 404 is asked for again. They are few and long, as that
# is also the answer for a struck-off case, whose strike-off the replica may not have reached.
ASK_AGAIN_AFTER = (timedelta(hours=1), timedelta(days=1), timedelta(weeks=1))

_TOTALS = ["total_assets", "total_equity_and_liabilities"]
_RUNNING = "WorkflowType = 'isir_document' AND ExecutionStatus = 'Running'"
_LOOK_S = 0.05
# An activity that is cut short loses little, and one that waits for the budget would not end.
_GRACE = timedelta(0)


class DocumentsFailing(PerdureError):
    """An attempt to fetch or read a document failed. Its workflow goes on at the next sync."""


@dataclass(frozen=True)
class Ticket:
    id: int
    event_id: int


@dataclass(frozen=True)
class _Paper:
    """A ticket's document, and where it is filed."""

    id: int
    case: str
    entry: str


def _retry(attempts: int, *give_up_on: type[Exception]) -> perdure.Retry:
    return perdure.Retry(
        attempts=attempts,
        delay=timedelta(seconds=5),
        backoff=3,
        max_delay=timedelta(hours=1),
        give_up_on=give_up_on,
    )


@perdure.activity(
    queue=FETCH_QUEUE,
    timeout=timedelta(days=60),  # The first copy of the register takes the whole budget for weeks.
    heartbeat_timeout=timedelta(seconds=15),
    retry=_retry(30, Gone, TooLarge),  # For about a day.
)
async def fetch_document(ticket: Ticket) -> str | None:
    """Return its digest, or None if there is nothing to read."""
    raise NotImplementedError


@perdure.activity(timeout=timedelta(seconds=2 * statements.MAX_SECONDS), retry=_retry(10))
async def read_document(ticket: Ticket, digest: str) -> None:
    raise NotImplementedError


@perdure.activity(retry=perdure.Retry(attempts=None))
async def refer_document(ticket: Ticket, digest: str | None, why: str) -> None:
    raise NotImplementedError


@perdure.workflow
async def isir_document(ticket: Ticket) -> None:
    for pause in (*ASK_AGAIN_AFTER, None):
        digest = None
        try:
            if digest := await fetch_document(ticket):
                await read_document(ticket, digest)
            return
        except perdure.ActivityFailed as failure:
            step = "read" if digest else "fetched"
            await refer_document(ticket, digest, f"It could not be {step}: {failure.message}")
            if failure.type != Gone.__name__ or pause is None or not perdure.patched("ask-again"):
                return
        await perdure.sleep(pause)


def start_for(event: Event) -> feeds.Action | None:
    """An entry that comes again gives a document that could not be fetched another chance."""
    if (document_id := event.document_id) is None:
        return None
    ticket = Ticket(document_id, event.id)
    workflow_id = f"isir/document/{document_id}"
    return feeds.start(isir_document, ticket, queue=QUEUE, id=workflow_id, if_running="attach")


class Clerk:
    """The activities' bodies. Each may run again, and then does only what is left."""

    def __init__(
        self, client: perdure.Client, home: Home, archive: feeds.Archive, service: Service
    ) -> None:
        self._client = client
        self._home = home
        self._archive = archive
        self._service = service
        self._breaker = Breaker()
        # The first ends `finish` at once. The second lets the other documents be done first.
        self._failure: str | None = None
        self._postponed: str | None = None
        self._is_out_of_budget = False

    async def fetch(self, ticket: Ticket) -> str | None:
        if not (paper := await self._paper(ticket)):
            return None
        filing = await self._filing(paper)
        if filing.digest:
            return filing.digest if filing.outcome == "unread" else None
        await self._wait_for_turn()
        if await self._archive.topics.withheld([paper.case]):  # The wait may have taken a day.
            return None
        with self._watching(paper):
            content = await self._download(paper.id)
        digest = await self._archive.documents.put(content, "application/pdf", about=paper.case)
        await self._archive.review.withdraw(records.review_subject(paper.case, paper.id), None)
        await self._file(paper, Filing(paper.id, paper.entry, digest))
        return digest

    async def read(self, ticket: Ticket, digest: str) -> None:
        if not (paper := await self._paper(ticket)):
            return
        filing = Filing(paper.id, paper.entry, digest)
        with self._watching(paper):
            try:
                pdf = (await self._archive.documents.get(digest)).content
            except NotFound:  # The same file is in a case that has been struck off.
                await self.refer(ticket, None, "It could not be read: it is withheld.")
                return
            match reading := await asyncio.to_thread(statements.read_statement, pdf):
                case statements.Accepted():
                    await self._file(paper, replace(filing, outcome="accepted", statement=reading))
                case statements.NotABalanceSheet():
                    await self._file(paper, replace(filing, outcome="no_balance_sheet"))
                case statements.Review():
                    image = await self._picture(paper, pdf, reading.page)
                    await self._submit(paper, digest, reading, image)
                case _:
                    assert_never(reading)

    async def refer(self, ticket: Ticket, digest: str | None, why: str) -> None:
        if paper := await self._paper(ticket):
            doubt = statements.Review(reason="illegible", detail=why)
            await self._submit(paper, digest, doubt, None)

    async def finish(self) -> int:
        """Wait for the documents under way, and return how many the day's budget leaves over.

        Raises `DocumentsFailing` if an attempt has failed, or rather than wait long for a retry.
        """
        left_over = 0
        async for run in self._client.list(_RUNNING):
            while (step := await self._step_of(run.id)) is not None and not self._failure:
                if step == fetch_document.name and self._is_out_of_budget:
                    left_over += 1
                    break
                await asyncio.sleep(_LOOK_S)
            if self._failure:
                break
        if failure := self._failure or self._postponed:
            raise DocumentsFailing(failure)
        return left_over

    async def _step_of(self, workflow_id: str) -> str | None:
        """The activity that it waits for, if any. None if it has ended, or must bide its time."""
        connection = self._client.connection
        request = rpc.DescribeWorkflowExecutionRequest(namespace=connection.namespace)
        request.execution.workflow_id = workflow_id
        found = await connection.call(request, rpc.DescribeWorkflowExecutionResponse)
        for activity in found.pending_activities:
            due_at = activity.next_attempt_schedule_time.ToNanoseconds()
            if not activity.paused and due_at <= self._home.now() + SOON:
                return activity.activity_type.name
            why = "it is paused" if activity.paused else activity.last_failure.message
            self._postponed = f"{workflow_id} waits for a later attempt: {why}"
            return None
        if found.pending_workflow_task.attempt > 1:
            self._postponed = f"{workflow_id} is stuck: see `perdure workflow why`"
            return None
        is_open = not found.workflow_execution_info.HasField("close_time")
        return "" if is_open and found.HasField("pending_workflow_task") else None

    async def _wait_for_turn(self) -> None:
        await sleep_until(self._home, self._breaker.probe_at)
        if wait := await self._archive.budget.try_take():
            self._is_out_of_budget = wait > SHORT_WAIT
            await self._archive.budget.take()
            self._is_out_of_budget = False

    async def _download(self, document_id: int) -> bytes:
        """The breaker keeps an outage from using up the day's budget at once."""
        self._breaker = self._breaker.attempted(self._home.now())
        try:
            content = await self._service.document(document_id)
        except Gone, TooLarge:  # The service is up. Old cases have such documents by the dozen.
            self._breaker = self._breaker.succeeded()
            raise
        except PerdureError:
            self._breaker = self._breaker.failed(self._home.now())
            raise
        self._breaker = self._breaker.succeeded()
        return content

    async def _paper(self, ticket: Ticket) -> _Paper | None:
        """None if its case has been struck off."""
        if not (stored := await self._archive.events.get(ticket.event_id)):
            return None
        event = events.decode(stored.data)
        return _Paper(ticket.id, event.case, records.entry_key(event))

    async def _picture(self, paper: _Paper, pdf: bytes, page: int | None) -> str | None:
        if page is not None:
            with suppress(InvalidArgument):  # The item's reason says what is wrong with the file.
                png = await asyncio.to_thread(statements.render_page, pdf, page)
                return await self._archive.documents.put(png, "image/png", about=paper.case)
        return None

    async def _submit(
        self, paper: _Paper, digest: str | None, doubt: statements.Review, image: str | None
    ) -> None:
        date = doubt.date.isoformat() if doubt.date else None
        figures: dict[str, Figure] = {"date": date, "unit_czk": doubt.unit_czk}
        await self._archive.review.submit(
            records.review_subject(paper.case, paper.id),
            digest,
            doubt.detail,
            page=doubt.page,
            image=image,
            figures=figures | dict.fromkeys(_TOTALS) | doubt.rows_as_read,
            sums=[feeds.Sum(_TOTALS[0], _TOTALS[1:])],
            required=["date", "unit_czk"],
            numbers=["unit_czk"],
            dates=["date"],
            about=paper.case,
        )
        await self._file(paper, Filing(paper.id, paper.entry, digest, "review"))

    async def _filing(self, paper: _Paper) -> Filing:
        found = await self._archive.notes.get(records.within(paper.case, paper.id), Filing)
        return found or Filing(paper.id, paper.entry)

    async def _file(self, paper: _Paper, filing: Filing) -> None:
        await self._archive.notes.put(records.within(paper.case, paper.id), filing)

    @contextmanager
    def _watching(self, paper: _Paper) -> Iterator[None]:
        try:
            yield
        except TooLarge:
            raise  # The service has answered. It goes to review, as a file too long to read does.
        except Gone as error:
            self._postponed = f"document {paper.id} failed: {error}"
            raise
        except Exception as error:
            self._failure = self._failure or f"document {paper.id} failed: {error}"
            raise


@asynccontextmanager
async def working(client: perdure.Client, service: Service) -> AsyncIterator[Clerk]:
    home = await Home.at(client, records.FEED)
    clerk = Clerk(client, home, await feeds.Archive.at(client, records.FEED), service)
    reading: list[Definition] = [
        isir_document,
        read_document.implemented_by(clerk.read),
        refer_document.implemented_by(clerk.refer),
    ]
    fetching = [fetch_document.implemented_by(clerk.fetch)]
    async with (
        perdure.Worker(client, QUEUE, reading, max_activities=READERS, grace=_GRACE),
        perdure.Worker(client, FETCH_QUEUE, fetching, max_activities=1, grace=_GRACE),
    ):
        yield clerk
