"""What a process is for: its roles, and the deployment shape and process class that they make."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum
from typing import Self

from perdure.api.errors import InvalidArgument, RoleUnavailable


class Role(StrEnum):
    API_INGRESS = "api_ingress"
    CONTROL_PLANE = "control_plane"
    MATCHING = "matching"
    HISTORY_PROJECTION = "history_projection"
    SCHEDULER = "scheduler"
    EXECUTION_PLANE = "execution_plane"


class Shape(StrEnum):
    EMBEDDED = "embedded"
    STANDALONE_SERVER = "standalone_server"
    SPLIT_CONTROL_EXECUTION = "split_control_execution"


_ENGINE = (Role.CONTROL_PLANE, Role.MATCHING, Role.HISTORY_PROJECTION)
ASSIGNMENTS: dict[Shape, dict[str, tuple[Role, ...]]] = {
    Shape.EMBEDDED: {"application_process": (*_ENGINE, Role.SCHEDULER, Role.EXECUTION_PLANE)},
    Shape.STANDALONE_SERVER: {
        "server_http_node": (Role.API_INGRESS, *_ENGINE),
        "scheduler_node": (Role.SCHEDULER,),
        "worker_node": (Role.EXECUTION_PLANE,),
    },
    Shape.SPLIT_CONTROL_EXECUTION: {
        "ingress_node": (Role.API_INGRESS,),
        "control_plane_node": (Role.CONTROL_PLANE, Role.HISTORY_PROJECTION),
        "scheduler_node": (Role.SCHEDULER,),
        "matching_node": (Role.MATCHING,),
        "execution_node": (Role.EXECUTION_PLANE,),
    },
}
SERVER_SHAPES = (Shape.STANDALONE_SERVER, Shape.SPLIT_CONTROL_EXECUTION)
# Tasks are rows, so a node without `matching` finds them for its pollers just as well.
SERVE_WORKERS = (Role.MATCHING, Role.EXECUTION_PLANE, Role.API_INGRESS)
APPLICATIONS = (Role.API_INGRESS, Role.CONTROL_PLANE)
HISTORY_READERS = (*SERVE_WORKERS, Role.CONTROL_PLANE, Role.HISTORY_PROJECTION)
LISTERS = (Role.HISTORY_PROJECTION,)


@dataclass(frozen=True, slots=True)
class Topology:
    shape: Shape
    # None for a mix of roles that has no name.
    process_class: str | None
    roles: tuple[Role, ...]

    @classmethod
    def of_server(cls, names: Iterable[str] = (), shape: str | None = None) -> Self:
        """`names` are roles or process classes. With none, one node does everything."""
        wanted = _split(names) or ["server_http_node", Role.SCHEDULER]
        roles = {role for name in wanted for role in _roles_in(name)}
        shapes = _shapes(wanted, shape)
        ordered = tuple(role for role in Role if role in roles)
        for core in (roles, roles - {Role.SCHEDULER}):  # A node of any class may offer the duty.
            for each in shapes:
                for process_class, assigned in ASSIGNMENTS[each].items():
                    if core == set(assigned):
                        return cls(each, process_class, ordered)
        is_whole = roles.issuperset(ASSIGNMENTS[Shape.STANDALONE_SERVER]["server_http_node"])
        return cls(shapes[0] if is_whole else shapes[-1], None, ordered)

    def has(self, *any_of: Role) -> bool:
        return any(role in self.roles for role in any_of)

    def require(self, *any_of: Role) -> None:
        if not self.has(*any_of):
            raise RoleUnavailable(
                f"{RoleUnavailable.reason}: this needs a node with the role {' or '.join(any_of)},"
                f" and this one has {', '.join(self.roles)}"
            )

    def describe(self) -> dict[str, object]:
        """The `topology` object of the operator contract."""
        is_embedded = self.shape is Shape.EMBEDDED
        return {
            "current_shape": self.shape,
            "current_process_class": self.process_class,
            "current_roles": list(self.roles),
            "execution_mode": "local_queue_worker" if is_embedded else "remote_worker_protocol",
            "matching_role": self.describe_matching(),
            "role_vocabulary": list(Role),
            "supported_shapes": list(Shape),
            "shape_assignments": {
                shape: {
                    "process_classes": [
                        {"name": name, "roles": list(roles)} for name, roles in classes.items()
                    ]
                }
                for shape, classes in ASSIGNMENTS.items()
            },
        }

    def describe_matching(self) -> dict[str, object]:
        wakes_polls = self.has(*SERVE_WORKERS)
        return {
            "queue_wake_enabled": wakes_polls,
            "shape": "in_worker" if wakes_polls else "dedicated",
            "task_dispatch_mode": "poll",
            "partition_primitives": ["connection", "queue", "compatibility", "namespace"],
            "backpressure_model": "lease_ownership",
        }


EMBEDDED = Topology(Shape.EMBEDDED, *next(iter(ASSIGNMENTS[Shape.EMBEDDED].items())))
_CLASSES = {name: roles for shape in SERVER_SHAPES for name, roles in ASSIGNMENTS[shape].items()}


def roles_in(names: Iterable[str]) -> list[Role]:
    return [role for name in _split(names) for role in _roles_in(name)]


def _split(names: Iterable[str]) -> list[str]:
    return " ".join(names).replace(",", " ").replace("-", "_").lower().split()


def _roles_in(name: str) -> tuple[Role, ...]:
    if name in _CLASSES:
        return _CLASSES[name]
    try:
        return (Role(name),)
    except ValueError:
        raise InvalidArgument(
            f"{name!r} is neither a role ({', '.join(Role)})"
            f" nor a process class ({', '.join(_CLASSES)})"
        ) from None


def _shapes(names: list[str], asked: str | None) -> list[Shape]:
    """The shapes that have every process class that is named."""
    offered = [s for s in SERVER_SHAPES if asked is None or _split([asked]) == [s]]
    if not offered:
        raise InvalidArgument(f"a server's shape is {' or '.join(SERVER_SHAPES)}, not {asked!r}")
    classes = [name for name in names if name in _CLASSES]
    shapes = [shape for shape in offered if ASSIGNMENTS[shape].keys() >= set(classes)]
    if not shapes:
        raise InvalidArgument(
            f"{' and '.join(classes)} cannot be a node of {' or '.join(offered)}; name its roles"
        )
    return shapes
