"""`make demo` is the first thing that a newcomer sees."""

import os
import pty
import re
import subprocess
import sys
import urllib.request
from pathlib import Path

import psutil
import pytest

DEMO = Path(__file__).parents[1] / "examples" / "approval" / "demo.py"


@pytest.fixture
def demo(tmp_path):
    """The running demo, with `tmp_path` as both its working and its temporary directory."""
    with subprocess.Popen(
        [sys.executable, "-B", DEMO],
        cwd=tmp_path,
        env={**os.environ, "TMPDIR": str(tmp_path), "TERM": "dumb"},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    ) as process:
        yield process
        process.terminate()


def follow(demo, until=None):
    """Read the demo's output, and return it with every child process seen on the way."""
    process, output, children = psutil.Process(demo.pid), "", set()
    for line in demo.stdout:
        output += line
        children.update(process.children())
        if until and until in line:
            break
    return output, children


def test_it_survives_both_kills_and_leaves_nothing_behind(demo, tmp_path):
    output, children = follow(demo)

    assert demo.wait() == 0, output
    assert "6 steps ran: none lost, none repeated." in output
    assert output.count("kill -9") == 2
    assert len(children) == 4
    assert not [child for child in children if child.is_running()]
    assert not list(tmp_path.iterdir())


def test_on_a_terminal_it_offers_the_console(tmp_path):
    script = (
        "import asyncio, stage\n"
        "with stage.Stage() as s: asyncio.run(s.start_server()); s.offer_console()"
    )
    ours, theirs = pty.openpty()
    with (
        open(ours, errors="replace") as terminal,
        subprocess.Popen(
            [sys.executable, "-B", "-c", script],
            cwd=DEMO.parent,
            env={**os.environ, "TMPDIR": str(tmp_path), "TERM": "dumb"},
            stdin=theirs,
            stdout=theirs,
        ) as process,
    ):
        os.close(theirs)
        try:
            url = next(found[0] for line in terminal if (found := re.search(r"http://\S+", line)))
            os.write(ours, b"\n")
            next(line for line in terminal if "It is open" in line)
            with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url) as page:
                assert b"<h1>Workflows</h1>" in page.read()
        finally:
            os.write(ours, b"\n\n")
    assert process.returncode == 0
    assert not list(tmp_path.iterdir())


def test_stopping_it_early_leaves_nothing_behind(demo, tmp_path):
    output, children = follow(demo, until="worker 1")
    demo.terminate()

    assert demo.wait() == 130, output
    assert "Traceback" not in demo.stdout.read()
    assert len(children) == 2
    assert not [child for child in children if child.is_running()]
    assert not list(tmp_path.iterdir())
