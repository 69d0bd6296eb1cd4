"""How a refusal travels over HTTP."""

from perdure.api import errors
from perdure.api.errors import Code, ServiceError

# Marks a refusal, since a report may have an error's status too.
CODE_HEADER = "perdure-error"

STATUS = {
    Code.INVALID_ARGUMENT: 400,
    Code.UNAUTHENTICATED: 401,
    Code.PERMISSION_DENIED: 403,
    Code.NOT_FOUND: 404,
    Code.ALREADY_EXISTS: 409,
    Code.FAILED_PRECONDITION: 409,
    Code.ABORTED: 409,
    Code.UNIMPLEMENTED: 422,
    Code.RESOURCE_EXHAUSTED: 429,
    Code.INTERNAL: 500,
    Code.DATA_LOSS: 500,
    Code.UNAVAILABLE: 503,
    Code.DEADLINE_EXCEEDED: 504,
}
_KINDS: list[type[ServiceError]] = [*ServiceError.__subclasses__(), errors.Unauthenticated]
_ERRORS = {kind.code.name: kind for kind in _KINDS}


def body_of(error: ServiceError) -> dict[str, str]:
    return {"reason": getattr(error, "reason", error.code.name.lower()), "message": str(error)}


def error_from(code: str, message: str) -> ServiceError:
    return _ERRORS.get(code, ServiceError)(message)
