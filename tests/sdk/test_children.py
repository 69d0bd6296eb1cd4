import asyncio

import pytest

import perdure
from tests.harness import eventually
from tests.sdk.conftest import MOMENT, reaches


@perdure.workflow
async def square(number: int) -> int:
    if number < 0:
        raise ValueError("negative")
    return number * number


@perdure.workflow
async def listener() -> str:
    return f"{await perdure.wait_for_signal('word', str)} from {perdure.workflow_info().parent_id}"


async def test_calling_a_workflow_runs_it_as_a_child(app):
    @perdure.workflow
    async def parent() -> list[int]:
        return await asyncio.gather(square(2), square(number=3))

    await app.work(parent, square)
    assert await app.run(parent) == [4, 9]


async def test_a_parent_signals_its_child_and_learns_of_absent_workflows(app):
    @perdure.workflow
    async def parent(child_id: str) -> list[str]:
        child = await perdure.start_child(listener, id=child_id)
        log = []
        try:
            await perdure.start_child(listener, id=child_id)
        except perdure.AlreadyExists:
            log.append("taken")
        try:
            await perdure.external("nobody").signal("word", "lost")
        except perdure.NotFound as error:
            log.append(str(error))
        await child.signal("word", "hello")
        return [*log, await child.result()]

    await app.work(parent, listener)
    assert await app.run(parent, f"{app.queue}-child", id=app.queue) == [
        "taken",
        "workflow 'nobody' is not running",
        f"hello from {app.queue}",
    ]


async def test_each_way_for_a_child_to_end_has_its_exception(app):
    @perdure.workflow
    async def parent(doomed_id: str) -> list[str]:
        cancelled = await perdure.start_child(listener)
        await perdure.external(cancelled.id).cancel()
        late = await perdure.start_child(listener, timeout=MOMENT)
        doomed = await perdure.start_child(listener, id=doomed_id)
        outcomes = await asyncio.gather(
            square(-1), cancelled.result(), late.result(), doomed.result(), return_exceptions=True
        )
        return [outcomes[0].type, *(type(each).__name__ for each in outcomes)]

    await app.work(parent, square, listener)
    run = await app.start(parent, f"{app.queue}-doomed")
    await reaches(run, "child_workflow_execution_started", 4)
    await app.client.handle(f"{app.queue}-doomed").terminate()
    assert await run.result() == [
        "ValueError",
        "WorkflowFailed",
        "WorkflowCancelled",
        "WorkflowTimedOut",
        "WorkflowTerminated",
    ]


async def test_cancelling_a_parent_lets_the_child_clean_up_first(app):
    log = []

    @perdure.activity
    async def note(text: str) -> None:
        log.append(text)

    @perdure.workflow
    async def nested(depth: int) -> None:
        try:
            await (nested(depth - 1) if depth else asyncio.gather(note("in"), asyncio.sleep(3600)))
        finally:
            await note(f"out of {depth}")

    await app.work(nested, note)
    run = await app.start(nested, 2)
    await eventually(lambda: log)
    await run.cancel()
    with pytest.raises(perdure.WorkflowCancelled):
        await run.result()
    assert log == ["in", "out of 0", "out of 1", "out of 2"]


async def test_a_child_that_outlives_its_parent_is_cancelled_unless_abandoned(app):
    @perdure.workflow
    async def parent() -> list[str]:
        default = await perdure.start_child(listener)
        abandoned = await perdure.start_child(listener, on_parent_close="abandon")
        return [default.id, abandoned.id]

    await app.work(parent, listener)
    default, abandoned = map(app.client.handle, await app.run(parent))
    with pytest.raises(perdure.WorkflowCancelled):
        await default.result()
    await abandoned.signal("word", "alive")
    assert (await abandoned.result()).startswith("alive")
