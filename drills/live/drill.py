"""What all drills share: the warm-up, the stopwatch, the proofs and the judgement."""

import asyncio
import time
import traceback
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from pathlib import Path

import pytest

from drills import checker, temporal_orders
from drills.checker import Finding
from drills.ledger import Entry
from drills.live.load import Load
from drills.live.site import PATIENCE_S, PYTHON, SDKS, Node, Site
from drills.orders import Order
from tests.workflows.wire import Run, encode

PASSED, FAILED, NOT_RUN = "passed", "FAILED", "NOT RUN"
LEAST_IN_FLIGHT = 8
# What `tests.harness.missing` raises.
LACKS = (pytest.skip.Exception, pytest.fail.Exception)


@dataclass
class Outcome:
    verdict: str = FAILED
    # From the start of the stopwatch, until a new order of each SDK had finished.
    new_orders_s: float | None = None
    # And until all had finished that were open then.
    open_orders_s: float | None = None
    orders: int = 0
    proofs: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)


class Drill:
    def __init__(self, site: Site, earlier_commit: str) -> None:
        self.site = site
        self.earlier_commit = earlier_commit
        self.load = Load()
        self.outcome = Outcome()
        self._stopwatch: asyncio.Task | None = None

    async def begin(
        self, *databases: str, pythons: Sequence[Sequence[str]] = (PYTHON,) * 4
    ) -> None:
        """Start the site, by default on PostgreSQL, and wait until orders flow through it."""
        databases = databases or (await self.site.new_database("postgres"),)
        await self.site.open((databases * 2)[:2], pythons)
        await self.load.connect(self.site.balancer.address)
        self.site.stack.push_async_callback(self.load.abandon)
        self.load.let_in()
        await self.load.progress()

    def prove(self, holds: object, claim: str) -> None:
        assert holds, f"it is not so that {claim}"
        self.note(claim)

    def note(self, shown: str) -> None:
        """For what the lines before it have asserted, or waited for."""
        self.outcome.proofs.append(shown)

    async def order(
        self, node: Node, sdk: str, state: Order, endings: list[str], **fields: object
    ) -> Run:
        """Start an order that needs no customer, and that must end as any `endings` say."""
        state.closed = True
        name = {"workflow_id": f"{sdk}-{len(self.load.ledger)}"} | fields
        self.load.ledger.append(entry := Entry(name["workflow_id"], endings=endings or None))
        run = await (await node.wire(sdk)).start(
            workflow_type={"name": "order"}, input=encode(state), workflow_task_timeout=None, **name
        )
        entry.run_id = run.run_id
        return run

    def start_stopwatch(self) -> None:
        """Call it as the fault strikes or, if someone has to mend it, as they begin."""
        began, were_open = time.monotonic(), set(self.load.in_flight)
        started = sum(bool(entry.run_id) for entry in self.load.in_flight.values())
        self.prove(started >= LEAST_IN_FLIGHT, f"{started} acknowledged orders were in flight")
        probes = [self.load.place(sdk, Order(["activity"], 0)) for sdk in SDKS]

        async def seconds_until(tasks) -> float | None:
            _, late = await asyncio.wait(tasks, timeout=PATIENCE_S)
            return None if late else time.monotonic() - began

        self._stopwatch = asyncio.gather(seconds_until(probes), seconds_until(were_open))

    async def recovered(self) -> None:
        self.outcome.new_orders_s, self.outcome.open_orders_s = times = await self._stopwatch
        if None in times:
            self.outcome.problems.append(f"it did not recover within {PATIENCE_S} s")

    async def judge(self) -> None:
        await self.recovered()
        # A repair looks only at open runs, so it is also asked while there are some.
        findings = await checker.ask_upkeep(self.site.operator)
        await self.load.finish()
        findings += self.load.findings
        findings += await checker.check(
            self.load.client, self.load.ledger, _replay, self.site.operator
        )
        for node in self.site.nodes:
            findings += [Finding("logged", node.address, text) for text in node.tracebacks()]
        self.outcome.orders = len(self.load.ledger)
        self.outcome.problems += ["{}: {}: {}".format(*finding) for finding in findings]


Script = Callable[[Drill], Awaitable[None]]


async def perform(script: Script, folder: Path, earlier_commit: str = "") -> Outcome:
    """If the drill fails, the logs of its processes are left in `folder`/logs."""
    async with AsyncExitStack() as stack:
        drill = Drill(Site(stack, folder), earlier_commit)
        outcome = drill.outcome
        try:
            await script(drill)
            await drill.judge()
        except LACKS as lack:
            return Outcome(NOT_RUN, problems=[lack.msg])
        except Exception:
            outcome.problems += [traceback.format_exc(), *map(str, drill.load.findings)]
        if not outcome.problems:
            outcome.verdict = PASSED
            return outcome
        for name, text in drill.site.logs().items():
            (folder / "logs" / name).write_text(text)
        return outcome


async def _replay(run: checker.Run) -> None:
    is_ours = checker.fields_of(run.events[0]).task_queue.name == "perdure"
    await (checker.replay_with_perdure if is_ours else temporal_orders.replay)(run)
