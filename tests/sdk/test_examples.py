import asyncio
import os
import signal
import subprocess
import sys
from collections import Counter
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
from temporalio.client import WorkflowHistory

import perdure
from tests.harness import eventually, free_port

EXAMPLES = Path(__file__).parents[2] / "examples"
ORDERS = 40


def test_the_quickstart_prints_its_receipt(tmp_path):
    output = subprocess.check_output(
        [sys.executable, EXAMPLES / "quickstart.py"], cwd=tmp_path, text=True, timeout=120
    )
    assert output == "receipt for order-17\n"


@contextmanager
def uvicorn(directory, port):
    """Four processes and their parent, all killed with SIGKILL when the block ends."""
    command = [sys.executable, "-B", "-m", "uvicorn", "app:app", "--app-dir", EXAMPLES / "orders"]
    command += ["--workers", "4", "--host", "127.0.0.1", "--port", str(port)]
    command += ["--timeout-worker-healthcheck", "120"]
    log = directory / f"uvicorn-{port}.log"
    with log.open("w") as output:
        process = subprocess.Popen(
            command, cwd=directory, stdout=output, stderr=output, start_new_session=True
        )
    try:
        yield lambda: log.read_text().count("Application startup complete") == 4
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
    assert "Traceback" not in log.read_text(), log.read_text()


async def recorded_steps(client):
    """The idempotency keys of the activities whose results are in history."""
    keys = set()
    for number in range(ORDERS):
        run = client.handle(f"order-{number}")
        run_id = (await run.describe()).run_id
        events = WorkflowHistory.from_json(run.id, await run.history()).events
        for event in events:
            if scheduled := event.activity_task_completed_event_attributes.scheduled_event_id:
                step = events[scheduled - 1].activity_task_scheduled_event_attributes
                keys.add(f"{run_id}/{step.activity_id}")
    return keys


async def test_orders_survive_the_killing_of_every_web_process(tmp_path):
    ledger = tmp_path / "ledger.txt"
    ledger.touch()

    def executions():
        return Counter(line.split()[0] for line in ledger.read_text().splitlines())

    async def place(number):
        order = {"item": f"item {number}", "price": "9.90"}
        (await http.put(f"{url}/{number}", json=order)).raise_for_status()

    async with httpx.AsyncClient(timeout=60, trust_env=False) as http:
        url = f"http://127.0.0.1:{(port := free_port())}/orders"
        with uvicorn(tmp_path, port) as ready:
            await eventually(ready, 120)
            await asyncio.gather(*map(place, range(ORDERS // 2)))
            await eventually(lambda: "charge" in ledger.read_text())
            await asyncio.gather(*map(place, range(ORDERS // 2, ORDERS)))

        async with perdure.connect(tmp_path / "orders.db") as client:
            recorded = await recorded_steps(client)
        assert 0 < len(recorded) < 3 * ORDERS
        before = executions()

        url = f"http://127.0.0.1:{(port := free_port())}/orders"
        with uvicorn(tmp_path, port) as ready:
            await eventually(ready, 120)
            await place(0)
            for number in range(ORDERS):

                async def outcome(number=number):
                    return (await http.get(f"{url}/{number}")).json()["outcome"]

                assert await eventually(outcome, 120) == f"item {number} is on its way"
            assert (await http.get(f"{url}/{ORDERS}")).status_code == 404

    after = executions()
    assert len(after) == 3 * ORDERS
    assert {key: after[key] for key in recorded} == dict.fromkeys(recorded, 1)
    assert all(after[key] - before[key] == 1 for key in after.keys() - recorded)


def first_program(page, directory, name):
    text = (EXAMPLES.parent / "docs" / page).read_text()
    (directory / name).write_text(text.split("```python\n")[1].split("```")[0])
    return name


def test_the_guides_first_program_runs(tmp_path):
    command = [sys.executable, first_program("workflows.md", tmp_path, "guide.py")]
    output = subprocess.check_output(command, cwd=tmp_path, text=True, timeout=120)
    assert output == "published in the slot for A-17\n"


def test_the_testing_guides_first_test_passes_in_a_project_of_its_own(tmp_path):
    command = [sys.executable, "-m", "pytest", first_program("testing.md", tmp_path, "test_it.py")]
    assert "1 passed" in subprocess.check_output(command, cwd=tmp_path, text=True, timeout=120)
