"""`perdure console`, and the address that `perdure serve` prints."""

import json
import subprocess
import sys
import urllib.request

import pytest

import perdure


@pytest.mark.parametrize("target", ["--db", "--address"])
async def test_console_serves_until_it_is_stopped(sqlite_server, target):
    [printed] = [each["console"] for each in sqlite_server.records() if "console" in each]
    assert printed == f"http://{sqlite_server.address}/waterline/"
    async with perdure.connect(f"grpc://{sqlite_server.address}") as client:
        await client.start("order", id=f"seen{target}", queue="unserved")
    where = sqlite_server.database if target == "--db" else sqlite_server.address
    command = [sys.executable, "-m", "perdure", "console", target, where, "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE) as process:
        try:
            root = json.loads(process.stderr.readline())["console"]
            direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            with direct.open(f"{root}workflows?id=seen") as reply:
                assert f"seen{target}".encode() in reply.read()
        finally:
            process.terminate()
    assert process.returncode == 0
