"""Reset: a new run goes on from an earlier workflow task of an old one.

The new run's history is a copy of the old one's up to that task, which is recorded as failed.
After it comes what the world has since told the old run and the runs that continued it: signals,
updates, and the answers of other workflows. All of it commits at once, with the end of the open
run. History is read outside the rule, so the rule says what it lacks until it has seen it all.
"""

from collections.abc import Iterable

from temporalio.api.history.v1 import History, HistoryEvent
from temporalio.api.workflowservice.v1 import (
    ResetWorkflowExecutionRequest,
    UpdateWorkflowExecutionOptionsRequest,
)

from perdure.api import enums
from perdure.api.errors import InvalidArgument
from perdure.core import (
    activities,
    children,
    endings,
    fields,
    history,
    letters,
    limits,
    run_options,
    runs,
)
from perdure.core import updates as update_rules
from perdure.core import workflow_tasks as tasks
from perdure.core.history import Span
from perdure.core.ledger import ANSWERS, Ledger, attributes_of
from perdure.core.records import Activity, Buffered, Child, Receipt, Run, RunTimeout, Update
from perdure.core.time import SECOND
from perdure.core.workflow import Workflow

IDENTITY = "history-resetter"
TAIL_KEPT = 5 * SECOND

CONTINUED = enums.EVENT_TYPE_WORKFLOW_EXECUTION_CONTINUED_AS_NEW
ALWAYS = frozenset({*ANSWERS, enums.EVENT_TYPE_WORKFLOW_EXECUTION_OPTIONS_UPDATED})
SIGNALS = frozenset({enums.EVENT_TYPE_WORKFLOW_EXECUTION_SIGNALED})
UPDATES = frozenset(
    {
        enums.EVENT_TYPE_WORKFLOW_EXECUTION_UPDATE_ADMITTED,
        enums.EVENT_TYPE_WORKFLOW_EXECUTION_UPDATE_ACCEPTED,
    }
)


def receipt_key(request: ResetWorkflowExecutionRequest) -> str:
    return f"reset:{request.request_id}"


def check(request: ResetWorkflowExecutionRequest) -> None:
    for operation in request.post_reset_operations:
        fields.refuse_unbuilt(operation, "signal_workflow")
    fields.check_id("request_id", request.request_id)
    fields.check_length("reason", request.reason)
    fields.check_enum(request, "reset_reapply_type")
    for excluded in request.reset_reapply_exclude_types:
        if excluded not in enums.ResetReapplyExcludeType.values():
            raise InvalidArgument(f"reset_reapply_exclude_types has the unknown value {excluded}")


