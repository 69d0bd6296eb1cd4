"""Reactions: starting and signalling workflows from events, once each.

A reaction has its own place in the replica, which no replay moves. What it asks for is sent before
that place is committed, under a request ID made from the event's. After a crash it is sent again,
and the engine, which stores request IDs with their effects, knows it for a repeat. Retention
deletes those with their runs, so a request that has been in doubt for that long goes to review.
"""

import asyncio
import logging
from collections.abc import Callable, Coroutine, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, Unpack

import msgspec
from msgspec.structs import replace
from temporalio.api.workflowservice import v1 as rpc

from perdure.api.errors import AlreadyExists, Damaged, NotFound, PerdureError, Unavailable
from perdure.core.fields import check_id
from perdure.core.signals import receipt_key
from perdure.core.time import SECOND
from perdure.engine.gathering import Gathering
from perdure.feeds import documents, review
from perdure.feeds.home import OF_FEED, Fault, Home, Progress, Sending, encode
from perdure.feeds.reports import Kind
from perdure.feeds.tenure import Stretch, Tenure, moved
from perdure.store.database import Plan, change, fetch
from perdure.store.workflows import load_receipts
lazy from perdure.sdk.client import Client
lazy from perdure.sdk.messages import Signal, name_of, write_signal
lazy from perdure.sdk.options import StartOptions

log = logging.getLogger("perdure.feeds")

type Request = (
    rpc.StartWorkflowExecutionRequest
    | rpc.SignalWorkflowExecutionRequest
    | rpc.SignalWithStartWorkflowExecutionRequest
)

_FORGOTTEN = (
    "It may or may not have been sent: the poller was interrupted, and the namespace's retention"
    " has passed since, so the engine might not know a repeat."
)
# Sent at once, so that they share commits.
MOST_REQUESTS = 256
# A request ID must be remembered until its repeat has arrived, by any process's clock.
_SENDING_TIME = 300 * SECOND
_REPLIES: dict[type[Request], Any] = {
    rpc.StartWorkflowExecutionRequest: rpc.StartWorkflowExecutionResponse,
    rpc.SignalWorkflowExecutionRequest: rpc.SignalWorkflowExecutionResponse,
    rpc.SignalWithStartWorkflowExecutionRequest: rpc.SignalWithStartWorkflowExecutionResponse,
}


@dataclass(frozen=True, slots=True)
class Action:
    """Made by `start`, `signal` or `signal_with_start`."""

    # Given the workflow ID to use if none was chosen.
    describe: Callable[[Client, str], Request]
    attaches: bool = False


def start[*Args](
    workflow: Callable[[*Args], Coroutine[Any, Any, Any]] | str,
    *args: *Args,
    queue: str,
    **options: Unpack[StartOptions],
) -> Action:
    """As `Client.start`. The default ID is made from the feed, the reaction and the event."""

    def describe(client: Client, default_id: str) -> Request:
        request = rpc.StartWorkflowExecutionRequest()
        client._describe_start(request, workflow, args, queue, {"id": default_id, **options})
        return request

    return Action(describe, attaches=options.get("if_finished") == "attach")


def signal(id: str, signal: Signal[Any] | str, value: object = None) -> Action:
    """Signal the running workflow with this ID."""

    def describe(client: Client, _: str) -> Request:
        request = rpc.SignalWorkflowExecutionRequest(
            namespace=client.connection.namespace,
            identity=client.connection.identity,
            signal_name=name_of(signal),
        )
        request.workflow_execution.workflow_id = check_id("the workflow's ID", id)
        write_signal(signal, value, request.input)
        return request

    return Action(describe)


def signal_with_start[*Args](
    workflow: Callable[[*Args], Coroutine[Any, Any, Any]] | str,
    *args: *Args,
    queue: str,
    id: str,
    signal: Signal[Any] | str,
    value: object = None,
) -> Action:
    """As `Client.signal_with_start`."""

    def describe(client: Client, _: str) -> Request:
        request = rpc.SignalWithStartWorkflowExecutionRequest(signal_name=name_of(signal))
        write_signal(signal, value, request.signal_input)
        client._describe_start(request, workflow, args, queue, {"id": id})
        return request

    return Action(describe)


