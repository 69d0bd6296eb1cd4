from datetime import UTC, datetime, timedelta, timezone

import pytest

import perdure
from perdure.core import workflow_tasks
from perdure.sdk import search
from perdure.testing import replay
from tests.sdk.conftest import problem_of, reaches

TYPES = {
    "Buyer": "keyword",
    "Labels": "keyword_list",
    "Remark": "text",
    "Items": "int",
    "Price": "double",
    "Paid": "bool",
    "ShipBy": "datetime",
}
VALUES = {
    "Buyer": 'O\'Brien \\ "Sons"',
    "Labels": ["gift", "fragile"],
    "Remark": "Leave at the door",
    "Items": 3,
    "Price": 19.5,
    "Paid": False,
    "ShipBy": datetime(2031, 5, 1, 12, 30, 0, 250, timezone(timedelta(hours=2))),
}


@perdure.workflow
async def parcel() -> None:
    pass


@perdure.workflow
async def order(generation: int) -> None:
    if generation == 0:
        perdure.set_attributes({"Paid": True, "Remark": None})
        await perdure.wait_for_signal("ship")
        perdure.set_attributes({"Items": 4})
        perdure.continue_as_new(order, 1)
    await (await perdure.start_child(parcel, attributes={"Labels": ["parcel"]})).result()


async def test_runs_are_found_by_every_type_of_attribute(app):
    await app.client.register_attributes(TYPES)
    await app.start(parcel)
    run = await app.start(parcel, attributes=VALUES)
    assert (await run.describe()).attributes == VALUES

    for name, value in (VALUES | {"Labels": "gift", "Remark": "door"}).items():
        query = f"TaskQueue = '{app.queue}' AND {name} = {perdure.literal(value)}"
        [found] = [each async for each in app.client.list(query)]
        assert (found.id, found.name, found.status) == (run.id, "parcel", "running")
        assert found.attributes == VALUES
    assert await app.client.count(f"TaskQueue = '{app.queue}'") == 2


async def test_a_workflow_changes_its_attributes_and_carries_them_on(app):
    await app.client.register_attributes(TYPES)
    await app.work(order, parcel)
    run = await app.start(order, 0, attributes={"Buyer": "Ada", "Remark": "soon"})
    await reaches(run, "upsert_workflow_search_attributes")
    assert (await run.describe()).attributes == {"Buyer": "Ada", "Paid": True}

    await run.signal("ship")
    await run.result()
    runs = [each async for each in app.client.list(f"TaskQueue = '{app.queue}' ORDER BY StartTime")]
    carried = {"Buyer": "Ada", "Paid": True, "Items": 4}
    assert [(each.status, each.attributes) for each in runs] == [
        ("continued_as_new", carried),
        ("completed", carried),
        ("completed", {"Labels": ["parcel"]}),
    ]


async def test_setting_attributes_may_be_added_to_a_workflow_that_has_run(local):
    @perdure.workflow(name="parcel")
    async def labelled() -> None:
        perdure.set_attributes({"Labels": ["new"]})

    await local.work(parcel)
    run = await local.start(parcel)
    await run.result()
    replay(await run.history(), [labelled])


async def test_an_unregistered_attribute_holds_a_run_up_until_it_is_registered(local, monkeypatch):
    monkeypatch.setattr(workflow_tasks, "FAILURES_TO_REPORT", 1)
    await local.work(order, parcel)
    run = await local.start(order, 0)
    assert "is not defined; register it first" in await problem_of(run)
    stuck = "TemporalReportedProblems = 'cause=WorkflowTaskFailedCauseBadSearchAttributes'"
    assert await local.client.count(stuck) == 1

    await local.client.register_attributes(TYPES)
    await run.signal("ship")
    await run.result()
    assert await local.client.count("TemporalReportedProblems IS NOT NULL") == 0


async def test_a_list_goes_through_its_pages_up_to_the_limit(local, monkeypatch):
    monkeypatch.setattr(search, "PAGE_RUNS", 2)
    newest_first = [(await local.start(parcel)).id for _ in range(5)][::-1]
    for limit in (None, 0, 3, 4, 9):
        assert [run.id async for run in local.client.list(limit=limit)] == newest_first[:limit]


@pytest.mark.parametrize(
    ("value", "error", "message"),
    [
        (datetime(2031, 5, 1), perdure.DefinitionError, "needs a time zone"),
        (float("nan"), perdure.DefinitionError, "finite"),
        ({"a": 1}, perdure.DefinitionError, "must be a str, int"),
        ([1], perdure.DefinitionError, "only strings"),
        (datetime(2031, 5, 1, tzinfo=UTC), perdure.InvalidArgument, "Items of type Int"),
    ],
)
async def test_a_wrong_value_starts_nothing(local, value, error, message):
    await local.client.register_attributes(TYPES)
    with pytest.raises(error, match=message):
        await local.start(parcel, attributes={"Items": value})
    assert await local.client.count() == 0


def test_the_blocking_client_searches_too(monkeypatch):
    monkeypatch.setattr(search, "PAGE_RUNS", 2)
    with perdure.connect_blocking(":memory:") as client:
        client.register_attributes({"Items": "int"})
        for items in range(5):
            client.start(parcel, queue="parcels", attributes={"Items": items})
        assert [run.attributes["Items"] for run in client.list("Items > 1")] == [4, 3, 2]
        assert client.count("Items < 1") == 1


def test_runs_are_counted_by_value_and_attributes_are_listed_and_removed():
    with perdure.connect_blocking(":memory:") as client:
        client.register_attributes({"Ship to": "keyword", "Labels": "keyword_list"})
        for country in ("CZ", "DE", "DE", None):
            client.start(parcel, queue="parcels", attributes={"Ship to": country})
        assert client.count_by("Ship to") == {"DE": 2, "CZ": 1, None: 1}
        assert client.count_by("ExecutionStatus", "`Ship to` = 'DE'") == {"Running": 2}
        with pytest.raises(perdure.DefinitionError, match="use count_by"):
            client.count("GROUP BY ExecutionStatus")
        client.remove_attributes("Ship to")
        assert client.attributes() == {"Labels": "keyword_list"}
