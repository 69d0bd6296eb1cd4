"""News alone moves work between engines: once they have met, none looks in the database."""

import asyncio
from datetime import timedelta

import pytest

from perdure.api.errors import NotFound, PerdureError, ServiceError
from perdure.core.time import SECOND
from perdure.engine import backlog, links, matching, pace, plans
from perdure.engine import node as node_module
from perdure.engine.clock import Clock
from perdure.store.channels import channels_for
from perdure.store.queues import Ready
from tests.harness import eventually
from tests.harness.programs import Pooler
from tests.workflows.commands import activity, complete, timer
from tests.workflows.wire import NEVER, SOON, names


@pytest.fixture(autouse=True)
def without_sweeps(monkeypatch):
    monkeypatch.setattr(node_module, "SWEEP_S", 3600)


async def meet(*wires):
    for wire in wires:
        wakeups = wire.node.wakeups
        await eventually(lambda w=wakeups: w.are_working and w.status.peers == len(wires) - 1)
        wire.node.lost_track = lambda: None


@pytest.fixture
async def pair(open_engine, url):
    wires = await open_engine(url), await open_engine(url)
    await meet(*wires)
    return wires


async def waiting(wire, call):
    """Begin a poll, and return once it has found the database empty."""
    task = asyncio.create_task(call)
    lines = wire.node.matching._lines
    await eventually(lambda: any(line.waiting and not line.refilling for line in lines.values()))
    return task


async def result_of(wire, run):
    call = wire.run(run.id, run.run_id).page(
        wait_new_event=True, history_event_filter_type="HISTORY_EVENT_FILTER_TYPE_CLOSE_EVENT"
    )
    task = asyncio.create_task(call)
    busy = wire.node.writer._cache.busy
    await eventually(lambda: any(s.parked for s in busy.values()) and wire.node.writer.is_settled)
    return task


@pytest.mark.parametrize("with_redis", [(False, False), (True, True), (True, False)])
async def test_task_and_result_reach_the_other_engine(open_engine, url, redis, with_redis):
    a, b = [await open_engine(url, redis_url=redis.url if on else None) for on in with_redis]
    await meet(a, b)
    poll = await waiting(b, b.poll())

    run = await a.start()
    result = await result_of(a, run)
    await b.respond(await poll, complete("done"))

    assert names((await result).history.events) == ["WorkflowExecutionCompleted"]


async def test_more_news_than_one_notification_holds(pair):
    a, b = pair
    poll = await waiting(b, b.poll())
    ids = {f"{number}-{'é' * 400}" for number in range(50)}

    await asyncio.gather(*(a.start(workflow_id=each) for each in ids))

    tasks = [await poll, *[await b.poll() for _ in range(len(ids) - 1)]]
    assert {task.workflow_execution.workflow_id for task in tasks} == ids


async def test_timer_fires_after_its_writer_has_gone(pair):
    a, b = pair
    await a.begin(timer(5 * SOON))

    await a.engine.close()

    assert "TimerFired" in names((await b.poll()).history.events)


async def test_a_stale_cache_costs_no_commit(pair):
    a, b = pair
    run = await a.begin()
    result = await result_of(a, run)
    await b.run(run.id).signal()
    await eventually(lambda: any(each.newer_version for each in a.node.writer._cache.busy.values()))
    writes = []

    def count(write, plan):
        writes.append(plan.__name__)
        return write(plan)

    a.intercept_writes(count)
    await run.signal()

    assert writes.count("commit") == 1
    assert len(await run.all("WorkflowExecutionSignaled")) == 2
    await b.step(complete())
    await result


async def test_a_wait_for_a_result_loads_nothing_while_the_other_engine_works(pair):
    a, b = pair
    run = await a.begin()
    result = await result_of(a, run)
    writer = a.node.writer
    slot = writer._cache.busy[1, run.id]
    held = slot.workflow

    await b.run(run.id).signal()
    await eventually(lambda: slot.newer_version)
    writer.recheck_watched()
    await writer.flush(held.namespace)

    assert slot.workflow is held
    await b.step(complete())
    assert names((await result).history.events) == ["WorkflowExecutionCompleted"]


