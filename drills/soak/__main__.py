"""Soak each store under a mixed load, run the load tests, and write the evidence to a folder."""

import argparse
import asyncio
import sys
from datetime import UTC, datetime
from pathlib import Path

import uvloop

from drills.soak import packet
from drills.soak.crowd import press
from drills.soak.mixed import soak
from drills.soak.record import Plan
from drills.soak.site import LEAKY, PERDURE, STORES

# Less would delete histories before the checker has read them.
SHORTEST_RETENTION_S = 20


def main() -> int:
    options = _parse()
    now = f"{datetime.now(UTC):%Y%m%dT%H%M%SZ}"
    folder = options.judge or options.into or Path("soak-evidence", now)
    evidence = packet.read(folder) if options.judge else uvloop.run(_gather(options, folder))
    packet.write(folder, evidence)
    misses = evidence.misses()
    print(*misses, f"{'Failed' if misses else 'Passed'}: see {folder / packet.PAGE}", sep="\n")
    return bool(misses)


def _parse() -> argparse.Namespace:
    shows_defaults = argparse.ArgumentDefaultsHelpFormatter
    parser = argparse.ArgumentParser(
        "make soak ARGS=", description=__doc__, formatter_class=shows_defaults
    )
    add = parser.add_argument
    add("--stores", nargs="+", choices=STORES, default=STORES, help="soaked side by side")
    add("--minutes", type=float, default=Plan.seconds / 60, help="0 leaves the soak out")
    add("--rate", type=float, default=Plan.orders_per_s, help="orders a second, off the peak")
    add("--retention", type=float, default=Plan.retention_s, help="in seconds; 0 turns it off")
    add("--leak", action="store_true", help="plant a leak in the node, to see the soak fail")
    add("--load", type=int, nargs="*", default=[1000, 100_000], help="workflows in each load test")
    add("--into", type=Path, help="a folder, in place of a new one in soak-evidence/")
    add("--judge", type=Path, help="run nothing, and judge the records in this folder again")
    options = parser.parse_args()
    if options.minutes < 0 or options.rate <= 0 or min(options.load, default=1) <= 0:
        parser.error("--rate and --load must be above 0, and --minutes at least 0")
    if not (options.minutes or options.load):
        parser.error("with --minutes 0 and no --load there is nothing to run")
    if options.retention and options.retention < SHORTEST_RETENTION_S:
        parser.error(f"--retention must be 0, or at least {SHORTEST_RETENTION_S}")
    return options


async def _gather(options: argparse.Namespace, folder: Path) -> packet.Packet:
    folder.mkdir(parents=True, exist_ok=True)  # Or fail now, and not in half an hour.
    evidence, program = packet.Packet(), LEAKY if options.leak else PERDURE
    if options.minutes:
        print(f"Soaking {' and '.join(options.stores)} for {options.minutes:g} minutes", flush=True)
        plan = Plan(60 * options.minutes, options.rate, options.retention)
        evidence.soaks = await asyncio.gather(*(soak(s, plan, program) for s in options.stores))
    for workflows in options.load:
        for store in options.stores:
            if evidence != packet.Packet():
                packet.write(folder, evidence)  # An interruption keeps what has finished.
            print(f"Starting and completing {workflows:,} workflows on {store}", flush=True)
            evidence.crowds.append(await press(store, workflows, program))
    return evidence


if __name__ == "__main__":
    sys.exit(main())
