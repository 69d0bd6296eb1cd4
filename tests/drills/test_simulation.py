"""The simulation passes, repeats exactly, and its checker catches faults that are planted."""

import subprocess
import sys
from pathlib import Path

import pytest

import perdure
from drills import checker, orders
from drills.simulation.story import simulate
from perdure.api.errors import NotFound
from perdure.core import activities, deadlines
from perdure.core.records import Activity, Timer
from perdure.core.workflow import Workflow
from perdure.engine.writer import Writer
from perdure.store import summaries

SEEDS = 50
# A missing fence shows in about one seed of a hundred, so the search begins at one where it did.
SEARCHED = range(121, 1000)


def run_seeds(first, count):
    command = [sys.executable, "-m", "drills.simulation", "--fingerprints"]
    command += ["--first", str(first), "--seeds", str(count)]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout.splitlines()[:-1]


@pytest.mark.parametrize("first", range(0, 4 * SEEDS, SEEDS))
def test_seeds_pass_and_do_not_depend_on_those_before_them(first):
    fingerprints = run_seeds(first, SEEDS)
    assert len({line.split()[1] for line in fingerprints}) == SEEDS
    assert run_seeds(first + SEEDS - 3, 3) == fingerprints[-3:]


def test_judgement_waits_for_a_stall_that_outlasts_the_orders():
    assert len(run_seeds(2857, 1)) == 1  # Its node is stalled with a deadline due.


def reply_before_commit(patch):
    def submit(self, workflow_id, operation, submit=Writer.submit, **options):
        operation.early = lambda result: True
        return submit(self, workflow_id, operation, **options)

    patch.setattr(Writer, "submit", submit)


def missing_fence(patch):
    def find(workflow, token):
        item = workflow.items.get(token.task)
        if type(item) is Activity and item.started_at:
            return item
        raise NotFound("it has ended")

    patch.setattr(activities, "find", find)


def forgotten_receipts(patch):
    patch.setattr(Workflow, "give_receipt", lambda *_: None)


def dropped_timers(patch):
    def expire(workflow, item_ids, expire=deadlines.expire):
        for timer in list(workflow.all(Timer).values()):
            workflow.remove(timer)
        return expire(workflow, item_ids)

    patch.setattr(deadlines, "expire", expire)


def hasty_timers(patch):
    def add(workflow, item, add=Workflow.add):
        if type(item) is Timer:
            item.due_at = workflow.now
        add(workflow, item)

    patch.setattr(Workflow, "add", add)


def unwritten_summaries(patch):
    patch.setattr(summaries, "prepare", lambda *_: [])


def other_code(patch):
    patch.setattr(
        checker,
        "replay_events",
        lambda events, _, replay=checker.replay_events: replay(events, [idle, orders.parcel]),
    )


@perdure.workflow(name="order")
async def idle(state: orders.Order) -> None:
    pass


@pytest.mark.parametrize(
    ("plant", "kind"),
    [
        (reply_before_commit, checker.LOST),
        (missing_fence, checker.DOUBLED),
        (forgotten_receipts, checker.DOUBLED),
        (dropped_timers, checker.STRANDED),
        (hasty_timers, checker.EARLY),
        (unwritten_summaries, checker.MISPROJECTED),
        (other_code, checker.UNREPLAYABLE),
    ],
)
def test_a_planted_fault_is_found(monkeypatch, plant, kind):
    plant(monkeypatch)
    assert any(kind in {each.kind for each in simulate(seed).findings} for seed in SEARCHED)


@pytest.mark.parametrize(
    ("plant", "words"),
    [(dropped_timers, "a repair restored"), (unwritten_summaries, "a rebuild finds")],
)
def test_the_products_own_upkeep_is_heard(monkeypatch, plant, words):
    plant(monkeypatch)
    assert any(words in each.evidence for seed in SEARCHED for each in simulate(seed).findings)
