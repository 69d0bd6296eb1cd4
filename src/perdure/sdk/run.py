"""One run of a workflow, alive in memory and fed by its history.

Each completed workflow task is a *turn*. In a turn, the code is given the events that came before
it, one at a time and in history's order, and runs after each until all of its tasks are waiting.
Tasks that failed or timed out are not turns: their events belong to the next one that is.

A turn that would close the run before some of its signals is taken again, by a fresh copy and under
one of the `amendments`: their senders were told that they had arrived.
"""

import asyncio
import inspect
import zlib
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from random import Random
from typing import Any

from temporalio.api.command.v1 import Command
from temporalio.api.common.v1 import Payloads, SearchAttributes
from temporalio.api.history.v1 import HistoryEvent
from temporalio.api.protocol.v1 import Message
from temporalio.api.query.v1 import WorkflowQuery, WorkflowQueryResult
from temporalio.api.update.v1 import Acceptance

from perdure.api import enums
from perdure.api.contracts import SDK_NAME
from perdure.core.attributes import means_removal
from perdure.sdk import steps
from perdure.sdk.amendments import Amendment
from perdure.sdk.contracts import Declarations
from perdure.sdk.errors import DefinitionError, HistoryMismatch, NotDurable
from perdure.sdk.failures import encode_failure
from perdure.sdk.inbox import UNREAD_SIGNALS_HEADER, Inbox
from perdure.sdk.loop import Evicted, WorkflowLoop
from perdure.sdk.steps import OUTCOME_EVENTS, RECORDING_EVENTS, Step, Steps
from perdure.sdk.watchdog import Stalled, Watchdog
lazy from perdure.sdk.definitions import Workflow

PATCH_MARKER = "perdure-patch:"
UNREAD_CANCEL_HEADER = "perdure-unread-cancellation"

_TASK_SCHEDULED = enums.EVENT_TYPE_WORKFLOW_TASK_SCHEDULED
_TASK_STARTED = enums.EVENT_TYPE_WORKFLOW_TASK_STARTED
_TASK_COMPLETED = enums.EVENT_TYPE_WORKFLOW_TASK_COMPLETED
_ACTIVITY_STARTED = enums.EVENT_TYPE_ACTIVITY_TASK_STARTED
_NOTHING_TO_DO = frozenset({_TASK_SCHEDULED, _TASK_COMPLETED, _ACTIVITY_STARTED})

type Arrival = tuple[Callable[[HistoryEvent], None], HistoryEvent]


class ContinueAsNew(BaseException):
    """Carries the next run's arguments out of the workflow's code."""

    def __init__(self, step: Step) -> None:
        self.step = step


