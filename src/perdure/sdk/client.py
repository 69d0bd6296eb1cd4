"""The Client: connects, starts workflows and finds them again.

A new kind of call is a method here that builds one request and passes it to
`self.connection.call`, with a one-line twin in `blocking`. A family of calls (schedules, say)
is a module of its own whose class takes the `Connection`, as `handle` does.
"""

import itertools
import os
import time
from collections.abc import AsyncIterator, Callable, Coroutine, Generator, Mapping
from typing import Any, Self, Unpack, cast
from uuid import uuid4

from temporalio.api.enums.v1 import WorkflowIdConflictPolicy, WorkflowIdReusePolicy
from temporalio.api.errordetails.v1 import WorkflowExecutionAlreadyStartedFailure
from temporalio.api.workflowservice.v1 import (
    DescribeNamespaceRequest,
    DescribeNamespaceResponse,
    SignalWithStartWorkflowExecutionRequest,
    SignalWithStartWorkflowExecutionResponse,
    StartWorkflowExecutionRequest,
    StartWorkflowExecutionResponse,
)

from perdure.api.errors import AlreadyExists
from perdure.api.service import Service
from perdure.sdk import search
from perdure.sdk.attributes import AttributeValue, write_attributes
from perdure.sdk.batches import Batches
from perdure.sdk.connection import Connection
from perdure.sdk.definitions import Workflow, name_and_signature
from perdure.sdk.deployments import Deployments
from perdure.sdk.errors import DefinitionError
from perdure.sdk.handle import Handle
from perdure.sdk.messages import Signal, Update, name_of, write_signal
from perdure.sdk.namespaces import Namespaces
from perdure.sdk.options import StartOptions, choice, duration, refuse_unknown, text, write_priority
from perdure.sdk.payloads import Signature
from perdure.sdk.queues import Queues
from perdure.sdk.remote import RemoteService
from perdure.sdk.schedules import Schedules
from perdure.sdk.tls import Tls
from perdure.sdk.updates import UpdateCall
lazy from perdure.engine import Engine  # A remote client has no use for database drivers.

_IF_RUNNING = {
    "fail": WorkflowIdConflictPolicy.WORKFLOW_ID_CONFLICT_POLICY_UNSPECIFIED,
    "attach": WorkflowIdConflictPolicy.WORKFLOW_ID_CONFLICT_POLICY_USE_EXISTING,
    "terminate": WorkflowIdConflictPolicy.WORKFLOW_ID_CONFLICT_POLICY_TERMINATE_EXISTING,
}
_IF_FINISHED = {
    "start": WorkflowIdReusePolicy.WORKFLOW_ID_REUSE_POLICY_ALLOW_DUPLICATE,
    "attach": WorkflowIdReusePolicy.WORKFLOW_ID_REUSE_POLICY_REJECT_DUPLICATE,
    "fail": WorkflowIdReusePolicy.WORKFLOW_ID_REUSE_POLICY_REJECT_DUPLICATE,
}


