"""What workflow code calls: time, chance, signals, handlers, children and changes of code."""

import asyncio
import builtins
from collections.abc import Awaitable, Callable, Coroutine, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from random import Random
from typing import Any, NoReturn, Unpack, overload
from uuid import UUID

from temporalio.api.common.v1 import SearchAttributes

from perdure.api import enums
from perdure.sdk import children, steps
from perdure.sdk.attributes import AttributeValue, write_attributes
from perdure.sdk.definitions import name_and_signature
from perdure.sdk.errors import DefinitionError
from perdure.sdk.inbox import Handler
from perdure.sdk.messages import Query, Signal, Update, name_of
from perdure.sdk.options import ChildOptions, duration, text
from perdure.sdk.payloads import converter_for
from perdure.sdk.run import ContinueAsNew, Run, current

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


@dataclass(frozen=True)
class WorkflowInfo:
    id: str
    run_id: str
    """It changes where a reset took place."""
    name: str
    queue: str
    parent_id: str | None
    should_continue_as_new: bool
    """The engine finds this run's history long enough."""
    should_upgrade: bool
    """The run is pinned, and a new one would start on another build."""


def workflow_info() -> WorkflowInfo:
    run = current("perdure.workflow_info()")
    return WorkflowInfo(
        id=run.workflow_id,
        run_id=run.author_id,
        name=run.workflow.name,
        queue=run.queue,
        parent_id=run.parent_id or None,
        should_continue_as_new=run.should_continue_as_new,
        should_upgrade=run.should_upgrade,
    )


