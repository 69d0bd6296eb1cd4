"""Health: blocking and advisory checks, the queues, and the alerts that follow from both."""

from collections.abc import Iterator
from typing import Annotated, NamedTuple

import msgspec

from perdure.api.errors import Unavailable
from perdure.engine.node import Node
from perdure.operator import alerts, doctor, queues, stats
from perdure.operator.alerts import Family, Patience
from perdure.operator.desk import Desk
from perdure.operator.findings import CONTRIBUTORS, STATUSES, Sample, worst
from perdure.operator.recovery import recovery_evidence
from perdure.operator.reports import moment
from perdure.operator.reports.health import (
    Alert,
    Category,
    CategorySummary,
    Check,
    Health,
    Level,
    Probe,
    QueueVisibility,
    Status,
)
from perdure.operator.reports.recovery import RecoveryEvidence
from perdure.operator.runs import contracts
from perdure.operator.stats import Reading
from perdure.store import probes

Seconds = Annotated[int, msgspec.Meta(ge=0, le=10**9)]

USUAL_PATIENCE = Patience(slow_s=60, blocking_s=600)
CATEGORIES: tuple[Category, ...] = ("correctness", "acceleration")
# Those that need the database, in the order in which they are listed.
STORED_CHECKS = (
    "run_summary_projection",
    "selected_run_projections",
    "command_contract_snapshots",
    "history_retention_invariant",
    "task_transport",
    "durable_resume_paths",
    "worker_compatibility",
)


class Examination(NamedTuple):
    health: Health
    # What it rests on, unless the database cannot be read.
    reading: Reading | None
    samples: list[Sample]


async def read_health(
    desk: Desk,
    slow_after_seconds: Seconds = USUAL_PATIENCE.slow_s,
    blocking_after_seconds: Seconds = USUAL_PATIENCE.blocking_s,
) -> Health:
    """Run the health checks, and list the queues and the alerts. 503 on an error.

    The two arguments say how long a task may wait before an alert is advisory, and blocking.
    """
    patience = Patience(slow_after_seconds, blocking_after_seconds)
    return (await examine(desk, await probe_backend(desk), patience)).health


async def probe_backend(desk: Desk) -> list[Probe]:
    async def database_reachable(node: Node) -> tuple[Level, str]:
        await desk.engine.check()
        return "ok", "the database takes writes"

    found = await doctor.probe(desk.node, [database_reachable])
    if found[0].status == "ok":
        found += await doctor.probe(desk.node, doctor.QUICK)
    return found


async def examine(desk: Desk, backend: list[Probe], patience: Patience) -> Examination:
    outage = backend[0]
    if outage.status == "ok":
        try:
            return await _examine(desk, backend, patience)
        except Unavailable as error:
            outage = Probe(outage.name, "error", str(error))
    unknown = {"available": False, "reason": outage.message}
    checks = [
        Check(name, "warning", "correctness", "The database cannot be read.", unknown)
        for name in STORED_CHECKS
    ]
    visibility = QueueVisibility(False, outage.message, [])
    return Examination(_conclude(desk, [outage], checks, [], visibility, None), None, [])


async def _examine(desk: Desk, backend: list[Probe], patience: Patience) -> Examination:
    reading = await stats.read(desk)
    listed = (await queues.list_from(desk, reading.census)).task_queues
    checks = [_transport(reading), _compatibility(reading), contracts.check(reading.contracts)]
    raised = list(alerts.of_queues(reading, listed, patience))
    step = "Run `perdure backfill-command-contracts`."
    raised += alerts.of_check(checks[2], Family.PROJECTION_DRIFT, step)
    # Or else each queue has its own alert, which names the cause.
    if not (reading.backlog.compatibility_blocked_tasks or reading.workers.uncovered_queues):
        step = (
            "Start a worker that may take the work. `perdure workflow why ID` names what it needs."
        )
        raised += [
            msgspec.structs.replace(alert, status="error")
            for alert in alerts.of_check(checks[1], Family.COMPATIBLE_WORKER_COVERAGE, step)
        ]
    for name, status, message, data, step in reading.integrity.checks:
        checks.append(Check(name, status, "correctness", message, data))
        raised += alerts.of_check(checks[-1], Family.PROJECTION_DRIFT, step)
    checks.sort(key=lambda check: STORED_CHECKS.index(check.name))
    samples: list[Sample] = []
    for contribute in CONTRIBUTORS:
        findings = await contribute(desk)
        checks += findings.checks
        raised += findings.alerts
        samples += findings.samples
    visibility, recovery = QueueVisibility(True, None, listed), await recovery_evidence(desk)
    health = _conclude(desk, backend, checks, raised, visibility, recovery)
    return Examination(health, reading, samples)


