"""Seeded filters give what a plain evaluator gives: in memory, and from both databases."""

import random
from collections import Counter

import msgspec
import pytest

from perdure.core import filters
from perdure.core.conditions import matches
from perdure.core.records import NO_DETAILS, Namespace
from perdure.engine import search
from perdure.store import open_database, summaries
from perdure.store.database import change, fetch
from perdure.store.search import counts, pages
from tests.search import oracle

NAMESPACE = Namespace(1, "default", "")
RUNS = oracle.random_runs(random.Random(0))
VALUES = [values for _, values in RUNS]


def store_runs(namespace_id, runs):
    yield from change(
        "INSERT INTO runs SELECT * FROM given",
        columns="run_id text, namespace_id bigint, workflow_id text, data bytea",
        given=[(run.run_id, namespace_id, values["WorkflowId"], _row(run)) for run, values in runs],
    )
    yield from summaries.save(
        [summaries.project(namespace_id, values["WorkflowId"], run) for run, values in runs]
    )


def _row(run):
    return msgspec.msgpack.encode(msgspec.structs.replace(run, details=NO_DETAILS))


@pytest.fixture
async def stored(database):
    opened = await open_database(database)
    await opened.write(store_runs(NAMESPACE.id, RUNS))
    # The same again in another namespace, which must never show.
    twins = [(msgspec.structs.replace(run, run_id=f"twin-{run.run_id}"), v) for run, v in RUNS]
    await opened.write(store_runs(NAMESPACE.id + 1, twins))
    yield opened
    await opened.close()


def test_the_evaluator_agrees():
    rng, telling = random.Random(1), 0
    for _ in range(600):
        text, holds = oracle.random_filter(rng)
        condition = filters.parse(text, oracle.TYPES).condition
        expected = [bool(holds(values)) for values in VALUES[:50]]
        assert [matches(condition, values) for values in VALUES[:50]] == expected, text
        telling += len(set(expected)) == 2
    assert telling > 300


# With a low threshold, two hundred runs take the paths that otherwise need a million.
@pytest.mark.parametrize("few", [2, 1000])
async def test_the_pages_of_a_list_hold_every_match_in_order(stored, monkeypatch, few):
    monkeypatch.setattr(pages, "FEW", few)
    monkeypatch.setattr(pages, "FEW_PER_RUN", 0)
    rng = random.Random(few)
    for _ in range(150):
        text, holds = oracle.random_filter(rng, rng.choice([0, 1, 1, 2]))
        order, put_in_order = oracle.random_order(rng)
        expected = [values["RunId"] for values in put_in_order([v for v in VALUES if holds(v)])]
        wanted = filters.parse(text + order, oracle.TYPES, allow=["ORDER BY"])
        listed, token = [], b""
        for size in (rng.choice([1, 2, 5]), rng.choice([1, 30]), 1000):
            page, token = await search.page(stored, NAMESPACE, wanted, size, token)
            listed += [found.run.run_id for found in page]
            assert bool(token) == (len(listed) < len(expected)), text + order
            if not token:
                break
        assert listed == expected, text + order


async def test_counts_and_groups_agree(stored, monkeypatch):
    monkeypatch.setattr(counts, "FEW", 4)
    rng = random.Random(2)
    groupable = [
        "ExecutionStatus",
        "RootWorkflowId",
        "HistoryLength",
        "Customer",
        "Amount",
        "Urgent",
    ]
    for _ in range(120):
        text, holds = oracle.random_filter(rng, rng.choice([0, 1, 1, 2]))
        names = rng.sample(groupable, rng.choice([0, 1, 2]))
        text += f" GROUP BY {', '.join(names)}" * bool(names)
        expected = Counter(tuple(map(values.get, names)) for values in VALUES if holds(values))
        wanted = filters.parse(text, oracle.TYPES, allow=["GROUP BY"])
        groups = await stored.search(counts.read(NAMESPACE.id, wanted))
        assert Counter(dict(groups)) == expected, text


async def test_removed_runs_leave_nothing_and_the_oldest_closed_come_first(stored):
    closed = sorted(run.closed_at for run, _ in RUNS if run.closed_at)
    by_id = {run.run_id: run for run, _ in RUNS}
    oldest = await stored.read(summaries.closed_before(NAMESPACE.id, closed[20], 1000))
    assert [by_id[run.run_id].closed_at for run in oldest] == [t for t in closed if t < closed[20]]

    await stored.write(summaries.remove([(NAMESPACE.id, run) for run, _ in RUNS[1:]]))
    for text in ("", "Amount IS NOT NULL", "Customer IS NOT NULL"):
        wanted = filters.parse(text, oracle.TYPES)
        assert await search.count(stored, NAMESPACE, wanted) == matches(wanted.condition, VALUES[0])
    [(left,)] = await stored.read(fetch("SELECT count(DISTINCT run_id) FROM terms"))
    assert left == len(RUNS) + 1
