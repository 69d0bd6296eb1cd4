"""The evidence packet: a folder with the raw records, plots, and a page that reads them."""

import statistics
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from bench.report import figure, section, table
from drills.soak import plots, verdict
from drills.soak.crowd import POLLERS, STARTERS, Crowd
from drills.soak.record import CYCLES, PHASES, Record
from drills.soak.series import SHORTFALL, by_cycle, series
from drills.soak.verdict import Check

RECORDS, PAGE = "records.json", "README.md"
SHOWN_FAULTS = 20
SUMMARY = ["runs started a second", "node's memory, MB", "worker's memory, MB"]
SUMMARY += ["backlog age, ms", "rows of runs", "database, MB"]
TOPICS = {
    "queues": [
        *("backlog age, ms", "start backlog age, ms", "overdue dispatch age, ms"),
        *("ready tasks", "delayed tasks", "pending starts"),
        *("tasks added in a minute", "tasks dispatched in a minute", SHORTFALL),
        *("workflow schedule-to-start, ms", "activity schedule-to-start, ms"),
        *("stale pollers", "queues not accepting"),
    ],
    "correctness": [
        *("health errors", "health warnings", "alerts", "endpoints down", "unhealthy tasks"),
        *("active workers", "uncovered queues", "projections needing a rebuild"),
        *("repair candidates", "repair candidates selected", "repair candidate age, ms"),
        *("missing run age, ms", "repair scan pressure"),
    ],
    "processes": [
        *(f"{whose}'s memory, MB" for whose in ("node", "worker", "PostgreSQL")),
        *(f"{whose}'s CPU, % of a core" for whose in ("node", "worker", "PostgreSQL")),
        *("node's threads", "worker's threads", "node's liveness reply, ms"),
        *("node's open files", "worker's open files", "running activities"),
        *("node's cache, workflows", "worker's cache, runs", "node's log, bytes"),
        "machine's load",
    ],
    "storage": [
        *("database, MB", "SQLite's log, MB", "history events", "longest history, events"),
        *("largest history, bytes", "runs advised to continue as new"),
    ],
}


@dataclass
class Packet:
    soaks: list[Record] = field(default_factory=list)
    crowds: list[Crowd] = field(default_factory=list)

    def misses(self) -> list[str]:
        judged = [(f"Soak on {each.store}", verdict.judge(each)) for each in self.soaks]
        judged += [(_title(each), verdict.judge_crowd(each)) for each in self.crowds]
        return [
            f"{title}: {check.what} is {check.found}, and should be {check.wanted}"
            for title, checks in judged
            for check in checks
            if not check.is_met
        ]


def read(folder: Path) -> Packet:
    return msgspec.json.decode((folder / RECORDS).read_bytes(), type=Packet)


def write(folder: Path, packet: Packet) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    (folder / RECORDS).write_bytes(msgspec.json.encode(packet))
    misses = "\n".join(f"- {miss}" for miss in packet.misses())
    blocks = ["# Soak evidence", f"**Failed.**\n\n{misses}" if misses else "**Passed.**"]
    if stores := {record.store: record.samples for record in packet.soaks}:
        for name, figures in {"summary": SUMMARY, **_topics(packet.soaks)}.items():
            plots.draw(folder / f"{name}.png", figures, stores)
            blocks.append(f"![{name}]({name}.png)")
    for record in packet.soaks:
        blocks += [f"## Soak on {record.store}", *_of_soak(record)]
    for crowd in packet.crowds:
        blocks += [f"## {_title(crowd)}", *_of_crowd(crowd)]
    (folder / PAGE).write_text("\n\n".join(filter(None, blocks)) + "\n", encoding="utf-8")


def _topics(records: list[Record]) -> dict[str, list[str]]:
    filled = {
        name
        for record in records
        for sample in record.samples
        for name, value in sample.items()
        if value and name.startswith("rows of")
    }
    return TOPICS | {"storage": TOPICS["storage"] + sorted(filled)}


