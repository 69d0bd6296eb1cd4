import asyncio
import random
import string

from temporalio.client import Client

from perdure.core.attributes import Type
from tests.harness import Server
from tests.search.searching import Searcher, fields, upsert
from tests.workflows.commands import child, continue_as_new
from tests.workflows.wire import Wire, cause, refused

EVERY_TYPE = {f"A{kind.name}": kind.name for kind in Type}
WRONG = [
    ({"Unknown": 1}, "search attribute Unknown is not defined"),
    ({"WorkflowId": "x"}, "WorkflowId attribute can't be set"),
    ({"TemporalWorkerDeployment": "x"}, "can't be set"),
    ({"AKeyword": 1}, "AKeyword of type Keyword: 1"),
    ({"AKeyword": ["a", "b"]}, "only a KeywordList holds several"),
    ({"AKeyword": "\ud800"}, "AKeyword of type Keyword"),
    ({"AKeyword": "x" * 2047}, "value size 2049 exceeds size limit 2048"),
    ({"AKeywordList": [1]}, "AKeywordList of type KeywordList"),
    ({"AInt": "1"}, "AInt of type Int"),
    ({"AInt": 1.5}, "AInt of type Int"),
    ({"AInt": True}, "AInt of type Int"),
    ({"AInt": 2**63}, "64 bits"),
    ({"ADouble": float("inf")}, "ADouble of type Double"),
    ({"ABool": "true"}, "ABool of type Bool"),
    ({"ADatetime": "2030-01-01T10:00:00"}, "has no zone"),
    ({"ADatetime": "0001-01-01T00:00:00+05:00"}, "write a time as"),
    ({f"N{number}": 1 for number in range(101)}, "number of search attributes 101"),
]


async def test_attributes_are_registered_for_one_namespace_and_removed_again(wire, search):
    many = {f"Key{number}": "Keyword" for number in range(300)}
    await search.add(**EVERY_TYPE, **many)
    await search.add(AInt="Int")
    await search.remove(*many)
    reply = await search.registered()
    assert dict(reply.custom_attributes) == {name: Type[kind] for name, kind in EVERY_TYPE.items()}
    assert reply.system_attributes["TemporalChangeVersion"] == Type.KeywordList
    assert (await wire.call("GetSearchAttributes")).keys["StartTime"] == Type.Datetime
    assert not (await Searcher(await wire.other_namespace()).registered()).custom_attributes


async def test_a_refused_registration_or_removal_changes_nothing(search):
    await search.add(Amount="Int")
    with refused("ALREADY_EXISTS", "Amount already exists, with the type Int"):
        await search.add(Amount="Double", Other="Int")
    for name in ("", " padded", "back`quote", "nul\0", "x" * 256, "RunId", "TemporalMine"):
        with refused("INVALID_ARGUMENT"):
            await search.add(**{name: "Int"}, Other="Int")
    with refused("INVALID_ARGUMENT", "unknown type 0"):
        await search.add(Other=0)
    with refused("NOT_FOUND", "Other doesn't exist"):
        await search.remove("Amount", "Other")
    with refused("INVALID_ARGUMENT", "non-custom"):
        await search.remove("Amount", "StartTime")
    assert list((await search.registered()).custom_attributes) == ["Amount"]


async def test_a_start_with_a_wrong_attribute_is_refused(wire, search):
    await search.add(**EVERY_TYPE)
    for values, message in WRONG:
        for start in (wire.start, wire.signal_with_start):
            with refused("INVALID_ARGUMENT", message):
                await start(search_attributes=fields(**values))
    assert await search.find() == []


