"""Priorities and fairness keys, with backlogs larger than what a process holds in memory."""

import asyncio
from collections import Counter

import pytest

from perdure.api.errors import InvalidArgument
from perdure.engine import backlog, matching
from perdure.store import queues
from tests.queues.fleet import Build, configure, set_options
from tests.workflows import commands
from tests.workflows.wire import new_id


@pytest.fixture(autouse=True)
def small_memory(monkeypatch):
    for module in (queues, backlog):
        monkeypatch.setattr(module, "HEAD", 4)
        monkeypatch.setattr(module, "LANES", 3)
    monkeypatch.setattr(queues, "FEWEST_PER_LANE", 2)
    monkeypatch.setattr(backlog, "MOST_LANES", 6)


@pytest.fixture
def slow_workers(monkeypatch):
    """As if every poll came long after the last."""
    monkeypatch.setattr(matching, "LOOK_AGAIN_S", 0)
    monkeypatch.setattr(matching, "LOOK_FIRST_S", 0)


async def schedule(wire, count, **priority):
    await wire.begin(*(commands.activity(wire, new_id(), priority=priority) for _ in range(count)))


async def take(wire, count, field):
    return [getattr((await wire.poll_activity()).priority, field) for _ in range(count)]


@pytest.mark.parametrize("polled_before", [False, True])
async def test_urgent_tasks_go_first(wire, polled_before):
    if polled_before:
        await Build(wire).ask("activity")
    for key in (5, 3, 1):
        await schedule(wire, 20, priority_key=key)

    assert await take(wire, 60, "priority_key") == [1] * 20 + [3] * 20 + [5] * 20


async def test_tasks_of_one_lane_go_in_order_of_arrival(wire):
    await Build(wire).ask()
    started = [(await wire.start()).id for _ in range(25)]

    assert [(await wire.poll()).workflow_execution.workflow_id for _ in started] == started


async def test_urgent_task_from_another_process_overtakes_what_is_in_memory(
    wire, open_wire, monkeypatch, slow_workers
):
    monkeypatch.setattr(queues, "HEAD", 256)
    await schedule(wire, 10, priority_key=5)
    await wire.poll_activity()

    await schedule(await open_wire(), 1, priority_key=1)
    wire.node.matching.doubt_all()  # As when it has noticed that another process wrote.

    assert await take(wire, 1, "priority_key") == [1]


async def test_large_backlog_does_not_starve_later_keys(wire):
    await schedule(wire, 300, fairness_key="giant")
    await take(wire, 5, "fairness_key")
    await schedule(wire, 10, fairness_key="small")
    await schedule(wire, 10)

    taken = Counter(await take(wire, 27, "fairness_key"))

    assert all(8 <= taken[key] <= 10 for key in ("giant", "small", "")), taken


async def test_keys_share_by_weight_which_an_operator_can_override(wire):
    await schedule(wire, 80, fairness_key="gold", fairness_weight=3)
    await schedule(wire, 80, fairness_key="free")
    assert Counter(await take(wire, 40, "fairness_key"))["gold"] in (29, 30, 31)

    await configure(wire, set_fairness_weight_overrides={"gold": 0.25})

    assert Counter(await take(wire, 40, "fairness_key"))["gold"] in (7, 8, 9, 10)


async def test_every_key_gets_a_turn_when_there_are_more_than_fit_in_memory(wire, slow_workers):
    keys = {f"tenant-{number}" for number in range(15)}
    for key in keys:
        await schedule(wire, 20, fairness_key=key)

    assert set(await take(wire, 30, "fairness_key")) == keys


async def test_each_task_is_handed_out_once_among_many_keys_and_two_processes(wire, open_wire):
    for number in range(12):
        await schedule(wire, 5, fairness_key=f"tenant-{number}", priority_key=1 + number % 3)
    wires = [wire, await open_wire()]

    tasks = await asyncio.gather(*(wires[n % 2].poll_activity() for n in range(60)))

    assert len({task.activity_id for task in tasks}) == 60


async def test_keyed_task_does_not_skip_the_queue(wire):
    await wire.start(priority={"fairness_key": "giant"})

    reply = await wire.respond(
        await wire.poll(), commands.activity(wire, request_eager_execution=True)
    )

    assert not reply.activity_tasks
    assert await take(wire, 1, "fairness_key") == ["giant"]


async def test_priority_of_a_waiting_run_can_be_raised(wire):
    await wire.start()
    late = await wire.start()

    await set_options(late, "priority.priority_key", priority={"priority_key": 1})

    assert (await wire.poll()).workflow_execution.workflow_id == late.id


@pytest.mark.parametrize(
    "priority", [{"fairness_key": "é" * 33}, {"fairness_key": "\0"}, {"fairness_weight": -1}]
)
async def test_bad_fairness_is_refused(wire, priority):
    with pytest.raises(InvalidArgument, match=next(iter(priority))):
        await wire.start(priority=priority)
