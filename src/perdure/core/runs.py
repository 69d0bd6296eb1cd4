"""How a run begins, whoever asked for it: a client, a parent, a retry, cron or its predecessor."""

from temporalio.api.command.v1 import (
    ContinueAsNewWorkflowExecutionCommandAttributes,
    StartChildWorkflowExecutionCommandAttributes,
)
from temporalio.api.history.v1 import HistoryEvent
from temporalio.api.workflowservice.v1 import (
    SignalWithStartWorkflowExecutionRequest,
    StartWorkflowExecutionRequest,
)

from perdure.api import enums
from perdure.core import attributes, cron, fields, limits, retries, versioning, workflow_tasks
from perdure.core.fields import check_id, check_size
from perdure.core.records import (
    NO_DETAILS,
    Details,
    Execution,
    FirstTaskDelay,
    Parent,
    Receipt,
    Run,
    RunTimeout,
)
from perdure.core.time import Nanos, nanos, put, tightest
from perdure.core.workflow import Workflow

type Asked = (
    StartWorkflowExecutionRequest
    | SignalWithStartWorkflowExecutionRequest
    | StartChildWorkflowExecutionCommandAttributes
    | ContinueAsNewWorkflowExecutionCommandAttributes
)


def draft(
    workflow: Workflow,
    asked: Asked,
    execution_timeout: Nanos,
    *,
    like: Run | None = None,
    default_queue: str = "",
) -> HistoryEvent:
    """Check the options that every kind of start shares, and draft the run's first event.

    What the options leave out comes from the run that they are `like`, or from the defaults.
    """
    event = HistoryEvent()
    started = event.workflow_execution_started_event_attributes
    started.workflow_type.name = check_id(
        "workflow_type", asked.workflow_type.name or (like.type if like else "")
    )
    started.task_queue.name = check_id(
        "task_queue", asked.task_queue.name or (like.queue if like else default_queue)
    )
    started.task_queue.kind = enums.TASK_QUEUE_KIND_NORMAL
    started.attempt = 1

    run_timeout = fields.span_in(asked, "workflow_run_timeout")
    task_timeout = fields.span_in(asked, "workflow_task_timeout")
    if like:
        run_timeout = run_timeout or like.run_timeout
        task_timeout = task_timeout or like.task_timeout
    run_timeout = tightest(run_timeout, execution_timeout)
    task_timeout = min(task_timeout or limits.DEFAULT_TASK_TIMEOUT, limits.LONGEST_TASK_TIMEOUT)
    put(started.workflow_task_timeout, tightest(task_timeout, run_timeout))
    if run_timeout:
        put(started.workflow_run_timeout, run_timeout)
    if execution_timeout:
        put(started.workflow_execution_timeout, execution_timeout)

    check_size("the workflow's input", asked.input)
    if asked.HasField("memo"):
        check_size("the memo", asked.memo)
    fields.copy_fields(asked, started, "input", "header", "memo")
    if asked.HasField("search_attributes"):
        attributes.check_for(workflow, asked.search_attributes, like)
        started.search_attributes.SetInParent()
        for name, payload in asked.search_attributes.indexed_fields.items():
            if not attributes.means_removal(payload):
                started.search_attributes.indexed_fields[name].CopyFrom(payload)
    if asked.HasField("retry_policy"):
        started.retry_policy.CopyFrom(asked.retry_policy)
        retries.complete_policy(started.retry_policy)
    if asked.cron_schedule:
        fields.check_length("cron_schedule", asked.cron_schedule)
        cron.next_tick(asked.cron_schedule, workflow.now, workflow.now)
        started.cron_schedule = asked.cron_schedule
    return event


def begin_chain(workflow: Workflow, event: HistoryEvent, request_id: str = "") -> Run:
    """Begin the first run of an execution, from its drafted event."""
    started = event.workflow_execution_started_event_attributes
    now = workflow.now
    if started.HasField("workflow_execution_timeout"):
        expires_at = now + nanos(started.workflow_execution_timeout)
        put(started.workflow_execution_expiration_time, expires_at)
    if started.cron_schedule:
        started.initiator = enums.CONTINUE_AS_NEW_INITIATOR_CRON_SCHEDULE
        first_tick = cron.next_tick(started.cron_schedule, now, now)
        put(started.first_workflow_task_backoff, first_tick - now)
    started.first_execution_run_id = run_id = workflow.environment.new_run_id(now)
    return begin(workflow, event, run_id, request_id)