async def test_a_command_with_a_wrong_attribute_fails_its_task(wire, search):
    wrong = fields(Unknown=1)
    for command, why in [
        (upsert(Unknown=1), "BAD_SEARCH_ATTRIBUTES"),
        (child(wire.run("child"), search_attributes=wrong), "BAD_START_CHILD_EXECUTION_ATTRIBUTES"),
        (continue_as_new(search_attributes=wrong), "BAD_CONTINUE_AS_NEW_ATTRIBUTES"),
    ]:
        own = wire.other_queue()
        run = await own.start()
        with refused("INVALID_ARGUMENT", "Unknown is not defined"):
            await own.step(upsert(TemporalChangeVersion=["v1"]), command)
        assert cause(await run.wait("WorkflowTaskFailed")) == why
    assert await search.find("TemporalChangeVersion IS NOT NULL") == []


async def test_upserts_cannot_add_up_to_more_than_the_limit(wire, search):
    names = [f"Long{number}" for number in range(21)]
    await search.add(**dict.fromkeys(names, "Keyword"))
    await wire.start(search_attributes=fields(**dict.fromkeys(names[:19], "x" * 2000)))
    with refused("INVALID_ARGUMENT", "total size of search attributes"):
        await wire.step(upsert(**dict.fromkeys(names[19:], "x" * 2000)))


async def test_the_longest_name_and_value_fit_the_index(wire, search):
    rng = random.Random(0)  # Text that PostgreSQL cannot compress.
    name, value = ("n" + "".join(rng.choices(string.ascii_letters, k=k)) for k in (254, 2045))
    await search.add(**{name: "Keyword"})
    run = await wire.start(search_attributes=fields(**{name: value}))
    assert await search.find(f"{name} = '{value}'") == [run.id]


async def test_sdks_are_told_each_value_s_type(wire, search):
    await search.add(Amount="Double", Stage="Keyword")
    run = await wire.begin(upsert(Stage=["paid"]), search_attributes=fields(Amount=1, Stage=None))
    started = await run.wait("WorkflowExecutionStarted")
    upserted = await run.wait("UpsertWorkflowSearchAttributes")
    types = [
        {name: payload.metadata["type"] for name, payload in held.indexed_fields.items()}
        for held in (each.search_attributes for each in (started, upserted, await run.info()))
    ]
    assert types == [{"Amount": b"Double"}, {"Stage": b"Keyword"}, types[0] | types[1]]
    assert await search.find("Stage = 'paid' AND Amount = 1.0") == [run.id]


async def test_a_run_outlives_the_removal_of_its_attribute(wire, search):
    await search.add(Stage="Keyword")
    run = await wire.start(search_attributes=fields(Stage="new"))
    await search.remove("Stage")
    with refused("INVALID_ARGUMENT", "Stage is not defined"):
        await wire.start(search_attributes=fields(Stage="new"))
    await wire.step(upsert(Stage="old"), continue_as_new(search_attributes=fields(Stage="old")))
    assert await (await run.successor()).status() == "RUNNING"

    await search.add(Stage="Int")
    assert await search.find("Stage IS NOT NULL") == []


async def test_what_one_process_registers_another_uses_at_once(wire, search, server):
    other = Server(server.database)
    await asyncio.to_thread(other.start)
    try:
        there = Wire(await Client.connect(other.address), wire.queue, wire.namespace)
        with refused("INVALID_ARGUMENT", "not defined"):
            await there.start(search_attributes=fields(First=1))
        await search.add(First="Int")
        run = await there.start(search_attributes=fields(First=1))
        await search.add(Second="Int")
        await there.step(upsert(Second=2))
        await search.add(Third="Int")
        assert await Searcher(there).find("First = 1 AND Second = 2 AND Third IS NULL") == [run.id]
    finally:
        await asyncio.to_thread(other.__exit__)


async def test_a_run_carries_a_value_on_though_its_attribute_has_another_type_now(wire, search):
    await search.add(Team="Keyword")
    run = await wire.start(search_attributes=fields(Team="billing"))
    await search.remove("Team")
    await search.add(Team="KeywordList")

    await wire.step(continue_as_new(search_attributes=fields(Team="billing")))
    await wire.step(upsert(Team=["billing"]))
    assert await search.find("Team = 'billing'") == [run.id]
