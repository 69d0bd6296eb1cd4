"""Creating, changing, listing and deleting schedules."""

import asyncio
from datetime import UTC, timedelta

import pytest
from temporalio.api.operatorservice.v1 import AddSearchAttributesRequest

from tests.schedules.conftest import HOUR, definition, hour, job_at, policy
from tests.search import searching
from tests.workflows.commands import complete
from tests.workflows.wire import Wire, encode, memo, new_id, refused


@pytest.fixture
async def wire(client, queue):
    """In a namespace of its own, on the shared server."""
    return await Wire(client, queue).other_namespace()


async def create(wire, schedule_id, **fields):
    fields = {"schedule": definition(wire.queue, {}), **fields}
    return await wire.call("CreateSchedule", schedule_id=schedule_id, **fields)


async def listed(wire, query="", size=2):
    found, token = [], b""
    while True:
        page = await wire.call(
            "ListSchedules", query=query, maximum_page_size=size, next_page_token=token
        )
        assert len(page.schedules) <= size
        found += [entry.schedule_id for entry in page.schedules]
        if not (token := page.next_page_token):
            return found


async def test_repeated_requests_take_effect_once(stage):
    once = {"request_id": new_id(), "initial_patch": {"trigger_immediately": {}}}
    tokens = [(await stage.create({}, "ALLOW_ALL", request=once)).conflict_token for _ in range(2)]
    with refused("ALREADY_EXISTS"):
        await stage.create()
    trigger = {"request_id": new_id(), "patch": {"trigger_immediately": {}}}
    await asyncio.gather(*(stage.call("PatchSchedule", **trigger) for _ in range(3)))
    update = {"request_id": new_id(), "conflict_token": tokens[1]}
    await stage.update({}, request=update)
    await stage.patch(pause="later")
    await stage.update({}, request=update)

    assert tokens[0] == tokens[1]
    assert len(await stage.started()) == 2
    assert (await stage.describe()).schedule.state.paused


async def test_update_with_a_stale_token_changes_nothing(stage):
    token = (await stage.create()).conflict_token
    await stage.go_to(hour(13))
    assert (await stage.describe()).conflict_token == token
    await stage.patch(pause="hands off")
    before = await stage.describe()

    with refused("FAILED_PRECONDITION", "conflict token"):
        await stage.update({}, request={"conflict_token": token})
    assert await stage.describe() == before


async def test_new_policy_applies_to_the_actions_that_wait(stage):
    await stage.create(overlap="BUFFER_ALL")
    await stage.go_to(hour(15))
    await stage.update(overlap="ALLOW_ALL")

    assert len(await stage.started()) == 3


async def test_deleted_schedule_leaves_its_run_and_a_namesake_owes_it_nothing(stage):
    await stage.create()
    await stage.go_to(hour(13))
    await stage.call("DeleteSchedule")
    for method in ("DescribeSchedule", "DeleteSchedule", "PatchSchedule"):
        with refused("NOT_FOUND", "schedule not found"):
            await stage.call(method)

    await stage.create()
    await stage.go_to(hour(14))
    await stage.work(complete())

    assert await stage.wire.run(job_at(hour(13))).status() == "COMPLETED"
    assert [each.workflow_id for each in (await stage.info()).running_workflows] == [
        job_at(hour(14))
    ]


async def test_matching_times_exclude_the_start_and_include_the_end(wire):
    await create(wire, "s", schedule=definition(wire.queue, state={"paused": True}))

    async def matching(start, end):
        reply = await wire.call(
            "ListScheduleMatchingTimes", schedule_id="s", start_time=start, end_time=end
        )
        return [each.ToDatetime(UTC) for each in reply.start_time]

    assert await matching(hour(1), hour(3)) == [hour(2), hour(3)]
    with refused("INVALID_ARGUMENT", "shorter period"):
        await matching(hour(0), hour(1001))


