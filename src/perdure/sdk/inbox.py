"""What a run does with the signals, queries and updates that are sent to it."""

import asyncio
import inspect
from collections import Counter, defaultdict, deque
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, count
from typing import Any, NamedTuple

from google.protobuf.message import Message as Protobuf
from temporalio.api.common.v1 import Header, Payloads
from temporalio.api.enums.v1 import QueryResultType
from temporalio.api.history.v1 import History
from temporalio.api.protocol.v1 import Message
from temporalio.api.query.v1 import WorkflowQuery, WorkflowQueryResult
from temporalio.api.update.v1 import Acceptance, Rejection, Request, Response

from perdure.api.contracts import METADATA_QUERY
from perdure.sdk import steps
from perdure.sdk.amendments import Amendment
from perdure.sdk.errors import ConversionError, DefinitionError
from perdure.sdk.failures import encode_failure
from perdure.sdk.logs import logger
from perdure.sdk.payloads import Converter, Signature
lazy from perdure.sdk.run import Run

UNREAD_SIGNALS_HEADER = "perdure-unread-signals"


@dataclass
class Handler:
    owner: str
    function: Callable[..., Any]
    declared: Signature | None = None
    validator: Callable[..., object] | None = None

    @cached_property
    def signature(self) -> Signature:
        return self.declared or Signature.of(self.owner, self.function)


class Received(NamedTuple):
    """A signal. They sort in the order that they came."""

    number: int
    name: str
    arguments: Payloads


