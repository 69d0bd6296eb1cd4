"""Work is counted, not timed, in shapes where it once grew faster than what was asked for."""

import asyncio
import sys
import traceback
from collections import Counter
from contextlib import contextmanager

import pytest

from perdure.api.errors import InvalidArgument, Unavailable
from perdure.core.records import Update
from perdure.core.workflow import REMEMBERED_RECEIPTS
from perdure.engine import cache, plans
from perdure.engine.backlog import Backlog
from perdure.engine.gathering import Gathering
from perdure.engine.matching import Matching
from perdure.engine.roster import Roster
from perdure.store import open_database
from perdure.store import roster as roster_store
from perdure.store.database import change
from perdure.store.queues import stocked_queues
from tests.engine.test_writer import signal, signalled
from tests.harness import eventually
from tests.workflows import commands
from tests.workflows.wire import new_id


@pytest.fixture
def receipt_loads(monkeypatch):
    """The workflow ID of each read of receipts."""
    loads, load = [], plans.load

    def counting(wanted):
        loads.extend(key[1] for key, needs in wanted if needs and needs.receipts)
        return load(wanted)

    monkeypatch.setattr(plans, "load", counting)
    return loads


async def with_forgotten_receipts(wire):
    run = await wire.start(task_queue={"name": new_id()})
    await asyncio.gather(*(signal(wire, run, -1) for _ in range(REMEMBERED_RECEIPTS + 1)))
    return run


async def test_a_storm_of_signals_shares_its_reads_and_repeats_none(wire, receipt_loads):
    run = await with_forgotten_receipts(wire)
    for _ in range(3):  # Repeats meet their originals in the queue, in memory and in the database.
        storm = [signal(wire, run, n % 150, request_id=f"r{n % 150}") for n in range(200)]
        await asyncio.gather(*storm)
    assert 0 < len(receipt_loads) < 20
    assert [n for n in await signalled(run) if n >= 0] == list(range(150))


async def test_a_storm_of_letters_shares_its_reads(wire, receipt_loads):
    run = await with_forgotten_receipts(wire)
    for _ in range(40):
        await wire.start()
    tasks = [await wire.poll() for _ in range(40)]
    letter = commands.signal_external(run)
    await asyncio.gather(*(wire.respond(task, letter) for task in tasks))
    await eventually(lambda: wire.node.courier.is_settled)
    names = [event.WhichOneof("attributes") for event in await run.events()]
    assert names.count("workflow_execution_signaled_event_attributes") == REMEMBERED_RECEIPTS + 41
    assert 0 < receipt_loads.count(run.id) < 10


async def test_a_storm_of_updates_shares_its_reads(wire, receipt_loads):
    run = await with_forgotten_receipts(wire)

    def update(number):
        request = {"meta": {"update_id": str(number)}, "input": {"name": "add"}}
        call = wire.call(
            "UpdateWorkflowExecution", workflow_execution=run.execution, request=request
        )
        return asyncio.create_task(call)

    namespace = await wire.node.namespaces.named("default")
    calls = [update(number) for number in range(50)]

    async def all_admitted():
        return await wire.node.writer.run(namespace, run.id, lambda w: len(w.all(Update)) == 50)

    await eventually(all_admitted)
    assert 0 < len(receipt_loads) < 10
    for call in calls:
        call.cancel()


async def test_a_bad_request_id_does_not_spoil_the_read_that_others_share(wire):
    run = await with_forgotten_receipts(wire)
    ids = ["first", "nul\0", "last"]
    sent = [signal(wire, run, n, request_id=each) for n, each in enumerate(ids)]
    _, refusal, _ = await asyncio.gather(*sent, return_exceptions=True)
    assert isinstance(refusal, InvalidArgument)
    assert (await signalled(run))[-2:] == [0, 2]


@pytest.fixture
def plans_run(wire, monkeypatch):
    """The names of the plans that the database is given, counted."""
    names, database = Counter(), wire.node.database
    for method in (database.read, database.write):

        def counting(plan, method=method):
            names[plan.__name__] += 1
            return method(plan)

        monkeypatch.setattr(database, method.__name__, counting)
    return names


async def test_runs_that_have_left_the_cache_need_no_read_each_for_a_task_or_a_result(
    wire, plans_run, monkeypatch
):
    monkeypatch.setattr(cache, "IDLE_WORKFLOWS", 1)
    runs = await asyncio.gather(*(wire.start() for _ in range(40)))
    await asyncio.gather(*(wire.step(commands.complete()) for _ in runs))
    histories = await asyncio.gather(*(run.events() for run in runs))
    assert [[event.event_id for event in each] for each in histories] == [[1, 2, 3, 4, 5]] * 40
    assert 0 < plans_run["load"] < 20
    assert plans_run["read_events"] <= 1  # That of the run which stayed.


@contextmanager
def lines_run_under(*functions):
    """Each line of the engine that runs in these functions, or in what they call."""
    codes, lines = {function.__code__ for function in functions}, []

    def trace(frame, event, _):
        is_ours = frame.f_globals.get("__name__", "").startswith("perdure.engine")
        if is_ours and any(each.f_code in codes for each, _ in traceback.walk_stack(frame)):
            lines.append(frame.f_lineno)
            return trace
        return None

    before = sys.gettrace()
    sys.settrace(trace)
    try:
        yield lines
    finally:
        sys.settrace(before)


