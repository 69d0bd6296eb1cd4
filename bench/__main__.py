"""`python -m bench`: Markdown on standard output, progress on standard error."""

import argparse
import signal
import time
from collections.abc import Iterable
from types import ModuleType

from bench import processes, report, versions
from bench.plan import Plan, progress
from bench.suites import (
    calls,
    cluster,
    console,
    embedded,
    interfaces,
    isir,
    scale,
    search,
    server,
    shapes,
    watching,
)

SUITES = {
    "server": server,
    "calls": calls,
    "scale": scale,
    "search": search,
    "embedded": embedded,
    "cluster": cluster,
    "console": console,
    "isir": isir,
    "watching": watching,
    "interfaces": interfaces,
    "shapes": shapes,
}
ON_REQUEST = ["shapes"]


def main() -> None:
    parser = _parser()
    options = parser.parse_args()
    if options.rounds < 1 or not options.duration > 0 or options.stored_runs < 200:
        parser.error("--rounds and --duration must be positive, and --stored-runs at least 200")
    if not 0 < options.scale <= 1:
        parser.error("--scale must be above 0 and at most 1")
    plans = {name: _plan(SUITES[name], options) for name in options.suites}
    plans = {name: plan for name, plan in plans.items() if plan.systems and plan.workloads}
    if not plans:
        parser.error("none of these suites runs any of these workloads on any of these systems")

    # Unwind as for Ctrl-C, so that no server is left running.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    modules = ["perdure.engine", *(SUITES[name].__name__ for name in plans)]
    for name in plans.keys() & {"embedded", "shapes"}:
        modules += [SUITES[name].SYSTEMS[s].driver.partition(":")[0] for s in plans[name].systems]
    processes.preload(modules)

    print(report.machine())
    print(versions.of({system for plan in plans.values() for system in plan.systems}))
    print(f"Medians, with ranges in brackets. Rounds: {options.rounds}, of {options.duration:g} s.")
    for name, plan in plans.items():
        started_s = time.monotonic()
        print(f"\n{SUITES[name].run(plan)}", flush=True)
        progress(f"{name} took {time.monotonic() - started_s:.0f} s")


def _plan(suite: ModuleType, options: argparse.Namespace) -> Plan:
    def choose(offered: Iterable[str], named: list[str] | None) -> list[str]:
        if named:
            return [name for name in offered if name in named]
        return [name for name in offered if options.all or name not in suite.EXTRAS]

    return Plan(
        systems=choose(suite.SYSTEMS, options.systems),
        workloads=choose(suite.WORKLOADS, options.workloads),
        rounds=options.rounds,
        duration_s=options.duration,
        stored_runs=options.stored_runs,
        scale=options.scale,
        everything=options.all,
    )


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("python -m bench", description="See docs/benchmarks.md.")

    def names(option: str, choices: list[str], **more: object) -> None:
        choices = list(dict.fromkeys(choices))
        parser.add_argument(
            option, nargs="+", choices=choices, metavar="NAME", help=", ".join(choices), **more
        )

    names("--suites", list(SUITES), default=[name for name in SUITES if name not in ON_REQUEST])
    names("--systems", [name for suite in SUITES.values() for name in suite.SYSTEMS])
    names("--workloads", [name for suite in SUITES.values() for name in suite.WORKLOADS])
    parser.add_argument("--all", action="store_true", help="also run what decides no target")
    parser.add_argument("--rounds", type=int, default=3, help="default: %(default)s")
    parser.add_argument(
        "--duration", type=float, default=2, help="least seconds to measure; default: %(default)s"
    )
    parser.add_argument(
        "--stored-runs", type=int, default=100_000, help="for `stored`; default: %(default)s"
    )
    parser.add_argument(
        "--scale", type=float, default=1, help="share of the sizes of `shapes`; default: 1"
    )
    return parser


if __name__ == "__main__":
    main()