def now() -> datetime:
    """The time in UTC, as history recorded it. It stands still between steps."""
    return _EPOCH + timedelta(microseconds=current("perdure.now()").now_ns // 1000)


def random() -> Random:
    """This run's own generator, which repeats itself in replay. It is not for secrets."""
    return _writable("perdure.random()").random


def uuid() -> UUID:
    """A new UUID, the same in every replay. It is not for secrets."""
    return UUID(int=_writable("perdure.uuid()").uuids.getrandbits(128), version=4)


def patched(name: str) -> bool:
    """True, except in runs that passed this point before the change called `name` was made."""
    return current("perdure.patched()").patched(text("a patch's name", name))


def set_attributes(values: Mapping[str, AttributeValue | None]) -> None:
    """Change this run's search attributes. None removes one. Calls may be added to old code."""
    changed = SearchAttributes()
    write_attributes(values, changed)
    current("perdure.set_attributes()").set_attributes(changed)


async def sleep(length: timedelta | datetime) -> None:
    """Sleep for a while, or until a time. `asyncio.sleep(seconds)` is just as durable."""
    current("perdure.sleep()")
    if isinstance(length, datetime):
        if length.utcoffset() is None:
            raise DefinitionError(f"perdure.sleep() needs a time zone on {length}")
        length = length - now()
    await asyncio.sleep(_seconds("a sleep", length))


async def wait_until(condition: Callable[[], object], *, timeout: timedelta | None = None) -> bool:
    """Wait until `condition()` is true of the workflow's state. False if time ran out first."""
    return await _wait(current("perdure.wait_until()"), condition, timeout)


@overload
async def wait_for_signal[T](signal: Signal[T]) -> T: ...
@overload
async def wait_for_signal[T](signal: Signal[T], *, timeout: timedelta | None) -> T | None: ...
@overload
async def wait_for_signal[T](signal: str, type: builtins.type[T]) -> T: ...
@overload
async def wait_for_signal[T](
    signal: str, type: builtins.type[T], *, timeout: timedelta | None
) -> T | None: ...
@overload
async def wait_for_signal(
    signal: str, type: object = ..., *, timeout: timedelta | None = None
) -> Any: ...
async def wait_for_signal(
    signal: Signal[Any] | str, type: object = Any, *, timeout: timedelta | None = None
) -> Any:
    """The oldest unread signal of this name, or None if time ran out first."""
    run = current("perdure.wait_for_signal()")
    name = name_of(signal)
    converter = signal.converter if isinstance(signal, Signal) else converter_for(type)
    run.declarations.add("signals", name, converter)
    # The value leaves the inbox only as it is returned, so a cancelled wait loses nothing.
    if await _wait(run, lambda: run.inbox.has_signal(name, converter), timeout):
        return run.inbox.take_signal(name, converter)
    return None


async def _wait(run: Run, condition: Callable[[], object], timeout: timedelta | None) -> bool:
    timer = None
    expired: list[bool] = []
    if timeout is not None:
        timer = run.loop.call_later(_seconds("timeout", timeout), expired.append, True)
    try:
        await run.wait_until(lambda: condition() or (expired and not run.signals_to_come))
    finally:
        if timer is not None:
            timer.cancel()
    return not expired or bool(condition())


def _seconds(name: str, length: timedelta) -> float:
    """A length that is computed from a deadline may well be negative, which means "now"."""
    overdue = isinstance(length, timedelta) and length <= timedelta(0)
    return 0 if overdue else duration(name, length).total_seconds()


@overload
def on_signal[T](signal: Signal[T], handler: Callable[[T], object]) -> None: ...
@overload
def on_signal(signal: str, handler: Callable[..., object]) -> None: ...
def on_signal(signal: Signal[Any] | str, handler: Callable[..., object]) -> None:
    """Call `handler`, which may be async, for each such signal, unread ones included."""
    _writable("perdure.on_signal()").inbox.on_signal(name_of(signal), _handler(signal, handler))


@overload
def on_query[*Args, R](query: Query[*Args, R], handler: Callable[[*Args], R]) -> None: ...
@overload
def on_query(query: str, handler: Callable[..., object]) -> None: ...
def on_query(query: Any, handler: Callable[..., object]) -> None:
    """Answer a query with `handler`, which must neither await nor change anything."""
    _writable("perdure.on_query()").inbox.on_query(name_of(query), _handler(query, handler))


@overload
def on_update[*Args, R](
    update: Update[*Args, R],
    handler: Callable[[*Args], Awaitable[R] | R],
    *,
    validator: Callable[[*Args], object] | None = None,
) -> None: ...
@overload
def on_update(
    update: str, handler: Callable[..., object], *, validator: Callable[..., object] | None = None
) -> None: ...
def on_update(
    update: Any, handler: Callable[..., object], *, validator: Callable[..., object] | None = None
) -> None:
    """Serve an update with `handler`. `validator` rejects one, without a trace, by raising."""
    inbox = _writable("perdure.on_update()").inbox
    inbox.on_update(name_of(update), _handler(update, handler, validator))


def _handler(
    message: Signal[Any] | Query[Any] | Update[Any] | str,
    function: Callable[..., object],
    validator: Callable[..., object] | None = None,
) -> Handler:
    if isinstance(message, str):
        return Handler(f"the handler of {message!r}", function, None, validator)
    return Handler(str(message), function, message.signature, validator)


def _writable(what: str) -> Run:
    run = current(what)
    run.require_writable()
    return run


async def handlers_finished() -> None:
    """Wait for running signal and update handlers, which the end of a run would cut short."""
    run = current("perdure.handlers_finished()")
    await run.wait_until(lambda: not (run.inbox.handlers_running or run.signals_to_come))


async def uninterrupted[R](work: Awaitable[R]) -> R:
    """Await `work` to its end. A cancellation that came meanwhile is raised then, not in it."""
    run = current("perdure.uninterrupted()")
    task, cancellation = asyncio.ensure_future(work), None
    while not task.done():
        try:
            await asyncio.wait([task])
        except asyncio.CancelledError as error:
            if run.loop.evicted:
                raise
            cancellation = error
    if cancellation is None:
        return task.result()
    if task.cancelled() or not isinstance(failure := task.exception(), Exception):
        raise cancellation
    # A failed compensation must be heard of. If that is caught, the next `await` is cancelled.
    if caller := asyncio.current_task():
        caller.uncancel()
        caller.cancel()
    raise failure


async def start_child[*Args, R = Any](
    workflow: Callable[[*Args], Coroutine[Any, Any, R]] | str,
    *args: *Args,
    **options: Unpack[ChildOptions],
) -> children.Child[R]:
    """Start a child and return once it has started. To just run one, call it and await that."""
    run = current("perdure.start_child()")
    name, signature = name_and_signature(workflow)
    return await children.start(run, name, signature, args, {}, options)


def external(workflow_id: str) -> children.External:
    """Any workflow in this namespace, to signal or cancel."""
    return children.External(current("perdure.external()"), text("an ID", workflow_id))


def continue_as_new[*Args](
    workflow: Callable[[*Args], Awaitable[object]], *args: *Args, upgrade: bool = False
) -> NoReturn:
    """End this run, and start `workflow` under the same ID with an empty history.

    A pinned run's successor stays on its build, unless told to `upgrade`.
    """
    run = _writable("perdure.continue_as_new()")
    name, signature = name_and_signature(workflow)
    step = steps.Step(steps.CONTINUE)
    step.attributes.workflow_type.name = name
    step.attributes.task_queue.name = run.queue
    if upgrade:
        step.attributes.initial_versioning_behavior = (
            enums.CONTINUE_AS_NEW_VERSIONING_BEHAVIOR_AUTO_UPGRADE
        )
    signature.write_arguments(args, None, step.attributes.input)
    raise ContinueAsNew(step)