def begin(workflow: Workflow, event: HistoryEvent, run_id: str, request_id: str = "") -> Run:
    """Make a new run the current one. The caller wakes it, after adding any first signal."""
    started = event.workflow_execution_started_event_attributes
    started.workflow_id = workflow.id
    started.original_execution_run_id = run_id
    run = run_from(event, run_id, workflow.now)
    run.request_id = request_id
    take_over(workflow, run)
    workflow.append(enums.EVENT_TYPE_WORKFLOW_EXECUTION_STARTED).MergeFrom(event)
    workflow.seal()
    if run.executes_at > workflow.now:
        workflow.add(FirstTaskDelay(due_at=run.executes_at))
    if expires_at := run_expires_at(run):
        workflow.add(RunTimeout(due_at=expires_at))
    return run


def take_over(workflow: Workflow, run: Run) -> None:
    if (previous := workflow.current) and previous.request_id:
        # A start needs no receipt of its own while its run is the current one.
        receipt = Receipt(previous.run_id, previous.first_run_id)
        workflow.give_receipt(start_receipt_key(previous.request_id), receipt)
    if previous and previous.first_run_id == run.first_run_id:
        run.origin = previous.origin
    workflow.replace_run(run)
    if run.details is not NO_DETAILS:
        workflow.changes.details.add(run.run_id)


def run_from(event: HistoryEvent, run_id: str, now: int) -> Run:
    started = event.workflow_execution_started_event_attributes
    has = started.HasField
    run = Run(
        run_id,
        started.first_execution_run_id,
        started.workflow_type.name,
        started.task_queue.name,
        started_at=now,
        executes_at=now,
        task_timeout=nanos(started.workflow_task_timeout),
        attempt=started.attempt,
    )
    if has("first_workflow_task_backoff"):
        run.executes_at += nanos(started.first_workflow_task_backoff)
    if has("workflow_run_timeout"):
        run.run_timeout = nanos(started.workflow_run_timeout)
        run.execution_timeout = nanos(started.workflow_execution_timeout)
        run.execution_expires_at = started.workflow_execution_expiration_time.ToNanoseconds()
    if has("parent_workflow_execution"):
        parent, root = started.parent_workflow_execution, started.root_workflow_execution
        run.parent = Parent(parent.workflow_id, parent.run_id, started.parent_initiated_event_id)
        run.root = Execution(root.workflow_id, root.run_id)
    if has("priority"):
        run.priority = started.priority.SerializeToString()
    restarts = has("retry_policy") or started.cron_schedule
    if restarts or has("memo") or has("search_attributes") or event.HasField("user_metadata"):
        details = Details(
            started.memo.SerializeToString(),
            started.search_attributes.SerializeToString(),
            event.user_metadata.SerializeToString(),
            event.SerializeToString() if restarts else b"",
        )
        if details != NO_DETAILS:
            run.details = details
    if started.continued_execution_run_id or run.parent or has("versioning_override"):
        versioning.begin(run, started)
    return run


def run_expires_at(run: Run) -> int:
    return tightest(run.run_timeout and run.executes_at + run.run_timeout, run.execution_expires_at)


def start_receipt_key(request_id: str) -> str:
    return f"start:{request_id}"


def end_delay(workflow: Workflow, delay: FirstTaskDelay) -> None:
    workflow.remove(delay)
    workflow_tasks.wake(workflow)


def name_lineage(
    workflow: Workflow, event: HistoryEvent, parent: Parent, root: Execution | None
) -> None:
    """Say in a child's first event whose child it is."""
    started = event.workflow_execution_started_event_attributes
    started.parent_workflow_namespace = workflow.namespace.name
    started.parent_workflow_namespace_id = workflow.namespace.uuid
    started.parent_workflow_execution.workflow_id = parent.workflow_id
    started.parent_workflow_execution.run_id = parent.run_id
    started.parent_initiated_event_id = parent.initiated_id
    started.root_workflow_execution.workflow_id = (root or parent).workflow_id
    started.root_workflow_execution.run_id = (root or parent).run_id