class Inbox:
    def __init__(self, run: Run) -> None:
        self._run = run
        self._numbers = count()
        self._unread: defaultdict[str, deque[Received]] = defaultdict(deque)
        # A task has been started for each of these, and takes the first when it runs.
        self._due: deque[tuple[Received, Handler]] = deque()
        self._is_due_in_order = True
        self._signals: dict[str, Handler] = {}
        self._queries: dict[str, Handler] = {}
        self._updates: dict[str, Handler] = {}
        self.handlers_running = 0

    def receive_signal(self, name: str, arguments: Payloads) -> None:
        self._route(Received(next(self._numbers), name, arguments))

    def on_signal(self, name: str, handler: Handler) -> None:
        self._signals[name] = handler
        self._run.declarations.add("signals", name, handler)
        for signal in self._unread.pop(name, ()):
            self._route(signal)

    def on_query(self, name: str, handler: Handler) -> None:
        self._queries[name] = handler
        self._run.declarations.add("queries", name, handler)

    def on_update(self, name: str, handler: Handler) -> None:
        self._updates[name] = handler
        self._run.declarations.add("updates", name, handler)

    def has_signal(self, name: str, converter: Converter) -> bool:
        """Whether there is an unread value that fits. Those before it are dropped."""
        unread = self._unread[name]
        while unread:
            try:
                converter.read(unread[0].arguments, f"signal {name!r}")
            except ConversionError as error:
                unread.popleft()
                self._drop_signal(error)
            else:
                return True
        return False

    def take_signal(self, name: str, converter: Converter) -> Any:
        return converter.read(self._unread[name].popleft().arguments, f"signal {name!r}")

    def count_unread(self) -> Counter[str]:
        return Counter(signal.name for signal in chain(*self._unread.values()))

    def export_unread(self, header: Header) -> None:
        """Pass unread signals to the next run: their senders were told that they had arrived."""
        carried = History()
        for _, name, arguments in sorted(chain(*self._unread.values())):
            signal = carried.events.add().workflow_execution_signaled_event_attributes
            signal.signal_name = name
            signal.input.CopyFrom(arguments)
        if carried.events:
            payload = header.fields[UNREAD_SIGNALS_HEADER]
            payload.metadata["encoding"] = b"binary/plain"
            payload.data = carried.SerializeToString()

    def import_unread(self, header: Header) -> None:
        for event in History.FromString(header.fields[UNREAD_SIGNALS_HEADER].data).events:
            signal = event.workflow_execution_signaled_event_attributes
            self.receive_signal(signal.signal_name, signal.input)

    @property
    def owes_signals(self) -> bool:
        """Whether signals came too late for their handlers, and so are left to the next run."""
        return any(self._unread.get(name) for name in self._signals)

    def _route(self, signal: Received) -> None:
        handler = self._signals.get(signal.name)
        if handler is None or self._run.ending is not None:
            self._unread[signal.name].append(signal)
            return
        if self._due and signal < self._due[-1][0]:
            self._is_due_in_order = False
        self._due.append((signal, handler))
        self._start_handler(self._handle_signal)

    async def _handle_signal(self) -> None:
        if not self._is_due_in_order and self._run.follows(Amendment.HANDLED_AS_THEY_CAME):
            self._due = deque(sorted(self._due))
        self._is_due_in_order = True
        signal, handler = self._due.popleft()
        if self._run.ending is not None:  # It ended between the handler's start and its first turn.
            self._unread[signal.name].append(signal)
            return
        arguments = signal.arguments
        try:
            if handler.declared and not arguments.payloads:  # A `Signal[None]`, sent bare.
                handler.declared.write_arguments([None], None, arguments := Payloads())
            args, kwargs = handler.signature.read_arguments(arguments)
        except ConversionError as error:
            self._drop_signal(error)
        else:
            await _call(handler.function, args, kwargs)

    def _drop_signal(self, error: ConversionError) -> None:
        # A sender's mistake must not be able to fail the workflow.
        logger.warning("%s ignores a signal: %s", self._run, error)

    def answer(self, query: WorkflowQuery) -> WorkflowQueryResult:
        result = WorkflowQueryResult(result_type=QueryResultType.QUERY_RESULT_TYPE_ANSWERED)
        if query.query_type == METADATA_QUERY:
            result.answer.payloads.append(self._run.declarations.metadata(self._run.workflow.name))
            return result
        try:
            handler = _find(self._queries, "query", query.query_type)
            args, kwargs = handler.signature.read_arguments(query.query_args)
            value = self._run.read_only(handler.function, args, kwargs)
            handler.signature.write_result(value, result.answer)
        except Exception as error:
            return failed_query(error)
        return result

    def offer_update(self, message: Message) -> bool:
        """Validate a new update and, if it passes, start it. A rejection leaves no history."""
        request = Request.FromString(message.body.value)
        try:
            handler = _find(self._updates, "update", request.input.name)
            args, kwargs = handler.signature.read_arguments(request.input.args)
            if handler.validator is not None:
                self._run.read_only(handler.validator, args, kwargs)
        except Exception as error:
            rejection = Rejection(
                rejected_request_message_id=message.id,
                rejected_request_sequencing_event_id=message.event_id,
                rejected_request=request,
                failure=encode_failure(error),
            )
            self._run.rejections.append(_envelope(request, "reject", rejection))
            return False
        self.accept_update(
            Acceptance(
                accepted_request_message_id=message.id,
                accepted_request_sequencing_event_id=message.event_id,
                accepted_request=request,
            )
        )
        return True

    def accept_update(self, acceptance: Acceptance) -> None:
        request = acceptance.accepted_request
        self._send(steps.ACCEPT_UPDATE, _envelope(request, "accept", acceptance))
        self._start_handler(self._handle_update, request)

    async def _handle_update(self, request: Request) -> None:
        response = Response(meta=request.meta)
        try:
            handler = _find(self._updates, "update", request.input.name)
            # Read afresh: replay skips the validator, and so any change that it made.
            args, kwargs = handler.signature.read_arguments(request.input.args)
            result = await _call(handler.function, args, kwargs)
            handler.signature.write_result(result, response.outcome.success)
        except (Exception, asyncio.CancelledError) as error:
            if self._run.loop.evicted:
                raise
            response.outcome.failure.CopyFrom(encode_failure(error))
        self._send(steps.FINISH_UPDATE, _envelope(request, "complete", response))

    def _send(self, kind: steps.Kind, message: Message) -> None:
        step = steps.Step(kind)
        step.attributes.message_id, step.message = message.id, message
        self._run.take(step)

    def _start_handler(self, handle: Callable[..., Any], *args: object) -> None:
        async def supervise() -> None:
            try:
                await handle(*args)
            except BaseException as error:
                self._run.end_with(error)
            finally:
                self.handlers_running -= 1

        self.handlers_running += 1
        self._run.loop.start_task(supervise())


def failed_query(error: BaseException) -> WorkflowQueryResult:
    failure = encode_failure(error)
    return WorkflowQueryResult(
        result_type=QueryResultType.QUERY_RESULT_TYPE_FAILED,
        error_message=failure.message or type(error).__name__,
        failure=failure,
    )


async def _call(function: Callable[..., Any], args: list[Any], kwargs: dict[str, Any]) -> Any:
    result = function(*args, **kwargs)
    return await result if inspect.isawaitable(result) else result


def _find(handlers: dict[str, Handler], noun: str, name: str) -> Handler:
    if name not in handlers:
        known = ", ".join(map(repr, sorted(handlers))) or "none"
        raise DefinitionError(f"the workflow has no handler for {noun} {name!r}; it has {known}")
    return handlers[name]


def _envelope(request: Request, verb: str, body: Protobuf) -> Message:
    update_id = request.meta.update_id
    message = Message(id=f"{update_id}/{verb}", protocol_instance_id=update_id)
    message.body.Pack(body)
    return message
