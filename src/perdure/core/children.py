"""Child workflows, as their parent sees them."""

import msgspec
from temporalio.api.command.v1 import Command
from temporalio.api.history.v1 import HistoryEvent

from perdure.api import enums
from perdure.core import fields, letters, runs, versioning, workflow_tasks
from perdure.core.commands import Apply, Completion, check_namespace
from perdure.core.records import AdoptChild, Child, ChildClosed, Parent, Receipt, Run, StartChild
from perdure.core.workflow import Workflow

# For each way that a child can end: the event its parent gets, and the fields passed on.
ENDINGS = {
    "workflow_execution_completed_event_attributes": (
        enums.EVENT_TYPE_CHILD_WORKFLOW_EXECUTION_COMPLETED,
        ("result",),
    ),
    "workflow_execution_failed_event_attributes": (
        enums.EVENT_TYPE_CHILD_WORKFLOW_EXECUTION_FAILED,
        ("failure",),
    ),
    "workflow_execution_canceled_event_attributes": (
        enums.EVENT_TYPE_CHILD_WORKFLOW_EXECUTION_CANCELED,
        ("details",),
    ),
    "workflow_execution_timed_out_event_attributes": (
        enums.EVENT_TYPE_CHILD_WORKFLOW_EXECUTION_TIMED_OUT,
        (),
    ),
    "workflow_execution_terminated_event_attributes": (
        enums.EVENT_TYPE_CHILD_WORKFLOW_EXECUTION_TERMINATED,
        (),
    ),
}
# What the parent's event and the child's first event both say.
START_FIELDS = (
    *("workflow_type", "task_queue", "input", "header", "memo", "search_attributes"),
    *("workflow_execution_timeout", "workflow_run_timeout", "workflow_task_timeout"),
    "retry_policy",
)


def plan_start(completion: Completion, command: Command) -> Apply:
    workflow, run = completion.workflow, completion.workflow.run
    asked = command.start_child_workflow_execution_command_attributes
    override = versioning.read_override(asked.versioning_override)
    check_namespace(workflow, asked.namespace)
    child_id = fields.check_id("workflow_id", asked.workflow_id)
    fields.check_id("workflow_type", asked.workflow_type.name)
    fields.check_enum(asked, "parent_close_policy")
    fields.check_enum(asked, "workflow_id_reuse_policy")
    fields.check_priority(asked.priority)
    timeout = fields.check_span("workflow_execution_timeout", asked.workflow_execution_timeout)
    first_event = runs.draft(workflow, asked, timeout, default_queue=run.queue)

    def apply() -> None:
        started = first_event.workflow_execution_started_event_attributes
        event = completion.record(
            enums.EVENT_TYPE_START_CHILD_WORKFLOW_EXECUTION_INITIATED, command
        )
        initiated = event.start_child_workflow_execution_initiated_event_attributes
        initiated.namespace = workflow.namespace.name
        initiated.namespace_id = workflow.namespace.uuid
        initiated.workflow_id = child_id
        initiated.workflow_task_completed_event_id = completion.event_id
        initiated.workflow_id_reuse_policy = asked.workflow_id_reuse_policy
        initiated.cron_schedule = asked.cron_schedule
        initiated.control = asked.control
        policy = asked.parent_close_policy or enums.PARENT_CLOSE_POLICY_TERMINATE
        initiated.parent_close_policy = policy
        fields.copy_fields(asked, initiated, "priority")
        fields.copy_fields(started, initiated, *START_FIELDS)
        versioning.put_override(initiated.versioning_override, override)
        workflow.add(child_of(event))
        letters.post(workflow, start_letter(workflow, event, first_event))

    return apply


def child_of(event: HistoryEvent) -> Child:
    initiated = event.start_child_workflow_execution_initiated_event_attributes
    return Child(
        initiated.workflow_id,
        initiated.workflow_type.name,
        initiated.parent_close_policy,
        initiated.header.SerializeToString(),
        id=event.event_id,
    )


def start_letter(workflow: Workflow, event: HistoryEvent, first_event: HistoryEvent) -> StartChild:
    """Finish the child's drafted `first_event`, from the parent's `event` that asks for it."""
    run = workflow.run
    initiated = event.start_child_workflow_execution_initiated_event_attributes
    started = first_event.workflow_execution_started_event_attributes
    if run.priority or initiated.HasField("priority"):
        started.priority.MergeFromString(run.priority)
        started.priority.MergeFrom(initiated.priority)
    fields.copy_fields(initiated, started, "versioning_override")
    versioning.hand_to_child(workflow, started)
    fields.copy_fields(event, first_event, "user_metadata")
    parent = Parent(workflow.id, run.run_id, event.event_id)
    runs.name_lineage(workflow, first_event, parent, run.root)
    return StartChild(
        first_event.SerializeToString(),
        initiated.workflow_id_reuse_policy,
        target=initiated.workflow_id,
        run_id=run.run_id,
        event_id=event.event_id,
    )


