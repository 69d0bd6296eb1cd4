"""The demo's stagehand: starts and kills real processes, narrates, and clears up."""

import asyncio
import json
import select
import subprocess
import sys
import tempfile
import time
from collections.abc import AsyncIterator
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Self

from newsroom import read_ledger
from rich.console import Console
from rich.text import Text

BEAT_S = 0.55  # Long enough to read a line.
PATIENCE_S = 60
OFFER_S = 20  # A terminal may have no one at it.
COLOURS = {"server": "cyan", "worker": "magenta", "editor": "yellow", "kill": "bold red"}

console = Console(highlight=False)


class Stage(ExitStack):
    """Leaving the `with` block kills every process that it started and removes every file."""

    def __enter__(self) -> Self:
        self.address = "127.0.0.1:0"
        self._began = time.monotonic()
        self._processes: dict[str, subprocess.Popen] = {}
        self._directory = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="perdure-")))
        self._steps_told = 0
        self.ledger = self._directory / "ledger.jsonl"
        self.ledger.touch()
        return self

    def scene(self, title: str) -> None:
        console.print(f"\n{title}", style="bold")

    async def say(self, who: str, what: str) -> None:
        clock = f"{time.monotonic() - self._began:6.1f} s  "
        colour = COLOURS.get(who.partition(" ")[0], "")
        console.print(Text.assemble((clock, "dim"), (f"{who:<10}", colour), what))
        await asyncio.sleep(BEAT_S)

    async def start_server(self) -> None:
        """Start on a free port the first time, and on that same port afterwards."""
        host, port = self.address.split(":")
        options = ["--db", self._directory / "perdure.db", "--host", host, "--port", port]
        self._spawn("server", "-m", "perdure", "serve", *options)
        self.address = await self._listening_address()
        await self.say("server", f"listens on {self.address}, with its state in perdure.db")

    async def start_worker(self, name: str) -> None:
        self._spawn(name, Path(__file__).with_name("worker.py"), self.address, self.ledger, name)
        await self.say(name, "starts, with nothing in memory")

    async def kill(self, name: str) -> None:
        process = self._processes.pop(name)
        process.kill()
        process.wait()
        await self.say("kill -9", f"{name} (process {process.pid}) is gone, without warning")

    async def watch_steps(self, count: int) -> None:
        """Tell the next `count` steps as the workers write them in the ledger."""
        total = self._steps_told + count
        async for _ in self.waiting_for("a worker's next step"):
            for entry in read_ledger(self.ledger)[self._steps_told : total]:
                self._steps_told += 1
                await self.say(entry.worker, f"{entry.step}: {entry.article}, at {entry.slot}")
            if self._steps_told == total:
                return

    async def waiting_for(self, what: str) -> AsyncIterator[None]:
        """Tick until the caller leaves the loop. Stop the show if a process dies or it drags on."""
        give_up = time.monotonic() + PATIENCE_S
        while time.monotonic() < give_up:
            for name, process in self._processes.items():
                if process.poll() is not None:
                    raise RuntimeError(f"{name} stopped by itself:\n{self._log(name).read_text()}")
            yield
            await asyncio.sleep(0.02)
        raise TimeoutError(f"Waited {PATIENCE_S} s for {what}.")

    def offer_console(self) -> None:
        """Leave the server running for as long as someone wants to look around."""
        if not (sys.stdin and sys.stdin.isatty() and sys.stdout.isatty()):
            console.print("In a terminal, the demo ends by offering these runs in the console.")
            return
        url = f"http://{self.address}/waterline/workflows"
        console.print(Text.assemble("These runs are in the console: ", (url, "bold cyan")))
        console.print(f"Press Enter within {OFFER_S} s to keep it open.")
        with suppress(KeyboardInterrupt):
            if select.select([sys.stdin], [], [], OFFER_S)[0] and sys.stdin.readline():
                console.print("It is open. Press Enter again to stop it and clear up.")
                sys.stdin.readline()

    async def _listening_address(self) -> str:
        async for _ in self.waiting_for("the server to listen"):
            lines = self._log("server").read_text().split("\n")[:-1]
            if listening := [line for line in lines if '"listening"' in line]:
                break
        return json.loads(listening[0])["address"]

    def _spawn(self, name: str, *arguments: str | Path) -> None:
        with self._log(name).open("wb") as log:
            process = subprocess.Popen([sys.executable, "-B", *arguments], stdout=log, stderr=log)
        self._processes[name] = self.enter_context(process)
        self.callback(process.kill)

    def _log(self, name: str) -> Path:
        return self._directory / f"{name}.log"