class Client:
    """Made by `connect`. It belongs to the event loop that connected it."""

    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self.schedules = Schedules(connection)
        self.queues = Queues(connection)
        self.batches = Batches(connection)
        self.namespaces = Namespaces(connection)
        self.deployments = Deployments(connection)
        self._id, self._starts = uuid4().hex, itertools.count()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.close()

    async def close(self) -> None:
        await self.connection.close()

    async def start[*Args, R = Any](
        self,
        workflow: Callable[[*Args], Coroutine[Any, Any, R]] | str,
        *args: *Args,
        queue: str,
        **options: Unpack[StartOptions],
    ) -> Handle[R]:
        """Start a workflow, and return once that is durable. No worker need be running."""
        request = StartWorkflowExecutionRequest()
        signature = self._describe_start(request, workflow, args, queue, options)
        try:
            reply = await self.connection.call(request, StartWorkflowExecutionResponse)
        except AlreadyExists as error:
            detail = error.detail
            attach = options.get("if_finished") == "attach"
            if not (attach and isinstance(detail, WorkflowExecutionAlreadyStartedFailure)):
                raise
            reply = StartWorkflowExecutionResponse(run_id=detail.run_id)
        return self._started(request.workflow_id, signature, reply)

    async def signal_with_start[*Args, R = Any](
        self,
        workflow: Callable[[*Args], Coroutine[Any, Any, R]] | str,
        *args: *Args,
        queue: str,
        id: str,
        signal: Signal[Any] | str,
        value: object = None,
    ) -> Handle[R]:
        """Signal the workflow with this ID, starting it first if it is not running."""
        request = SignalWithStartWorkflowExecutionRequest(signal_name=name_of(signal))
        write_signal(signal, value, request.signal_input)
        signature = self._describe_start(request, workflow, args, queue, {"id": id})
        reply = await self.connection.call(request, SignalWithStartWorkflowExecutionResponse)
        return self._started(id, signature, reply)

    async def update_with_start[*Args, *UpdateArgs, R = Any](
        self,
        workflow: Callable[[*Args], Coroutine[Any, Any, Any]] | str,
        *args: *Args,
        queue: str,
        id: str,
        update: Update[*UpdateArgs, R] | str,
        values: tuple[*UpdateArgs] | tuple[()] = (),
        update_id: str | None = None,
    ) -> R:
        """Run an update with these `values`, starting the workflow first if it is not running."""
        if not isinstance(values, tuple):
            raise DefinitionError(f"values are the update's arguments, as in ({values!r},)")
        call = UpdateCall(self.connection, update, values, update_id)
        call.start = StartWorkflowExecutionRequest()
        self._describe_start(call.start, workflow, args, queue, {"id": id, "if_running": "attach"})
        call.request.workflow_execution.workflow_id = id
        return cast(R, await call.result())

    def handle[R = Any](
        self, id: str, workflow: Workflow[..., R] | None = None, *, run_id: str | None = None
    ) -> Handle[R]:
        """The latest run with this ID, or just `run_id`. `workflow` gives the result its type."""
        _, signature = name_and_signature(workflow or text("id", id))
        return Handle(self.connection, text("id", id), signature, pinned_run_id=run_id or "")

    async def list(
        self, query: str = "", *, limit: int | None = None
    ) -> AsyncIterator[search.Summary]:
        """The runs that match a filter such as "ExecutionStatus = 'Failed'", newest first."""
        async for page in search.pages(self.connection, query, limit):
            for run in page:
                yield run

    async def count(self, query: str = "") -> int:
        return await search.count(self.connection, query)

    async def count_by(self, name: str, query: str = "") -> dict[AttributeValue | None, int]:
        """How many of the matching runs have each value of an attribute, commonest first."""
        return await search.count_by(self.connection, name, query)

    async def attributes(self) -> dict[str, search.AttributeType]:
        """The search attributes that have been registered."""
        return await search.registered(self.connection)

    async def remove_attributes(self, *names: str) -> None:
        await search.remove(self.connection, names)

    async def register_attributes(self, types: Mapping[str, search.AttributeType]) -> None:
        """Declare search attributes, as in {"Customer": "keyword"}. Doing so again is harmless."""
        await search.register(self.connection, types)

    def _started(
        self,
        id: str,
        signature: Signature,
        reply: StartWorkflowExecutionResponse | SignalWithStartWorkflowExecutionResponse,
    ) -> Handle[Any]:
        first = reply.first_execution_run_id
        return Handle(
            self.connection, id, signature, started_run_id=reply.run_id, first_run_id=first
        )

    def _describe_start(
        self,
        request: StartWorkflowExecutionRequest | SignalWithStartWorkflowExecutionRequest,
        workflow: object,
        args: tuple[object, ...],
        queue: str,
        options: StartOptions,
    ) -> Signature:
        refuse_unknown(options, StartOptions.__annotations__)
        request.workflow_type.name, signature = name_and_signature(workflow)
        request.namespace, request.identity = self.connection.namespace, self.connection.identity
        # The time keeps apart the clones of one snapshot, whose calls would pass for retries.
        request.request_id = f"{self._id}-{next(self._starts)}-{time.time_ns()}"
        request.workflow_id = text("id", options["id"]) if "id" in options else str(uuid4())
        request.task_queue.name = text("queue", queue)
        signature.write_arguments(args, None, request.input)
        write_priority(options, request.priority)
        if "timeout" in options:
            timeout = duration("timeout", options["timeout"])
            request.workflow_execution_timeout.FromTimedelta(timeout)
        if "attributes" in options:
            write_attributes(options["attributes"], request.search_attributes)
        if "delay" in options:
            delay = duration("delay", options["delay"], zero=True)
            request.workflow_start_delay.FromTimedelta(delay)
        if "if_finished" in options:
            finished = options["if_finished"]
            request.workflow_id_reuse_policy = choice("if_finished", finished, _IF_FINISHED)
            # Both cases are refused with the same error, so "attach" cannot apply to one alone.
            if finished == "attach" and options.setdefault("if_running", "attach") != "attach":
                raise DefinitionError('if_finished="attach" attaches to a running workflow too')
        if "if_running" in options:
            running = options["if_running"]
            request.workflow_id_conflict_policy = choice("if_running", running, _IF_RUNNING)
        return signature


