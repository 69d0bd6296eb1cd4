"""Which roles serve each method. A node needs any one of them."""

from google.protobuf.message import Message

from perdure.core.topology import SERVE_WORKERS, Role

APPLICATIONS = (Role.API_INGRESS, Role.CONTROL_PLANE)
# By how a method's name begins. The first match counts.
SERVED_BY: list[tuple[tuple[str, ...], tuple[Role, ...]]] = [
    (("GetSystemInfo", "GetClusterInfo", "DescribeNamespace"), tuple(Role)),
    (("PollWorkflowExecutionUpdate", "ExecuteMultiOperation", "QueryWorkflow"), APPLICATIONS),
    (
        ("StartWorkflow", "Signal", "DescribeWorkflow", "UpdateWorkflowExecutionRequest"),
        APPLICATIONS,
    ),
    (("Poll", "Respond", "Record", "ShutdownWorker", "ResetStickyTaskQueue"), SERVE_WORKERS),
    (
        ("GetWorkflowExecutionHistory",),
        (*SERVE_WORKERS, Role.CONTROL_PLANE, Role.HISTORY_PROJECTION),
    ),
    (
        ("ListWorkflow", "ListOpen", "ListClosed", "ScanWorkflow", "CountWorkflow"),
        (Role.HISTORY_PROJECTION,),
    ),
]


def roles_for(request_type: type[Message]) -> tuple[Role, ...]:
    for beginnings, roles in SERVED_BY:
        if request_type.__name__.startswith(beginnings):
            return roles
    return (Role.CONTROL_PLANE,)
