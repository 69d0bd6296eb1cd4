"""Everything that `import perdure` offers."""

from perdure.api.errors import (
    AlreadyExists,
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
from perdure.sdk.attempts import ActivityInfo, activity_info, heartbeat, last_progress
from perdure.sdk.attributes import literal
from perdure.sdk.batches import BatchProgress
from perdure.sdk.blocking import BlockingClient, BlockingHandle, connect_blocking
from perdure.sdk.blocking_parts import BlockingSchedule
from perdure.sdk.children import Child, External
from perdure.sdk.client import Client, connect
from perdure.sdk.definitions import Activity, Workflow, activity, workflow
from perdure.sdk.deployments import DeploymentDescription
from perdure.sdk.descriptions import Description, PendingActivity
from perdure.sdk.durable import (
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
    uuid,
    wait_for_signal,
    wait_until,
    workflow_info,
)
from perdure.sdk.errors import (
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
from perdure.sdk.handle import Handle
from perdure.sdk.logs import logger, quiet_in_replay
from perdure.sdk.messages import Query, Signal, Update
from perdure.sdk.meters import WorkerCollector
from perdure.sdk.namespaces import NamespaceDescription
from perdure.sdk.options import Retry
from perdure.sdk.queues import QueueDescription, WorkerSummary
from perdure.sdk.schedules import Schedule, ScheduleDescription, ScheduledRun, ScheduleSummary
from perdure.sdk.search import Summary
from perdure.sdk.tls import Tls
from perdure.sdk.worker import Worker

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
    "uuid",
    "wait_for_signal",
    "wait_until",
    "workflow",
    "workflow_info",
]
