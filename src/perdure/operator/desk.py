"""Performing an operation on an engine in this process."""

from collections.abc import Awaitable
from dataclasses import dataclass
from typing import Any

from google.protobuf.message import Message

from perdure.api.errors import PermissionDenied
from perdure.core.audit import Entry
from perdure.core.credentials import Credential, Role
from perdure.core.records import Namespace
from perdure.engine import Caller, Engine, audit
from perdure.engine.node import Node
from perdure.operator.operations import Operation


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

    async def call[Reply: Message](self, request: Message, reply: type[Reply]) -> Reply:
        """Make a call of the protocol, in this operator's name."""
        return await self.engine.answer(request, self.caller)  # type: ignore[return-value]


@dataclass(frozen=True, slots=True)
class LocalOperator:
    engine: Engine
    namespace: str
    credential: Credential | None = None
    # Whoever opened the database is asking, not a caller over the network.
    in_process: bool = False

    async def __call__[**P, R](
        self, operation: Operation[P, R], /, *args: P.args, **kwargs: P.kwargs
    ) -> R:
        return await self.perform(operation, operation.bind(*args, **kwargs))

    async def perform[R](self, operation: Operation[..., R], given: dict[str, Any]) -> R:
        """Check the node's roles and the arguments, and keep a record if this is an action."""
        node = self.engine.node
        # Any token may ask what is node-wide, so that must not tell which namespaces exist.
        namespace = await (
            node.namespaces.by_id(1)
            if operation.node_wide
            else node.namespaces.named(self.namespace)
        )
        node.topology.require(*operation.served_by)
        checked = operation.check(given)
        desk = Desk(self.engine, namespace, Caller(None, self.in_process, self.credential))

        def act() -> Awaitable[R]:
            return operation.function(desk, **checked)

        if operation.audits is not None:
            entry = _entry(operation, node, namespace.name, given, desk.actor)
            return await node.audit.perform(entry, act)
        try:
            return await act()
        except PermissionDenied:  # Its arguments name a namespace that the token is not for.
            await deny(operation, node, namespace.name, given, desk.actor)
            raise


async def deny(
    operation: Operation[..., Any], node: Node, namespace: str, given: dict[str, Any], actor: str
) -> None:
    """Keep a record of a refusal, if only operators may do this. `given` is not checked yet."""
    if operation.needs >= Role.OPERATOR:
        await node.audit.deny(_entry(operation, node, namespace, given, actor))


def _entry(
    operation: Operation[..., Any], node: Node, namespace: str, given: dict[str, Any], actor: str
) -> Entry:
    names = operation.arguments.__struct_fields__
    facts = {name: given[name] for name in names if name in given}
    about = next(iter(names), "") if operation.audits is None else operation.audits
    target = str(facts.pop(about, namespace))
    return node.audit.draft_named(operation.name, namespace, target, facts, actor)
