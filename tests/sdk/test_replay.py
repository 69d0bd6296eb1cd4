"""Code that runs again over its history: unchanged, changed safely, and changed carelessly."""

import asyncio
import logging
from dataclasses import dataclass

import pytest
from temporalio.api.workflowservice import v1 as rpc

import perdure
from perdure.testing import replay
from tests.harness import eventually
from tests.sdk.conftest import events, problem_of, reaches


@perdure.activity
async def reserve(what: str) -> str:
    return f"reserved {what}"


@perdure.activity
async def charge(what: str) -> str:
    return f"charged {what}"


@perdure.workflow(name="order")
async def original() -> str:
    done = await reserve("lamp")
    await perdure.wait_for_signal("go")
    return done


async def parked(app):
    """A run of the original code that waits for its signal, and has no worker."""
    worker = await app.work(original, reserve)
    run = await app.start(original)
    await reaches(run, "workflow_task_completed", 2)
    await worker.stop()
    return run


async def test_time_chance_and_uuids_repeat_in_replay_and_differ_between_runs(app):
    @perdure.workflow
    async def draw() -> list[str]:
        drawn = [f"{perdure.now()} {perdure.random().random()} {perdure.uuid()}"]
        drawn.append(await reserve(drawn[0]))
        return [*drawn, str(perdure.uuid())]

    await app.work(draw, reserve)
    first, second = await asyncio.gather(app.run(draw), app.run(draw))
    assert first[1] == f"reserved {first[0]}"
    assert first[2] not in first[0]
    assert set(first[0].split()[2:]).isdisjoint(second[0].split())


async def test_mutating_an_argument_or_a_result_changes_nothing_elsewhere(app):
    @perdure.activity
    async def append(values: list[int]) -> list[int]:
        values.append(2)
        return values

    @perdure.workflow
    async def share() -> list[list[int]]:
        mine = [1]
        theirs = await append(mine)
        theirs.append(3)
        await append(theirs)
        return [mine, theirs]

    await app.work(share, append)
    assert await app.run(share) == [[1], [1, 2, 3]]


async def test_a_log_line_appears_once(app, caplog):
    own = logging.getLogger("shop")
    own.addFilter(perdure.quiet_in_replay)

    @perdure.workflow
    async def chatty() -> None:
        try:
            for step in range(3):
                perdure.logger.warning("step %d", step)
                await reserve("x")
        finally:
            own.warning("done")

    await app.work(chatty, reserve)
    await app.run(chatty, id=app.queue)
    lines = [(each.getMessage(), each.workflow_id) for each in caplog.records]
    assert lines == [(line, app.queue) for line in ("step 0", "step 1", "step 2", "done")]


async def test_changed_code_waits_for_a_fix_and_names_both_steps(app):
    @perdure.workflow(name="order")
    async def careless() -> str:
        return await charge("lamp")

    run = await parked(app)
    worker = await app.work(careless, charge)
    await run.signal("go")
    problem = await problem_of(run)
    assert "history expects activity 'reserve'" in problem
    assert "the code's next step is activity 'charge'" in problem
    assert (await run.describe()).status == "running"
    await worker.stop()
    await app.work(original)
    assert await run.result() == "reserved lamp"


async def test_a_patch_keeps_old_runs_on_the_old_path(app):
    @perdure.workflow(name="order")
    async def careful() -> str:
        done = await (charge if perdure.patched("charge first") else reserve)("lamp")
        await perdure.wait_for_signal("go")
        return f"{done}, {perdure.patched('charge first')}, {perdure.patched('later')}"

    @perdure.workflow(name="order")
    async def tidied() -> str:
        await charge("lamp")
        await perdure.wait_for_signal("go")
        return "done"

    old = await parked(app)
    await app.work(careful, charge)
    new = await app.start(careful)
    await reaches(new, "workflow_task_completed", 2)
    await asyncio.gather(old.signal("go"), new.signal("go"))
    assert await old.result() == "reserved lamp, False, True"
    assert await new.result() == "charged lamp, True, True"
    replay(await old.history(), [careful])
    replay(await new.history(), [tidied])


async def test_a_history_of_many_pages_replays(app):
    fired = []

    @perdure.workflow
    async def hoard() -> int:
        fired.extend(await asyncio.gather(*(asyncio.sleep(0.001) for _ in range(700))))
        return await perdure.wait_for_signal("go", int)

    worker = await app.work(hoard)
    run = await app.start(hoard)
    await eventually(lambda: fired)  # Exporting such a history again and again would be slow.
    await worker.stop()
    await app.work(hoard)
    await run.signal("go", 7)
    assert await run.result() == 7