@dataclass(frozen=True, eq=False)
class Reaction:
    name: str
    function: Callable[[Any], Action | Iterable[Action] | None]
    backfill: bool


class _Errand(NamedTuple):
    # Of the event, in its stretch.
    offset: int
    request: Request
    attaches: bool

    @property
    def workflow_id(self) -> str:
        if isinstance(self.request, rpc.SignalWorkflowExecutionRequest):
            return self.request.workflow_execution.workflow_id
        return self.request.workflow_id


# With its reason.
type _Refusal = tuple[_Errand, str]


def load(home: Home) -> Plan[dict[str, Progress]]:
    query = f"SELECT reaction, progress FROM feed_reactions WHERE {OF_FEED} ORDER BY reaction"
    rows = yield from fetch(query, *home.key)
    return {name: msgspec.msgpack.decode(progress, type=Progress) for name, progress in rows}


def enrol(home: Home, reactions: Sequence[Reaction], events: int) -> Plan[None]:
    """A new reaction, or a renamed one, must not act on history unless it asks to."""
    for name, progress in (yield from load(home)).items():
        if progress.fault and name not in [each.name for each in reactions]:
            # The code no longer has it, so it would alert for ever.
            yield from _save(home, name, replace(progress, fault=None))
    for each in reactions:
        yield from change(
            "INSERT INTO feed_reactions VALUES ($1, $2, $3, $4) ON CONFLICT DO NOTHING",
            *(*home.key, each.name, encode(Progress(0 if each.backfill else events))),
        )


async def react_once(tenure: Tenure, client: Client, reactions: Sequence[Reaction]) -> bool:
    """Do one bounded step for each reaction, and return whether there was any to do."""
    if not reactions:
        return False
    stored = await tenure.home.node.database.read(load(tenure.home))
    due = [each for each in reactions if tenure.has_work(stored[each.name])]
    for reaction in due:
        await _advance(tenure, client, reaction, stored[reaction.name])
    return bool(due)


async def _advance(tenure: Tenure, client: Client, reaction: Reaction, old: Progress) -> None:
    home, state = tenure.home, tenure.state
    stretch = await tenure.stretch_after(old.position, state)
    count, sent, progress = 0, set(old.sent), old
    while True:
        errands, count, fault = _plan(home, client, reaction, stretch, count)
        refused: list[_Refusal] = []
        doubt = progress.sending
        if errands:
            sending = Sending(old.position + count, home.now())
            if doubt:
                sending = Sending(max(sending.position, doubt.position), doubt.since)
            # A holder that was paused also learns of it here, before it sends.
            under_way = replace(progress, sending=sending)
            await tenure.write(_save(home, reaction.name, under_way))
            sent |= await home.node.database.read(_signalled(home, errands))
            if doubt and await _may_be_forgotten(home, doubt):
                for each in errands:
                    id = each.request.request_id
                    if old.position + each.offset < doubt.position and id not in sent:
                        refused.append((each, _FORGOTTEN))
            unsure = {each.request.request_id for each, _ in refused}
            due = [each for each in errands if each.request.request_id not in unsure]
            refusals = Gathering(partial(_record, tenure, reaction, stretch, under_way, sent))
            if failed := await _send_all(client, due, sent, refusals):
                count, error = failed
                fault = Fault.of(error, home.now(), stretch.events[count].id)
                doubt = sending if isinstance(error, Unavailable) else doubt
        sent -= {each.request.request_id for each in errands if each.offset < count}
        progress = replace(moved(old, stretch, count, fault, state), sent=frozenset(sent))
        if doubt and doubt.position > progress.position:
            progress = replace(progress, sending=doubt)
        undelivered = [(errand, why) for errand, why in refused if errand.offset < count]
        await tenure.write(_commit(home, reaction, stretch, progress, undelivered))
        if fault := progress.fault:
            facts = {"feed": home.feed, "reaction": reaction.name, "event_id": fault.event_id}
            log.error("reaction_stopped", extra=facts | {"reason": fault.summary})
        if fault or count == len(stretch.values):
            return


async def _may_be_forgotten(home: Home, sending: Sending) -> bool:
    retention = (await home.node.namespaces.by_id(home.namespace_id)).retention
    return 0 < retention <= home.now() - sending.since + _SENDING_TIME