class Run:
    def __init__(
        self,
        workflow: Workflow[..., Any],
        workflow_id: str,
        run_id: str,
        first: HistoryEvent,
        watchdog: Watchdog,
    ) -> None:
        started = first.workflow_execution_started_event_attributes
        self.workflow = workflow
        self.workflow_id = workflow_id
        self.run_id = run_id
        self.author_id = started.original_execution_run_id or run_id
        """The run that took this turn. A reset copies turns to a new one."""
        self.queue = started.task_queue.name
        self.parent_id = started.parent_workflow_execution.workflow_id
        self.now_ns = 0
        self.replaying = True
        self.should_continue_as_new = self.should_upgrade = False
        self.children_started = 0
        self.ending: Step | None = None
        """How the run closes. It is held back so that it is the last command of its turn."""
        self.last_read = 0
        """The ID of the last event that was read."""
        self.turns = 0
        self.last_turn = 0
        """The ID of the event that started the last turn."""
        self.markers: list[Command] = []
        self.rejections: list[Message] = []
        self.steps = Steps()
        self.declarations = Declarations()
        self.amendments: tuple[int, ...] = ()
        """Those that apply to this turn."""
        self.closed_over_signals = False
        self.signals_to_come = 0
        """In this turn, if it waits for them."""
        self._seed = self.author_id
        seed = zlib.crc32(self._seed.encode())
        self.loop = WorkflowLoop(self, watchdog, seed)  # type: ignore[abstract]
        self._main: asyncio.Task[None] | None = None
        self._arrived: list[Arrival] = []
        self._conditions: list[tuple[Callable[[], object], asyncio.Future[None]]] = []
        self._patches: dict[str, bool] = {}
        self._admitted: dict[str, Message] = {}
        self.cancel_requested = False
        self._code_ran = False
        self._fault: BaseException | None = None
        if started.HasField("search_attributes"):
            self.attributes.MergeFrom(started.search_attributes)

    def __str__(self) -> str:
        return f"workflow {self.workflow_id!r}"

    @cached_property
    def inbox(self) -> Inbox:
        return Inbox(self)

    @cached_property
    def attributes(self) -> SearchAttributes:
        """As the engine has them, with empty values for those that were removed."""
        return SearchAttributes()

    @cached_property
    def random(self) -> Random:
        return Random(f"random {self._seed}")

    @cached_property
    def uuids(self) -> Random:
        return Random(f"uuid {self._seed}")

    # What the worker calls.

    @property
    def unread_signals(self) -> Counter[str]:
        """How many there are of each name."""
        return self.inbox.count_unread() if "inbox" in vars(self) else Counter()

    def replay(self, events: Sequence[HistoryEvent]) -> Iterator[None]:
        """Read `events`, and repeat each turn that they record, pausing after it."""
        for index, event in enumerate(events):
            kind = event.event_type
            if kind in _NOTHING_TO_DO:
                continue
            if kind in RECORDING_EVENTS:
                self.steps.confirm(RECORDING_EVENTS[kind], event)
            elif kind in OUTCOME_EVENTS:
                if step := self.steps.end(OUTCOME_EVENTS[kind](event)):
                    self._arrived.append((step.deliver, event))
            elif kind == _TASK_STARTED:
                if index + 1 < len(events) and events[index + 1].event_type == _TASK_COMPLETED:
                    self._turn(event, self._look_ahead(events, index + 1), replaying=True)
                    yield
            else:
                self._read_other(event)
        if events:
            self.last_read = events[-1].event_id
            self.steps.require_confirmed(events[-1])

    def decide(
        self, started: HistoryEvent, messages: Sequence[Message], *amendments: Amendment
    ) -> list[Step]:
        """Take a new turn."""
        self.amendments = amendments
        if self._admitted:
            fresh = [each for each in messages if each.protocol_instance_id not in self._admitted]
            messages = [*self._admitted.values(), *fresh]
            self._admitted.clear()
        return self._turn(started, messages, replaying=False)

    def discard_turn(self, previous_turn: int) -> bool:
        """The engine dropped the last turn, which only rejected updates. Say if that is undone."""
        self.last_read, self.last_turn = self.last_turn - 2, previous_turn
        return not self._code_ran

    def answer(self, query: WorkflowQuery) -> WorkflowQueryResult:
        self.replaying = False
        return self.loop.execute(self.inbox.answer, query)

    def evict(self) -> None:
        """Unwind the code, and be done with this copy."""
        if self.loop.evict():
            # Each of these leads back here. Without them it is freed now, and not collected.
            del self.loop, self._main, self.steps, self._conditions
            vars(self).pop("inbox", None)

    # What workflow code calls.

    def take(self, step: Step) -> None:
        self.require_writable()
        self.steps.add(step)

    def require_writable(self) -> None:
        if self.loop.evicted:
            raise Evicted
        if self.loop.read_only:
            raise NotDurable("a query, validator or condition may only read the workflow's state")

    def read_only(
        self, function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]
    ) -> Any:
        self.loop.read_only = True
        try:
            result = function(*args, **kwargs)
        finally:
            self.loop.read_only = False
        if inspect.iscoroutine(result):
            result.close()
            raise DefinitionError("a query, validator or condition cannot be async")
        return result

    def start_timer(self, delay_s: float, on_fire: Callable[[], object]) -> Callable[[], object]:
        """Start a durable timer, and return the function that cancels it."""
        step = Step(steps.TIMER)
        step.attributes.start_to_fire_timeout.FromMilliseconds(max(1, round(delay_s * 1000)))
        step.waiters.append(on_fire)
        self.take(step)
        return lambda: self.steps.cancel(step)

    async def wait_until(self, condition: Callable[[], object]) -> None:
        self.require_writable()
        while not self.read_only(condition, (), {}):
            future = self.loop.create_future()
            self._conditions.append((condition, future))
            await future

    async def see_out(self, step: Step) -> HistoryEvent:
        """Wait for a cancelled step to stop, so that no compensation can overtake it."""
        while True:
            try:
                return await step.wait(self.loop)
            except asyncio.CancelledError:  # The caller is about to raise one anyway.
                if self.loop.evicted or not self.follows(Amendment.WAITS_THROUGH_CANCELLATION):
                    raise

    def follows(self, amendment: Amendment) -> bool:
        """Ask only where it makes a difference: a new turn then records it."""
        if not self.replaying and amendment not in self.amendments:
            self.amendments += (amendment,)
        return amendment in self.amendments

    def patched(self, name: str) -> bool:
        self.require_writable()
        if name not in self._patches:
            self._patches[name] = not self.replaying
            if not self.replaying:
                self.markers.append(marker(PATCH_MARKER + name))
        return self._patches[name]

    def set_attributes(self, changed: SearchAttributes) -> None:
        """Like a marker, this is no step. Replay learns of it from history, not from the code."""
        self.require_writable()
        if changed.indexed_fields and not self.replaying:
            self.attributes.MergeFrom(changed)
            command = Command(command_type=enums.COMMAND_TYPE_UPSERT_WORKFLOW_SEARCH_ATTRIBUTES)
            upsert = command.upsert_workflow_search_attributes_command_attributes
            upsert.search_attributes.CopyFrom(changed)
            self.markers.append(command)

    def end_with(self, error: BaseException) -> None:
        """Close the run because `error` escaped from its function or from a handler."""
        if self.loop.evicted or self.ending is not None:
            return
        while isinstance(error, BaseExceptionGroup) and (within := error.subgroup(ContinueAsNew)):
            error = within.exceptions[0]
        if isinstance(error, ContinueAsNew):
            self.ending, main = error.step, self._main
            # A handler has cut short the function's answer to its cancellation.
            if (
                main
                and main is not asyncio.current_task()
                and self.cancel_requested
                and main.cancelling()
            ):
                _carry_cancellation(error.step)
        elif isinstance(error, asyncio.CancelledError) and self.cancel_requested:
            self.ending = Step(steps.CANCELLED)
            self.ending.attributes.SetInParent()
        elif isinstance(error, KeyboardInterrupt | SystemExit | MemoryError | Stalled):
            self._fault = error  # This is about the process, and says nothing of the workflow.
        else:
            if isinstance(error, RuntimeError) and "different loop" in str(error):
                error = NotDurable(
                    "workflow code awaited something that belongs to the application's event "
                    "loop: move that to an activity"
                ).with_traceback(error.__traceback__)
            self.ending = Step(steps.FAIL)
            self.ending.attributes.failure.CopyFrom(encode_failure(error))

    # Reading history.

    def _read_other(self, event: HistoryEvent) -> None:
        match event.event_type:
            case enums.EVENT_TYPE_WORKFLOW_EXECUTION_STARTED:
                self._arrived.append((self._start, event))
            case enums.EVENT_TYPE_UPSERT_WORKFLOW_SEARCH_ATTRIBUTES:
                self.attributes.MergeFrom(steps.attributes_of(event).search_attributes)
            case enums.EVENT_TYPE_WORKFLOW_EXECUTION_SIGNALED:
                self._arrived.append((self._signal, event))
            case enums.EVENT_TYPE_WORKFLOW_EXECUTION_CANCEL_REQUESTED:
                self._arrived.append((self._cancel, event))
            case enums.EVENT_TYPE_WORKFLOW_EXECUTION_UPDATE_ADMITTED:
                # A reset re-applies updates by writing them to history.
                request = event.workflow_execution_update_admitted_event_attributes.request
                update_id = request.meta.update_id
                message = self._admitted[update_id] = Message(
                    id=f"{update_id}/request",
                    protocol_instance_id=update_id,
                    event_id=event.event_id,
                )
                message.body.Pack(request)
            case enums.EVENT_TYPE_WORKFLOW_TASK_FAILED:
                # After a reset, the new run must not draw the IDs that the old one went on to use.
                if run_id := event.workflow_task_failed_event_attributes.new_run_id:
                    self.author_id = run_id
                    self.random.seed(f"random {run_id}")
                    self.uuids.seed(f"uuid {run_id}")
            case _:
                pass

    def _look_ahead(self, events: Sequence[HistoryEvent], completed: int) -> list[Acceptance]:
        """Learn what a recorded turn knew but earlier events do not tell: patches and updates."""
        writer = events[completed].workflow_task_completed_event_attributes.sdk_metadata
        if not self.turns and writer.sdk_name != SDK_NAME:
            raise HistoryMismatch(
                f"this run was written by {writer.sdk_name or 'another SDK'}, and only that "
                "SDK can continue it: give each SDK's workflows a queue of their own"
            )
        self.amendments = tuple(writer.lang_used_flags[:])
        accepted = []
        for index in range(completed + 1, len(events)):
            event = events[index]
            if event.event_type == _TASK_SCHEDULED:
                break
            if event.event_type == enums.EVENT_TYPE_MARKER_RECORDED:
                name = event.marker_recorded_event_attributes.marker_name
                if name.startswith(PATCH_MARKER):
                    self._patches[name.removeprefix(PATCH_MARKER)] = True
            elif event.event_type == steps.ACCEPT_UPDATE.event_type:
                update = event.workflow_execution_update_accepted_event_attributes
                accepted.append(Acceptance(accepted_request=update.accepted_request))
                if admitted := self._admitted.get(update.protocol_instance_id):
                    admitted.body.Unpack(accepted[-1].accepted_request)
        self._admitted.clear()
        return accepted

    # Running the code.

    def _turn(
        self, started: HistoryEvent, updates: Sequence[Message | Acceptance], *, replaying: bool
    ) -> list[Step]:
        self.steps.require_confirmed(started)
        time = started.event_time
        self.now_ns = time.seconds * 1_000_000_000 + time.nanos
        advice = started.workflow_task_started_event_attributes
        self.should_continue_as_new = advice.suggest_continue_as_new
        self.should_upgrade = advice.target_worker_deployment_version_changed
        self.turns += 1
        self.last_turn = started.event_id
        self.replaying = replaying
        self._code_ran = self.steps.was_cancelled_too_late = False
        self.loop.execute(self._deliver, updates)
        if self._fault is not None:
            raise self._fault
        if self.ending is not None:
            if self.ending.kind is steps.CONTINUE:
                self.inbox.export_unread(self.ending.attributes.header)
                for name, payload in self.attributes.indexed_fields.items():
                    if not means_removal(payload):
                        carried = self.ending.attributes.search_attributes.indexed_fields
                        carried[name].CopyFrom(payload)
            self.steps.add(self.ending)
        return self.steps.end_turn(replaying)

    def _deliver(self, updates: Sequence[Message | Acceptance]) -> None:
        arrived, self._arrived = self._arrived, []
        if self.amendments:
            self._favour_signals(arrived)
        for deliver, event in arrived:
            deliver(event)
            self._settle()
        for update in updates:
            if self.ending is not None:
                break  # Left unanswered, the update is offered to the next run, if there is one.
            if isinstance(update, Acceptance):
                self.inbox.accept_update(update)
            elif not self.inbox.offer_update(update):
                continue
            self._settle()

    def _favour_signals(self, arrived: list[Arrival]) -> None:
        if Amendment.WAITS_FOR_SIGNALS in self.amendments:
            arrived.sort(key=lambda each: each[1].event_type == enums.EVENT_TYPE_TIMER_FIRED)
            self.signals_to_come = sum(deliver == self._signal for deliver, _ in arrived)
        if Amendment.SIGNALS_FIRST in self.amendments:
            arrived.sort(key=lambda each: each[1].event_type in OUTCOME_EVENTS)

    def _settle(self) -> None:
        self._code_ran = True
        self.loop.drain()
        while self._conditions and self.ending is None and self._wake_one():
            self.loop.drain()

    def _wake_one(self) -> bool:
        """Wake the oldest waiter whose condition holds. It may well falsify the others'."""
        self._conditions = [each for each in self._conditions if not each[1].done()]
        for condition, future in self._conditions:
            try:
                if not self.read_only(condition, (), {}):
                    continue
                future.set_result(None)
            except Exception as error:
                future.set_exception(error)
            return True
        return False

    def _start(self, event: HistoryEvent) -> None:
        started = event.workflow_execution_started_event_attributes
        arguments = Payloads()
        arguments.CopyFrom(started.input)  # A view would keep the whole history in memory.
        self._main = self.loop.start_task(self._run_function(arguments))
        if started.HasField("header"):
            if UNREAD_SIGNALS_HEADER in started.header.fields:
                self.inbox.import_unread(started.header)
            if UNREAD_CANCEL_HEADER in started.header.fields:
                self._settle()
                self._cancel(event)

    async def _run_function(self, arguments: Payloads) -> None:
        signature = self.workflow.signature
        try:
            args, kwargs = signature.read_arguments(arguments)
            result = await self.workflow.function(*args, **kwargs)
            step = Step(steps.COMPLETE)
            signature.write_result(result, step.attributes.result)
            self.ending = self.ending or step
        except BaseException as error:
            self.end_with(error)

    def _signal(self, event: HistoryEvent) -> None:
        signal = event.workflow_execution_signaled_event_attributes
        self.signals_to_come = max(0, self.signals_to_come - 1)
        self.inbox.receive_signal(signal.signal_name, signal.input)
        if self.ending is not None and self.ending.kind in (steps.COMPLETE, steps.FAIL):
            self.closed_over_signals = True

    def _cancel(self, event: HistoryEvent) -> None:
        self.cancel_requested = True
        if self.ending is not None and self.ending.kind is steps.CONTINUE:
            # The code is past hearing of it, and the caller was told that it had arrived.
            _carry_cancellation(self.ending)
        if self._main is not None:
            self._main.cancel()


def _carry_cancellation(ending: Step) -> None:
    ending.attributes.header.fields[UNREAD_CANCEL_HEADER].metadata["encoding"] = b"binary/null"


def marker(name: str) -> Command:
    """A note in history. It is no step, so code may stop writing it without a mismatch."""
    command = Command(command_type=enums.COMMAND_TYPE_RECORD_MARKER)
    command.record_marker_command_attributes.marker_name = name
    return command


def running() -> Run | None:
    """The run whose code is calling, if any."""
    loop = asyncio._get_running_loop()
    return loop.run if isinstance(loop, WorkflowLoop) else None


def current(what: str) -> Run:
    run = running()
    if run is None:
        raise DefinitionError(f"{what} works only in workflow code")
    return run
