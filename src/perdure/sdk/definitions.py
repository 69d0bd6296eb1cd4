"""The `@workflow` and `@activity` decorators, and the objects that they make."""

import asyncio
import functools
import inspect
from collections.abc import Callable, Coroutine
from functools import cached_property
from typing import Any, Protocol, Unpack, overload

from temporalio.api.enums.v1 import EventType
from temporalio.api.failure.v1 import Failure as FailureMessage
from temporalio.api.history.v1 import HistoryEvent

from perdure.sdk import children, steps
from perdure.sdk.errors import DefinitionError
from perdure.sdk.failures import decode_failure
from perdure.sdk.options import ActivityOptions, activity_command, text
from perdure.sdk.payloads import Signature
from perdure.sdk.run import Run, running

_COMPLETED = EventType.EVENT_TYPE_ACTIVITY_TASK_COMPLETED


class _Definition:
    def __init__(self, noun: str, name: str | None, function: Callable[..., Any]) -> None:
        if not callable(function) or isinstance(function, _Definition):
            raise DefinitionError(
                f"@perdure.{noun} goes on a plain function, not on {function!r}; "
                f"options are keywords, as in @perdure.{noun}(name=...)"
            )
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise DefinitionError(f"{noun} {function.__name__!r} cannot be a generator")
        functools.update_wrapper(self, function, updated=())  # type: ignore[arg-type]
        self.name = text("name", getattr(function, "__name__", None) if name is None else name)
        self._noun = noun
        self._declaration = function

    def __repr__(self) -> str:
        return f"{self._noun} {self.name!r}"

    @cached_property
    def signature(self) -> Signature:
        # Not at decoration: annotations may name classes that the module defines further down.
        return Signature.of(repr(self), self._declaration)


class Workflow[**P, R](_Definition):
    """A workflow. A client starts it; another workflow may call it, as a child."""

    def __init__(self, function: Callable[P, Coroutine[Any, Any, R]], name: str | None) -> None:
        super().__init__("workflow", name, function)
        if not inspect.iscoroutinefunction(function):
            raise DefinitionError(f"{self} must be an `async def` function")
        self.function: Callable[P, Coroutine[Any, Any, R]] = function

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> Coroutine[Any, Any, R]:
        run = running()
        if run is None:
            raise DefinitionError(
                f"calling {self} here would not be durable: "
                f"use `await client.start({self.name}, ..., queue=...)`"
            )
        return children.call(run, self.name, self.signature, args, kwargs)


class Activity[**P, R](_Definition):
    """An activity. A call is durable inside a workflow, and a plain call outside."""

    def __init__(
        self, function: Callable[P, Any], name: str | None, options: ActivityOptions
    ) -> None:
        super().__init__("activity", name, function)
        self.function: Callable[P, Any] = function
        self.substitute = False
        """Whether a worker prefers this to another activity of the same name."""
        self._options = options
        self._command = activity_command(self.name, options)

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> Coroutine[Any, Any, R]:
        run = running()
        if run is None:
            return self.function(*args, **kwargs)  # type: ignore[no-any-return]
        return self._perform(run, args, kwargs)

    def options(self, **options: Unpack[ActivityOptions]) -> Activity[P, R]:
        """The same activity with other options: `await charge.options(timeout=...)(order)`."""
        return self._variant(self.function, self._options | options)

    def implemented_by(
        self, function: Callable[P, Coroutine[Any, Any, R]] | Callable[P, R]
    ) -> Activity[P, R]:
        """The same activity with another body, for a worker: a fake, or a bound method."""
        variant = self._variant(function, self._options)
        variant.substitute = True
        return variant

    def _variant(self, function: Callable[P, Any], options: ActivityOptions) -> Activity[P, R]:
        variant: Activity[P, R] = Activity(function, self.name, options)
        variant.signature, variant.substitute = self.signature, self.substitute
        return variant

    async def _perform(self, run: Run, args: tuple[object, ...], kwargs: dict[str, object]) -> R:
        step = steps.Step(steps.ACTIVITY, self._command)
        signature = self.signature
        signature.write_arguments(args, kwargs, step.attributes.input)
        if self._options.get("queue", run.queue) == run.queue:
            step.attributes.task_queue.name, step.local_name = run.queue, self.name
        if self._options.get("match_arguments", True):
            step.signature = signature
        run.take(step)
        try:
            outcome = await step.wait(run.loop)
        except asyncio.CancelledError:
            if not run.loop.evicted and run.steps.cancel(step):
                await run.see_out(step)
            raise
        if outcome.event_type != _COMPLETED:
            raise decode_failure(self._failure(outcome))
        result: R = signature.read_result(outcome.activity_task_completed_event_attributes.result)
        return result

    def _failure(self, outcome: HistoryEvent) -> FailureMessage:
        failure = FailureMessage(message=f"{self} failed")
        failure.activity_failure_info.activity_type.name = self.name
        ending = steps.attributes_of(outcome)
        failure.activity_failure_info.scheduled_event_id = ending.scheduled_event_id
        if outcome.event_type == EventType.EVENT_TYPE_ACTIVITY_TASK_CANCELED:
            failure.cause.canceled_failure_info.SetInParent()
        else:
            failure.activity_failure_info.retry_state = ending.retry_state
            failure.cause.CopyFrom(ending.failure)
        return failure


class _WorkflowDecorator(Protocol):
    def __call__[**P, R](
        self, function: Callable[P, Coroutine[Any, Any, R]], /
    ) -> Workflow[P, R]: ...


class _ActivityDecorator(Protocol):
    @overload
    def __call__[**P, R](
        self, function: Callable[P, Coroutine[Any, Any, R]], /
    ) -> Activity[P, R]: ...
    @overload
    def __call__[**P, R](self, function: Callable[P, R], /) -> Activity[P, R]: ...


@overload
def workflow[**P, R](function: Callable[P, Coroutine[Any, Any, R]], /) -> Workflow[P, R]: ...
@overload
def workflow(*, name: str | None = None) -> _WorkflowDecorator: ...
def workflow(function: Any = None, /, *, name: str | None = None) -> Any:
    """Make an `async def` function a workflow. Histories know it by `name`, or by its own."""
    if function is None:
        return lambda function: Workflow(function, name)
    return Workflow(function, name)


@overload
def activity[**P, R](function: Callable[P, Coroutine[Any, Any, R]], /) -> Activity[P, R]: ...
@overload
def activity[**P, R](function: Callable[P, R], /) -> Activity[P, R]: ...
@overload
def activity(
    *, name: str | None = None, **options: Unpack[ActivityOptions]
) -> _ActivityDecorator: ...
def activity(
    function: Any = None, /, *, name: str | None = None, **options: Unpack[ActivityOptions]
) -> Any:
    """Make a function an activity. An `async def` runs on the event loop, a `def` on a thread."""
    if function is None:
        return lambda function: Activity(function, name, options)
    return Activity(function, name, options)


def name_and_signature(target: object) -> tuple[str, Signature]:
    """Of a workflow, or of the bare name of one that is defined elsewhere."""
    if isinstance(target, Workflow):
        return target.name, target.signature
    if isinstance(target, str):
        return text("a workflow's name", target), Signature.untyped(f"workflow {target!r}")
    raise DefinitionError(f"{target!r} is not a workflow: decorate it with @perdure.workflow")