@pytest.mark.parametrize("is_damaged", [False, True])
async def test_a_commit_carries_the_loads_and_an_unreadable_one_does_not_fail_it(
    pair, postgres, url, monkeypatch, is_damaged
):
    a, b = pair
    theirs = await b.start()
    await eventually(lambda: a.node.writer._cache.is_shared)
    if is_damaged:
        postgres.execute("UPDATE perdure.runs SET data = 'damaged'", url)
    loads, load = [], plans.load
    monkeypatch.setattr(plans, "load", lambda *given: loads.append(given) or load(*given))

    status, ours = await asyncio.gather(
        a.run(theirs.id).status(), a.start(), return_exceptions=True
    )

    assert await ours.status() == "RUNNING"
    if is_damaged:
        assert isinstance(status, ServiceError)
    else:
        assert (status, loads) == ("RUNNING", [])


async def test_a_late_task_takes_the_waiting_steps_into_its_commit(pair, monkeypatch):
    a, b = pair
    await asyncio.gather(b.start(), b.start())
    await eventually(lambda: a.node.writer._cache.is_shared)
    for name in ("BEHIND_FOR_S", "PER_WORKFLOW_S", "LONGEST_S"):
        monkeypatch.setattr(pace, name, 3600)
    a.node.clock.advance(2 * pace.LATE)
    await a.poll()
    a.node.pace.note_commit(100)
    start = asyncio.create_task(a.start())
    await eventually(lambda: not a.node.writer.is_settled)
    await b.start()
    assert not start.done()

    await a.poll()
    assert await b.run((await start).id).status() == "RUNNING"


async def test_commits_wait_only_when_workers_are_behind_and_steps_share_them(monkeypatch):
    monkeypatch.setattr(pace, "BEHIND_FOR_S", 3600)
    monkeypatch.setattr(pace, "LATE", 3600 * SECOND)
    clock, reply = Clock(), asyncio.Future()

    def slack_s(queued_for, workflows):
        tested = pace.Pace(clock)
        tested.note_lease(clock.now() - queued_for, reply)
        for _ in range(50):
            tested.note_commit(workflows)
        return tested.slack_s

    assert slack_s(0, 100) == slack_s(2 * pace.LATE, 1) == 0
    assert 0 < slack_s(2 * pace.LATE, 2) < slack_s(2 * pace.LATE, 100) == pace.LONGEST_S


async def test_engines_that_both_have_pollers_take_their_own_tasks_first(pair, monkeypatch):
    monkeypatch.setattr(backlog, "LEEWAY", 3600 * SECOND)
    monkeypatch.setattr(matching, "CONTESTED_S", 3600)
    monkeypatch.setattr(matching, "STICKY_SILENCE_S", 3600)
    a, b = pair
    for wire in pair:
        poll = await waiting(wire, wire.poll())
        await (b if wire is a else a).start()
        await poll
    made = {wire: [] for wire in pair}
    for wire in (a, a, b, a, b):
        made[wire].append((await wire.start()).id)
    for wire in pair:
        [line] = wire.node.matching._lines.values()
        await eventually(lambda line=line: line.backlog.size() == 5)

    async def take(wire, count):
        return [(await wire.poll()).workflow_execution.workflow_id for _ in range(count)]

    assert await take(b, 2) == made[b]
    assert await take(a, 1) == made[a][:1]
    assert sorted(await take(b, 2)) == sorted(made[a][1:])


def test_no_task_is_overtaken_by_one_that_came_much_later():
    tasks = backlog.Backlog()
    step = backlog.LEEWAY // 5
    for number in range(100):
        tasks.add("3", Ready(number * step, str(number), 1), is_own=number % 3 > 0)

    order = [tasks.pop(next(tasks.in_turn()), seed=7).ready_at for _ in range(100)]

    assert order != sorted(order) == [number * step for number in range(100)]
    assert all(at - min(order[index:]) < backlog.LEEWAY for index, at in enumerate(order))


@pytest.mark.parametrize("size", [10, 20_000])
async def test_sticky_task_has_the_events_that_the_other_engine_wrote(pair, size):
    a, b = pair
    sticky = {"name": "mine", "kind": "TASK_QUEUE_KIND_STICKY", "normal_name": a.queue}
    run = await a.start()
    stick = {"worker_task_queue": sticky, "schedule_to_start_timeout": NEVER}
    await a.step(activity(a), sticky_attributes=stick)
    poll = await waiting(b, b.poll(task_queue=sticky))

    await a.complete_activity(await a.poll_activity(), "x" * size)

    assert list((await poll).history.events) == (await run.events())[3:]


