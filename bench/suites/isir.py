"""The insolvency register: ten times `--stored-runs` events, and a fifth of that for the memory.

Each is measured once, whatever `--rounds` says, as a million events take minutes.
"""

import tempfile
from pathlib import Path

from bench import report, systems
from bench.drivers import isir
from bench.plan import Plan, progress
from bench.processes import in_fresh_process
from bench.systems import Start

SYSTEMS = {"perdure": systems.sqlite, "perdure-postgres": systems.postgres}
WORKLOADS = ["register"]
EXTRAS = ["perdure-postgres"]

_TITLES = {"perdure": "SQLite", "perdure-postgres": "PostgreSQL"}
_PHASES = {
    "ingest": "ingest: from HTTP to the replica's commit",
    "project": "first projection",
    "replay": "replay: into a shadow, and the swap",
}
_COLUMNS = [
    "phase",
    "events a second",
    "CPU per event, µs",
    "lxml meanwhile: replies and notes, events a second",
    "replies only",
]


def run(plan: Plan) -> str:
    events = plan.stored_runs * 10
    return "\n\n".join(_section(name, events) for name in plan.systems)


def _section(name: str, events: int) -> str:
    few, many = _measure(SYSTEMS[name], events // 5), _measure(SYSTEMS[name], events)
    rows = [
        [
            _PHASES[name],
            report.figure(events / phase.seconds),
            report.figure(phase.cpu_seconds / events * 1e6),
            report.figure(events / phase.parsing_seconds),
            report.figure(events / phase.replies_seconds),
        ]
        for name, phase in many.phases.items()
    ]
    verdicts = [
        report.verdict(
            f"speed of {phase} / parsing replies and notes",
            many.phases[phase].parsing_seconds / many.phases[phase].seconds,
            *("≥", 1 / 3),
        )
        for phase in ("ingest", "replay")
    ]
    what = f"peak memory for {events:,} / {events // 5:,} events"
    what += f" ({many.peak_mb:.0f} / {few.peak_mb:.0f} MB)"
    return report.section(
        f"{events:,} events of the insolvency register, on {_TITLES[name]}",
        report.table(_COLUMNS, rows),
        report.targets([*verdicts, report.verdict(what, many.peak_mb / few.peak_mb, "≤", 1.2)]),
    )


def _measure(start: Start, events: int) -> isir.Timings:
    progress(f"generating {events:,} events")
    with (
        tempfile.TemporaryDirectory() as folder,
        isir.Spool(Path(folder), events) as register,
        start() as database,
    ):
        given = register.url, Path(folder), events, register.open_cases
        return in_fresh_process(isir.measure, database, *given)