class Reset:
    """One call: its rule, and the events that have been read for it."""

    def __init__(self, request: ResetWorkflowExecutionRequest, base_id: str) -> None:
        self._request = request
        self._point = request.workflow_task_finish_event_id
        self._reapplied = _reapplied_types(request)
        self._base_id = base_id
        self._kept: list[HistoryEvent] = []
        self._later: list[HistoryEvent] = []
        self._later_bytes = 0
        # How far along the chain reading has come.
        self._run_id, self._next_id = base_id, 1

    def apply(self, workflow: Workflow) -> str | Span:
        """Return the new run's ID, or the events to `take` before trying again."""
        key = receipt_key(self._request)
        if receipt := workflow.receipt(key):
            return receipt.run_id
        base = workflow.find_run(self._base_id)
        if not 1 < self._point < base.next_event_id:
            raise InvalidArgument(
                "Workflow task finish ID must be > 1 && <= workflow last event ID: "
                f"it is {self._point}, and the last event is {base.next_event_id - 1}"
            )
        newest = self._newest_events(workflow)
        if isinstance(newest, Span):
            return newest
        ledger = Ledger(workflow, self._new_run(workflow, base))
        self._fill(ledger, workflow, [*self._later, *filter(self._is_reapplied, newest)])
        new_options = [
            UpdateWorkflowExecutionOptionsRequest(
                workflow_execution_options=each.update_workflow_options.workflow_execution_options,
                update_mask=each.update_workflow_options.update_mask,
                identity=self._request.identity,
            )
            for each in self._request.post_reset_operations
        ]
        for options in new_options:
            run_options.read(workflow, ledger.run, options)
        self._install(ledger, workflow, base)
        for options in new_options:
            run_options.update(workflow, options)
        tasks.wake(workflow)
        workflow.give_receipt(key, Receipt(ledger.run.run_id, ledger.run.first_run_id))
        return ledger.run.run_id

    def take(self, events: Iterable[HistoryEvent]) -> None:
        """Accept committed events, from the start of the span that `apply` asked for."""
        for event in events:
            self._next_id += 1
            # A copy, so that one event does not keep its whole page in memory.
            if self._run_id == self._base_id and event.event_id < self._point:
                self._kept.append(_copy(event))
            elif self._is_reapplied(event):
                self._later.append(_copy(event))
                self._later_bytes += event.ByteSize()
            elif event.event_type == CONTINUED and self._reapplied:
                self._run_id, self._next_id = attributes_of(event).new_execution_run_id, 1
        _check_fits(len(self._kept) + len(self._later), self._later_bytes)

    def _newest_events(self, workflow: Workflow) -> list[HistoryEvent] | Span:
        """What has not been read, if memory has it. It may yet fail to commit, so is not kept."""
        if not workflow.has_run(self._run_id):  # A deleted run ends the chain.
            return []
        run = workflow.find_run(self._run_id)
        span = history.span_of(run, self._next_id)
        unread = span.first_id <= span.last_id
        if run.closed_at:
            return span if unread else []
        chunks = history.from_memory(workflow, span) if unread else b""
        if chunks is None or len(self._kept) < self._point - 1:
            # Or else a busy run would always be one workflow task ahead of the reader.
            workflow.tail_wanted_until = workflow.now + TAIL_KEPT
            return span
        buffered = b"".join(item.events for item in workflow.all(Buffered).values())
        events = History.FromString(chunks + buffered).events
        return [event for event in events if not 0 < event.event_id < span.first_id]

    def _is_reapplied(self, event: HistoryEvent) -> bool:
        about_base = event.event_type in ALWAYS and self._run_id == self._base_id
        return about_base or event.event_type in self._reapplied

    def _new_run(self, workflow: Workflow, base: Run) -> Run:
        now, current = workflow.now, workflow.current
        run = runs.run_from(self._kept[0], workflow.environment.new_run_id(now), now)
        run.executes_at = now
        run.execution_expires_at = run.execution_timeout and now + run.execution_timeout
        run.first_started_at = base.first_started_at or base.started_at
        latest = current if current and current.first_run_id == base.first_run_id else base
        run.origin = latest.origin
        if latest.parent:
            children.name_parent(workflow, run, latest.parent)
        return run

    def _fill(self, ledger: Ledger, workflow: Workflow, later: list[HistoryEvent]) -> None:
        kept = self._kept
        if kept[-1].event_type == enums.EVENT_TYPE_ACTIVITY_TASK_STARTED:
            kept = kept[:-1]  # It is written together with the activity's end, which is not kept.
        for event in kept:
            ledger.enter(event)
        if not ledger.scheduled_id:
            raise InvalidArgument(
                "Can only reset workflow to event ID in range [WorkflowTaskScheduled +1,"
                f" WorkflowTaskStarted + 1]: event {self._point} does not end a workflow task"
            )
        self._fail_task(ledger, workflow)
        for old in later:
            attributes = attributes_of(old)
            if old.event_type in ANSWERS and not ledger.awaits(attributes.initiated_event_id):
                continue
            if old.event_type == enums.EVENT_TYPE_WORKFLOW_EXECUTION_UPDATE_ACCEPTED:
                if not attributes.HasField("accepted_request"):  # An admitted event has it.
                    continue
                event = workflow.draft(
                    History(), enums.EVENT_TYPE_WORKFLOW_EXECUTION_UPDATE_ADMITTED
                )
                admitted = event.workflow_execution_update_admitted_event_attributes
                admitted.request.CopyFrom(attributes.accepted_request)
                admitted.origin = enums.UPDATE_ADMITTED_EVENT_ORIGIN_REAPPLY
            else:
                event = _copy(old)
                event.event_time.FromNanoseconds(workflow.now)
            ledger.enter(event)
        _check_fits(len(ledger.events), sum(event.ByteSize() for event in ledger.events))

    def _fail_task(self, ledger: Ledger, workflow: Workflow) -> None:
        if not ledger.started_id:
            event = workflow.draft(History(), enums.EVENT_TYPE_WORKFLOW_TASK_STARTED)
            started = event.workflow_task_started_event_attributes
            started.scheduled_event_id = ledger.scheduled_id
            started.identity = "history-service"
            ledger.enter(event)
        event = workflow.draft(History(), enums.EVENT_TYPE_WORKFLOW_TASK_FAILED)
        failed = event.workflow_task_failed_event_attributes
        failed.scheduled_event_id, failed.started_event_id = ledger.scheduled_id, ledger.started_id
        failed.cause = enums.WORKFLOW_TASK_FAILED_CAUSE_RESET_WORKFLOW
        failed.failure.message = self._request.reason
        failed.failure.reset_workflow_failure_info.SetInParent()
        failed.identity = "history-service"
        # SDKs seed their random numbers anew from this.
        failed.base_run_id, failed.new_run_id = self._base_id, ledger.run.run_id
        ledger.enter(event)

    def _install(self, ledger: Ledger, workflow: Workflow, base: Run) -> None:
        run = ledger.run
        if workflow.is_open:
            for child in list(workflow.all(Child).values()):
                if _is_same_child(child, ledger.items.get(child.id)):
                    workflow.remove(child)  # It passes to the new run, so no close policy applies.
            same_chain = workflow.run.first_run_id == run.first_run_id
            reason = self._request.reason or "it was reset, and goes on in a new run"
            endings.terminate(workflow, reason, IDENTITY, superseded=same_chain)
        if workflow.current:  # Without one, no version guards the base against a deletion.
            base.reset_run_id = run.run_id
            workflow.changes.runs[base.run_id] = base
        runs.take_over(workflow, run)
        for event in ledger.events:
            workflow.append(event.event_type).CopyFrom(event)
        for name, outcome in ledger.outcomes.items():
            update_rules.remember_outcome(workflow, name, outcome)
        for update in ledger.updates.values():
            if earlier := workflow.all(Update).get(update.name):
                workflow.remove(earlier)
            workflow.add(update)
        if expires_at := runs.run_expires_at(run):
            workflow.add(RunTimeout(due_at=expires_at))
        for letter in ledger.letters():
            letters.post(workflow, letter)
        for item in ledger.items.values():
            workflow.add(item)
            if isinstance(item, Activity):
                activities.release(workflow, item)


