"""Which workers may take a task, and how fast.

A worker polls as one *version*, written "deployment:build", or as `UNVERSIONED`. A task has a
*pin*: the version that its run must stay on, or none. Nothing else about versions is stored with
a task. Its target is worked out when it is handed over, so a backlog follows a new current version
without being rewritten.
"""

import zlib
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from perdure.core.gates import OPEN, WHOLE_NAMESPACE, Gate, Passage
from perdure.core.records import Queue, QueueKind, Record, Value
from perdure.core.time import Instant

UNVERSIONED = ""
NO_PIN = ""
# The pin of a run that is to begin on the ramping version, whichever that is by then.
RAMP_PIN = ":ramping"
# Workflow IDs are hashed into buckets, and a ramp takes the lowest ones.
BUCKETS = 10_000
EVERY_BUCKET, NO_BUCKET = range(BUCKETS), range(0)


class Build(Record):
    """One version of a deployment."""

    created_at: Instant
    # The queues that its workers have polled, as kind and name.
    queues: list[tuple[QueueKind, str]] = []  # noqa: RUF012
    routing_changed_at: Instant = 0
    activated_at: Instant = 0
    last_current_at: Instant = 0
    deactivated_at: Instant = 0
    # Payloads by name, serialised.
    metadata: dict[str, bytes] = {}  # noqa: RUF012
    modifier: str = ""


class Deployment(Record):
    namespace_id: int
    name: str
    created_at: Instant
    # The conflict token. It changes with the routing or the manager.
    token: int
    request_id: str = ""
    revision: int = 0
    builds: dict[str, Build] = {}  # noqa: RUF012
    # Build IDs. An empty one means the unversioned workers.
    current: str = ""
    ramping: str = ""
    percentage: float = 0.0
    current_changed_at: Instant = 0
    ramping_changed_at: Instant = 0
    percentage_changed_at: Instant = 0
    modifier: str = ""
    manager: str = ""


class QueueSettings(Value, frozen=True):
    # A serialised `TaskQueueConfig`, as operators have set it.
    config: bytes = b""
    # The lowest limit that a present worker asks for.
    worker_rate: float | None = None
    gate: Gate = OPEN


class Limits(NamedTuple):
    """Rates are in tasks per second."""

    rate: float | None = None
    key_rate: float | None = None
    weights: Mapping[str, float] = {}

    @property
    def slows(self) -> bool:
        return self.rate is not None or self.key_rate is not None


NO_LIMITS = Limits()


class Route(NamedTuple):
    """Where a queue's unpinned tasks go."""

    # The versions whose workers have polled the queue.
    members: frozenset[str] = frozenset()
    current: str = UNVERSIONED
    # None if there is no ramp.
    ramping: str | None = None
    percentage: float = 0.0
    changed_at: Instant = 0

    @property
    def ramp_buckets(self) -> int:
        return round(self.percentage * BUCKETS / 100)


NO_ROUTE = Route()


class Routing:
    """The deployments and queue limits of every namespace, as of one moment."""

    def __init__(
        self,
        deployments: Iterable[Deployment] = (),
        limits: Mapping[Queue, Limits] | None = None,
        gates: Mapping[Queue, Gate] | None = None,
    ) -> None:
        self.limits = limits or {}
        self.gates = gates or {}
        self._versions: set[tuple[int, str]] = set()
        members: defaultdict[Queue, set[str]] = defaultdict(set)
        owners: defaultdict[Queue, dict[str, Deployment]] = defaultdict(dict)
        for deployment in deployments:
            for build_id, build in deployment.builds.items():
                version = version_of(deployment.name, build_id)
                self._versions.add((deployment.namespace_id, version))
                for kind, name in build.queues:
                    queue = Queue(deployment.namespace_id, kind, name)
                    members[queue].add(version)
                    owners[queue][deployment.name] = deployment
        self._routes = {
            queue: _route(frozenset(versions), list(owners[queue].values()))
            for queue, versions in members.items()
        }
        self.has_versions = bool(self._routes)

    def passage(self, queue: Queue) -> Passage | None:
        """None if nothing stands in the way of its tasks."""
        if not self.gates:
            return None
        own = self.gates.get(queue, OPEN)
        shared = self.gates.get(Queue(queue.namespace_id, queue.kind, WHOLE_NAMESPACE), OPEN)
        return None if own is OPEN and shared is OPEN else Passage(queue, own, shared)

    def route(self, queue: Queue) -> Route:
        return self._routes.get(queue, NO_ROUTE)

    def target(self, queue: Queue, pin: str, workflow_id: str) -> str:
        """The version that is to take this task."""
        if not (pin or self._routes):
            return UNVERSIONED
        route = self.route(queue)
        if (only := self._only_target(queue, route, pin)) is not None:
            return only
        if route.ramping is not None and bucket_of(workflow_id) < route.ramp_buckets:
            return route.ramping
        return route.current

    def share(self, queue: Queue, pin: str, version: str) -> range:
        """The buckets in which `version` is the target of the tasks with this pin."""
        if queue.kind is QueueKind.STICKY:  # Its one worker is checked when it takes the task.
            return EVERY_BUCKET
        route = self.route(queue)
        if (only := self._only_target(queue, route, pin)) is not None:
            return EVERY_BUCKET if version == only else NO_BUCKET
        first = 0 if version == route.ramping else route.ramp_buckets
        return range(first, BUCKETS if version == route.current else route.ramp_buckets)

    def _only_target(self, queue: Queue, route: Route, pin: str) -> str | None:
        if pin == RAMP_PIN:
            return route.ramping
        # A pinned run may use another service's activities, which have versions of their own.
        independent = (
            queue.kind is QueueKind.ACTIVITY
            and pin not in route.members
            and (queue.namespace_id, pin) in self._versions
        )
        return None if independent or not pin else pin


def version_of(deployment: str, build_id: str) -> str:
    return f"{deployment}:{build_id}" if build_id else UNVERSIONED


def parts_of(version: str) -> tuple[str, str]:
    """The deployment's name, which never has a colon, and the build ID."""
    deployment, _, build_id = version.partition(":")
    return deployment, build_id


def bucket_of(workflow_id: str) -> int:
    return zlib.crc32(workflow_id.encode()) % BUCKETS


def _route(members: frozenset[str], deployments: list[Deployment]) -> Route:
    """A queue that has moved between deployments follows the latest change that includes it."""

    def serving(deployment: Deployment, build_id: str) -> str:
        version = version_of(deployment.name, build_id)
        return version if version in members else UNVERSIONED

    owner = max(deployments, key=lambda d: (bool(serving(d, d.current)), d.current_changed_at))
    ramps = [d for d in deployments if serving(d, d.ramping) or (d is owner and d.percentage)]
    route = Route(members, serving(owner, owner.current), changed_at=owner.current_changed_at)
    if not ramps:
        return route
    ramp = max(ramps, key=lambda d: (bool(serving(d, d.ramping)), d.percentage_changed_at))
    return route._replace(
        ramping=serving(ramp, ramp.ramping),
        percentage=ramp.percentage,
        changed_at=max(route.changed_at, ramp.ramping_changed_at, ramp.percentage_changed_at),
    )
