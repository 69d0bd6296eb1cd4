"""`perdure worker`, as a process."""

import asyncio
import signal
import subprocess
import sys
from contextlib import contextmanager

import httpx
import pytest

import perdure
from perdure.cli.worker import as_grpc
from tests.harness import eventually, free_port
from tests.harness.process import clean_environment
from tests.harness.proxy import Proxy

MODULE = """
import pathlib, time
from datetime import timedelta
import perdure

@perdure.activity(heartbeat_timeout=timedelta(seconds=2))
def hold() -> int:
    pathlib.Path("started").touch()
    while not pathlib.Path("released").exists():
        time.sleep(0.01)
    return perdure.activity_info().attempt

@perdure.workflow
async def job() -> int:
    return await hold()
"""


@pytest.fixture
def project(tmp_path):
    (tmp_path / "shop").mkdir()
    (tmp_path / "shop" / "jobs.py").write_text(MODULE)
    (tmp_path / "empty.py").touch()
    return tmp_path


@contextmanager
def worker(project, *arguments, **variables):
    # -P, because the installed command does not have the current directory on its path either.
    command = [sys.executable, "-P", "-m", "perdure", "worker", *arguments]
    environment = clean_environment() | variables
    with subprocess.Popen(
        command, cwd=project, env=environment, stderr=subprocess.PIPE, text=True
    ) as process:
        try:
            yield process
        finally:
            process.kill()


async def until_logged(process, event):
    while f'"{event}"' not in (line := await asyncio.to_thread(process.stderr.readline)):
        assert line, f"the worker ended before it logged {event}"
    return line


async def test_sigterm_lets_a_running_activity_finish(project, sqlite_server, queue):
    address = sqlite_server.address
    async with perdure.connect(f"grpc://{address}") as client:
        run, port = await client.start("job", queue=queue), free_port()
        options = "--queue", queue, "--address", address, "--metrics-port", str(port)
        with worker(project, "shop.jobs", *options) as process:
            await eventually((project / "started").exists, 60)
            scraped = httpx.get(f"http://127.0.0.1:{port}/metrics", verify=False, trust_env=False)
            assert f'running_activities{{namespace="default",queue="{queue}"}} 1.0' in scraped.text
            process.terminate()
            await until_logged(process, "stopping")
            (project / "released").touch()
            assert await asyncio.to_thread(process.wait) == 0
        about = await run.describe()
        assert (about.status, about.activities) == ("running", ())


@pytest.mark.parametrize("ending", ["interrupted twice", "killed"])
async def test_the_next_worker_takes_over(project, ending):
    async with perdure.connect(project / "perdure.db") as client:
        run = await client.start("job", queue="q")
        with worker(project, "shop/jobs.py", PERDURE_QUEUE="q", PERDURE_GRACE="600") as process:
            await eventually((project / "started").exists, 60)
            if ending != "killed":
                process.send_signal(signal.SIGINT)
                await until_logged(process, "stopping")
                process.send_signal(signal.SIGINT)
                assert await asyncio.to_thread(process.wait) == 0
        (project / "released").touch()
        with worker(project, "shop.jobs", "--queue", "q", "--db", "perdure.db"):
            assert await run.result() == (2 if ending == "killed" else 1)


@pytest.mark.parametrize("ending", ["works", "refused", "stopped"])
async def test_it_waits_for_a_server_that_starts_later(project, sqlite_server, queue, ending):
    async with Proxy(sqlite_server.port) as link:
        link.refusing = True
        address = f"127.0.0.1:{link.port}"
        namespace = "nowhere" if ending == "refused" else "default"
        options = "--queue", queue, "--address", address, "--namespace", namespace
        with worker(project, "shop.jobs", *options) as process:
            assert address in await until_logged(process, "waiting_for_server")
            if ending == "stopped":
                process.terminate()
                assert await asyncio.to_thread(process.wait) == 0
                return
            link.refusing = False
            if ending == "works":
                await until_logged(process, "working")
            else:
                assert await asyncio.to_thread(process.wait) == 1
                assert "nowhere" in process.stderr.read()


@pytest.mark.parametrize(
    ("address", "has_tls", "target"),
    [
        ("flows:7233", False, "grpc://flows:7233"),
        ("flows:7233", True, "grpcs://flows:7233"),
        ("http://flows:7233/", False, "grpc://flows:7233"),
        ("https://flows:7233", False, "grpcs://flows:7233"),
        ("grpcs://flows:7233", False, "grpcs://flows:7233"),
    ],
)
def test_it_takes_the_addresses_that_other_commands_take(address, has_tls, target):
    assert as_grpc(address, has_tls=has_tls) == target


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["shop.nothing"], "there is no module 'shop.nothing'"),
        (["empty"], "empty holds no @perdure.workflow"),
        (["shop.jobs", "--db", "a.db", "--address", "127.0.0.1:1"], "not both"),
        (["shop.jobs", "--db", ""], "--db is empty"),
        (["shop.jobs", "--address", "127.0.0.1 :1"], "invalid target URL"),
    ],
    ids=["absent", "empty", "two targets", "unset variable", "malformed address"],
)
def test_a_mistake_gets_one_line_and_creates_no_database(project, arguments, complaint):
    with worker(project, *arguments, "--queue", "q") as process:
        [line] = process.stderr.readlines()
        assert complaint in line
        assert process.wait() == 1
    assert not list(project.glob("*.db"))
