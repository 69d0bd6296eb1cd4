"""A worker that outlives a database's loss of its last commits, as in a careless failover."""

import shutil
from datetime import timedelta

import pytest

import perdure
from tests.sdk.conftest import reaches


@perdure.workflow
async def listen() -> list[str]:
    return [await perdure.wait_for_signal("say", str) for _ in range(2)]


async def say_first(client, word):
    run = client.handle("ear")
    await run.signal("say", word)
    worker = perdure.Worker(client, "q", [listen], grace=timedelta(0))
    await worker.start()
    await reaches(run, "workflow_task_completed")
    return worker


@pytest.mark.parametrize("standby_went_on", [False, True])
async def test_a_worker_drops_a_run_that_it_holds_from_the_lost_commits(tmp_path, standby_went_on):
    """If the standby went on, its history has the very event IDs that the worker expects."""
    async with perdure.connect(tmp_path / "primary.db") as client:
        await client.start(listen, id="ear", queue="q")
    shutil.copy(tmp_path / "primary.db", tmp_path / "standby.db")

    async with (
        perdure.connect(tmp_path / "primary.db") as client,
        perdure.connect(tmp_path / "standby.db") as standby,
    ):
        survivor, run = await say_first(client, "lost"), standby.handle("ear")
        if standby_went_on:
            await (await say_first(standby, "kept")).stop()
        else:
            await run.signal("say", "kept")
        await run.signal("say", "too")

        primary, client.connection.service = client.connection.service, standby.connection.service
        await primary.close()
        result = await run.result()
        await survivor.stop()

    assert result == ["kept", "too"]
