"""Which roles serve each method. A node needs any one of them."""

from google.protobuf.message import Message

from perdure.core.topology import APPLICATIONS, HISTORY_READERS, LISTERS, SERVE_WORKERS, Role

# By how a method's name begins. The first match counts.
SERVED_BY: list[tuple[tuple[str, ...], tuple[Role, ...]]] = [
    (("GetSystemInfo", "GetClusterInfo", "DescribeNamespace"), tuple(Role)),
    (("PollWorkflowExecutionUpdate", "ExecuteMultiOperation", "QueryWorkflow"), APPLICATIONS),
    (
        ("StartWorkflow", "Signal", "DescribeWorkflow", "UpdateWorkflowExecutionRequest"),
        APPLICATIONS,
    ),
    (("Poll", "Respond", "Record", "ShutdownWorker", "ResetStickyTaskQueue"), SERVE_WORKERS),
    (("GetWorkflowExecutionHistory",), HISTORY_READERS),
    (("ListWorkflow", "ListOpen", "ListClosed", "ScanWorkflow", "CountWorkflow"), LISTERS),
]


def roles_for(request_type: type[Message]) -> tuple[Role, ...]:
    for beginnings, roles in SERVED_BY:
        if request_type.__name__.startswith(beginnings):
            return roles
    return (Role.CONTROL_PLANE,)
