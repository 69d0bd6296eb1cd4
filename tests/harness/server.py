"""`perdure serve` as a real process."""

import http.client
import json
import signal
import tempfile
from contextlib import closing
from pathlib import Path

from temporalio.client import Client

from tests.harness.process import PERDURE, Process

STOP_SECONDS = 30


class Server(Process):
    """`with Server(database, "--option", "value") as server` starts it, and stops it afterwards."""

    def __init__(self, database, *options, program=PERDURE):
        self._directory = tempfile.TemporaryDirectory(prefix="perdure-server-")
        super().__init__(Path(self._directory.name, "log"), cwd=None)
        self.program = program
        self.database = str(database)
        self.options = options
        self.port = 0

    def __exit__(self, *_):
        if self.process:
            self.stop()
        self._directory.cleanup()

    @property
    def address(self):
        return f"127.0.0.1:{self.port}"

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
        place = "--db", self.database, "--host", "127.0.0.1", "--port", str(self.port)
        self.command = [*self.program, "serve", *place, *self.options]
        super().start()

    def stop(self, stop_signal=signal.SIGTERM):
        """Ask it to stop, and return its exit status."""
        self.process.send_signal(stop_signal)
        try:
            return self.process.wait(STOP_SECONDS)
        finally:
            self.kill()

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
