"""Perdure, a durable workflow engine.

The SDK is slow to import, which `perdure --help` should not pay, so a name loads when it is used.
"""

lazy from perdure.api.errors import (
    AlreadyExists,
    Damaged,
    DeadlineExceeded,
    FailedPrecondition,
    InvalidArgument,
    NotFound,
    PerdureError,
    PermissionDenied,
    ResourceExhausted,
    ServiceError,
    Unauthenticated,
    Unavailable,
    UnusableDatabase,
)
lazy from perdure.sdk.attempts import ActivityInfo, activity_info, heartbeat, last_progress
lazy from perdure.sdk.attributes import literal
lazy from perdure.sdk.batches import BatchProgress
lazy from perdure.sdk.blocking import BlockingClient, BlockingHandle, connect_blocking
lazy from perdure.sdk.blocking_parts import BlockingSchedule
lazy from perdure.sdk.children import Child, External
lazy from perdure.sdk.client import Client, connect
lazy from perdure.sdk.definitions import Activity, Workflow, activity, workflow
lazy from perdure.sdk.deployments import DeploymentDescription
lazy from perdure.sdk.descriptions import Description, PendingActivity
lazy from perdure.sdk.durable import (
    WorkflowInfo,
    continue_as_new,
    external,
    handlers_finished,
    now,
    on_query,
    on_signal,
    on_update,
    patched,
    random,
    set_attributes,
    sleep,
    start_child,
    uninterrupted,
    uuid,
    wait_for_signal,
    wait_until,
    workflow_info,
)
lazy from perdure.sdk.errors import (
    ActivityFailed,
    ActivityTimedOut,
    ApplicationError,
    ConversionError,
    DefinitionError,
    Failure,
    HistoryMismatch,
    NotDurable,
    QueryFailed,
    UpdateFailed,
    WorkflowCancelled,
    WorkflowFailed,
    WorkflowTerminated,
    WorkflowTimedOut,
)
lazy from perdure.sdk.handle import Handle
lazy from perdure.sdk.logs import logger, quiet_in_replay
lazy from perdure.sdk.messages import Query, Signal, Update
lazy from perdure.sdk.meters import WorkerCollector
lazy from perdure.sdk.namespaces import NamespaceDescription
lazy from perdure.sdk.options import Retry
lazy from perdure.sdk.queues import QueueDescription, WorkerSummary
lazy from perdure.sdk.schedules import Schedule, ScheduleDescription, ScheduledRun, ScheduleSummary
lazy from perdure.sdk.search import Summary
lazy from perdure.sdk.tls import Tls
lazy from perdure.sdk.worker import Worker

__all__ = [
    "Activity",
    "ActivityFailed",
    "ActivityInfo",
    "ActivityTimedOut",
    "AlreadyExists",
    "ApplicationError",
    "BatchProgress",
    "BlockingClient",
    "BlockingHandle",
    "BlockingSchedule",
    "Child",
    "Client",
    "ConversionError",
    "Damaged",
    "DeadlineExceeded",
    "DefinitionError",
    "DeploymentDescription",
    "Description",
    "External",
    "FailedPrecondition",
    "Failure",
    "Handle",
    "HistoryMismatch",
    "InvalidArgument",
    "NamespaceDescription",
    "NotDurable",
    "NotFound",
    "PendingActivity",
    "PerdureError",
    "PermissionDenied",
    "Query",
    "QueryFailed",
    "QueueDescription",
    "ResourceExhausted",
    "Retry",
    "Schedule",
    "ScheduleDescription",
    "ScheduleSummary",
    "ScheduledRun",
    "ServiceError",
    "Signal",
    "Summary",
    "Tls",
    "Unauthenticated",
    "Unavailable",
    "UnusableDatabase",
    "Update",
    "UpdateFailed",
    "Worker",
    "WorkerCollector",
    "WorkerSummary",
    "Workflow",
    "WorkflowCancelled",
    "WorkflowFailed",
    "WorkflowInfo",
    "WorkflowTerminated",
    "WorkflowTimedOut",
    "activity",
    "activity_info",
    "connect",
    "connect_blocking",
    "continue_as_new",
    "external",
    "handlers_finished",
    "heartbeat",
    "last_progress",
    "literal",
    "logger",
    "now",
    "on_query",
    "on_signal",
    "on_update",
    "patched",
    "quiet_in_replay",
    "random",
    "set_attributes",
    "sleep",
    "start_child",
    "uninterrupted",
    "uuid",
    "wait_for_signal",
    "wait_until",
    "workflow",
    "workflow_info",
]
