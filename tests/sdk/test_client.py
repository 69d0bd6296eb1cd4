import asyncio
import subprocess
import sys
from datetime import UTC, datetime

import pytest

import perdure
from perdure.sdk import remote
from tests.harness import Server, free_port
from tests.sdk.conftest import HOUR, MOMENT, reaches


@perdure.activity(retry=perdure.Retry(attempts=1))
async def explode(message: str) -> None:
    raise ValueError(message) from KeyError("the root")


@perdure.workflow
async def wait_for_word() -> str:
    return await perdure.wait_for_signal("word", str)


async def test_an_uncaught_exception_reaches_the_caller_whole(app):
    @perdure.workflow
    async def broken(in_activity: bool, message: str) -> None:
        if in_activity:
            await explode(message)
        raise RuntimeError(message)

    await app.work(broken, explode)
    odd = "nul \0, emoji 🧨, %s and {}"
    with pytest.raises(perdure.WorkflowFailed) as caught:
        await app.run(broken, False, odd)
    assert (caught.value.type, caught.value.message) == ("RuntimeError", odd)
    assert "raise RuntimeError(message)" in caught.value.traceback

    with pytest.raises(perdure.WorkflowFailed) as caught:
        await app.run(broken, True, "bad card")
    assert (caught.value.type, caught.value.message) == ("ValueError", "bad card")
    assert "in explode" in caught.value.traceback
    assert isinstance(caught.value.__cause__, perdure.ActivityFailed)
    assert caught.value.__cause__.__cause__.__cause__.type == "KeyError"


async def test_another_client_finds_a_workflow_by_its_id(app):
    await app.work(wait_for_word)
    started = await app.start(wait_for_word)
    async with perdure.connect(app.target) as other:
        run = other.handle(started.id, wait_for_word)
        about = await run.describe()
        assert (about.name, about.queue, about.status) == ("wait_for_word", app.queue, "running")
        assert (about.run_id, about.closed_at, about.problem) == (started.run_id, None, None)
        assert abs(about.started_at - datetime.now(UTC)) < HOUR
        await run.signal("word", "hello")
        assert await run.result() == "hello"
        with pytest.raises(perdure.NotFound):
            await run.signal("word", "late")
        with pytest.raises(perdure.NotFound):
            await other.handle("never-started").result()


async def test_terminate_and_timeout_end_a_workflow_without_its_code(app):
    run = await app.start(wait_for_word)
    await run.terminate("a mistake")
    with pytest.raises(perdure.WorkflowTerminated, match="a mistake"):
        await run.result()
    with pytest.raises(perdure.WorkflowTimedOut):
        await app.run(wait_for_word, timeout=MOMENT, delay=MOMENT)


async def test_a_workflow_may_decline_to_be_cancelled(app):
    @perdure.workflow
    async def stubborn() -> str:
        try:
            await asyncio.sleep(3600)
        except asyncio.CancelledError:
            await asyncio.wait_for(asyncio.sleep(0.01), 3600)
        return "finished anyway"

    run = await app.start(stubborn)
    await run.cancel()
    await app.work(stubborn)
    assert await run.result() == "finished anyway"


async def test_an_id_that_is_taken(app):
    await app.work(wait_for_word)
    first = await app.start(wait_for_word, id=app.queue)
    with pytest.raises(perdure.AlreadyExists):
        await app.start(wait_for_word, id=app.queue)
    assert (
        await app.start(wait_for_word, id=app.queue, if_running="attach")
    ).run_id == first.run_id
    await first.signal("word", "one")
    await first.result()
    assert await app.run(wait_for_word, id=app.queue, if_finished="attach") == "one"
    with pytest.raises(perdure.AlreadyExists):
        await app.start(wait_for_word, id=app.queue, if_finished="fail")
    second = await app.start(wait_for_word, id=app.queue)
    await app.start(wait_for_word, id=app.queue, if_running="terminate")
    with pytest.raises(perdure.WorkflowTerminated):
        await second.result()
    assert await first.result() == "one"
    with pytest.raises(perdure.NotFound):
        await first.terminate("an old handle must not reach the ID's new holder")


