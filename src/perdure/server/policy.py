"""Who may do what: the one table for gRPC methods and HTTP routes. What it lacks is denied."""

from typing import Any

from perdure.api import enums
from perdure.api.errors import NotFound, PermissionDenied
from perdure.core import tokens
from perdure.core.credentials import Credential, Role
from perdure.engine.namespaces import DEFAULT, Namespaces
from perdure.server.catalogue import OPERATIONS
from perdure.server.console import pages

# These need no credentials, so they tell a stranger only whether the node is up.
PUBLIC = frozenset({"/grpc.health.v1.Health/Check", "GET /api/health", "GET /api/ready"})
PUBLIC |= pages.PUBLIC

# These concern no one namespace. ListNamespaces shows each caller its own.
NODE_WIDE = frozenset(
    {"GetSystemInfo", "GetClusterInfo", "ListNamespaces"}
    | {route for each in OPERATIONS if each.node_wide for route in each.routes}
)

_GRANTS = {
    Role.READER: (
        *NODE_WIDE,
        "CountSchedules",
        "CountWorkers",
        "CountWorkflowExecutions",
        "DescribeBatchOperation",
        "DescribeNamespace",
        "DescribeSchedule",
        "DescribeTaskQueue",
        "DescribeWorker",
        "DescribeWorkerDeployment",
        "DescribeWorkerDeploymentVersion",
        "DescribeWorkflowExecution",
        "GetSearchAttributes",
        "GetWorkflowExecutionHistory",
        "GetWorkflowExecutionHistoryReverse",
        "ListBatchOperations",
        "ListClosedWorkflowExecutions",
        "ListOpenWorkflowExecutions",
        "ListScheduleMatchingTimes",
        "ListSchedules",
        "ListSearchAttributes",
        "ListWorkerDeployments",
        "ListWorkers",
        "ListWorkflowExecutions",
        "PollWorkflowExecutionUpdate",
        "QueryWorkflow",
        "ScanWorkflowExecutions",
    ),
    Role.CLIENT: (
        "ExecuteMultiOperation",
        "RequestCancelWorkflowExecution",
        "SignalWithStartWorkflowExecution",
        "SignalWorkflowExecution",
        "StartWorkflowExecution",
        "UpdateWorkflowExecution",
    ),
    Role.WORKER: (
        "PollActivityTaskQueue",
        "PollNexusTaskQueue",
        "PollWorkflowTaskQueue",
        "RecordActivityTaskHeartbeat",
        "RecordActivityTaskHeartbeatById",
        "RecordWorkerHeartbeat",
        "ResetStickyTaskQueue",
        "RespondActivityTaskCanceled",
        "RespondActivityTaskCanceledById",
        "RespondActivityTaskCompleted",
        "RespondActivityTaskCompletedById",
        "RespondActivityTaskFailed",
        "RespondActivityTaskFailedById",
        "RespondQueryTaskCompleted",
        "RespondWorkflowTaskCompleted",
        "RespondWorkflowTaskFailed",
        "ShutdownWorker",
    ),
    Role.OPERATOR: (
        "CreateSchedule",
        "CreateWorkerDeployment",
        "DeleteSchedule",
        "DeleteWorkerDeployment",
        "DeleteWorkerDeploymentVersion",
        "DeleteWorkflowExecution",
        "PatchSchedule",
        "PauseActivity",
        "ResetActivity",
        "ResetWorkflowExecution",
        "SetWorkerDeploymentCurrentVersion",
        "SetWorkerDeploymentManager",
        "SetWorkerDeploymentRampingVersion",
        "StartBatchOperation",
        "StopBatchOperation",
        "TerminateWorkflowExecution",
        "UnpauseActivity",
        "UpdateActivityOptions",
        "UpdateSchedule",
        "UpdateTaskQueueConfig",
        "UpdateWorkerDeploymentVersionMetadata",
        "UpdateWorkflowExecutionOptions",
    ),
    Role.ADMIN: (
        "AddSearchAttributes",
        "DeleteNamespace",
        "RegisterNamespace",
        "RemoveSearchAttributes",
        "UpdateNamespace",
    ),
}
LEAST_ROLE = {action: role for role, actions in _GRANTS.items() for action in actions}
LEAST_ROLE |= {route: each.needs for each in OPERATIONS for route in each.routes}
LEAST_ROLE |= pages.ROLES


def permit(credential: Credential, action: str, namespace: str) -> None:
    """Raise `PermissionDenied` unless the table lets this token do this here."""
    if action not in LEAST_ROLE:
        raise PermissionDenied(f"no role may use {action}")
    _need(credential, LEAST_ROLE[action], action)
    if action not in NODE_WIDE:
        _need_namespace(credential, namespace)


async def permit_call(
    credential: Credential, method: str, request: Any, namespaces: Namespaces
) -> None:
    """Like `permit`, for a gRPC request, which may reach further than its method's name says."""
    namespace = getattr(request, "namespace", "")
    if not namespace and credential.namespaces is not None:
        namespace = await _implied_namespace(method, request, namespaces)
    permit(credential, method, namespace)
    if method == "StartWorkflowExecution":
        _permit_start(credential, request)
        if credential.role < Role.WORKER:  # It could not complete the task, so queue that instead.
            request.request_eager_execution = False
    elif method == "SignalWithStartWorkflowExecution":
        _permit_start(credential, request)
    elif method == "ExecuteMultiOperation":
        for operation in request.operations:
            _permit_start(credential, operation.start_workflow)
            for part in (operation.start_workflow, operation.update_workflow):
                _need_namespace(credential, part.namespace or namespace)


async def _implied_namespace(method: str, request: Any, namespaces: Namespaces) -> str:
    """Where the handler will act. Empty if nowhere, so that a caller cannot tell what exists."""
    try:
        if task_token := getattr(request, "task_token", b""):
            return (await namespaces.by_id(tokens.decode(task_token).namespace_id)).name
        if method == "DescribeNamespace" and request.id:
            return (await namespaces.look_up("", request.id)).name
        if method == "DeleteNamespace" and request.namespace_id:
            return (await namespaces.look_up("", request.namespace_id)).name
    except NotFound:
        return ""
    return DEFAULT if method == "GetSearchAttributes" else ""


def _permit_start(credential: Credential, start: Any) -> None:
    if (
        start.workflow_id_conflict_policy == enums.WORKFLOW_ID_CONFLICT_POLICY_TERMINATE_EXISTING
        or start.workflow_id_reuse_policy == enums.WORKFLOW_ID_REUSE_POLICY_TERMINATE_IF_RUNNING
    ):
        role = LEAST_ROLE["TerminateWorkflowExecution"]
        _need(credential, role, "a start that terminates the running workflow")


def _need(credential: Credential, role: Role, action: str) -> None:
    if credential.role < role:
        raise PermissionDenied(
            f"{action} needs the role {role}, and the token {credential.name!r}"
            f" has the role {credential.role}"
        )


def _need_namespace(credential: Credential, namespace: str) -> None:
    if not credential.covers(namespace):
        own = ", ".join(map(repr, sorted(credential.namespaces or ())))
        raise PermissionDenied(
            f"the token {credential.name!r} is not for this namespace, only for {own}"
        )
