"""Whether this node's database, disk, clock and wake-ups are fit for traffic."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterable

from perdure.api.errors import OutdatedSchema, Unavailable, UnusableDatabase
from perdure.api.release import VERSION
from perdure.core.limits import MIB
from perdure.core.time import MILLISECOND, SECOND
from perdure.core.topology import EMBEDDED
from perdure.engine.node import Node
from perdure.operator.desk import Desk
from perdure.operator.findings import worst
from perdure.operator.reports.health import Checkup, Level, Probe, Status
from perdure.store import probes, schema

PATIENCE_S = 5
# SQLite's log alone may grow to the lesser.
TOO_LITTLE_SPACE, LITTLE_SPACE = 64 * MIB, 512 * MIB
TOO_MUCH_SKEW = SECOND

type Trial = Callable[[Node], Awaitable[tuple[Level, str]]]


async def diagnose(desk: Desk) -> Checkup:
    """Try out the database, its locks and disk, the clock and the wake-ups."""
    node = desk.node
    found = await probe(node, [database_writable])
    if status_of(found) == "ok":  # Or else each of the others would only wait, and say the same.
        found += await probe(node, [*QUICK, locks, clock_skew])
    found += await probe(node, [wake_ups])
    backend = probes.kind_of(node.database)
    return Checkup(status_of(found), VERSION, backend, found, node.topology.describe())


def of_outdated(db: str, error: OutdatedSchema) -> Checkup:
    """No engine may open such a database, so the other probes cannot be made."""
    found = [Probe(schema_version.__name__, "error", str(error))]
    return Checkup("error", VERSION, probes.kind_at(db), found, EMBEDDED.describe())


async def probe(node: Node, trials: Iterable[Trial]) -> list[Probe]:
    found = []
    for trial in trials:
        try:
            async with asyncio.timeout(PATIENCE_S):
                found.append(Probe(trial.__name__, *await trial(node)))
        except TimeoutError:
            found.append(Probe(trial.__name__, "error", f"no answer within {PATIENCE_S} s"))
        except (Unavailable, UnusableDatabase, OSError) as error:
            found.append(Probe(trial.__name__, "error", str(error)))
    return found


def status_of(found: list[Probe]) -> Status:
    return worst(each.status for each in found if each.status != "info")


async def database_writable(node: Node) -> tuple[Level, str]:
    await node.check()
    began = time.monotonic()
    await node.database.write(probes.write_and_undo(node.ids.nonce()))
    return "ok", f"a write was committed in {(time.monotonic() - began) * 1000:.1f} ms"


async def durability(node: Node) -> tuple[Level, str]:
    if node.database.name == probes.MEMORY:
        return "info", "the database is in memory, and ends with this process"
    if faults := await probes.unsafe_settings(node.database):
        return "error", f"a power cut could lose what was acknowledged: {', '.join(faults)}"
    return "ok", "each commit waits for the disk"


async def schema_version(node: Node) -> tuple[Level, str]:
    found, known = await node.database.read(schema.applied()), schema.latest()
    if found == known:
        return "ok", f"the schema is at version {found}"
    remedy = "upgrade this node" if found > known else "run `perdure migrate`"
    return "error", f"the schema is at version {found}, and this release has {known}: {remedy}"


async def disk_space(node: Node) -> tuple[Level, str]:
    if not probes.is_file(node.database):
        return "info", "the database is on no disk that this process can see"
    free = probes.free_bytes(node.database)
    message = f"{free // MIB:,} MiB are free beside the database"
    if free >= LITTLE_SPACE:
        return "ok", message
    level: Level = "error" if free < TOO_LITTLE_SPACE else "warning"
    return level, f"only {message}: add space, or set a retention and run `perdure prune`"


async def locks(node: Node) -> tuple[Level, str]:
    if node.database.name == probes.MEMORY:
        return "info", "no other process can open a database in memory"
    if await probes.locks_exclude(node.database, node.ids.nonce()):
        return "ok", "a lock that one holds is refused to another"
    return "error", "two could hold the same lock, so two writers could overwrite each other"


async def clock_skew(node: Node) -> tuple[Level, str]:
    before = time.time_ns()
    theirs = await node.database.check()
    skew = max(before - theirs, theirs - time.time_ns(), 0)
    message = f"this machine's clock is {skew // MILLISECOND} ms from the database's"
    if skew < TOO_MUCH_SKEW:
        return "ok", message
    return "warning", f"{message}; deadlines follow the database, but logs will disagree with them"


async def wake_ups(node: Node) -> tuple[Level, str]:
    wakeups = node.wakeups
    if not wakeups.has_channels:
        return "ok", "processes see each other's commits in the file"
    while not (wakeups.are_working or wakeups.status.problem):  # The first attempt is under way.
        await asyncio.sleep(0.01)
    channel, problem, _ = wakeups.status
    if problem:
        return "warning", f"{channel} is down, so work is found by polling: {problem}"
    return "ok", f"a message sent through {channel} came back"


# Those that health repeats at every reading.
QUICK = (schema_version, durability, disk_space)