def adoption(run: Run, child: Child) -> AdoptChild:
    return AdoptChild(child.run_id, target=child.workflow_id, run_id=run.run_id, event_id=child.id)


def name_parent(workflow: Workflow, run: Run, parent: Parent) -> None:
    """Make a child's run, and any retry or cron tick after it, report to this parent."""
    run.parent = parent
    if run.details.start:
        start = HistoryEvent.FromString(run.details.start)
        runs.name_lineage(workflow, start, parent, run.root)
        run.details = msgspec.structs.replace(run.details, start=start.SerializeToString())


def record_start(workflow: Workflow, letter: StartChild, receipt: Receipt) -> None:
    child = _find(workflow, letter.run_id, letter.event_id)
    if child is None or child.run_id:  # The news of its end got here first.
        return
    if not receipt.refused:
        _record_started(workflow, child, receipt.run_id)
        if letter.author:  # That run's letter may be the one that started it.
            letters.post(workflow, adoption(workflow.run, child))
    else:
        workflow.remove(child)
        event = workflow.arrive(enums.EVENT_TYPE_START_CHILD_WORKFLOW_EXECUTION_FAILED)
        failed = event.start_child_workflow_execution_failed_event_attributes
        failed.namespace = workflow.namespace.name
        failed.namespace_id = workflow.namespace.uuid
        failed.workflow_id = child.workflow_id
        failed.workflow_type.name = child.type
        failed.initiated_event_id = child.id
        failed.cause = enums.START_CHILD_WORKFLOW_EXECUTION_FAILED_CAUSE_WORKFLOW_ALREADY_EXISTS
    workflow_tasks.wake(workflow)


def record_end(workflow: Workflow, letter: ChildClosed) -> None:
    child = _find(workflow, letter.parent.run_id, letter.parent.initiated_id)
    if child is None:  # Already recorded, or the parent has closed.
        return
    if not child.run_id:
        _record_started(workflow, child, letter.first_run_id)
    workflow.remove(child)
    close_event = HistoryEvent.FromString(letter.close_event)
    name = close_event.WhichOneof("attributes") or ""
    event_type, passed_on = ENDINGS[name]
    closed, ended = (
        getattr(close_event, name),
        getattr(workflow.arrive(event_type), f"child_{name}"),
    )
    ended.namespace = workflow.namespace.name
    ended.namespace_id = workflow.namespace.uuid
    ended.workflow_execution.workflow_id = child.workflow_id
    ended.workflow_execution.run_id = letter.run_id
    ended.workflow_type.name = child.type
    ended.initiated_event_id = child.id
    ended.started_event_id = child.started_id
    fields.copy_fields(closed, ended, *passed_on)
    if hasattr(closed, "retry_state"):
        ended.retry_state = closed.retry_state
    workflow_tasks.wake(workflow)


def record_missed_end(workflow: Workflow, letter: AdoptChild, receipt: Receipt) -> None:
    """The child had ended before it could be adopted. The receipt has its last event, if kept."""
    close_event = HistoryEvent.FromString(receipt.outcome)
    if not receipt.outcome:
        close_event.workflow_execution_terminated_event_attributes.SetInParent()
    report = ChildClosed(
        Parent(workflow.id, letter.run_id, letter.event_id),
        letter.first_run_id,
        close_event.SerializeToString(),
        target=workflow.id,
        run_id=receipt.run_id,
        event_id=close_event.event_id,
    )
    record_end(workflow, report)


def _find(workflow: Workflow, parent_run_id: str, initiated_id: int) -> Child | None:
    child = workflow.items.get(initiated_id)
    return child if type(child) is Child and workflow.run.run_id == parent_run_id else None


def _record_started(workflow: Workflow, child: Child, run_id: str) -> None:
    event = workflow.arrive(enums.EVENT_TYPE_CHILD_WORKFLOW_EXECUTION_STARTED)
    started = event.child_workflow_execution_started_event_attributes
    started.namespace = workflow.namespace.name
    started.namespace_id = workflow.namespace.uuid
    started.initiated_event_id = child.id
    started.workflow_execution.workflow_id = child.workflow_id
    started.workflow_execution.run_id = run_id
    started.workflow_type.name = child.type
    if child.header:
        started.header.MergeFromString(child.header)
    child.run_id, child.started_id, child.header = run_id, event.event_id, b""
    workflow.touch(child)