def _of_soak(record: Record) -> Iterator[str]:
    plan = record.plan
    traffic = ", ".join(f"{plan.orders_per_s * rate:g} until {end:.0%}" for end, rate in PHASES)
    window = {
        "window": f"{record.began:%F %T} to {record.ended:%F %T} UTC",
        "cycles": f"{CYCLES} of {plan.cycle_s:g} s, each with a burst of timers and a repair pass",
        "orders a second in a cycle": traffic,
        "retention": f"{plan.retention_s:g} s" if plan.retention_s else "off",
    }
    mix = table(["done", "times"], [[name, f"{n:,}"] for name, n in sorted(record.mix.items())])
    yield section("Workload and window", _facts(record.shape | window), mix)
    yield section("Verdict", _checks(verdict.judge(record)), _faults(record.faults))
    header = ["median in cycle", *map(str, range(1, CYCLES + 1)), "highest sample"]
    for topic, names in _topics([record]).items():
        yield section(topic.capitalize(), table(header, _cycles(record, names)))
    timings = [
        [name, f"{len(ms):,}", *map(figure, [statistics.median(ms), _p99(ms), max(ms)])]
        for name, ms in sorted(record.timings_ms.items())
    ]
    yield section("Timings", table(["ms", "times", "median", "99th", "longest"], timings))
    yield section("Recovery", _facts(_recovery(record)))


def _cycles(record: Record, names: list[str]) -> Iterator[list[str]]:
    for name in names:
        if values := [value for _, value in series(record.samples, name)]:
            medians = by_cycle(record, name)
            cells = [figure(medians[n]) if n in medians else "" for n in range(1, CYCLES + 1)]
            yield [name, *cells, figure(max(values))]


def _recovery(record: Record) -> dict[str, str]:
    facts = {}
    if backup := record.recovery and record.recovery.last_backup:
        size = f"{backup.size_bytes / 1e6:.1f} MB in {backup.duration_ms:,} ms"
        facts["`perdure backup`"] = f"{backup.taken_at:%F %T} UTC, {size}"
    if rehearsal := record.recovery and record.recovery.last_restore_rehearsal:
        when = f"{rehearsal.finished_at:%F %T} UTC, in {rehearsal.duration_ms:,} ms"
        facts["`perdure rehearse-restore`"] = when
        facts |= {f"its step `{step.name}`": step.message for step in rehearsal.steps}
    routes = "`/api/ready`, `/api/health`, `/api/system/health`, `/api/system/operator-metrics`"
    return facts | {"the live node was asked, at each sample": routes}


def _of_crowd(crowd: Crowd) -> Iterator[str]:
    yield f"{STARTERS} starters and {POLLERS} pollers took {figure(crowd.seconds)} s."
    yield _checks(verdict.judge_crowd(crowd))
    yield _faults(crowd.faults)
    names = ["completed", "at_s", "ready tasks", "node's memory, MB", "node's cache, workflows"]
    names += ["node's CPU so far, s", "database, MB", "machine's load"]
    yield table(names, [[figure(each[name]) for name in names] for each in crowd.samples])


def _title(crowd: Crowd) -> str:
    return f"Load test of {crowd.workflows:,} workflows on {crowd.store}"


def _checks(checks: Iterable[Check]) -> str:
    rows = [[*check[:3], "yes" if check.is_met else "**no**"] for check in checks]
    return table(["check", "found", "wanted", "met"], rows)


def _facts(facts: dict[str, str]) -> str:
    return "\n".join(f"- {name}: {value}" for name, value in facts.items())


def _faults(faults: list[str]) -> str:
    return "\n".join(f"    {line}" for fault in faults[:SHOWN_FAULTS] for line in fault.split("\n"))


def _p99(values: list[float]) -> float:
    return sorted(values)[len(values) * 99 // 100]