async def test_a_stopped_workers_polls_end_on_every_engine(pair, monkeypatch):
    a, b = pair
    monkeypatch.setattr(pace.Pace, "slack_s", 3600)  # Other news may wait, and this may not.
    call = b.call(
        "PollActivityTaskQueue", NEVER, task_queue={"name": b.queue}, worker_instance_key="w"
    )
    poll = await waiting(b, call)

    await a.call("ShutdownWorker", worker_instance_key="w")

    assert not (await asyncio.wait_for(poll, 30)).task_token
    assert await b.node.roster.pollers(1) == []


async def test_without_wake_ups_the_sweep_ends_those_polls(open_engine, tmp_path, monkeypatch):
    monkeypatch.setattr(node_module, "SWEEP_S", 0.1)
    a, b = await open_engine(tmp_path / "db"), await open_engine(tmp_path / "db")
    call = b.call(
        "PollActivityTaskQueue", NEVER, task_queue={"name": b.queue}, worker_instance_key="w"
    )
    poll = await waiting(b, call)

    await a.call("ShutdownWorker", worker_instance_key="w")

    assert not (await asyncio.wait_for(poll, 30)).task_token


async def test_behind_a_pooler_it_warns_and_polls(open_engine, postgres, url):
    with Pooler(postgres.port) as pooler:
        pooled = url.replace(f":{postgres.port}/", f":{pooler.port}/")
        a, b = await open_engine(pooled), await open_engine(pooled)
        assert "pooler" in await eventually(lambda: b.node.wakeups.status.problem)
        poll = await waiting(b, b.poll())

        run = await a.start()

        assert (await poll).workflow_execution.workflow_id == run.id
        await asyncio.gather(a.engine.close(), b.engine.close())


async def test_settings_reach_the_other_engine(pair):
    a, b = pair
    longer = {"workflow_execution_retention_ttl": timedelta(days=9)}

    await a.call("CreateWorkerDeployment", deployment_name="shop")
    await eventually(lambda: (1, "shop") in b.node.catalog.deployments)
    await a.call("UpdateNamespace", config=longer)
    await eventually(lambda: any(each.retention for each in b.node.namespaces.known))


async def test_an_engine_alone_on_its_database_sends_no_news(
    open_engine, postgres, url, redis, monkeypatch
):
    alone = await open_engine(url, redis_url=redis.url)
    stranger = await open_engine(postgres.create_database(), redis_url=redis.url)
    await meet(alone)
    await meet(stranger)
    sent = []
    monkeypatch.setattr(links.Link, "post", lambda link, message: sent.append(message))

    run = await alone.begin(complete())

    assert not [message for message in sent if run.id.encode() in message]
    assert alone.node.wakeups.status.peers == 0
    with pytest.raises(NotFound):
        await stranger.run(run.id).describe()


async def test_wake_ups_return_after_their_connection_is_cut(
    open_engine, postgres, url, monkeypatch, caplog
):
    caplog.set_level("INFO")
    monkeypatch.setattr(links, "HELLO_S", 0.3)
    a, b = await open_engine(url), await open_engine(url)
    await meet(a, b)
    cut = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity"
    cut += " WHERE datname = current_database() AND query LIKE 'SELECT pg_notify%'"

    assert len(postgres.execute(cut, url)) == 2
    await eventually(lambda: caplog.messages.count("wake_ups_recovered") >= 2)
    await meet(a, b)

    poll = await waiting(b, b.poll())
    run = await a.start()
    assert (await poll).workflow_execution.workflow_id == run.id


@pytest.mark.parametrize(
    ("database", "redis_url", "message"),
    [
        ("perdure.db", "redis://127.0.0.1", "for nodes on PostgreSQL"),
        ("postgresql:///shop", "127.0.0.1:6379", "looks like redis://"),
        ("postgresql:///shop", "redis://:secret@127.0.0.1:port", "malformed"),
        ("postgresql:///shop", "redis://:secret@127.0.0.1?colour=red", "malformed"),
    ],
)
def test_a_redis_that_cannot_be_used_is_refused(database, redis_url, message):
    with pytest.raises(PerdureError, match=message) as caught:
        channels_for(database, redis_url)
    assert "secret" not in str(caught.value)
