"""One soak of one store, from empty to its record."""

import asyncio
import json
import subprocess
import time
from collections.abc import Sequence
from datetime import UTC, datetime

import apsw

from bench import report
from drills.soak import readings, upkeep
from drills.soak.record import CYCLES, Plan, Record
from drills.soak.site import BUILD_ID, QUEUE, Site, serving, working
from drills.soak.traffic import Traffic
from perdure.operator.routes import read_health
from perdure.store.database import fetch
from tests.harness.process import PERDURE, ROOT


async def soak(store: str, plan: Plan, program: Sequence[str] = PERDURE) -> Record:
    record = Record(store, plan)
    async with serving(store, plan.retention_s, program) as site, working(site):
        record.shape = await _shape(site, program)
        record.began, began_s = datetime.now(UTC), time.monotonic()
        try:
            async with asyncio.TaskGroup() as group:
                group.create_task(Traffic(site, record, began_s).run())
                group.create_task(upkeep.keep_up(site, record, began_s))
                group.create_task(upkeep.back_up_and_rehearse(site, record, began_s))
                group.create_task(_sample(site, record, began_s))
            record.recovery = (await site.operator(read_health)).recovery
        except* Exception as errors:  # What was recorded until then is evidence of why.
            record.fault(f"the soak broke off: {errors.exceptions!r}")
        record.ended = datetime.now(UTC)
        record.faults += complaints("node", site.server.log)
        record.faults += complaints("worker", site.worker.log)
    return record


def complaints(whose: str, log: str) -> list[str]:
    """Errors, and whatever was printed past the logger."""
    return [
        f"the {whose} logged: {line}"
        for line in log.split("\n")[:-1]
        if not line.startswith("{") or json.loads(line)["level"].lower() in ("error", "critical")
    ]


async def _sample(site: Site, record: Record, began_s: float) -> None:
    """A sample whose time has passed is left out, which the verdict counts."""
    plan = record.plan
    every_s = plan.cycle_s / plan.samples_per_cycle
    for number in range(CYCLES * plan.samples_per_cycle):
        wait_s = began_s + number * every_s - time.monotonic()
        if wait_s > -every_s:
            await asyncio.sleep(wait_s)
            at_s = time.monotonic() - began_s
            with record.attempt(f"the sample at {at_s:.0f} s"):
                record.samples.append({"at_s": at_s, **await readings.read_all(site)})


async def _shape(site: Site, program: Sequence[str]) -> dict[str, str]:
    database = f"SQLite {apsw.sqlite_lib_version()}"
    if site.postgres:
        [[version]] = await site.database.read(fetch("SELECT current_setting('server_version')"))
        database = f"PostgreSQL {version}, with its default settings"
    describe = ["git", "describe", "--always", "--dirty"]
    revision = subprocess.run(describe, cwd=ROOT, capture_output=True, text=True).stdout.strip()
    return {
        "machine": report.machine(),
        "revision": revision or "not a Git checkout",
        "topology": f"`standalone_server`: one `{program[-1]} serve` and one `perdure worker`",
        "worker's build ID": BUILD_ID,
        "queues": f"`{QUEUE}` in the namespace `default`, for workflow and activity tasks",
        "database": database,
        "cache": "each process's own memory; no Redis",
    }
