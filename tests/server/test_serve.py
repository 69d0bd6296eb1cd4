"""`perdure serve` as an operator meets it."""

import asyncio
import http.client
import json
import os
import signal
import subprocess
import sys
from contextlib import closing

import pytest
from temporalio.api.workflowservice.v1 import PollActivityTaskQueueRequest

from tests.harness import Server


def get(server, path, **headers):
    with closing(http.client.HTTPConnection("127.0.0.1", server.port, timeout=30)) as connection:
        connection.request("GET", path, headers=headers)
        response = connection.getresponse()
        return response.status, response.read()


def perdure(*args, cwd=None, **variables):
    command = [sys.executable, "-m", "perdure", *args]
    return subprocess.run(
        command, capture_output=True, text=True, timeout=60, cwd=cwd, env=os.environ | variables
    )


def test_health_and_readiness(server):
    assert get(server, "/api/health")[0] == 200
    status, body = get(server, "/api/ready")
    assert (status, json.loads(body)["status"]) == (200, "ready")


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "localhost:7233"}, 200),
        ({"Host": "[::1]:7233"}, 200),
        ({"Host": "localhost:7233", "Origin": "http://localhost:7233"}, 200),
        ({"Host": "rebound.example"}, 403),
        ({"Host": "127.0.0.1.rebound.example"}, 403),
        ({"Host": "localhost:7233", "Origin": "http://localhost:3000"}, 403),
        ({"Origin": "null"}, 403),
    ],
)
def test_web_pages_are_kept_out(sqlite_server, headers, status):
    assert get(sqlite_server, "/api/ready", **headers)[0] == status


@pytest.mark.parametrize("stop_signal", [signal.SIGINT, signal.SIGTERM])
async def test_signal_answers_open_polls_and_stops_cleanly(tmp_path, stop_signal):
    with Server(tmp_path / "perdure.db") as server:
        client = await server.connect()
        request = PollActivityTaskQueueRequest(namespace="default", task_queue={"name": "q"})
        poll = asyncio.create_task(client.workflow_service.poll_activity_task_queue(request))
        await asyncio.sleep(1)
        assert await asyncio.to_thread(server.stop, stop_signal) == 0
        assert not (await poll).task_token
        assert [json.loads(line)["event"] for line in server.log.splitlines()] == [
            "listening",
            "stopping",
            "stopped",
        ]
    assert [path.name for path in tmp_path.iterdir()] == ["perdure.db"]


def test_taken_port_is_one_clear_line(sqlite_server, tmp_path):
    done = perdure("serve", cwd=tmp_path, PERDURE_PORT=str(sqlite_server.port))
    assert done.returncode == 1
    [line] = done.stderr.splitlines()
    assert f"cannot listen on {sqlite_server.address}" in line


def test_help_imports_no_engine():
    done = perdure("serve", "--help", PYTHONPROFILEIMPORTTIME="1")
    assert "PERDURE_PORT" in done.stdout
    assert "temporalio" not in done.stderr
