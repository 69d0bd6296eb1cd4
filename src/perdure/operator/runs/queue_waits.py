"""Why a ready task has not been taken: what its queue's workers and limits have to do with it."""

import difflib
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Self

from perdure.core.records import Queue, QueueKind
from perdure.core.routing import EVERY_BUCKET, UNVERSIONED
from perdure.core.time import Instant
from perdure.engine import census
from perdure.engine.census import Census, QueueCensus
from perdure.engine.crews import KINDS, Member, crews_of
from perdure.operator.desk import Desk
from perdure.operator.queue_states import KIND_NAMES
from perdure.operator.queues import list_from
from perdure.operator.reports.queues import BLOCKING, QueueStatus, QueueSummary, TaskAdmission
from perdure.operator.reports.runs import Finding
from perdure.store.queues import Share

# Namespaces that are searched for a queue of the same name.
MOST_NAMESPACES = 50


@dataclass
class QueueWaits:
    """The queues of one namespace, as of one look, which may explain any number of runs."""

    desk: Desk
    census: Census
    queues: dict[str, QueueSummary]
    _hints: dict[tuple[str, QueueKind], str] = field(default_factory=dict)

    @classmethod
    async def look(cls, desk: Desk) -> Self:
        found = await census.take(desk.node, desk.namespace.id)
        listed = await list_from(desk, found)
        return cls(desk, found, {queue.name: queue for queue in listed.task_queues})

    def unserved(self) -> Iterator[Share]:
        """The parts of queues from which nothing is being taken."""
        routing = self.desk.node.catalog.routing
        for name, found in self.census.queues.items():
            for kind in (kind for kind in KINDS if found.of(kind).ready.tasks):
                queue, state = Queue(self.desk.namespace.id, kind, name), self._state(name, kind)
                if state and (state.status in BLOCKING or state.paused_at):
                    yield Share(queue, lambda _: EVERY_BUCKET)
                elif found.of(kind).blocked.tasks:
                    for version in found.unserved:
                        yield Share(queue, partial(routing.share, queue, version=version))

    async def explain(
        self, name: str, kind: QueueKind, pin: str, workflow_id: str, what: str
    ) -> Finding:
        """`what` names the task, to begin a sentence."""
        queue, state = Queue(self.desk.namespace.id, kind, name), self._state(name, kind)
        crew = _takers(self.census.queues.get(name, QueueCensus()).crew, kind)
        version = self.desk.node.catalog.routing.target(queue, pin, workflow_id)
        waits = f"{what} waits on queue {name!r}"
        found = partial(Finding, task_queue=name)
        if state and state.paused_at:
            note = f" ({state.pause_reason!r})" if state.pause_reason else ""
            resume = "Resume the queue with `perdure task-queue resume`."
            return found("queue_paused", f"{waits}, which is paused{note}.", resume, True)
        if (crew or version) and not any(m.version == version and m.takes_tasks for m in crew):
            return found(
                "no_compatible_worker_for_task", *_other_builds(waits, version, crew), True
            )
        if state is None or state.status is QueueStatus.NO_ACTIVE_WORKERS:
            hint = await self._hint(name, kind)
            step = f"Start a worker for {name!r}"
            step += ", or correct the queue's name or the namespace." if hint else "."
            return found("no_active_workers", f"{waits}, which no worker polls{hint}.", step, True)
        because = f"{waits}: {state.reason[:1].lower()}{state.reason[1:]}"
        match state.status:
            case QueueStatus.NO_SLOTS:
                step = f"Start a worker for {name!r} that takes {KIND_NAMES[kind]} tasks."
                return found("no_slots", because, step, True)
            case QueueStatus.UNAVAILABLE:
                return found("queue_unavailable", because, "Run `perdure doctor`.", True)
            case QueueStatus.THROTTLED:
                step = "Wait for its turn, or raise the limit with `perdure task-queue limit`."
                return found("throttled", because, step)
            case QueueStatus.SATURATED:
                step = "Wait for a free slot, or add workers or slots."
                return found("workers_full", because, step)
        return found("queued", f"{waits}, whose workers are taking tasks.", "Wait for its turn.")

    def silent_since(self, queue: str, identity: str) -> Instant:
        """When that worker was last heard from, if it has gone stale. Otherwise zero."""
        crew = self.census.queues.get(queue, QueueCensus()).crew
        own = [member for member in crew if member.identity == identity]
        if any(member.is_active for member in own):
            return 0
        return max((member.seen_at for member in own), default=0)

    def _state(self, name: str, kind: QueueKind) -> TaskAdmission | None:
        if name not in self.queues:
            return None
        both = self.queues[name].admission
        return both.activity_tasks if kind is QueueKind.ACTIVITY else both.workflow_tasks

    async def _hint(self, name: str, kind: QueueKind) -> str:
        if (name, kind) not in self._hints:
            self._hints[name, kind] = await self._look_elsewhere(name, kind)
        return self._hints[name, kind]

    async def _look_elsewhere(self, name: str, kind: QueueKind) -> str:
        """A mistyped name and a wrong namespace are the usual causes."""
        node = self.desk.node
        others = [
            namespace
            for namespace in await node.namespaces.refresh()
            if namespace.id != self.desk.namespace.id and not namespace.deleted_at
            if self.desk.may_see(namespace.name)
        ]
        for namespace in others[:MOST_NAMESPACES]:
            if _takers((await crews_of(node, namespace.id, name)).get(name, []), kind):
                return f" here, though workers poll it in namespace {namespace.name!r}"
        polled = {
            other.casefold(): other
            for other, found in self.census.queues.items()
            if _takers(found.crew, kind)
        }
        similar = difflib.get_close_matches(name.casefold(), polled, 1, 0.75)
        return f", though workers poll {polled[similar[0]]!r}" if similar else ""


def _takers(crew: list[Member], kind: QueueKind) -> list[Member]:
    return [member for member in crew if member.is_active and kind in member.slots]


def _other_builds(waits: str, version: str, crew: list[Member]) -> tuple[str, str]:
    if drained := [member for member in crew if member.version == version]:
        build = f"build {drained[0].build_id!r}" if drained[0].build_id else "no build ID"
        step = "Start a worker of another build, or use `perdure task-queue resume-build`."
        if version:
            step = "Use `perdure task-queue resume-build`, or move the run to another version."
        return f"{waits}, whose workers with {build} are drained.", step
    present = ", ".join(sorted({repr(m.version) if m.version else "no version" for m in crew}))
    but = f"its workers have {present}" if crew else "no worker of that build is taking tasks"
    if version == UNVERSIONED:
        step = "Make one of those versions the deployment's current one."
        return f"{waits} for a worker without a version, but {but}.", step
    step = f"Start a worker of {version!r}, or move the run to another version."
    return f"{waits} for build {version!r}, but {but}.", step
