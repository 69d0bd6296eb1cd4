"""Why a call was refused. Each front maps `code` to its own kind of status, once."""

from enum import IntEnum
from typing import ClassVar

lazy from google.protobuf.message import Message


class Code(IntEnum):
    """The gRPC status codes that Perdure uses."""

    OK = 0
    INVALID_ARGUMENT = 3
    DEADLINE_EXCEEDED = 4
    NOT_FOUND = 5
    ALREADY_EXISTS = 6
    PERMISSION_DENIED = 7
    RESOURCE_EXHAUSTED = 8
    FAILED_PRECONDITION = 9
    ABORTED = 10
    UNIMPLEMENTED = 12
    INTERNAL = 13
    UNAVAILABLE = 14
    DATA_LOSS = 15
    UNAUTHENTICATED = 16


class PerdureError(Exception):
    """The base of every error that Perdure raises on purpose."""


class UnusableDatabase(PerdureError):
    """The database cannot be opened, or is not one that this release may touch."""


class OutdatedSchema(UnusableDatabase):
    """The database needs a migration, which only a node or `perdure migrate` may make."""


class ServiceError(PerdureError):
    """A refused call. `detail` is the message from `temporal.api.errordetails` that SDKs read."""

    code: ClassVar[Code] = Code.INTERNAL

    def __init__(self, message: str, detail: Message | None = None) -> None:
        super().__init__(message)
        self.detail = detail


class InvalidArgument(ServiceError):
    """The request is malformed or over a limit. Nothing changed."""

    code = Code.INVALID_ARGUMENT


class DeadlineExceeded(ServiceError):
    """No answer came in time."""

    code = Code.DEADLINE_EXCEEDED


class NotFound(ServiceError):
    """There is no such namespace, run or task, or it has ended."""

    code = Code.NOT_FOUND


class AlreadyExists(ServiceError):
    """The name or ID is taken."""

    code = Code.ALREADY_EXISTS


class PermissionDenied(ServiceError):
    """The caller may not do this."""

    code = Code.PERMISSION_DENIED


class Unauthenticated(PermissionDenied):
    """The token is missing, unknown or revoked."""

    code = Code.UNAUTHENTICATED


class ResourceExhausted(ServiceError):
    """A limit is reached for now. The call is safe to retry."""

    code = Code.RESOURCE_EXHAUSTED


class FailedPrecondition(ServiceError):
    """The request does not fit the present state."""

    code = Code.FAILED_PRECONDITION


class Unimplemented(ServiceError):
    """Perdure does not have this method, command or option."""

    code = Code.UNIMPLEMENTED


class Damaged(ServiceError):
    """A stored row of the run is missing, or cannot be read."""

    code = Code.DATA_LOSS


class Unavailable(ServiceError):
    """The database or the engine did not answer. A write may or may not have committed."""

    code = Code.UNAVAILABLE


class DiskFull(Unavailable):
    """The database has no room for a write. It may still answer reads."""


class RoleUnavailable(Unavailable):
    """This node lacks the role that the call needs. Nothing changed."""

    reason = "topology_role_unavailable"