def _plan(
    home: Home, client: Client, reaction: Reaction, stretch: Stretch, first: int
) -> tuple[list[_Errand], int, Fault | None]:
    """The requests for the next events, and the offset of the first event that they leave out."""
    errands: list[_Errand] = []
    for offset in range(first, len(stretch.values)):
        if len(errands) >= MOST_REQUESTS:
            return errands, offset, None
        event_id = stretch.events[offset].id
        try:
            if (asked := reaction.function(stretch.values[offset])) is None:
                continue
            of_event = []
            for number, action in enumerate([asked] if isinstance(asked, Action) else asked):
                if not isinstance(action, Action):
                    raise TypeError("a reaction gives feeds.start(...), feeds.signal(...) or None")
                name = f"{home.feed}/{reaction.name}/{event_id}" + (f"/{number}" if number else "")
                request = action.describe(client, name)
                identity = encode((home.feed, reaction.name, event_id, number))
                request.request_id = documents.digest_of(identity)[:32]
                of_event.append(_Errand(offset, request, action.attaches))
        except Exception as error:
            return errands, offset, Fault.of(error, home.now(), event_id)
        errands += of_event
    return errands, len(stretch.values), None


def _signalled(home: Home, errands: list[_Errand]) -> Plan[set[str]]:
    """The engine would pass a repeated signal to a new workflow that has taken the ID since."""
    wanted = {
        ((home.namespace_id, each.workflow_id), receipt_key(each.request.request_id)): each
        for each in errands
        if isinstance(each.request, rpc.SignalWorkflowExecutionRequest)
    }
    return {wanted[found].request.request_id for found in (yield from load_receipts(wanted))}


async def _send_all(
    client: Client,
    errands: list[_Errand],
    sent: set[str],
    refusals: Gathering[_Refusal],
) -> tuple[int, PerdureError] | None:
    """Each workflow gets its requests in order. Return the earliest that failed."""
    by_workflow: dict[str, list[_Errand]] = {}
    for errand in errands:
        if errand.request.request_id not in sent:
            by_workflow.setdefault(errand.workflow_id, []).append(errand)

    async def deliver(errand: _Errand) -> None:
        try:
            await client.connection.call(errand.request, _REPLIES[type(errand.request)])
            sent.add(errand.request.request_id)
        except (AlreadyExists, NotFound, Damaged) as error:  # Waiting would not help.
            if not (errand.attaches and isinstance(error, AlreadyExists)):
                await refusals.add([(errand, f"The engine refused it: {error}")])

    async def send(queue: list[_Errand]) -> tuple[int, PerdureError] | None:
        for errand in queue:
            try:
                await deliver(errand)
            except PerdureError as error:
                return errand.offset, error
        return None

    failures = await asyncio.gather(*map(send, by_workflow.values()))
    return min(filter(None, failures), key=lambda failure: failure[0], default=None)


async def _record(
    tenure: Tenure,
    reaction: Reaction,
    stretch: Stretch,
    progress: Progress,
    sent: set[str],
    refused: list[_Refusal],
) -> None:
    """The engine keeps no trace of a refusal. Sent again, it might come after later requests."""
    settled = frozenset(sent).union(errand.request.request_id for errand, _ in refused)
    await tenure.write(
        _commit(tenure.home, reaction, stretch, replace(progress, sent=settled), refused)
    )
    sent.update(settled)


def _commit(
    home: Home,
    reaction: Reaction,
    stretch: Stretch,
    progress: Progress,
    undelivered: list[_Refusal],
) -> Plan[None]:
    for errand, reason in undelivered:
        event = stretch.events[errand.offset]
        subject = f"event {event.id}, from {reaction.name} to the workflow {errand.workflow_id}"
        yield from review.insert_event(home, Kind.UNDELIVERED, subject, event, reason)
    yield from _save(home, reaction.name, progress)


def _save(home: Home, reaction: str, progress: Progress) -> Plan[None]:
    query = f"UPDATE feed_reactions SET progress = $4 WHERE {OF_FEED} AND reaction = $3"
    yield from change(query, *home.key, reaction, encode(progress))
