import asyncio

import perdure
from perdure.sdk.polling import FIRST_LOOPS
from perdure.sdk.worker import EMBEDDED_POLLS
from tests.harness import eventually


@perdure.workflow
async def echo(number: int) -> int:
    return number


async def test_a_worker_opens_few_polls_until_its_queue_is_busy(tmp_path):
    async with (
        perdure.connect(str(tmp_path / "perdure.db")) as client,
        perdure.Worker(client, "q", [echo]),
    ):
        sightings = client.connection.service.node.roster.sightings

        def open_polls():
            return sum(each.open_polls for each in sightings.values())

        await eventually(open_polls)
        assert open_polls() <= FIRST_LOOPS

        numbers = list(range(2 * EMBEDDED_POLLS))
        runs = await asyncio.gather(*(client.start(echo, n, queue="q") for n in numbers))
        assert [await run.result() for run in runs] == numbers
        await eventually(lambda: open_polls() == EMBEDDED_POLLS)
