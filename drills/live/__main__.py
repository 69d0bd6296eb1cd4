"""`python -m drills.live`: run drills, each in a process group and a folder that end with it."""

import argparse
import asyncio
import os
import shutil
import signal
import sys
import tempfile
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import msgspec

from drills.live import machine
from drills.live.catalogue import DRILLS, ISOLATED
from drills.live.drill import FAILED, LACKS, NOT_RUN, PASSED, Outcome, perform
from tests.harness.process import ROOT, clean_environment

LIMIT_S, UNWIND_S = 300, 20


def main() -> int:
    parser = argparse.ArgumentParser("python -m drills.live", epilog="drills: " + ", ".join(DRILLS))
    parser.add_argument("names", nargs="*", metavar="DRILL", help="default: all of them")
    parser.add_argument(
        "--jobs", type=int, choices=range(1, 9), default=2, help="how many at once; default: 2"
    )
    parser.add_argument(
        "--upgrade-from", metavar="COMMIT", default="", help="default: the last older schema's"
    )
    parser.add_argument("--inside", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if unknown := [name for name in options.names if name not in DRILLS]:
        parser.error(f"there is no drill {unknown[0]!r}; there are {', '.join(DRILLS)}")
    signal.signal(signal.SIGINT, signal.default_int_handler)  # Background jobs inherit "ignore".
    if options.inside:
        return _inside(*options.names, options.inside, options.upgrade_from)
    for number in signal.SIGTERM, signal.SIGHUP:
        signal.signal(number, lambda *_: signal.raise_signal(signal.SIGINT))
    outcomes = asyncio.run(_run(options.names or DRILLS, options.jobs, options.upgrade_from))
    _print_table(outcomes)
    return any(outcome.verdict != PASSED for outcome in outcomes.values())


async def _run(names: Iterable[str], jobs: int, commit: str) -> dict[str, Outcome]:
    turns = asyncio.Semaphore(jobs)

    async def run(name: str) -> Outcome:
        async with turns:
            began = time.monotonic()
            outcome = await _apart(name, commit)
        heading = f"{name}: {outcome.verdict}, in {time.monotonic() - began:.0f} s"
        print(heading, *outcome.proofs, *outcome.problems[:20], sep="\n  ", flush=True)
        return outcome

    async with asyncio.TaskGroup() as group:
        tasks = {name: group.create_task(run(name)) for name in dict.fromkeys(names)}
    return {name: task.result() for name, task in tasks.items()}


async def _apart(name: str, commit: str) -> Outcome:
    command = [sys.executable, "-m", "drills.live", name, f"--upgrade-from={commit}"]
    if name in ISOLATED:
        try:
            machine.run(*machine.ISOLATION, "true")
        except LACKS as lack:
            return Outcome(NOT_RUN, problems=[f"it needs Linux and root: {lack.msg}"])
        command = [*machine.ISOLATION, *command]
    with tempfile.TemporaryDirectory(prefix="perdure-drill-") as place:
        folder = Path(place)
        folder.chmod(0o711)  # PostgreSQL may run as another user.
        (folder / "logs").mkdir()
        with (folder / "logs/clients.log").open("w") as log:
            child = await asyncio.create_subprocess_exec(
                *command,
                f"--inside={folder}",
                cwd=ROOT,
                env=clean_environment() | {"TMPDIR": place},
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        try:
            await asyncio.wait_for(child.wait(), LIMIT_S)
            outcome = msgspec.json.decode((folder / "outcome").read_bytes(), type=Outcome)
        except TimeoutError, FileNotFoundError:
            outcome = Outcome(FAILED, problems=[f"it crashed, or took more than {LIMIT_S} s"])
        finally:
            await _end(child)
        if outcome.verdict == FAILED:
            kept = tempfile.mkdtemp(prefix=f"perdure-{name}-logs-")
            shutil.copytree(folder / "logs", kept, dirs_exist_ok=True)
            outcome.problems.insert(0, f"its logs are in {kept}")
        return outcome


async def _end(child: asyncio.subprocess.Process) -> None:
    try:
        with suppress(ProcessLookupError, TimeoutError):
            child.send_signal(signal.SIGINT)
            await asyncio.wait_for(child.wait(), UNWIND_S)
    finally:
        with suppress(ProcessLookupError):
            os.killpg(child.pid, signal.SIGKILL)


def _inside(name: str, folder: Path, commit: str) -> int:
    outcome = asyncio.run(perform(DRILLS[name], folder, commit))
    (folder / "outcome").write_bytes(msgspec.json.encode(outcome))
    return 0


def _print_table(outcomes: dict[str, Outcome]) -> None:
    row = "{:22}{:9}{:>8}{:>13}{:>13}".format
    print("\n" + row("drill", "verdict", "orders", "new orders", "open orders"))
    for name, each in outcomes.items():
        times = [
            "-" if s is None else f"{s:.1f} s" for s in (each.new_orders_s, each.open_orders_s)
        ]
        print(row(name, each.verdict, each.orders, *times))


if __name__ == "__main__":
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit(130)