class Connecting:
    """Await this for a client that you will close, or use it in `async with`."""

    def __init__(self, target: str, namespace: str, api_key: str | None, tls: Tls | None) -> None:
        self._target = target
        self._namespace = namespace
        self._api_key = api_key
        self._tls = tls

    def __await__(self) -> Generator[Any, None, Client]:
        return self._open().__await__()

    async def __aenter__(self) -> Client:
        self._client = await self
        return self._client

    async def __aexit__(self, *exc_info: object) -> None:
        await self._client.close()

    async def _open(self) -> Client:
        scheme, _, address = self._target.partition("://")
        remote = scheme in ("grpc", "grpcs")
        service: Service
        if remote:
            tls = (self._tls or Tls()) if scheme == "grpcs" else None
            service = await RemoteService.open(address.rstrip("/"), tls=tls, api_key=self._api_key)
        else:
            service = await Engine.open(self._target)
        connection = Connection(service, self._namespace, embedded=not remote)
        try:
            request = DescribeNamespaceRequest(namespace=self._namespace)
            await connection.call(request, DescribeNamespaceResponse)
        except BaseException:
            await connection.close()
            raise
        return Client(connection)


def connect(
    target: str | os.PathLike[str],
    *,
    namespace: str = "default",
    api_key: str | None = None,
    tls: Tls | None = None,
) -> Connecting:
    """Connect to a SQLite path, `postgresql://...`, `grpc://host:port` or `grpcs://host:port`.

    With a database, the engine runs in this process. `api_key` and `tls` are for servers.
    """
    location = text("the database or address", os.fspath(target))
    scheme, separator, _ = location.partition("://")
    if separator and scheme not in ("postgresql", "postgres", "grpc", "grpcs"):
        raise DefinitionError(
            f"cannot connect to {scheme}://...: give a SQLite file's plain path, "
            "postgresql://..., grpc://host:port or grpcs://host:port"
        )
    host, _, port = location.rpartition(":")
    if not separator and host and port.isdigit():
        raise DefinitionError(
            f"{location!r} could be a server or a file: write grpc://{location} for the server"
        )
    if tls is not None and (scheme != "grpcs" or not isinstance(tls, Tls)):
        raise DefinitionError(
            "TLS settings are a perdure.Tls(...), for a grpcs://host:port address"
        )
    return Connecting(location, text("namespace", namespace), api_key, tls)
