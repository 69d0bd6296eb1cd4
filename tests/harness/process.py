"""A child process with a log, which is what every server and worker under test is."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

ROOT = Path(__file__).parents[2]
PERDURE = (sys.executable, "-m", "perdure")
START_SECONDS = 60


def clean_environment():
    """A developer's own settings must not reach what is under test."""
    return {name: value for name, value in os.environ.items() if not name.startswith("PERDURE_")}


def run_perdure(*arguments):
    """Run a command to its end, which must be a success."""
    command = [*PERDURE, *map(str, arguments)]
    done = subprocess.run(
        command, env=clean_environment(), capture_output=True, text=True, timeout=300
    )
    assert done.returncode == 0, f"perdure {arguments[0]} failed:\n{done.stdout}{done.stderr}"


class Started:
    """What runs for the length of a `with` block, and is cleared away even if it fails to start."""

    def __enter__(self):
        try:
            self._initialise()
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def _initialise(self):
        """Before the first start."""


class Process(Started):
    """The methods block. Call them through `asyncio.to_thread` while other tasks must go on."""

    process = None

    def __init__(self, log_file, command=(), cwd=ROOT):
        self.log_file = log_file
        self.command = command
        self._cwd = cwd

    def __exit__(self, *_):
        self.kill()

    @property
    def log(self):
        """All that it has printed, over every restart."""
        return self.log_file.read_text()

    def start(self):
        with self.log_file.open("ab") as output:
            self.process = subprocess.Popen(
                self.command, cwd=self._cwd, env=clean_environment(), stdout=output, stderr=output
            )
        deadline = time.monotonic() + START_SECONDS
        while not self._is_ready():
            if self.process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"{self.command} did not become ready:\n{self.log}")
            time.sleep(0.02)

    def kill(self):
        if self.process:
            self.process.kill()
            self.process.wait()

    def pause(self):
        """It keeps its connections open, and answers nothing."""
        self.process.send_signal(signal.SIGSTOP)

    def resume(self):
        self.process.send_signal(signal.SIGCONT)

    def _is_ready(self):
        return True
