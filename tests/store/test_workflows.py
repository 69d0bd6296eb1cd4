import pytest

from perdure.api import enums
from perdure.core.records import Details, Namespace, Receipt, Run, Timer
from perdure.core.workflow import Environment, Workflow
from perdure.store import work, workflows
from perdure.store.database import change

NAMESPACE = Namespace(1, "default", "uuid")


def begun(workflow_id, run_id, events=1):
    workflow = Workflow(Environment(str), NAMESPACE, workflow_id)
    workflow.replace_run(Run(run_id, run_id, "Order", "orders", 1, 1, 10))
    for _ in range(events):
        workflow.append(enums.EVENT_TYPE_MARKER_RECORDED)
    return workflow


def write_of(workflow, version=workflows.ABSENT, sizes=None):
    workflow.end_step()
    return workflows.prepare(workflow, workflow.take_changes(), version, sizes or workflows.Sizes())


async def test_workflow_loads_as_it_was_saved(opened):
    workflow = begun("order", "run")
    workflow.run.details = Details(user_metadata=b"\x00\xff")
    workflow.changes.details.add("run")
    workflow.add(Timer(id=5, name="nul \0 is fine here", due_at=70))
    workflow.give_receipt("signal:1", Receipt("run"))
    await opened.write(workflows.save([write_of(workflow)], 11))

    found = await opened.read(workflows.load([(1, "order"), (2, "order")]))
    assert (found[1, "order"].version, found[1, "order"].run) == (11, workflow.run)
    assert found[1, "order"].items == list(workflow.items.values())
    assert found[2, "order"].run is None
    wanted = [((1, "order"), "signal:1"), ((1, "order"), "signal:2")]
    assert await opened.read(workflows.load_receipts(wanted)) == {wanted[0]: Receipt("run")}
    assert await opened.read(work.next_deadline(0)) == 70


async def test_loser_of_a_version_writes_no_row_and_spares_its_batch(opened):
    await opened.write(workflows.save([write_of(begun(n, f"{n}1")) for n in "ab"], 11))
    batch = [
        write_of(begun("a", "a2")),  # It took the ID for free.
        write_of(begun("b", "b2"), version=11),
        write_of(begun("c", "c2"), version=11),  # Its row has been deleted.
        write_of(begun("d", "d2")),
    ]
    won, _ = await opened.write(workflows.save(batch, 12))
    assert won == {(1, "b"), (1, "d")}
    for name, stored in zip("abcd", [False, True, False, True], strict=True):
        assert bool(await opened.read(workflows.read_events(f"{name}2", 1, 1))) == stored


@pytest.mark.parametrize("with_write", [False, True])
async def test_versions_are_confirmed_and_rows_fetched_with_or_without_a_write(opened, with_write):
    await opened.write(workflows.save([write_of(begun(n, f"{n}1")) for n in "abc"], 11))
    writes = [write_of(begun("new", "run"))] if with_write else []
    versions = [11, 10, workflows.ABSENT, 11, workflows.ABSENT]
    read = {(1, name): version for name, version in zip("abcde", versions, strict=True)}
    wanted = [(1, "b"), (1, "none")]

    saved = await opened.write(workflows.save(writes, 12, read, wanted, is_last=True))

    assert saved.current == {(1, "a"), (1, "e"), *(write.key for write in writes)}
    found, absent = workflows.assemble(wanted, saved.fetched).values()
    assert (found.version, found.run.run_id, absent.version) == (11, "b1", workflows.ABSENT)
    alone = (await opened.read(workflows.load(wanted, with_tail=True)))[1, "b"]
    assert (found.run, found.items, found.tail) == (alone.run, alone.items, alone.tail)
    assert found.tail


@pytest.mark.parametrize("damage", ["data = $1", "data = substr($1, 1, 0)", "last_id = length($1)"])
async def test_run_with_a_damaged_history_loads_without_its_tail(opened, damage):
    workflow = begun("order", "run", events=3)
    await opened.write(workflows.save([write_of(workflow)], 11))
    sql = f"UPDATE events SET {damage}".replace("$1", "(SELECT data FROM given)")
    await opened.write(change(sql, columns="data bytea", given=[(b"\xff",)]))
    [found] = (await opened.read(workflows.load([(1, "order")], with_tail=True))).values()
    assert (found.run, found.tail) == (workflow.run, [])


async def test_item_that_came_and_went_between_writes_needs_no_write():
    workflow, sizes = begun("order", "run"), workflows.Sizes()
    write_of(workflow, sizes=sizes)
    workflow.add(timer := Timer(name="t"))
    workflow.remove(timer)
    assert write_of(workflow, 11, sizes) is None


async def test_one_event_is_read_without_the_rest_of_its_commit(opened):
    await opened.write(workflows.save([write_of(begun("order", "run", events=1000))], 11))
    everything = await opened.read(workflows.read_events("run", 1, 1000))
    assert 0 < len(await opened.read(workflows.read_events("run", 500, 500))) < len(everything) / 10
