"""Which of the six states a queue is in, for each kind of task, and why."""

from perdure.core.records import QueueKind
from perdure.engine.census import QueueCensus
from perdure.engine.crews import KINDS
from perdure.operator.queue_reports import QueueAdmission, QueueStatus, TaskAdmission, TaskKind

KIND_NAMES: dict[QueueKind, TaskKind] = {
    QueueKind.WORKFLOW: "workflow",
    QueueKind.ACTIVITY: "activity",
}
_SEVERITY = {status: place for place, status in enumerate(QueueStatus)}


def judge(found: QueueCensus) -> tuple[QueueAdmission, TaskAdmission]:
    """The state of each kind, and the one that speaks for the queue."""
    states = {kind: _judge(found, kind) for kind in KINDS}
    in_use = [
        state
        for kind, state in states.items()
        if state.ready_count or state.leased_count or state.active_worker_count
    ]
    worst = max(in_use or states.values(), key=lambda state: _SEVERITY[state.status])
    return QueueAdmission(*states.values()), worst


def _judge(found: QueueCensus, kind: QueueKind) -> TaskAdmission:
    tasks, name = found.of(kind), KIND_NAMES[kind]
    active = [member for member in found.crew if member.is_active]
    offers = [member.slots[kind] for member in active if kind in member.slots]
    slots = None if None in offers else sum(filter(None, offers))
    free = None if slots is None else max(0, slots - tasks.leased.tasks)
    if not active:
        status, reason = QueueStatus.NO_ACTIVE_WORKERS, "No worker polls this queue."
    elif slots == 0:
        status, reason = QueueStatus.NO_SLOTS, f"No worker of this queue takes {name} tasks."
    elif free == 0:
        status, reason = QueueStatus.SATURATED, f"All {slots} slots for {name} tasks are taken."
    else:
        status, reason = QueueStatus.ACCEPTING, "Workers are taking tasks."
    return TaskAdmission(
        status, reason, len(offers), slots, free, tasks.leased.tasks, tasks.ready.tasks
    )
