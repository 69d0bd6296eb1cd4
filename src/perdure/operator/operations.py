"""An operation is one typed function, written once for every front.

Its signature is the whole contract: the HTTP route, the OpenAPI description and the remote call
are all derived from it. The CLI and the console hold an `Operator`, and cannot tell whether the
engine is in their own process.
"""

import inspect
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Concatenate, Generic, ParamSpec, Protocol, TypeVar, get_type_hints

import msgspec
from google.protobuf.message import Message

from perdure.api.errors import InvalidArgument, PermissionDenied
from perdure.api.service import Reply
from perdure.core import topology
from perdure.core.audit import Entry
from perdure.core.credentials import Credential, Role
from perdure.core.records import Namespace
from perdure.engine import Caller, Engine, audit
from perdure.engine.node import Node

P = ParamSpec("P")
R = TypeVar("R")

ANY_NODE = tuple(topology.Role)


@dataclass(frozen=True, slots=True)
class Desk:
    """Who is asking, and about which namespace of which engine."""

    engine: Engine
    namespace: Namespace
    caller: Caller

    @property
    def node(self) -> Node:
        return self.engine.node

    @property
    def actor(self) -> str:
        if self.caller.in_process:
            return audit.local_actor()
        return audit.actor_of(self.caller.credential)

    def may_see(self, namespace: str) -> bool:
        credential = self.caller.credential
        return credential is None or credential.covers(namespace)

    async def call(self, request: Message, reply: type[Reply]) -> Reply:
        """Make a call of the protocol, in this operator's name."""
        return await self.engine.answer(request, self.caller)  # type: ignore[return-value]


@dataclass(frozen=True, eq=False)
class Operation(Generic[P, R]):
    function: Callable[Concatenate[Desk, P], Awaitable[R]]
    # As in "GET /api/task-queues/{name}". Remote calls use the first.
    routes: tuple[str, ...]
    needs: Role
    served_by: tuple[topology.Role, ...]
    # It tells nothing of any one namespace, so a token for any of them will do.
    node_wide: bool
    # The argument that names what it acts on, for the audit trail. Empty for the namespace.
    # None if it changes nothing, or makes a call of the protocol, which keeps its own record.
    audits: str | None
    status: Callable[[R], int]

    def __call__(self, desk: Desk, /, *args: P.args, **kwargs: P.kwargs) -> Awaitable[R]:
        return self.function(desk, *args, **kwargs)

    @property
    def name(self) -> str:
        return self.function.__name__

    @cached_property
    def reply(self) -> type[R]:
        """A `str` travels as plain text, and anything else as JSON."""
        return get_type_hints(self.function, include_extras=True)["return"]  # type: ignore[no-any-return]

    @cached_property
    def arguments(self) -> type[msgspec.Struct]:
        hints = get_type_hints(self.function, include_extras=True)
        fields = [
            (name, hints[name], msgspec.NODEFAULT if each.default is each.empty else each.default)
            for name, each in list(inspect.signature(self.function).parameters.items())[1:]
        ]
        name = f"{self.name.title().replace('_', '')}Arguments"
        return msgspec.defstruct(name, fields, kw_only=True, forbid_unknown_fields=True)

    def bind(self, *args: P.args, **kwargs: P.kwargs) -> dict[str, Any]:
        """The arguments of a call, by name and as plain data."""
        bound = inspect.signature(self.function).bind(None, *args, **kwargs).arguments
        given: dict[str, Any] = msgspec.to_builtins(dict(list(bound.items())[1:]))
        try:
            msgspec.json.encode(given)
        except UnicodeEncodeError as error:  # As from a terminal with another encoding.
            raise InvalidArgument(f"{error.object[:100]!r} is not valid UTF-8") from None
        return given

    async def perform(self, desk: Desk, given: dict[str, Any]) -> R:
        """Check the arguments and the node's roles, and keep a record if this is an action."""
        desk.node.topology.require(*self.served_by)
        try:
            checked = msgspec.structs.asdict(msgspec.convert(given, self.arguments, strict=False))
        except msgspec.ValidationError as error:
            raise InvalidArgument(self._explain(str(error))) from None

        def act() -> Awaitable[R]:
            return self.function(desk, **checked)  # type: ignore[call-arg]

        node, namespace = desk.node, desk.namespace.name
        if self.audits is not None:
            return await node.audit.perform(self._entry(node, namespace, given, desk.actor), act)
        try:
            return await act()
        except PermissionDenied:  # Its arguments name a namespace that the token is not for.
            await self.deny(node, namespace, given, desk.actor)
            raise

    async def deny(self, node: Node, namespace: str, given: dict[str, Any], actor: str) -> None:
        """Keep a record of a refusal, if only operators may do this. `given` is not checked yet."""
        if self.needs >= Role.OPERATOR:
            await node.audit.deny(self._entry(node, namespace, given, actor))

    def _entry(self, node: Node, namespace: str, given: dict[str, Any], actor: str) -> Entry:
        names = self.arguments.__struct_fields__
        facts = {name: given[name] for name in names if name in given}
        about = next(iter(names), "") if self.audits is None else self.audits
        target = str(facts.pop(about, namespace))
        return node.audit.draft_named(self.name, namespace, target, facts, actor)

    def _explain(self, fault: str) -> str:
        fault, _, place = fault.replace("`", "").partition(" - at $.")
        if place:
            return f"{place}: {fault[0].lower()}{fault[1:]}"
        return (
            f"{fault}; the arguments are: {', '.join(self.arguments.__struct_fields__) or 'none'}"
        )


OPERATIONS: list[Operation[..., Any]] = []


def operation(
    *routes: str,
    needs: Role = Role.READER,
    served_by: tuple[topology.Role, ...] = (topology.Role.CONTROL_PLANE,),
    node_wide: bool = False,
    audits: str | None = None,
    status: Callable[[Any], int] = lambda _: 200,
) -> Callable[[Callable[Concatenate[Desk, P], Awaitable[R]]], Operation[P, R]]:
    """Arguments come from the path, and from the query of a GET or the JSON body of a POST."""

    def register(function: Callable[Concatenate[Desk, P], Awaitable[R]]) -> Operation[P, R]:
        made = Operation(function, routes, needs, served_by, node_wide, audits, status)
        OPERATIONS.append(made)
        return made

    return register


class Operator(Protocol):
    """Performs operations in one namespace, or raises their `ServiceError`."""

    async def __call__(
        self, operation: Operation[P, R], /, *args: P.args, **kwargs: P.kwargs
    ) -> R: ...


@dataclass(frozen=True, slots=True)
class LocalOperator:
    engine: Engine
    namespace: str
    credential: Credential | None = None
    # Whoever opened the database is asking, not a caller over the network.
    in_process: bool = False

    async def __call__(self, operation: Operation[P, R], /, *args: P.args, **kwargs: P.kwargs) -> R:
        return await self.perform(operation, operation.bind(*args, **kwargs))

    async def perform(self, operation: Operation[..., R], given: dict[str, Any]) -> R:
        namespaces = self.engine.node.namespaces
        # Any token may ask what is node-wide, so that must not tell which namespaces exist.
        found = namespaces.by_id(1) if operation.node_wide else namespaces.named(self.namespace)
        namespace = await found
        caller = Caller(None, self.in_process, self.credential)
        return await operation.perform(Desk(self.engine, namespace, caller), given)
