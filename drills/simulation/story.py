"""One seed's story: orders under faults, then calm, then judgement."""

import asyncio
import hashlib
import logging
from random import Random
from typing import NamedTuple

from drills import checker, orders
from drills.checker import Finding
from drills.ledger import Entry
from drills.simulation.fleet import QUEUE, Fleet
from drills.simulation.world import Odds, World
from perdure.operator.desk import LocalOperator

ORDERS = 3
STORM_S = 20
# Once the faults have ended, every order must finish within this time.
CALM_S = 300


class Outcome(NamedTuple):
    findings: list[Finding]
    # Of the ledger and the time that all took. The same seed must give the same one.
    fingerprint: str


class Faults(logging.Handler):
    """The engine logs an error only for a fault of its own."""

    def __init__(self) -> None:
        super().__init__(logging.ERROR)
        self.findings: list[Finding] = []

    def emit(self, record: logging.LogRecord) -> None:
        workflow_id = getattr(record, "workflow_id", "")
        self.findings.append(Finding("logged", workflow_id, self.format(record)))


def simulate(seed: int) -> Outcome:
    world, faults, log = World(seed), Faults(), logging.getLogger("perdure")
    log.addHandler(faults)
    try:
        ledger, findings = world.run(_story(world))
    finally:
        log.removeHandler(faults)
    fingerprint = hashlib.sha256(repr((ledger, world.elapsed)).encode()).hexdigest()[:16]
    return Outcome(findings + faults.findings, fingerprint)


async def _story(world: World) -> tuple[list[Entry], list[Finding]]:
    random, fleet = world.random, Fleet(world)
    await asyncio.gather(*(fleet.add_node() for _ in range(random.randint(1, 3))))
    for _ in range(random.randint(1, 2)):
        await fleet.add_worker()
    # Each seed leaves some kinds of fault out, so that the others are not drowned.
    world.odds = Odds(
        *(random.choice([0, 1, 4]) * base for base in (0.01, 0.02, 0.004, 0.002, 0.2))
    )
    # Short steps make races, and long ones outlive leases.
    seconds = random.choice([0.01, 0.01, 0.3, 3])

    client, ledger = fleet.connect(), [Entry(f"order-{number}") for number in range(ORDERS)]
    customers = [
        world.spawn(orders.place(client, QUEUE, entry, Random(random.random()), seconds))
        for entry in ledger
    ]
    storm = world.spawn(_storm(world, fleet, seconds))
    await asyncio.wait(customers, timeout=STORM_S)
    world.odds = Odds()
    await storm
    await asyncio.wait(customers, timeout=CALM_S)
    await world.outlast_stalls()

    findings = []
    for entry, customer in zip(ledger, customers, strict=True):
        if customer.cancel():
            findings.append(Finding(checker.STRANDED, entry.id, "its customer is still waiting"))
        elif error := customer.exception():
            findings.append(Finding(checker.LOST, entry.id, f"its customer got {error!r}"))
    operator = LocalOperator(fleet.nodes[0].engine, "default", in_process=True)
    findings += await checker.check(client, ledger, operator=operator)
    await fleet.close()
    return ledger, findings


async def _storm(world: World, fleet: Fleet, seconds: float) -> None:
    random = world.random
    for _ in range(random.randint(0, 3)):
        await asyncio.sleep(random.uniform(0, 0.1 + 3 * seconds))
        replace = random.choice([fleet.replace_node, fleet.replace_worker])
        await replace(crash=world.happens(0.75))
