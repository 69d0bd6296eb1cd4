import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

import perdure
from tests.sdk.conftest import MOMENT

add = perdure.Update[int, int]("add")
total = perdure.Query[int]("total")


@perdure.workflow
async def counter(start: int) -> int:
    values = [start]
    perdure.on_update(add, lambda value: values.append(value) or sum(values))
    perdure.on_query(total, lambda: sum(values))
    await perdure.wait_for_signal("end")
    return sum(values)


def test_every_call_has_a_blocking_form(target, queue):
    with perdure.connect_blocking(target) as client, client.worker(queue, [counter]):
        run = client.start(counter, 1, queue=queue)
        assert (run.update(add, 2), run.query(total), run.describe().status) == (3, 3, "running")
        with pytest.raises(TimeoutError):
            run.result(timeout=MOMENT)
        client.handle(run.id, counter).signal("end")
        assert run.result() == 3
        assert "WORKFLOW_EXECUTION_COMPLETED" in run.history()
        assert (
            client.signal_with_start(counter, 5, queue=queue, id=queue, signal="end").result() == 5
        )

        cancelled, terminated = (client.start(counter, 0, queue=queue) for _ in range(2))
        cancelled.cancel()
        terminated.terminate()
        with pytest.raises(perdure.WorkflowCancelled):
            cancelled.result()
        with pytest.raises(perdure.WorkflowTerminated):
            terminated.result()
    with pytest.raises(perdure.Unavailable, match="closed"):
        run.describe()


def test_threads_share_one_client(tmp_path):
    def request(number):
        run = client.start(counter, number, queue="q")
        run.signal("end")
        return run.result()

    client = perdure.connect_blocking(tmp_path / "perdure.db")
    with client, client.worker("q", [counter]), ThreadPoolExecutor(8) as threads:
        assert list(threads.map(request, range(40))) == list(range(40))


def test_a_failure_to_connect_reaches_the_caller(tmp_path):
    (tmp_path / "notes.txt").write_text("This is no database, and it is long enough to show that.")
    with pytest.raises(perdure.UnusableDatabase):
        perdure.connect_blocking(tmp_path / "notes.txt").start("any", queue="q")


def test_a_client_made_before_a_fork_works_after_it_and_needs_no_closing(tmp_path):
    program = """
import os, perdure
client = perdure.connect_blocking("perdure.db")
if os.fork() == 0:
    client.start("job", id="from the child", queue="q")
    raise SystemExit
os.wait()
print(client.handle("from the child").describe().status, flush=True)
if os.fork() == 0:
    try:
        client.start("job", queue="q")
    except perdure.PerdureError as error:
        print(error, flush=True)
    os._exit(0)
os.wait()
"""
    done = subprocess.run(
        [sys.executable, "-c", program], cwd=tmp_path, capture_output=True, text=True, timeout=120
    )
    assert done.returncode == 0, done.stderr
    assert "Traceback" not in done.stderr
    assert done.stdout.startswith("running\nthis client was used before the process forked")


def test_a_thread_that_outlives_the_main_one_can_still_call(tmp_path):
    program = """
import threading, perdure
client = perdure.connect_blocking("perdure.db")
run = client.start("job", queue="q")
def late():
    threading.main_thread().join()
    print(run.describe().status)
threading.Thread(target=late).start()
"""
    done = subprocess.run(
        [sys.executable, "-c", program], cwd=tmp_path, capture_output=True, text=True, timeout=120
    )
    assert done.stdout == "running\n", done.stderr


def test_no_method_of_the_async_client_is_left_out(tmp_path):
    def methods(part):
        return {name for name in dir(part) if not name.startswith("_")}

    def parts(client):
        named = client.schedules, client.queues, client.batches, client.namespaces
        handles = client.schedules.handle("s"), client.handle("w").activity("a")
        return [methods(part) for part in (*named, client.deployments, *handles)]

    async def of_async(client):
        return parts(client)

    with perdure.connect_blocking(tmp_path / "perdure.db") as client:
        assert parts(client) == client.call(of_async)
