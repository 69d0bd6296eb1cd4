"""`client.schedules`."""

from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

import perdure
from perdure.testing import environment
from tests.harness import eventually

HOUR, DAY = timedelta(hours=1), timedelta(days=1)
NEW_YEAR = datetime(2025, 1, 1, tzinfo=UTC)


@perdure.workflow
async def report(title: str) -> str:
    return title.upper()


@perdure.workflow
async def slow() -> None:
    await perdure.sleep(2.5 * HOUR)


async def test_handle_does_everything_on_every_connection(target, queue):
    async with perdure.connect(target) as client, perdure.Worker(client, queue, [report]):
        schedule = await client.schedules.create(
            report, "sales", id=queue, queue=queue, cron="0 9 * * *", paused=True
        )
        await schedule.trigger()
        await schedule.trigger()
        await schedule.backfill(NEW_YEAR, NEW_YEAR + 2 * DAY)

        async def finished():
            found = await schedule.describe()
            return found if found.started == 4 and not found.running else None

        runs = (await eventually(finished)).recent_runs
        assert [run.status for run in runs] == ["completed"] * 4
        assert runs[-1].scheduled_at == NEW_YEAR + DAY + 9 * HOUR
        assert await client.handle(runs[-1].id, report).result() == "SALES"

        await schedule.update(time_zone="Asia/Tokyo", limit=3, start_at=NEW_YEAR.replace(2090))
        await schedule.resume()
        found = await schedule.describe()
        assert (found.paused, found.remaining, found.time_zone) == (False, 3, "Asia/Tokyo")
        assert found.next_times == tuple(NEW_YEAR.replace(2090, 1, day) for day in (1, 2, 3))
        await schedule.pause("stocktaking")
        [summary] = await client.schedules.list(f"ScheduleId = '{queue}'")
        assert (summary.workflow, summary.paused, summary.note) == ("report", True, "stocktaking")

        await schedule.delete()
        with pytest.raises(perdure.NotFound):
            await client.schedules.handle(queue).describe()


async def test_skipping_time_visits_every_tick():
    async with environment() as env:
        await env.work("q", [slow])
        offset = timedelta(seconds=int(env.now().timestamp()) + 1800)
        schedule = await env.client.schedules.create(
            slow, id="s", queue="q", every=HOUR, offset=offset
        )
        await env.skip(12 * HOUR)

        found = await schedule.describe()
        assert (found.started, found.skipped) == (4, 8)


async def test_interval_in_a_time_zone_follows_its_clock(local):
    schedule = await local.client.schedules.create(
        slow,
        id="s",
        queue="q",
        every=12 * HOUR,
        offset=9.5 * HOUR,
        time_zone="America/New_York",
        start_at=datetime(2090, 3, 9, tzinfo=UTC),
    )

    clocks = [
        t.astimezone(ZoneInfo("America/New_York")) for t in (await schedule.describe()).next_times
    ]
    assert {f"{each:%H:%M %Z}" for each in clocks} == {
        *("09:30 EST", "21:30 EST", "09:30 EDT", "21:30 EDT")
    }


async def test_declaring_again_updates_without_undoing_a_pause(local):
    schedules = local.client.schedules
    schedule = await schedules.create(slow, id="s", queue="old", cron="@yearly")
    await schedule.pause("incident")
    with pytest.raises(perdure.AlreadyExists):
        await schedules.create(slow, id="s", queue="new", cron="@daily")
    await schedules.create(report, "sales", id="s", queue="new", cron="@daily", if_exists="update")

    found = await schedule.describe()
    assert (found.workflow, found.queue, found.note) == ("report", "new", "incident")
    assert found.paused and found.next_times[1] - found.next_times[0] == DAY


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({}, "needs its times"),
        ({"cron": "@daily", "every": HOUR}, "not both"),
        ({"every": 60}, "must be a timedelta"),
        ({"every": timedelta(seconds=1.5)}, "whole seconds"),
        ({"every": 7 * DAY, "time_zone": "Europe/Prague"}, "use cron"),
        ({"cron": "@daily", "timezone": "UTC"}, "no option 'timezone'"),
        ({"cron": "@daily", "time_zone": "Prague"}, "no time zone 'Prague'"),
        ({"cron": "@daily", "overlap": "queue"}, "one of skip"),
        ({"cron": "@daily", "end_at": datetime(2030, 1, 1)}, "with a time zone"),
    ],
)
async def test_bad_options_are_refused_with_their_cause(local, options, cause):
    with pytest.raises(perdure.PerdureError, match=cause):
        await local.client.schedules.create(slow, id="s", queue="q", **options)

    assert await local.client.schedules.list() == []


def test_blocking_client_has_the_same_calls():
    with perdure.connect_blocking(":memory:") as client:
        schedule = client.schedules.create(slow, id="s", queue="q", cron="@yearly", paused=True)
        schedule.trigger()
        schedule.backfill(NEW_YEAR, NEW_YEAR, overlap="allow_all")
        schedule.update(limit=0)
        schedule.resume()
        found = schedule.describe()
        assert (found.started, found.remaining, found.paused) == (2, 0, False)

        schedule.pause()
        assert [each.paused for each in client.schedules.list()] == [True]
        client.schedules.handle("s").delete()
        assert client.schedules.list() == []


@pytest.mark.parametrize("zone", ["UTC", "Asia/Kolkata"])
async def test_a_new_interval_keeps_the_offset(local, zone):
    schedule = await local.client.schedules.create(
        report, "", id="a", queue="a", every=DAY, offset=9.5 * HOUR, time_zone=zone
    )
    await schedule.update(every=12 * HOUR, timeout=None)

    times = (await schedule.describe()).next_times
    assert {f"{each.astimezone(ZoneInfo(zone)):%H:%M}" for each in times} == {"09:30", "21:30"}


async def test_a_new_cron_may_name_another_zone(local):
    cron = "CRON_TZ=Europe/Prague 0 9 * * *"
    schedule = await local.client.schedules.create(report, "", id="a", queue="a", cron=cron)
    await schedule.update(cron="CRON_TZ=Asia/Tokyo 0 9 * * *")

    found = await schedule.describe()
    assert (found.time_zone, found.next_times[0].hour) == ("Asia/Tokyo", 0)