async def test_a_small_cache_evicts_runs_without_harm(app):
    @perdure.workflow
    async def steps(name: str) -> list[str]:
        return [await reserve(f"{name}{step}") for step in range(3)]

    await app.work(steps, reserve, max_cached_runs=min(app.cached, 2))
    runs = [await app.start(steps, name) for name in "abcdefgh"]
    for name, run in zip("abcdefgh", runs, strict=True):
        assert await run.result() == [f"reserved {name}{step}" for step in range(3)]
        assert "workflow_task_failed" not in await events(run)


async def nothing():
    await asyncio.Event().wait()


async def two_steps():
    await asyncio.gather(reserve("lamp"), charge("lamp"))


async def raises():
    raise KeyError("oops")


@pytest.mark.parametrize(
    ("code", "complaint"),
    [
        (nothing, "expects activity 'reserve', but the code's next step is to wait"),
        (lambda: asyncio.sleep(1), "expects activity 'reserve', but .* is a timer"),
        (two_steps, "expects no further step, but .* is activity 'charge'"),
        (raises, "expects activity 'reserve', but .* is failing with .*oops"),
        (lambda: reserve("desk"), r'with \("lamp"\), but the code passed \("desk"\)'),
    ],
    ids=["fewer", "other", "more", "exception", "arguments"],
)
async def test_each_kind_of_change_is_described(local, code, complaint):
    @perdure.workflow(name="order")
    async def changed() -> None:
        await code()

    history = await (await parked(local)).history()
    with pytest.raises(perdure.HistoryMismatch, match=complaint):
        replay(history, [changed])


async def test_new_defaults_and_declared_differences_in_arguments_are_no_mismatch(local):
    @dataclass
    class Before:
        name: str

    @dataclass
    class After:
        name: str
        colour: str = "red"

    @perdure.activity(name="ship")
    async def ship_before(item: Before) -> None: ...

    @perdure.activity(name="ship")
    async def ship_after(item: After, express: bool = False) -> None: ...

    @perdure.workflow(name="order")
    async def before() -> None:
        await ship_before(Before("lamp"))
        await reserve("old wording")

    @perdure.workflow(name="order")
    async def after() -> None:
        await ship_after(After("lamp"), express=False)
        await reserve.options(match_arguments=False)("new wording")

    worker = await local.work(before, ship_before, reserve)
    run = await local.start(before)
    await run.result()
    await worker.stop()
    await local.work(after)
    with pytest.raises(perdure.QueryFailed, match="no handler"):  # The query replays all of it.
        await run.query("anything")


async def test_a_workflow_that_the_worker_lacks_waits_for_one_that_has_it(local):
    @perdure.workflow
    async def unrelated() -> None: ...

    worker = await local.work(unrelated)
    run = await local.start(original)
    assert "was not given workflow 'order'" in await problem_of(run)
    await worker.stop()
    await local.work(original, reserve)
    await run.signal("go")
    assert await run.result() == "reserved lamp"


async def test_commands_that_the_engine_refuses_show_as_the_problem(app):
    @perdure.workflow
    async def verbose() -> None:
        await perdure.start_child(original, id="x" * 2000)

    await app.work(verbose)
    assert "1000" in (await problem_of(await app.start(verbose))).replace(",", "")


async def test_a_turn_whose_commands_were_lost_is_taken_again_from_history(local):
    engine, completions = local.client.connection.service, []

    class Forgetful:
        close = engine.close

        async def call(self, request, reply, **options):
            if isinstance(request, rpc.RespondWorkflowTaskCompletedRequest):
                completions.append(request)
                if len(completions) == 2:
                    void = rpc.RespondWorkflowTaskFailedRequest(
                        namespace=request.namespace, task_token=request.task_token
                    )
                    await engine.call(void, rpc.RespondWorkflowTaskFailedResponse)
                    raise perdure.NotFound("the write that made this task was lost")
            return await engine.call(request, reply, **options)

    @perdure.workflow
    async def order() -> list[str]:
        return [await reserve("lamp"), await charge("lamp")]

    local.client.connection.service = Forgetful()
    await local.work(order, reserve, charge, max_activities=2)
    run = await local.start(order)
    assert await run.result() == ["reserved lamp", "charged lamp"]
    history = await events(run)
    assert history.count("activity_task_scheduled") == 2
    assert history.count("workflow_task_failed") == 1


async def test_a_turn_too_large_for_a_server_shows_as_the_problem(sqlite_server, queue):
    @perdure.activity
    async def store(text: str) -> None: ...

    @perdure.workflow
    async def upload() -> None:
        await asyncio.gather(*(store("x" * 1_000_000) for _ in range(5)))

    async with (
        perdure.connect(f"grpc://{sqlite_server.address}") as client,
        perdure.Worker(client, queue, [upload]),
    ):
        run = await client.start(upload, queue=queue)
        assert "too large for a server" in await problem_of(run)
        await run.terminate()