def _reapplied_types(request: ResetWorkflowExecutionRequest) -> frozenset[int]:
    only, excluded = request.reset_reapply_type, request.reset_reapply_exclude_types
    types: frozenset[int] = frozenset()
    if only != enums.RESET_REAPPLY_TYPE_NONE:
        if enums.RESET_REAPPLY_EXCLUDE_TYPE_SIGNAL not in excluded:
            types |= SIGNALS
        only_signals = only == enums.RESET_REAPPLY_TYPE_SIGNAL
        if enums.RESET_REAPPLY_EXCLUDE_TYPE_UPDATE not in excluded and not only_signals:
            types |= UPDATES
    return types


def _is_same_child(old: Child, new: object) -> bool:
    return (
        isinstance(new, Child)
        and new.workflow_id == old.workflow_id
        and (new.run_id == old.run_id or not (new.run_id and old.run_id))
    )


def _check_fits(events: int, size: int) -> None:
    if events >= limits.HISTORY_EVENTS or size >= limits.HISTORY_BYTES:
        raise InvalidArgument(
            f"the new run's history would pass the limit of {limits.HISTORY_EVENTS} events or"
            f" {limits.HISTORY_BYTES} bytes: reset a later run, or exclude signals and updates"
        )


def _copy(event: HistoryEvent) -> HistoryEvent:
    copy = HistoryEvent()
    copy.CopyFrom(event)
    return copy
