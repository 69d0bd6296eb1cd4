import math
from dataclasses import replace
from datetime import UTC, datetime
from random import Random

import pytest

from drills.soak import packet, plots, verdict
from drills.soak.crowd import Crowd, press
from drills.soak.mixed import complaints, soak
from drills.soak.record import CYCLES, Plan, Record
from drills.soak.series import RATES
from perdure.operator.reports.recovery import BackupRecord, RecoveryEvidence, RestoreRecord

PLAN = Plan()
LEVELS = {"node's memory, MB": 90, "worker's memory, MB": 80, "database, MB": 4}
LEVELS |= {"rows of runs": 400, "rows of receipts": 700, "rows of new_table": 0, "rows of audit": 0}
LEVELS |= {"tasks added in a minute": 900, "tasks dispatched in a minute": 900}


def made_up(**changes):
    """A sound soak, with noise and a cycle. Each change adds its function of the time."""
    random, now = Random(1), datetime.now(UTC)
    quiet = [*verdict.FLAT, *verdict.FLAT_BY_STORE["sqlite"], *verdict.LIMITS, *verdict.NEVER]
    totals = {name for top, bottom, _ in RATES.values() for name in (top, bottom)}
    samples = []
    for at_s in range(0, 1800, 10):
        swing = 1 + 0.2 * math.sin(2 * math.pi * at_s / PLAN.cycle_s) + random.uniform(-0.02, 0.02)
        sample = dict.fromkeys(quiet, 0) | dict.fromkeys(totals, at_s)
        sample |= {name: level * swing for name, level in LEVELS.items()}
        samples.append(sample | {name: sample[name] + add(at_s) for name, add in changes.items()})
    recovery = RecoveryEvidence(BackupRecord(now, 1, 1), RestoreRecord(now, 1, now, []), None)
    mix = dict.fromkeys([*verdict.MIX, "orders checked"], 5)
    return Record("sqlite", PLAN, {}, now, now, samples, mix, {}, recovery)


def missed(record):
    return [check.what for check in verdict.judge(record) if not check.is_met]


def test_cycles_warming_up_brief_spikes_and_capped_tables_pass():
    changes = {
        "node's memory, MB": lambda at_s: min(at_s, PLAN.cycle_s) / 10,
        "backlog age, ms": lambda at_s: 9000 * (900 <= at_s <= 910),
        "rows of audit": lambda at_s: at_s,
    }
    assert missed(made_up(**changes)) == []


@pytest.mark.parametrize(
    ("name", "per_minute"),
    [
        ("node's memory, MB", 0.5),
        ("worker's memory, MB", 0.7),
        ("database, MB", 0.03),
        ("backlog age, ms", 20),
        ("node's open files", 1),
        ("rows of receipts", 10),
        ("rows of new_table", 2),
    ],
)
def test_slow_growth_fails(name, per_minute):
    assert missed(made_up(**{name: lambda at_s: per_minute * at_s / 60})) == [f"rise of {name}"]


@pytest.mark.parametrize(
    ("name", "amount", "until_s", "miss"),
    [
        ("backlog age, ms", 9000, 920, "backlog age, ms above 5000"),
        ("repair candidates", 1, 920, "repair candidates above 0"),
        ("tasks added in a minute", 200, 920, "tasks added and not dispatched, % above 5"),
        ("health errors", 1, 900, "health errors"),
    ],
)
def test_a_spell_outside_the_baseline_fails(name, amount, until_s, miss):
    assert missed(made_up(**{name: lambda at_s: amount * (900 <= at_s <= until_s)})) == [miss]


def test_missing_evidence_fails():
    sound = made_up()
    assert missed(replace(sound, faults=["lost order-1"])) == ["faults"]
    assert missed(replace(sound, recovery=None)) == ["health shows a backup and a rehearsal"]
    assert missed(replace(sound, mix=sound.mix | {"queries": 0})) == ["parts missing from the mix"]
    assert missed(replace(sound, mix=sound.mix | {"orders": 6})) == ["orders left unchecked"]
    assert missed(replace(sound, samples=sound.samples[::2])) == ["samples"]
    assert "rise of database, MB" in missed(replace(sound, samples=sound.samples[:100]))
    assert "backlog age, ms above 5000" in missed(replace(sound, samples=[]))


def test_errors_and_raw_output_in_a_log_are_faults():
    log = '{"level": "warning"}\n{"level": "error"}\nTraceback\n{"level": "half a li'
    assert len(complaints("node", log)) == 2


def test_a_load_test_fails_for_one_start_in_100_000_or_for_growth():
    def misses(started, memory):
        samples = [dict.fromkeys(verdict.NEVER, 0) | {"node's memory, MB": mb} for mb in memory]
        crowd = Crowd("sqlite", 100_000, started, *[100_000] * 3, samples=samples)
        return [check.what for check in verdict.judge_crowd(crowd) if not check.is_met]

    assert misses(100_000, [70, 90, 91]) == []
    assert misses(99_999, [70, 90, 91]) == ["starts that succeeded"]
    assert misses(100_000, [70, 90, 110]) == ["node's memory at the end, MB"]


async def test_a_short_soak_is_sound_and_fails_for_want_of_retention(tmp_path, monkeypatch):
    plan = Plan(5, 6, retention_s=0, timers_per_burst=2, step_s=0.01, samples_per_cycle=2)
    record = await soak("sqlite", plan)
    assert record.faults == []
    assert record.mix["orders checked"] == record.mix["orders"] > 20
    assert record.mix["runs damaged on purpose"] == 2 * CYCLES
    assert record.recovery.last_restore_rehearsal
    # On a busy machine the reason is that samples are missing.
    assert "rise of database, MB" in missed(record)

    draw = plots.draw  # Sixty panels would take seconds.
    monkeypatch.setattr(plots, "draw", lambda path, names, stores: draw(path, names[:1], stores))
    packet.write(tmp_path, packet.Packet([record]))
    assert packet.read(tmp_path).misses() == packet.Packet([record]).misses()
    page = (tmp_path / "README.md").read_text()
    assert "**Failed.**" in page
    for name in {name for names in packet.TOPICS.values() for name in names}:
        assert name in page or "PostgreSQL" in name or "schedule-to-start" in name
    assert (tmp_path / "summary.png").read_bytes().startswith(b"\x89PNG")


async def test_a_small_load_test_completes_every_workflow(tmp_path):
    evidence = packet.Packet(crowds=[await press("postgres", 40)])
    assert evidence.misses() == []
    packet.write(tmp_path, evidence)
    assert "| runs stored as completed | 40 | 40 | yes |" in (tmp_path / "README.md").read_text()