def _conclude(
    desk: Desk,
    backend: list[Probe],
    stored: list[Check],
    raised: list[Alert],
    visibility: QueueVisibility,
    recovery: RecoveryEvidence | None,
) -> Health:
    first, last = _capabilities(desk.node, backend), _acceleration(desk.node)
    checks = [first, *stored, last]
    raised = [*_node_alerts(first, last), *raised]
    categories = {}
    for category in CATEGORIES:
        statuses = [check.status for check in checks if check.category == category]
        categories[category] = CategorySummary(worst(statuses), len(statuses))
    return Health(
        worst(check.status for check in checks),
        desk.namespace.name,
        moment(desk.node.clock.now()),
        categories,
        checks,
        visibility,
        sorted(raised, key=lambda alert: -STATUSES.index(alert.status)),
        recovery,
    )


def _node_alerts(capabilities: Check, acceleration: Check) -> Iterator[Alert]:
    step = "Hold any rollout, mend what `perdure doctor --strict` names, and run it again."
    yield from alerts.of_check(capabilities, Family.BLOCKING_READINESS, step)
    step = "Restore this node's connection to that channel. Work is only slower to begin meanwhile."
    yield from alerts.of_check(acceleration, Family.WAKE_ACCELERATION, step)


def _capabilities(node: Node, found: list[Probe]) -> Check:
    faults = [each.message for each in found if each.status in ("warning", "error")]
    message = f"The database is not fit: {'; '.join(faults)}." if faults else "The database is fit."
    data = {"backend": probes.kind_of(node.database), "probes": msgspec.to_builtins(found)}
    return Check("backend_capabilities", doctor.status_of(found), "correctness", message, data)


def _transport(reading: Reading) -> Check:
    """A failed dispatch only delays a task, which `_acceleration` reports, until it is overdue."""
    tasks = reading.tasks
    data = {"unhealthy_tasks": reading.backlog.unhealthy_tasks, **msgspec.to_builtins(tasks)}
    status: Status = "warning" if tasks.lease_expired or tasks.dispatch_overdue else "ok"
    message = "No lease has run out unnoticed, and no dispatch is overdue."
    if status != "ok":
        message = f"Expired leases: {tasks.lease_expired}. Overdue: {tasks.dispatch_overdue}."
    return Check("task_transport", status, "correctness", message, data)


def _compatibility(reading: Reading) -> Check:
    workers = reading.workers
    data = msgspec.structs.asdict(workers)
    del data["fleet"]
    status: Status = "warning"
    if uncovered := workers.uncovered_queues:
        more = f" and {len(uncovered) - 3} more" if uncovered[3:] else ""
        names = ", ".join(map(repr, uncovered[:3]))
        message = f"No active worker may take the tasks that wait in {names}{more}."
    elif workers.required_compatibility and not workers.active_workers_supporting_required:
        message = f"No active worker has the build {', '.join(workers.required_compatibility)}."
    else:
        status, message = "ok", "Every waiting task has a worker that may take it."
    return Check("worker_compatibility", status, "correctness", message, data)


def _acceleration(node: Node) -> Check:
    channel, problem, peers = node.wakeups.status
    data = {"channel": channel, "peers": peers, "reason": problem or None}
    message = f"Wake-ups go through {channel}."
    if problem:
        message = f"Wake-ups through {channel} are down, so work is found by polling: {problem}"
    status: Status = "warning" if problem else "ok"
    return Check("long_poll_wake_acceleration", status, "acceleration", message, data)
