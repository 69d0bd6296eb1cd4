"""Workflow code that reaches for the outside world."""

import asyncio
import datetime
import random
import socket
import subprocess
import sys
import threading
import time
from concurrent import interpreters
from types import ModuleType
from uuid import uuid4, uuid7, uuid8
from zoneinfo import ZoneInfo
lazy from secrets import token_hex

import pytest

import perdure
from tests.harness import free_port
from tests.sdk.conftest import events, problem_of, reaches


async def write_a_file(path):
    path.write_text("written")


async def connect(path):
    with socket.socket() as client:
        client.connect(("127.0.0.1", free_port()))


async def connect_async(path):
    await asyncio.open_connection("127.0.0.1", 1)


async def spawn(path):
    subprocess.run(["touch", path])


async def use_a_pool(path):
    await asyncio.to_thread(path.touch)


async def use_a_thread(path):
    threading.Thread(target=path.touch).start()


@pytest.mark.parametrize("misdeed", [write_a_file, connect, connect_async, spawn, use_a_pool])
async def test_io_fails_at_once_and_says_to_use_an_activity(local, tmp_path, misdeed):
    @perdure.workflow
    async def impure() -> None:
        await misdeed(tmp_path / "trace")

    await local.work(impure)
    with pytest.raises(perdure.WorkflowFailed, match=r"NotDurable.*move that to an activity"):
        await local.run(impure)
    assert not (tmp_path / "trace").exists()


async def test_the_applications_own_futures_and_clients_are_out_of_reach(local):
    future = asyncio.get_running_loop().create_future()

    @perdure.workflow
    async def meddle(with_client: bool) -> None:
        await (local.start(meddle, False) if with_client else future)

    await local.work(meddle)
    for with_client in (True, False):
        with pytest.raises(perdure.WorkflowFailed, match=r"NotDurable.*move that to an activity"):
            await local.run(meddle, with_client)


async def test_nothing_outside_can_wake_a_workflow(local):
    shared = asyncio.Event()

    @perdure.workflow
    async def listener() -> None:
        await shared.wait()

    await local.work(listener)
    await reaches(await local.start(listener), "workflow_task_completed")
    with pytest.raises(perdure.NotDurable, match="send it a signal"):
        shared.set()


async def test_imports_and_time_zones_may_read_their_files(local, tmp_path, monkeypatch):
    (tmp_path / "late_module.py").write_text("ANSWER = 42")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "late_module", raising=False)

    @perdure.workflow
    async def worldly() -> str:
        import late_module

        return (
            f"{late_module.ANSWER} {perdure.now().astimezone(ZoneInfo.no_cache('Asia/Tokyo')):%z}"
        )

    await local.work(worldly)
    assert await local.run(worldly) == "42 +0900"


def stamp():
    return datetime.datetime.now(datetime.UTC)


async def through_a_helper():
    return stamp()


async def in_a_comprehension():
    return [uuid4() for _ in range(2)]


async def by_chance():
    return random.choice("ab")


async def by_the_clock():
    return uuid7()


async def with_random_blocks():
    return uuid8()


async def in_another_interpreter():
    interpreters.create().exec("open('unseen', 'w')")


async def imported_lazily():
    return token_hex()


async def blocking():
    time.sleep(1)


@pytest.mark.parametrize(
    ("function", "complaint"),
    [
        (through_a_helper, r"uses datetime.datetime.now, .* use perdure.now\(\)"),
        (in_a_comprehension, r"uses uuid4, .* use perdure.uuid\(\)"),
        (by_the_clock, r"uses uuid7, .* use perdure.uuid\(\)"),
        (with_random_blocks, r"uses uuid8, .* use perdure.uuid\(\)"),
        (in_another_interpreter, "uses interpreters.create, .* use an activity"),
        (imported_lazily, "uses token_hex, .* use an activity"),
        (by_chance, r"uses random.choice, .* use perdure.random\(\)"),
        (blocking, r"uses time.sleep, .* use await asyncio.sleep\(\)"),
        (use_a_thread, "uses threading.Thread, .* use an activity"),
    ],
    ids=["clock", "uuid", "uuid7", "uuid8", "interpreter", "lazy", "random", "sleep", "thread"],
)
async def test_clocks_and_chance_are_refused_before_the_worker_starts(local, function, complaint):
    with pytest.raises(perdure.DefinitionError, match=r"test_purity.py:\d+: .*" + complaint):
        await local.work(perdure.workflow(function))


@pytest.mark.parametrize("unit", ["", "_ns"])
@pytest.mark.parametrize(
    "name", ["time", "monotonic", "perf_counter", "process_time", "thread_time"]
)
async def test_every_clock_is_refused_in_either_unit(local, name, unit):
    clock = getattr(time, name + unit)

    async def timed():
        return clock()

    with pytest.raises(perdure.DefinitionError, match=r"uses clock, .* use perdure\.now"):
        await local.work(perdure.workflow(timed))


async def test_a_clock_is_found_in_a_function_of_many_names(local):
    scope = {"time": time}
    names = "".join(f"order.field_{number}, " for number in range(300))
    exec(f"async def long(order): return {names} time.time()", scope)
    with pytest.raises(perdure.DefinitionError, match=r"uses time\.time"):
        await local.work(perdure.workflow(scope["long"]))


async def test_a_workflow_may_name_what_another_module_would_import_lazily(local):
    extras = ModuleType("extras")
    exec("lazy import not_installed", vars(extras))

    @perdure.workflow
    async def modest(fancy: bool) -> str:
        return extras.not_installed.render() if fancy else "plain"

    await local.work(modest)
    assert await local.run(modest, False) == "plain"


async def test_a_task_factory_is_refused_with_advice(local):
    @perdure.workflow
    async def hasty() -> None:
        asyncio.get_running_loop().set_task_factory(asyncio.eager_task_factory)

    await local.work(hasty)
    with pytest.raises(perdure.WorkflowFailed, match=r"NotDurable.*eager_start=True"):
        await local.run(hasty)


async def spin():
    while True:
        pass


async def spin_politely():
    while True:
        await asyncio.sleep(0)


async def spin_in_a_task():
    await asyncio.gather(spin(), return_exceptions=True)


async def spin_when_evicted():
    async def stubborn():
        while True:
            try:
                await asyncio.Event().wait()
            except asyncio.CancelledError:
                continue

    await asyncio.gather(stubborn(), spin())


@pytest.mark.parametrize("code", [spin, spin_politely, spin_in_a_task, spin_when_evicted])
async def test_code_that_never_yields_is_reported_and_the_worker_goes_on(local, code):
    tries = []

    @perdure.workflow
    async def endless() -> None:
        tries.append(1)
        await code()

    @perdure.workflow
    async def innocent() -> str:
        return "fine"

    await local.work(endless, innocent, stall_timeout=datetime.timedelta(seconds=0.2))
    run = await local.start(endless)
    assert "ran for 0.2 s without awaiting a step" in await problem_of(run)
    assert await local.run(innocent) == "fine"
    await run.signal("brings a new task")
    await reaches(run, "workflow_task_failed", 2)
    assert "workflow_task_completed" not in await events(run)
    assert tries == [1]


async def test_nothing_runs_without_durability_by_mistake():
    @perdure.workflow
    async def durable() -> None: ...

    with pytest.raises(perdure.DefinitionError, match=r"client.start\(durable"):
        durable()
    with pytest.raises(perdure.DefinitionError, match="only in workflow code"):
        perdure.now()
