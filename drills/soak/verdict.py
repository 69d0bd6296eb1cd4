"""Whether a soak or a load test passed. It reads only their records."""

import statistics
from collections import Counter
from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple

from bench.report import figure
from drills.soak.crowd import Crowd
from drills.soak.record import CYCLES, Record
from drills.soak.series import SHORTFALL, by_cycle, series


class Check(NamedTuple):
    what: str
    found: str
    wanted: str
    is_met: bool


class Slack(NamedTuple):
    """How far a figure may rise and still be flat: a share of its level, or else an amount."""

    share: float
    amount: float


FLAT = {
    "node's memory, MB": Slack(0.05, 0),
    # It swings by about this much as ended runs are collected.
    "worker's memory, MB": Slack(0.1, 0),
    "database, MB": Slack(0.1, 0),
    "backlog age, ms": Slack(0.5, 250),
    "start backlog age, ms": Slack(0.5, 250),
    "ready tasks": Slack(0.5, 5),
    "node's cache, workflows": Slack(0.15, 20),
    "worker's cache, runs": Slack(0.15, 20),
    **{f"{whose}'s threads": Slack(0, 8) for whose in ("node", "worker")},
    **{f"{whose}'s open files": Slack(0, 8) for whose in ("node", "worker")},
    **{f"{whose}'s CPU, % of a core": Slack(0.5, 1) for whose in ("node", "worker")},
}
FLAT_BY_STORE = {
    "sqlite": {"SQLite's log, MB": Slack(0.25, 0)},
    "postgres": {
        "PostgreSQL's memory, MB": Slack(0.1, 0),
        "PostgreSQL's CPU, % of a core": Slack(0.5, 1),
    },
}
# PostgreSQL's size falls by a fifth whenever a vacuum trims a table, so the median of a cycle says
# mostly when that happened.
BY_PEAK = ("database, MB",)
ROWS = Slack(0.15, 20)
# These keep 100,000 entries and one day, whatever the retention, and no soak fills them.
CAPPED = ("rows of audit", "rows of tallies")

# The baseline: no figure may be above its limit in more than this many samples in a row.
BRIEF = 2
LIMITS = {
    "backlog age, ms": 5000,
    "start backlog age, ms": 5000,
    "workflow schedule-to-start, ms": 1000,
    "activity schedule-to-start, ms": 1000,
    "node's liveness reply, ms": 1000,
    "overdue dispatch age, ms": 0,
    SHORTFALL: 5,
    "stale pollers": 0,
    "queues not accepting": 0,
    "uncovered queues": 0,
    "unhealthy tasks": 0,
    "health warnings": 0,
    "alerts": 0,
    "repair candidates": 0,
    "projections needing a rebuild": 0,
}
NEVER = ("health errors", "endpoints down")
LEAST_COVERAGE = 0.9
MIX = ("orders", "activities", "timers", "signals", "updates", "queries", "exports", "archives")
MIX += ("scheduled runs", "timers in bursts")
# Of the node's memory between the middle of a load test and its end.
CROWD_GROWTH = 0.1


def judge(record: Record) -> list[Check]:
    return [*_soundness(record), *_baseline(record), *_flatness(record)]


def judge_crowd(crowd: Crowd) -> list[Check]:
    counts = {
        "starts that succeeded": crowd.started,
        "completions acknowledged": crowd.completed,
        "runs stored as completed": crowd.stored_completed,
        "runs stored": crowd.stored_total,
    }
    checks = [
        Check(what, f"{count:,}", f"{crowd.workflows:,}", count == crowd.workflows)
        for what, count in counts.items()
    ]
    memory = [each["node's memory, MB"] for each in crowd.samples] or [0]
    middle, last = memory[len(memory) // 2], memory[-1]
    limit = middle * (1 + CROWD_GROWTH)
    return [
        *checks,
        _none("faults", len(crowd.faults)),
        *(_none(name, sum(each[name] for each in crowd.samples)) for name in NEVER),
        Check("node's memory at the end, MB", figure(last), f"≤ {figure(limit)}", last <= limit),
    ]


def _soundness(record: Record) -> Iterator[Check]:
    yield _none("faults", len(record.faults))
    mix = Counter(record.mix)
    yield _none("orders left unchecked", mix["orders"] - mix["orders checked"])
    yield _none("parts missing from the mix", sum(not mix[part] for part in MIX))
    taken, planned = len(record.samples), CYCLES * record.plan.samples_per_cycle
    enough = taken >= LEAST_COVERAGE * planned
    yield Check("samples", f"{taken} of {planned}", f"≥ {LEAST_COVERAGE:.0%}", enough)
    for name in NEVER:
        yield _none(name, sum(each[name] for each in record.samples))
    recovery = record.recovery
    shown = bool(recovery and recovery.last_backup and recovery.last_restore_rehearsal)
    yield Check("health shows a backup and a rehearsal", "yes" if shown else "no", "yes", shown)


def _baseline(record: Record) -> Iterator[Check]:
    for name, limit in LIMITS.items():
        above = [value > limit for _, value in series(record.samples, name)]
        longest = max((len(list(run)) for is_above, run in groupby(above) if is_above), default=0)
        found = f"{longest} samples in a row" if above else "not measured"
        yield Check(f"{name} above {limit}", found, f"≤ {BRIEF}", bool(above) and longest <= BRIEF)


def _flatness(record: Record) -> Iterator[Check]:
    """A line through the levels of the cycles after the first must not rise by much."""
    names = record.samples[-1] if record.samples else ()
    tables = {name: ROWS for name in names if name.startswith("rows of") and name not in CAPPED}
    for name, slack in (FLAT | FLAT_BY_STORE[record.store] | tables).items():
        levels = by_cycle(record, name, max if name in BY_PEAK else statistics.median)
        levels.pop(1, None)
        if len(levels) < CYCLES - 1:
            yield Check(f"rise of {name}", "not measured", "", False)
            continue
        slope = statistics.linear_regression(list(levels), list(levels.values())).slope
        rise, allowed = slope * (CYCLES - 2), max(slack.amount, slack.share * levels[2])
        if name not in tables or any(levels.values()):
            yield Check(f"rise of {name}", figure(rise), f"≤ {figure(allowed)}", rise <= allowed)


def _none(what: str, count: float) -> Check:
    return Check(what, f"{count:,.0f}", "0", count == 0)
