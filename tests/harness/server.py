"""`perdure serve` as a real process."""

import http.client
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

from temporalio.client import Client

START_SECONDS = 60
STOP_SECONDS = 30


class Server:
    """`with Server(database, "--option", "value") as server` starts it, and stops it afterwards.

    The methods block. Call them through `asyncio.to_thread` while other tasks must go on.
    """

    def __init__(self, database, *options, program=(sys.executable, "-m", "perdure")):
        self.program = program
        self.database = str(database)
        self.options = options
        self.port = 0
        self.process = None
        self._directory = tempfile.TemporaryDirectory(prefix="perdure-server-")
        self._log = Path(self._directory.name, "log")

    def __enter__(self):
        try:
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        if self.process:
            self.stop()
        self._directory.cleanup()

    @property
    def address(self):
        return f"127.0.0.1:{self.port}"

    @property
    def log(self):
        """All that it has printed, over every restart."""
        return self._log.read_text()

    def records(self):
        """The log's JSON lines."""
        whole_lines = self.log.split("\n")[:-1]
        return [json.loads(line) for line in whole_lines if line.startswith("{")]

    def tracebacks(self):
        """The signs of a fault of its own: tracebacks logged as errors, or printed raw."""
        mark = "Traceback (most recent call last)"
        logged = [
            "\n".join(map(str, record.values()))
            for record in self.records()
            if record.get("level", "").lower() in ("error", "critical")
        ]
        raw = "\n".join(line for line in self.log.split("\n") if not line.startswith("{"))
        return [text for text in [*logged, raw] if mark in text]

    async def connect(self, **options):
        return await Client.connect(self.address, **options)

    def start(self):
        """Start, on the same port as before if there was one, and wait until it is ready."""
        command = [*self.program, "serve", "--db", self.database]
        command += ["--host", "127.0.0.1", "--port", str(self.port), *self.options]
        # A developer's own settings must not reach the server under test.
        environment = {k: v for k, v in os.environ.items() if not k.startswith("PERDURE_")}
        with self._log.open("ab") as output:
            self.process = subprocess.Popen(command, stdout=output, stderr=output, env=environment)
        deadline = time.monotonic() + START_SECONDS
        while not self._is_ready():
            if self.process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"perdure serve did not become ready:\n{self.log}")
            time.sleep(0.02)

    def stop(self, stop_signal=signal.SIGTERM):
        """Ask it to stop, and return its exit status."""
        self.process.send_signal(stop_signal)
        try:
            return self.process.wait(STOP_SECONDS)
        finally:
            self.kill()

    def kill(self):
        self.process.kill()
        self.process.wait()

    def restart(self):
        """Kill it with SIGKILL, and start it again on the same port and database."""
        self.kill()
        self.start()

    def _is_ready(self):
        if not self.port:
            listening = [r for r in self.records() if r.get("event") == "listening"]
            if not listening:
                return False
            self.port = int(listening[0]["address"].rpartition(":")[2])
        with closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=5)) as connection:
            try:
                connection.request("GET", "/api/ready")
                return connection.getresponse().status == 200
            except OSError:
                return False
