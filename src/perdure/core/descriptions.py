"""A run as `DescribeWorkflowExecution` shows it."""

from temporalio.api.workflow.v1 import PendingActivityInfo, WorkflowExecutionInfo
from temporalio.api.workflowservice.v1 import DescribeWorkflowExecutionResponse

from perdure.api import enums
from perdure.core import activities, fields, runs, versioning, versions
from perdure.core.records import NO_VERSIONING, Activity, Child, Namespace, Run
from perdure.core.time import put
from perdure.core.workflow import Workflow


def describe(workflow: Workflow, run_id: str) -> DescribeWorkflowExecutionResponse:
    run = workflow.find_run(run_id)
    reply = DescribeWorkflowExecutionResponse()
    summarise(workflow.namespace, workflow.id, run, reply.workflow_execution_info)

    config = reply.execution_config
    config.task_queue.name = run.queue
    config.task_queue.kind = enums.TASK_QUEUE_KIND_NORMAL
    put(config.default_workflow_task_timeout, run.task_timeout)
    if run.run_timeout:
        put(config.workflow_run_timeout, run.run_timeout)
    if run.execution_timeout:
        put(config.workflow_execution_timeout, run.execution_timeout)
    if run.details.user_metadata:
        config.user_metadata.MergeFromString(run.details.user_metadata)

    extended = reply.workflow_extended_info
    extended.cancel_requested = run.cancel_requested
    put(extended.original_start_time, run.first_started_at or run.started_at)
    extended.reset_run_id = run.reset_run_id
    if run.first_started_at:
        put(extended.last_reset_time, run.started_at)
    if run.execution_expires_at:
        put(extended.execution_expiration_time, run.execution_expires_at)
    if expires_at := runs.run_expires_at(run):
        put(extended.run_expiration_time, expires_at)
    if run.request_id:
        started_by = extended.request_id_infos[run.request_id]
        started_by.event_type, started_by.event_id = enums.EVENT_TYPE_WORKFLOW_EXECUTION_STARTED, 1

    if not run.closed_at:
        _describe_pending(workflow, reply)
    return reply


def summarise(
    namespace: Namespace, workflow_id: str, run: Run, info: WorkflowExecutionInfo
) -> None:
    info.execution.workflow_id = workflow_id
    info.execution.run_id = run.run_id
    info.first_run_id = run.first_run_id
    info.type.name = run.type
    info.task_queue = run.queue
    info.status = enums.WorkflowExecutionStatus.ValueType(run.status)
    info.history_length = run.next_event_id - 1
    info.history_size_bytes = run.history_bytes
    info.state_transition_count = run.transitions
    put(info.start_time, run.started_at)
    put(info.execution_time, run.executes_at)
    if run.closed_at:
        put(info.close_time, run.closed_at)
        put(info.execution_duration, max(0, run.closed_at - run.executes_at))
    if run.parent:
        info.parent_namespace_id = namespace.uuid
        info.parent_execution.workflow_id = run.parent.workflow_id
        info.parent_execution.run_id = run.parent.run_id
    info.root_execution.workflow_id = run.root.workflow_id if run.root else workflow_id
    info.root_execution.run_id = (run.root or run).run_id
    info.memo.MergeFromString(run.details.memo)
    info.search_attributes.MergeFromString(run.details.search_attributes)
    if run.priority:
        info.priority.MergeFromString(run.priority)
    if run.versioning != NO_VERSIONING:
        versioning.describe(run, info)


def _describe_pending(workflow: Workflow, reply: DescribeWorkflowExecutionResponse) -> None:
    for activity in workflow.all(Activity).values():
        _describe_activity(workflow, activity, reply.pending_activities.add())
    for child in workflow.all(Child).values():
        reply.pending_children.add(
            workflow_id=child.workflow_id,
            run_id=child.run_id,
            workflow_type_name=child.type,
            initiated_id=child.id,
            parent_close_policy=enums.ParentClosePolicy.ValueType(child.close_policy),
        )
    if task := workflow.task:
        pending = reply.pending_workflow_task
        pending.attempt = task.attempt
        pending.state = enums.PENDING_WORKFLOW_TASK_STATE_SCHEDULED
        put(pending.scheduled_time, task.scheduled_at)
        put(pending.original_scheduled_time, task.scheduled_at)
        if task.started_id:
            pending.state = enums.PENDING_WORKFLOW_TASK_STATE_STARTED
            put(pending.started_time, task.started_at)


def _describe_activity(workflow: Workflow, activity: Activity, info: PendingActivityInfo) -> None:
    definition = activities.definition_of(activity)
    info.activity_id = activity.name
    info.activity_type.CopyFrom(definition.activity_type)
    info.attempt = activity.attempt
    info.maximum_attempts = definition.retry_policy.maximum_attempts
    info.last_worker_identity = activity.worker
    versions.put(info.last_deployment_version, activity.worker_version)
    fields.copy_fields(definition, info, "priority")
    fields.copy_fields(
        definition,
        info.activity_options,
        *("task_queue", "retry_policy", "priority", "heartbeat_timeout"),
        *("schedule_to_close_timeout", "schedule_to_start_timeout", "start_to_close_timeout"),
    )
    put(info.scheduled_time, activity.attempt_scheduled_at)
    if activity.expires_at:
        put(info.expiration_time, activity.expires_at)
    if activity.pause:
        info.paused = True
        info.pause_info.MergeFromString(activity.pause)
    if activity.cancel_requested_id:
        info.state = enums.PENDING_ACTIVITY_STATE_CANCEL_REQUESTED
    elif activity.pause and activity.started_at:
        info.state = enums.PENDING_ACTIVITY_STATE_PAUSE_REQUESTED
    elif activity.pause:
        info.state = enums.PENDING_ACTIVITY_STATE_PAUSED
    elif activity.started_at:
        info.state = enums.PENDING_ACTIVITY_STATE_STARTED
    else:
        info.state = enums.PENDING_ACTIVITY_STATE_SCHEDULED
    if activity.started_at:
        put(info.last_started_time, activity.started_at)
    elif activity.attempt_scheduled_at > workflow.now and not activity.pause:
        put(info.next_attempt_schedule_time, activity.attempt_scheduled_at)
        since = activity.failed_at or activity.scheduled_at
        put(info.current_retry_interval, activity.attempt_scheduled_at - since)
    if activity.heartbeat_at:
        put(info.last_heartbeat_time, activity.heartbeat_at)
    if activity.heartbeat:
        info.heartbeat_details.MergeFromString(activity.heartbeat)
    if activity.failed_at:
        put(info.last_attempt_complete_time, activity.failed_at)
        info.last_failure.MergeFromString(activity.failure)
