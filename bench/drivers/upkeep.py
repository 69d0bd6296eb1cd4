"""What a repair pass and a rebuild of projections cost, through a server's HTTP routes."""

from contextlib import closing

import apsw
import httpx

from bench.drivers import growth
from bench.drivers.interfaces import timed
from bench.systems import Target
from bench.workloads import expect
from perdure.operator.passes import whole_rebuild, whole_repair
from perdure.operator.remote import RemoteOperator

# Of the runs, one in this many is damaged.
DAMAGED_ONE_IN = 10


async def fill_and_damage(database: Target, runs: int) -> None:
    """Some sleeping runs lose their timer, and as many others their place in the lists."""
    await growth.fill(database, runs)
    with closing(apsw.Connection(database.address)) as sqlite:
        for table, order in (("pending", "ASC"), ("summaries", "DESC")):
            sqlite.execute(
                f"DELETE FROM {table} WHERE workflow_id IN"
                f" (SELECT workflow_id FROM workflows ORDER BY workflow_id {order} LIMIT ?)",
                (runs // DAMAGED_ONE_IN,),
            )


async def mend(server: Target, runs: int) -> dict[str, float]:
    """The ms that each takes in all."""
    times_ms: dict[str, float] = {}
    damaged = runs // DAMAGED_ONE_IN
    async with httpx.AsyncClient(base_url=f"http://{server.address}", trust_env=False) as client:
        operator = RemoteOperator(client, "default", None)
        rebuild = await timed(times_ms, "a rebuild", whole_rebuild(operator, needs_rebuild=True))
        expect(rebuild.rebuilt, damaged, "counting the rebuilt runs")
        repair = await timed(times_ms, "a repair pass", whole_repair(operator))
        expect(repair.repaired_missing_tasks, damaged, "counting the repaired runs")
        left = await whole_rebuild(operator, needs_rebuild=True, dry_run=True)
        expect(left.rebuilt, 0, "counting the runs that still need a rebuild")
    return times_ms
