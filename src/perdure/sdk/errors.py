"""What the SDK raises, besides the refusals in `perdure.api.errors`."""

from datetime import timedelta
from typing import Any

from temporalio.api.failure.v1 import Failure as FailureMessage

from perdure.api.errors import PerdureError


class DefinitionError(PerdureError, TypeError):
    """A workflow, activity or worker is declared or called in a way that cannot work."""


class ConversionError(PerdureError, ValueError):
    """A value does not fit its annotation, or cannot be stored."""


class NotDurable(PerdureError, RuntimeError):
    """Workflow code tried something that a replay could not repeat."""


class HistoryMismatch(PerdureError):
    """The code no longer takes the steps that its history records. The run waits for a fix."""


class Failure(PerdureError):
    """An error that crosses processes: the type, message and traceback of the original."""

    # Defaults of the class, as a subclass with an `__init__` of its own may not call this one.
    message = type = traceback = ""
    details: Any = None
    subject = ""
    """What went wrong, as in "activity 'charge' failed"."""
    recorded: FailureMessage | None = None
    """The stored form, kept so that passing the error on loses nothing."""

    def __init__(self, message: object, *, type: str = "", traceback: str = "") -> None:
        super().__init__(message)
        self.message = str(message)
        self.type = str(getattr(type, "__name__", type) or self.__class__.__name__)
        self.traceback = traceback

    def __str__(self) -> str:
        kind = self.type if self.type != self.__class__.__name__ else ""
        return ": ".join(str(part) for part in (self.subject, kind, self.message) if part)


class ApplicationError(Failure):
    """An error raised by user code. Raise one yourself to steer retries or attach details."""

    retryable = True
    retry_after: timedelta | None = None

    def __init__(
        self,
        message: object,
        *,
        type: str = "",
        details: Any = None,
        retryable: bool = True,
        retry_after: timedelta | None = None,
    ) -> None:
        if not isinstance(retry_after, timedelta | None):
            raise DefinitionError(f"retry_after must be a timedelta, not {retry_after!r}")
        super().__init__(message, type=type)
        self.details = details
        self.retryable = retryable
        self.retry_after = retry_after


class ActivityFailed(Failure):
    """An activity's last attempt failed."""


class ActivityTimedOut(ActivityFailed):
    """An activity ran out of time, or its worker stopped answering, with no attempt left."""


class WorkflowFailed(Failure):
    """A workflow ended without a result."""


class WorkflowCancelled(WorkflowFailed):
    """The workflow was asked to stop, and did."""


class WorkflowTerminated(WorkflowFailed):
    """The workflow was ended from outside, without running any more of its code."""


class WorkflowTimedOut(WorkflowFailed):
    """The workflow ran past its `timeout`."""


class QueryFailed(Failure):
    """A query has no handler, or the handler raised."""


class UpdateFailed(Failure):
    """An update was rejected, or its handler raised."""