@perdure.workflow
async def typed(number: int) -> None: ...


@pytest.mark.parametrize(
    ("workflow", "args", "options", "complaint"),
    [
        (typed, ["7"], {}, "argument 'number' of workflow 'typed'.*Expected `int`, got `str`"),
        (typed, [], {}, "missing a required argument: 'number'"),
        (typed, [1, 2], {}, "too many positional arguments"),
        (typed.function, [1], {}, "decorate it with @perdure.workflow"),
        (explode, ["x"], {}, "activity 'explode' is not a workflow"),
        ("typed", [object()], {}, "object has no JSON form"),
        ("typed", ["x" * 3_000_000], {}, "the limit is 2,097,152"),
        (typed, [1], {"timeout": 30}, "timeout must be a timedelta"),
        (typed, [1], {"timeout": -HOUR}, "timeout must be positive"),
        (typed, [1], {"task_queue": "q"}, "there is no option 'task_queue'"),
        (typed, [1], {"if_running": "ignore"}, "must be one of fail, attach, terminate"),
    ],
    ids=range(11),
)
async def test_a_bad_start_names_the_cause_and_starts_nothing(
    local, workflow, args, options, complaint
):
    with pytest.raises(perdure.PerdureError, match=complaint):
        await local.start(workflow, *args, id="refused", **options)
    with pytest.raises(perdure.NotFound):
        await local.client.handle("refused").describe()


@pytest.mark.parametrize(
    ("target", "complaint"),
    [
        ("", "non-empty"),
        ("localhost:7233", "write grpc://localhost:7233"),
        ("mysql://user:secret@127.0.0.1/db", r"cannot connect to mysql://\.\.\.: give a SQLite"),
    ],
)
def test_a_doubtful_target_is_refused(target, complaint):
    with pytest.raises(perdure.DefinitionError, match=complaint):
        perdure.connect(target)


async def test_connecting_fails_clearly(target):
    with pytest.raises(perdure.NotFound, match="nowhere"):
        await perdure.connect(target, namespace="nowhere")


async def test_an_empty_port_is_refused_and_not_taken_for_the_default(monkeypatch):
    monkeypatch.setattr(remote.ServiceClient, "connect", None)  # Nothing may be dialled.
    with pytest.raises(remote.Misconfigured, match="port is missing"):
        await perdure.connect("grpc://127.0.0.1:")


async def test_an_absent_server_is_unavailable():
    address = f"127.0.0.1:{free_port()}"
    with pytest.raises(perdure.Unavailable, match=address):
        await perdure.connect(f"grpc://{address}")


async def test_a_closed_client_says_so(local):
    await local.client.close()
    with pytest.raises(perdure.Unavailable, match="closed"):
        await local.start(wait_for_word)


async def test_clients_and_workers_ride_out_a_server_crash(tmp_path):
    with Server(tmp_path / "perdure.db") as server:
        async with (
            asyncio.timeout(150),  # Past one lost long poll. The traceback shows what was awaited.
            perdure.connect(f"grpc://{server.address}") as client,
            perdure.Worker(client, "q", [wait_for_word]),
        ):
            run = await client.start(wait_for_word, queue="q")
            result = asyncio.create_task(run.result())
            await reaches(run, "workflow_task_completed")
            server.kill()
            await asyncio.gather(run.signal("word", "back"), asyncio.to_thread(server.start))
            assert await result == "back"


def test_importing_perdure_is_cheap_until_the_sdk_is_used():
    program = """
import sys, perdure
from perdure import cli
assert "temporalio" not in sys.modules
assert not hasattr(perdure, "nonsense")
assert perdure.connect and "Worker" in dir(perdure) and "workflow" in perdure.__all__
"""
    subprocess.run([sys.executable, "-c", program], check=True)


async def test_the_failure_of_a_task_group_names_its_cause(local):
    @perdure.workflow
    async def group() -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(explode("bad card"))

    await local.work(group, explode)
    with pytest.raises(perdure.WorkflowFailed, match="'explode' failed: ValueError: bad card"):
        await local.run(group)
