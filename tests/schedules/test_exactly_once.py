"""Each time fires once, whatever dies and however many processes take part."""

import asyncio
import random
from collections import Counter
from datetime import UTC, datetime, timedelta
from itertools import count

from temporalio.api.workflowservice import v1 as api

from perdure.api.errors import Unavailable
from perdure.engine import scheduler
from tests.harness import Server, eventually
from tests.harness.chores import is_chore
from tests.schedules.conftest import Stage, definition, hour, job_at
from tests.workflows.commands import complete
from tests.workflows.wire import Wire


async def test_no_failed_or_unconfirmed_commit_loses_or_repeats_a_time(stage, monkeypatch):
    """Spoils each commit of a tick in turn: once before it happens, and once after."""
    monkeypatch.setattr(scheduler, "RETRY_DELAY", 0)
    await stage.create(overlap="TERMINATE_OTHER")
    await stage.go_to(hour(13))
    database, hours = stage.engine.node.database, count(14)
    write = database.write

    async def tick_spoiling(position, commits):
        seen = 0

        async def spoiled(plan):
            nonlocal seen
            seen += not is_chore(plan, renewals=False)
            if seen != position or is_chore(plan, renewals=False):
                return await write(plan)
            if commits:
                await write(plan)
            raise Unavailable("the connection broke")

        monkeypatch.setattr(database, "write", spoiled)
        number = next(hours)
        await stage.go_to(hour(number))
        await stage.go_to(hour(number + 0.5))  # An unanswered letter is sent again meanwhile.
        assert await stage.started() == [job_at(hour(each)) for each in range(13, number + 1)]
        info = await stage.info()
        assert (info.action_count, len(info.running_workflows)) == (number - 12, 1)
        return seen >= position

    for position in count(1):
        if not all([await tick_spoiling(position, commits) for commits in (False, True)]):
            break
    assert position > 5


async def test_engines_that_share_a_database_never_overlap_or_repeat_runs(stage, open_engine):
    others = [await open_engine() for _ in range(2)]
    await stage.create(overlap="BUFFER_ALL")
    for number in range(13, 23):
        await stage.go_to(hour(number))  # The jump wakes every engine at the same instant.
    trigger = api.PatchScheduleRequest(
        namespace="default", schedule_id="s", patch={"trigger_immediately": {}}
    )
    await asyncio.gather(*(each.call(trigger, api.PatchScheduleResponse) for each in others * 3))

    for finished in range(16):
        assert len(await stage.started()) == finished + 1
        await stage.work(complete())
    info = await stage.info()
    assert (info.action_count, info.buffer_size, len(await stage.started())) == (16, 0, 16)


async def test_servers_killed_at_random_start_each_time_exactly_once(database, queue):
    rng, second = random.Random(4), timedelta(seconds=1)
    with Server(database) as one, Server(database) as other:
        stage = Stage(None, Wire(await one.connect(), queue))
        now = datetime.now(UTC).replace(microsecond=0)
        # Ticks come as the servers die, and the backfill keeps starts in flight between ticks.
        past = [now - each * second for each in range(1500, 0, -1)]
        spec = {"interval": [{"interval": second}], "end_time": now + 4 * second}
        backfill = {"start_time": past[0], "end_time": past[-1]}
        await stage.call(
            "CreateSchedule",
            schedule=definition(queue, spec, "ALLOW_ALL"),
            initial_patch={"backfill_request": [backfill]},
        )
        for server in (one, other, one):
            await asyncio.sleep(rng.uniform(0.02, 0.1))
            await asyncio.to_thread(server.restart)

        stage.wire.client = await other.connect()
        created = (await stage.info()).create_time.ToDatetime(UTC)
        ticks = [now + each * second for each in range(5) if now + each * second > created]
        expected = Counter(map(job_at, past + ticks))

        async def finished():
            info = await stage.info()
            return info if info.action_count >= len(expected) and not info.buffer_size else None

        assert (await eventually(finished)).action_count == len(expected)
        assert Counter(await stage.started()) == expected
        assert not one.tracebacks() + other.tracebacks()