async def test_a_workers_shutdown_does_not_look_through_the_other_workers(wire):
    def poll(name):
        fields = {"task_queue": {"name": name}, "worker_instance_key": name}
        return asyncio.create_task(wire.call("PollActivityTaskQueue", **fields))

    polls = [poll(f"worker-{number}") for number in range(500)]
    roster = wire.node.roster
    await eventually(lambda: sum(each.open_polls for each in roster.sightings.values()) == 500)
    with lines_run_under(Matching.stop_worker, Roster.forget) as lines:
        await wire.call("ShutdownWorker", worker_instance_key="worker-0")
    assert 0 < len(lines) < 500
    assert not (await polls[0]).task_token
    assert len(roster.sightings) == 499
    assert not any(each.done() for each in polls[1:])
    for each in polls:
        each.cancel()


async def test_a_fleet_that_reports_and_stops_at_once_shares_its_commits(wire, monkeypatch):
    database, writes = wire.node.database, []
    write = database.write
    monkeypatch.setattr(database, "write", lambda plan: writes.append(plan) or write(plan))

    def report(name):
        return wire.call("RecordWorkerHeartbeat", worker_heartbeat=[{"worker_instance_key": name}])

    names = [f"worker-{number}" for number in range(100)]
    await asyncio.gather(*map(report, names + names))
    assert (await wire.call("CountWorkers")).count == 100
    await asyncio.gather(*(wire.call("ShutdownWorker", worker_instance_key=n) for n in names[1:]))
    assert [w.worker_instance_key for w in (await wire.call("ListWorkers")).workers] == names[:1]
    assert len(writes) < 30


async def test_a_fleet_that_stops_at_once_shares_its_reads_and_is_recorded_as_it_is_forgotten(
    wire, plans_run
):
    def stop(name):
        return wire.call("ShutdownWorker", worker_instance_key=name, sticky_task_queue=name)

    await asyncio.gather(*(stop(f"worker-{number}") for number in range(100)))
    assert 0 < plans_run["read_heads"] == plans_run["in_turn"] < 5
    assert not plans_run["record"]


async def test_a_shared_write_that_fails_or_is_cancelled_is_left_to_the_next_caller():
    faults, written = [None, Unavailable("down"), asyncio.CancelledError()], []

    async def write(items):
        await asyncio.sleep(0)
        if faults and (fault := faults.pop(0)):
            raise fault
        written.append(items)

    gathering = Gathering(write)
    ends = await asyncio.gather(*(gathering.add([n]) for n in range(5)), return_exceptions=True)
    assert [end is None for end in ends] == [True, False, False, True, True]
    assert written == [[0], [3, 4]]


async def test_work_from_another_process_is_found_without_asking_of_every_queue(
    wire, open_wire, monkeypatch
):
    names = ["q", "q\x01", "q ", *(f"q{number}" for number in range(200))]
    polls = [asyncio.create_task(wire.poll(task_queue={"name": name})) for name in names]
    roster, asked, begin = wire.node.roster, [], Backlog.begin_refill
    await eventually(lambda: sum(each.open_polls for each in roster.sightings.values()) == 203)
    await eventually(lambda: not any(line.refilling for line in wire.node.matching._lines.values()))
    monkeypatch.setattr(Backlog, "begin_refill", lambda self: asked.append(self) or begin(self))
    monkeypatch.setattr(wire.node.matching, "hear_of", lambda news: None)
    other = await open_wire()
    runs = [await other.start(task_queue={"name": name}) for name in names[:4]]
    wire.node.lost_track()
    tasks = await asyncio.gather(*polls[:4])
    assert [task.workflow_execution.workflow_id for task in tasks] == [run.id for run in runs]
    assert 0 < len(set(asked)) < 10
    for each in polls:
        each.cancel()


async def test_sqlite_reads_neither_every_poller_for_a_shutdown_nor_every_task_for_its_queue():
    database, many, steps = await open_database(":memory:"), range(1000), []
    pollers = [roster_store.Presence(n, 1, "q", 1, "", f"w{n}", "", "", "", 1) for n in many]
    await database.write(roster_store.save_pollers(pollers))
    tasks = change(
        "INSERT INTO pending (namespace_id, workflow_id, id, queue_kind, queue, data)"
        " SELECT 1, 'w', id, 2, queue, x'' FROM given",
        columns="id bigint, queue text",
        given=[(n, "ab"[n % 2]) for n in many],
    )
    await database.write(tasks)
    database._writer.sqlite.set_progress_handler(lambda: bool(steps.append(1)), 1)
    await database.write(roster_store.delete_workers([(1, "w3"), (1, "w7"), (2, "w9")]))
    assert await database.write(stocked_queues(10)) == {(1, 2, "a"), (1, 2, "b")}
    assert 0 < len(steps) < len(many)
    left = await database.read(roster_store.load_pollers(1, None, 0))
    assert set(many) - {each.id for each in left} == {3, 7}
    await database.close()
