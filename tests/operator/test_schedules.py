"""Schedules, as operators see and steer them."""

import pytest
from temporalio.api.schedule.v1 import ScheduleSpec

from perdure.api.errors import InvalidArgument, NotFound
from perdure.core.schedules.specs import canonical
from perdure.operator.routes import (
    describe_schedule,
    list_schedules,
    pause_schedule,
    resume_schedule,
    trigger_schedule,
)
from perdure.operator.timetables import in_words

LEAP_DAY = "0 0 29 2 *"


async def test_schedule_is_paused_triggered_and_resumed(site):
    name, ask = "night/ly ž", site.remote
    await site.client.schedules.create("report", id=name, queue="reports", cron=LEAP_DAY)
    paused = await ask(pause_schedule, name, "the books are closed")
    assert (paused.status, paused.note, paused.next_fires) == ("paused", "the books are closed", [])
    first = await ask(trigger_schedule, name)
    assert (await ask(trigger_schedule, name, "skip")).outcome == "skipped"
    assert (await ask(trigger_schedule, name)).outcome == "buffered"
    await ask(resume_schedule, name)
    [listed] = (await ask(list_schedules)).schedules
    assert (listed.status, f"{listed.next_fire_at:%m-%d}") == ("active", "02-29")
    assert [(run.run_id, run.status) for run in listed.recent_runs] == [(first.run_id, "running")]
    with pytest.raises(NotFound):
        await ask(describe_schedule, "nightly")


async def test_list_goes_on_page_by_page(memory_site):
    for name, limit in (("a", None), ("ž", 0)):
        create = memory_site.client.schedules.create
        await create("report", id=name, queue="reports", cron=LEAP_DAY, limit=limit)
    first = await memory_site.remote(list_schedules, page_size=1)
    second = await memory_site.remote(list_schedules, next_page_token=first.next_page_token)
    found = [(each.schedule_id, each.status) for each in first.schedules + second.schedules]
    assert (found, second.next_page_token) == ([("a", "active"), ("ž", "finished")], None)
    with pytest.raises(InvalidArgument, match="next_page_token"):
        await memory_site.remote(list_schedules, next_page_token="?ž")


@pytest.mark.parametrize(
    ("cron", "words"),
    [
        ("@every 1h", "every hour"),
        ("@every 90m/5m", "every 90 minutes, offset by 5 minutes"),
        ("CRON_TZ=Europe/Prague 30 2 * * *", "daily at 02:30 (Europe/Prague)"),
        ("0 8,16 * * 1-5", "Mon-Fri at 08:00, 16:00 (UTC)"),
        ("*/15 * 1 1 *", "cron */15 * 1 Jan * (UTC)"),
        ("5 0 0 * * * 2030", "cron 5 0 0 * * * 2030 (UTC)"),
    ],
)
def test_times_are_put_in_words(cron, words):
    assert in_words(canonical(ScheduleSpec(cron_string=[cron]))) == words