async def test_list_and_count_take_filters(wire):
    add = AddSearchAttributesRequest(namespace=wire.namespace, search_attributes={"Team": 2})
    await wire.client.operator_service.add_search_attributes(add)
    billing = {"indexed_fields": {"Team": encode("billing").payloads[0]}}
    for schedule_id in ("a", "b/1", "b/2"):
        await create(wire, schedule_id)
    for schedule_id in ("c", "é 🙂"):
        await create(wire, schedule_id, search_attributes=billing, memo=memo(owner="Ada"))
    await wire.call("PatchSchedule", schedule_id="c", patch={"pause": "broken\0"})

    assert await listed(wire) == ["a", "b/1", "b/2", "c", "é 🙂"]
    assert await listed(wire, "ScheduleId STARTS_WITH 'b/'", size=1) == ["b/1", "b/2"]
    assert await listed(wire, "Team = 'billing' AND TemporalSchedulePaused = false") == ["é 🙂"]
    [entry] = (await wire.call("ListSchedules", query="TemporalSchedulePaused = true")).schedules
    assert (entry.info.notes, entry.info.workflow_type.name) == ("broken\0", "Job")
    assert dict(entry.memo.fields) == memo(owner="Ada")["fields"]
    counted = await wire.call("CountSchedules", query="ScheduleId > 'a' GROUP BY Team")
    groups = {group.group_values[0].data: group.count for group in counted.groups}
    assert (counted.count, groups) == (4, {b'"billing"': 2, b"": 2})
    with refused("INVALID_ARGUMENT", "Teem"):
        await listed(wire, "Teem = 'billing'")


async def test_value_from_before_its_attribute_got_another_type_counts_as_missing(wire):
    search = searching.Searcher(wire)
    await search.add(Team="Keyword")
    await create(wire, "a", search_attributes=searching.fields(Team="billing"))
    await search.remove("Team")
    await search.add(Team="Int")

    assert await listed(wire, "Team > 1") == []
    assert await listed(wire, "Team IS NULL") == ["a"]


async def test_bad_definitions_are_refused_and_change_nothing(wire):
    await create(wire, "s")
    before = await wire.call("DescribeSchedule", schedule_id="s")
    unknown = {"indexed_fields": {"Team": encode("billing").payloads[0]}}
    bad = {
        "no workflow": {},
        "task_queue": definition(""),
        "5 to 7 fields": definition("q", {"cron_string": ["daily"]}),
        "cron_schedule": definition("q", start={"cron_schedule": "@daily"}),
        "reuse_policy": definition("q", start={"workflow_id_reuse_policy": 3}),
        "960 bytes": definition("q", start={"workflow_id": "x" * 961}),
        "run_timeout is negative": definition("q", start={"workflow_run_timeout": -HOUR}),
        "Team is not defined": definition("q", start={"search_attributes": unknown}),
        "catchup_window is negative": definition("q", catchup_window=-HOUR),
        "remaining_actions": definition("q", state={"remaining_actions": -1}),
    }
    for cause, schedule in bad.items():
        with refused("INVALID_ARGUMENT", cause):
            await create(wire, "other", schedule=schedule)
        with refused("INVALID_ARGUMENT", cause):
            await wire.call("UpdateSchedule", schedule_id="s", schedule=schedule)
    for schedule_id in ("", "a\0b", "x" * 1001):
        with refused("INVALID_ARGUMENT", "schedule_id"):
            await create(wire, schedule_id)

    assert await listed(wire) == ["s"]
    assert await wire.call("DescribeSchedule", schedule_id="s") == before


async def test_patch_with_one_bad_part_does_nothing(wire):
    await create(wire, "s")
    before = await wire.call("DescribeSchedule", schedule_id="s")
    good = {"trigger_immediately": {"overlap_policy": policy("ALLOW_ALL")}, "pause": "now"}
    backwards = {"start_time": hour(1), "end_time": hour(1) - timedelta(seconds=1)}
    bad = {
        "ends before it starts": {"backfill_request": [backwards]},
        "needs both": {"backfill_request": [{"end_time": hour(1)}]},
        "unknown value": {"trigger_immediately": {"overlap_policy": 99}},
        "both pause and unpause": {"unpause": "too"},
    }
    for cause, part in bad.items():
        with refused("INVALID_ARGUMENT", cause):
            await wire.call("PatchSchedule", schedule_id="s", patch=good | part)

    assert await wire.call("DescribeSchedule", schedule_id="s") == before
