"""Runs' signals, queries and updates: recorded by the embedded SDK, and asked of other workers."""

import asyncio
from dataclasses import dataclass

import pydantic
from temporalio import workflow
from temporalio.api.query.v1 import WorkflowQueryResult
from temporalio.client import Client
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

import perdure
from perdure.engine import Caller
from perdure.operator.desk import Desk
from perdure.operator.routes import (
    backfill_contracts,
    describe_run,
    query_run,
    read_contract,
    reset_run,
    signal_run,
    start_run,
)
from perdure.operator.runs import contracts
from perdure.sdk.contracts import MOST_COMMANDS, Declarations
from perdure.sdk.payloads import converter_for
from tests.harness import eventually
from tests.operator.shop import SHOP, pack


@dataclass
class Address:
    street: str


class Opaque:
    pass


moved = perdure.Signal[Address]("moved")


@perdure.workflow
async def delivery() -> None:
    def odd(thing: Opaque) -> None: ...

    perdure.on_signal("noted", [].append)
    perdure.on_signal("odd", odd)
    perdure.on_query("any", lambda *names: names)
    await pack(1)
    await perdure.wait_for_signal(moved)
    await asyncio.gather(*(perdure.wait_for_signal(f"ack-{n}") for n in range(150)))


@workflow.defn(name="theirs")
class Theirs:
    @workflow.run
    async def run(self) -> None:
        await workflow.wait_condition(lambda: False)

    @workflow.signal(description="Let it go.")
    def release(self) -> None: ...

    @workflow.query
    def state(self) -> str:
        return "held"


def names(commands):
    return [command.name for command in commands]


async def recorded(site, workflow_id, signals=1):
    async def look():
        contract = (await site.remote(describe_run, workflow_id)).contract
        return contract if contract and len(contract.signals) >= signals else None

    return await eventually(look)


async def health(site):
    desk = Desk(site.engine, await site.engine.node.namespaces.named("default"), Caller())
    return contracts.check(await contracts.measure(desk))


async def test_the_embedded_sdk_records_names_and_schemas(site):
    async with perdure.Worker(site.client, "shop", SHOP):
        await site.local(start_run, "basket", "shop", "a", [{}])
        contract = await recorded(site, "a")
        await site.local(reset_run, "a")
        assert await recorded(site, "a") == contract
    [checkout], [add] = contract.signals, contract.updates
    assert (checkout.name, checkout.arguments[0].schema) == ("checkout", {"type": "boolean"})
    assert (names(contract.queries), add.description) == (["items"], "Put something in the basket.")
    assert [(each.name, each.required, each.schema["type"]) for each in add.arguments] == [
        ("item", True, "string"),
        ("count", False, "integer"),
    ]
    assert (await site.remote(read_contract, "a")).source == "recorded"
    assert (await health(site)).data["recorded_runs"] == 1


async def test_a_contract_grows_with_the_code_up_to_a_limit(memory_site):
    async with perdure.Worker(memory_site.client, "shop", [delivery, pack]):
        await memory_site.local(start_run, "delivery", "shop", "a")
        contract = await recorded(memory_site, "a", 3)
        noted, odd, later = contract.signals
        assert noted.arguments is contract.queries[0].arguments is None
        assert odd.arguments[0].schema == {}
        assert later.arguments[0].schema["$defs"]["Address"]["required"] == ["street"]
        await memory_site.local(signal_run, "a", "moved", [{"street": "Dlouhá"}])
        assert len((await recorded(memory_site, "a", 4)).signals) == MOST_COMMANDS - 1


async def test_an_older_workers_runs_are_a_warning_until_backfilled(site, monkeypatch):
    monkeypatch.setattr(Declarations, "has_news", property(lambda _: False, lambda *_: None), False)
    async with perdure.Worker(site.client, "shop", SHOP):
        for name in "abc":
            await site.local(start_run, "basket", "shop", name, [{}])
            await site.local(query_run, name, "items")
        dry = await site.remote(backfill_contracts, dry_run=True)
        assert [run.result for run in dry.runs] == ["would_backfill"] * 3
        found = await health(site)
        assert (found.status, found.data["backfill_needed_runs"]) == ("warning", 3)
        first = await site.remote(backfill_contracts, page_size=2)
        rest = await site.remote(backfill_contracts, next_page_token=first.next_page_token)
    assert [run.result for run in first.runs + rest.runs] == ["backfilled"] * 3
    assert (await health(site)).status == "ok"
    assert names((await recorded(site, "c")).updates) == ["add/item"]


async def test_temporals_workers_are_asked_and_their_runs_are_healthy(memory_site):
    site, runner = memory_site, UnsandboxedWorkflowRunner()
    client = await Client.connect(site.address)
    async with Worker(client, task_queue="q", workflows=[Theirs], workflow_runner=runner):
        await site.local(start_run, "theirs", "q", "a")
        await site.local(query_run, "a", "state")
        asked = await site.remote(read_contract, "a")
        assert (asked.source, names(asked.contract.queries)) == ("worker", ["state"])
        assert asked.contract.signals[0].description == "Let it go."
        found = await health(site)
        assert (found.status, found.data["on_demand_runs"]) == ("ok", 1)
        await site.remote(backfill_contracts)
        await site.local(start_run, "theirs", "q", "b")
        await site.local(query_run, "b", "state")
    assert await recorded(site, "a") == asked.contract
    assert [run.result for run in (await site.remote(backfill_contracts)).runs] == ["no_worker"]
    assert (await site.remote(read_contract, "b")).source == "unavailable"


def test_an_alias_of_a_model_has_the_models_schema():
    class Parcel(pydantic.BaseModel):
        grams: int

    type Post = Parcel
    declarations, sent = Declarations(), WorkflowQueryResult()
    declarations.add("signals", "posted", converter_for(Post))
    declarations.send(sent)
    assert b'"grams"' in sent.answer.payloads[0].data
