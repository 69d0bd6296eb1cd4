"""`why` tells the causes apart, and the list of stuck runs agrees with it."""

import asyncio
from contextlib import asynccontextmanager
from datetime import timedelta

import pytest
from temporalio import activity as their_activity
from temporalio import workflow as their_workflow
from temporalio.api.workflowservice import v1 as api
from temporalio.client import Client
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

import perdure
from perdure.api.errors import InvalidArgument
from perdure.core.credentials import Credential, Role
from perdure.core.records import Queue, QueueKind
from perdure.core.time import SECOND
from perdure.engine import permits
from perdure.engine.roster import RECONNECTS_WITHIN
from perdure.operator import routes
from perdure.operator.desk import LocalOperator
from perdure.operator.routes import (
    describe_run,
    describe_task_queue,
    drain_build,
    explain_run,
    list_runs,
    read_timeline,
    repair_workflow,
    signal_run,
    start_run,
    terminate_run,
)
from perdure.operator.runs import stuck
from perdure.sdk.connection import Connection
from perdure.store import meters
from tests.engine.conftest import EngineWire
from tests.harness import eventually
from tests.operator.shop import SHOP, basket
from tests.upkeep.conftest import Bench
from tests.workflows.commands import activity, timer

HOUR = timedelta(hours=1)


@perdure.activity(timeout=HOUR)
async def linger() -> None:
    await asyncio.Event().wait()


@perdure.activity(retry=perdure.Retry(delay=HOUR, max_delay=HOUR))
async def charge() -> None:
    raise ConnectionError("the bank is down")


@perdure.workflow
async def calls(name: str) -> None:
    await {"linger": linger, "charge": charge}[name]()


@perdure.workflow
async def sleeps() -> None:
    await asyncio.sleep(7200)


@perdure.workflow
async def delegates() -> None:
    await sleeps()


@their_workflow.defn(name="sleeps")
class TheirSleeps:
    @their_workflow.run
    async def run(self) -> None:
        await asyncio.sleep(7200)


@their_workflow.defn(name="calls")
class TheirCalls:
    @their_workflow.run
    async def run(self, name: str) -> None:
        await their_workflow.execute_activity(name, start_to_close_timeout=HOUR)


@their_workflow.defn(name="sleeps")
class TheirChanged:
    @their_workflow.run
    async def run(self) -> None:
        await their_workflow.execute_activity("linger", start_to_close_timeout=HOUR)


@their_activity.defn(name="linger")
async def their_linger() -> None:
    await asyncio.Event().wait()


@perdure.workflow(name="sleeps")
async def changed() -> None:
    await linger()


@pytest.fixture(params=["perdure", "temporal"])
def worker(request, memory_site):
    """A worker of either SDK with one slot for activities, before or after a change of code."""

    @asynccontextmanager
    async def work(is_changed=False):
        if request.param == "perdure":
            code = [calls, linger, changed if is_changed else sleeps]
            options = {"max_activities": 1, "max_cached_runs": 0, "grace": timedelta(0)}
            made = perdure.Worker(memory_site.client, "shop", code, **options)
        else:
            made = Worker(
                await Client.connect(memory_site.address),
                task_queue="shop",
                workflows=[TheirCalls, TheirChanged if is_changed else TheirSleeps],
                activities=[their_linger],
                workflow_runner=UnsandboxedWorkflowRunner(),
                max_concurrent_activities=1,
                max_cached_workflows=0,
            )
        async with made:
            yield

    return work


async def why(site, workflow_id, code, *, is_stuck, saying=""):
    """Wait for that diagnosis, and check the list against it."""

    async def diagnosed():
        found = (await site.remote(explain_run, workflow_id)).why
        return found if found.code == code and saying in found.sentence else print(found)

    found = await eventually(diagnosed, 10)
    listed = {
        run.workflow_id: run.why.code for run in (await site.remote(list_runs, "stuck")).workflows
    }
    assert (found.stuck, listed.get(workflow_id)) == (is_stuck, code if is_stuck else None)
    return f"{found.sentence} {found.next_step}"


async def test_nobody_polls_the_queue(site):
    await site.engine.call(
        api.RegisterNamespaceRequest(namespace="staging"), api.RegisterNamespaceResponse
    )
    staging = perdure.Client(Connection(site.engine, "staging", embedded=True))
    for queue in ("shops", "billing", "elsewhere"):
        await site.local(start_run, "basket", queue, queue, [{}])
    async with perdure.Worker(site.client, "shop", SHOP), perdure.Worker(staging, "billing", SHOP):
        await (await site.client.start("rounds", 0, queue="shop")).result()
        await (await staging.start("rounds", 0, queue="billing")).result()
        assert "workers poll 'shop'" in await why(site, "shops", "no_active_workers", is_stuck=True)
        assert "'staging'" in await why(site, "billing", "no_active_workers", is_stuck=True)
        assert "though" not in await why(site, "elsewhere", "no_active_workers", is_stuck=True)
        token = Credential("1", "ann", Role.READER, frozenset({"default"}), b"", 0)
        narrow = await LocalOperator(site.engine, "default", token)(explain_run, "billing")
        assert "staging" not in narrow.why.sentence


async def test_a_worker_that_broke_off_its_polls_is_soon_missed(open_site, database):
    site, other = await open_site(database), await open_site(database)
    here, there = EngineWire(site.engine, "shop"), EngineWire(other.engine, "shop")

    async def open_poll(wire):
        poll = asyncio.create_task(wire.poll_activity())
        await eventually(lambda: any(s.open_polls for s in wire.node.roster.sightings.values()))
        await wire.node.roster.sweep()
        return poll

    async def hang_up(wire, poll):
        poll.cancel()
        await asyncio.wait([poll])
        for each in (here, there):
            await each.node.roster.sweep()
            each.node.clock.advance(RECONNECTS_WITHIN + SECOND)

    async def states():
        return {(await s.local(describe_task_queue, "shop")).status for s in (site, other)}

    running = await here.begin(activity(here))
    await here.poll_activity()
    first, second = await open_poll(here), await open_poll(there)
    await hang_up(here, first)  # As when a balancer moves it to another node.
    assert await states() == {"accepting"}
    assert "has been running" in await why(site, running.id, "activity_running", is_stuck=False)
    await hang_up(there, second)
    assert await states() == {"no_active_workers"}
    assert "silent for" in await why(site, running.id, "activity_running", is_stuck=False)
    await why(site, (await here.start()).id, "no_active_workers", is_stuck=True)
    third = await open_poll(there)
    assert await states() == {"accepting"}
    await hang_up(there, third)


async def test_a_run_that_has_lost_its_timer_is_not_said_to_wait_for_a_signal(site):
    bench = Bench(site.engine, "shop")
    run = await bench.begin(timer())
    await bench.lose("pending", run)
    [listed] = (await site.remote(list_runs, "stuck")).workflows
    assert listed.why.code == "no_resume_path"
    assert "lost: timer" in await why(site, run.id, "no_resume_path", is_stuck=True)
    await site.local(repair_workflow, run.id)
    await why(site, run.id, "waiting_for_timer", is_stuck=False)


async def test_the_queues_limits_cannot_be_locked(open_site, postgres, monkeypatch):
    url = postgres.create_database()
    site, other = await open_site(url), await open_site(url)
    wire, row = EngineWire(site.engine, "shop"), Queue(1, QueueKind.ACTIVITY, "shop")
    await site.local(routes.limit_task_queue, "shop", 2)
    run = await wire.begin(activity(wire))
    monkeypatch.setattr(permits, "LOCK_PATIENCE_S", 0.05)
    await other.engine.node.database.write(meters.lock([row]))
    async with other.engine.node.database.transaction() as hold:
        await hold(meters.lock([row]))
        assert "cannot be locked" in await why(site, run.id, "queue_unavailable", is_stuck=True)
    await why(site, run.id, "no_slots", is_stuck=True)


async def test_the_worker_does_not_know_the_type(memory_site, worker):
    await memory_site.local(start_run, "stranger", "shop", "w")
    await memory_site.local(start_run, "calls", "shop", "a", ["charge"])
    async with worker():
        assert "'stranger'" in await why(memory_site, "w", "unknown_workflow_type", is_stuck=True)
        assert "'charge'" in await why(memory_site, "a", "unknown_activity_type", is_stuck=True)


async def test_nondeterminism_lasts_until_the_code_is_put_back(memory_site, worker):
    await memory_site.local(start_run, "sleeps", "shop", "a")
    async with worker():
        assert "2 h" in await why(memory_site, "a", "waiting_for_timer", is_stuck=False)
    await memory_site.local(signal_run, "a", "wake")
    await why(memory_site, "a", "no_active_workers", is_stuck=True)
    async with worker(is_changed=True):
        await why(memory_site, "a", "nondeterminism", is_stuck=True)
    async with worker():
        memory_site.engine.node.clock.advance(11 * SECOND)
        await why(memory_site, "a", "waiting_for_timer", is_stuck=False)


@pytest.mark.parametrize("worker", ["perdure"], indirect=True)
async def test_the_workers_are_full(memory_site, worker):
    async with worker():
        await memory_site.local(start_run, "calls", "shop", "a", ["linger"])
        await why(memory_site, "a", "activity_running", is_stuck=False)
        await memory_site.local(start_run, "calls", "shop", "b", ["linger"])
        assert "1 slots" in await why(memory_site, "b", "workers_full", is_stuck=False)


async def test_limits_pauses_and_builds(memory_site):
    site, ask = memory_site, memory_site.local
    code, options = [calls, linger], {"build_id": "v1", "grace": timedelta(0)}
    async with perdure.Worker(site.client, "shop", code, **options):
        await ask(routes.limit_task_queue, "shop", 1)
        await ask(start_run, "calls", "shop", "a", ["linger"])
        await why(site, "a", "activity_running", is_stuck=False)
        await ask(start_run, "calls", "shop", "b", ["linger"])
        assert "limit of 1" in await why(site, "b", "throttled", is_stuck=False)
        await ask(routes.pause_task_queue, "shop", "activity", "stocktaking")
        assert "stocktaking" in await why(site, "b", "queue_paused", is_stuck=True)
        await ask(drain_build, "shop", "v1")
        await ask(start_run, "calls", "shop", "c", ["linger"])
        assert "drained" in await why(site, "c", "no_compatible_worker_for_task", is_stuck=True)


async def test_no_worker_has_the_build(site):
    options = {"deployment": "shop", "build_id": "v1"}
    async with perdure.Worker(site.client, "shop", SHOP, **options):
        await site.local(start_run, "basket", "shop", "a", [{}])
        said = await why(site, "a", "no_compatible_worker_for_task", is_stuck=True)
        assert "without a version" in said
        await site.local(start_run, "basket", "shop", "b", [{}], build_id="shop:v1")
        await why(site, "b", "waiting_for_signal", is_stuck=False)
    async with perdure.Worker(site.client, "shop", SHOP):
        await why(site, "a", "waiting_for_signal", is_stuck=False)
        await site.local(signal_run, "b", "checkout", [True])
        assert "'shop:v1'" in await why(site, "b", "no_compatible_worker_for_task", is_stuck=True)


async def test_an_activity_retries_until_its_breaker_opens(site):
    await site.local(routes.set_breaker, "shop", "charge", 1)
    async with perdure.Worker(site.client, "shop", [calls, charge]):
        run = await site.client.start(calls, "charge", id="a", queue="shop")
        said = await why(site, "a", "activity_retrying", is_stuck=True)
        assert '"ConnectionError: the bank is down"; attempt 2 of 10 begins in ' in said
        await site.local(start_run, "calls", "shop", "b", ["charge"])
        await why(site, "b", "breaker_open", is_stuck=True)
        await run.activity(charge).pause()
        await why(site, "a", "activity_paused", is_stuck=True)


async def test_waits_that_the_code_asked_for(memory_site):
    site = memory_site
    async with perdure.Worker(site.client, "shop", [basket, delegates, sleeps]):
        await site.local(start_run, "basket", "shop", "signal", [{}])
        await site.local(start_run, "delegates", "shop", "parent")
        await site.local(start_run, "sleeps", "shop", "later", start_delay_seconds=90_000)
        assert "'checkout'" in await why(site, "signal", "waiting_for_signal", is_stuck=False)
        assert "1 d 1 h" in await why(site, "later", "waiting_to_start", is_stuck=False)
        await why(site, "parent", "waiting_for_child", is_stuck=False)
        child = (await site.local(explain_run, "parent")).why.related.workflow_id
        await eventually(lambda: site.client.count(f"WorkflowId = {perdure.literal(child)}"))
        await why(site, child, "waiting_for_timer", is_stuck=False)
        await site.local(terminate_run, "signal", reason="by\nmistake")
        assert "ago: by mistake." in await why(site, "signal", "terminated", is_stuck=False)


async def test_a_worker_without_activities_has_no_slots(memory_site):
    async with perdure.Worker(memory_site.client, "shop", [calls]):
        await memory_site.local(start_run, "calls", "shop", "a", ["linger"])
        await why(memory_site, "a", "no_slots", is_stuck=True)


async def test_leases_expire(memory_site):
    site, wire = memory_site, EngineWire(memory_site.engine, "shop")
    name = (await wire.start(workflow_task_timeout=timedelta(seconds=60))).id
    await wire.poll()
    await why(site, name, "running", is_stuck=False)
    site.engine.node.clock.advance(61 * SECOND)
    await why(site, name, "lease_expired", is_stuck=True, saying="did not answer")
    beat = {"heartbeat_timeout": timedelta(seconds=60), "retry_policy": {"initial_interval": HOUR}}
    await wire.respond(await wire.poll(), activity(wire, start_to_close_timeout=HOUR, **beat))
    await wire.poll_activity()
    await why(site, name, "activity_running", is_stuck=False)
    site.engine.node.clock.advance(61 * SECOND)
    await why(site, name, "lease_expired", is_stuck=True, saying="no heartbeat")
    site.engine.node.clock.advance(3601 * SECOND)
    await wire.poll_activity()
    assert "attempt 2 is running" in await why(site, name, "lease_expired", is_stuck=False)


async def test_the_first_error_and_the_last_few_are_kept(site):
    attempts, release = [], asyncio.Event()

    @perdure.activity(retry=perdure.Retry(delay=timedelta(milliseconds=1), backoff=1))
    async def flaky() -> None:
        attempts.append(None)
        if len(attempts) < 9:
            raise ValueError(f"error {len(attempts)} " + "x" * 10_000)
        await release.wait()

    @perdure.workflow
    async def tries() -> None:
        await flaky()

    async with perdure.Worker(site.client, "shop", [flaky, tries]):
        run = await site.client.start(tries, id="a", queue="shop")
        await eventually(lambda: len(attempts) == 9)
        [pending] = (await site.remote(describe_run, "a")).pending.activities
        assert [error.message[:7] for error in pending.errors] == [
            f"error {n}" for n in (1, 5, 6, 7, 8)
        ]
        assert {len(error.message) for error in pending.errors} == {500}
        said = await why(site, "a", "activity_retrying", is_stuck=True)
        assert 'first error was "ValueError: error 1 ' in said
        release.set()
        await run.result()
    [step] = [s for s in (await site.remote(read_timeline, "a")).steps if s.kind == "activity"]
    assert (step.status, step.attempt, step.errors) == ("completed", 9, pending.errors)
    assert (await site.remote(list_runs, "stuck")).workflows == []


async def test_stuck_runs_page_filter_and_sort(site, monkeypatch):
    monkeypatch.setattr(stuck, "MOST_SUSPECTS", 7)
    monkeypatch.setattr(stuck, "SUSPECTS_AT_ONCE", 3)
    names = [f"run-{number:02}" for number in range(17)]
    for number, name in enumerate(names):
        await site.local(start_run, "odd" if number % 2 else "even", f"queue-{number % 3}", name)

    async def all_pages(**options):
        found, token = [], None
        while True:
            page = await site.remote(list_runs, "stuck", next_page_token=token, **options)
            found += [run.workflow_id for run in page.workflows]
            if not (token := page.next_page_token):
                return found

    assert await all_pages(page_size=4) == await all_pages() == names
    assert await all_pages(page_size=2, workflow_type="odd") == names[1::2]
    monkeypatch.undo()
    assert await all_pages(page_size=9, sort="-workflow_id") == names[::-1]
    monkeypatch.setattr(stuck.limits, "FILTER_VALUES", 16)
    with pytest.raises(InvalidArgument, match="too many to sort"):
        await all_pages(sort="workflow_id")


async def test_an_error_is_not_hidden_by_the_silent_attempts_after_it(memory_site):
    wire = EngineWire(memory_site.engine, "shop")
    name = (await wire.start()).id
    failure = {"message": "'sku'", "application_failure_info": {"type": "KeyError"}}
    failed = api.RespondWorkflowTaskFailedRequest(
        namespace="default", task_token=(await wire.poll()).task_token, failure=failure
    )
    await memory_site.engine.call(failed, api.RespondWorkflowTaskFailedResponse)
    await wire.poll()
    memory_site.engine.node.clock.advance(61 * SECOND)
    await wire.poll()
    said = await why(memory_site, name, "workflow_task_failing", is_stuck=True)
    assert "failed 2 times: KeyError: 'sku'." in said


async def test_the_workflows_own_code_fails(memory_site):
    wire = EngineWire(memory_site.engine, "shop")
    name = (await wire.start()).id
    for message in ("first", "latest"):  # History has only the first.
        task = await wire.poll()
        failed = api.RespondWorkflowTaskFailedRequest(
            namespace="default", task_token=task.task_token, failure={"message": message}
        )
        await memory_site.engine.call(failed, api.RespondWorkflowTaskFailedResponse)
    said = await why(memory_site, name, "workflow_task_failing", is_stuck=True)
    assert "failed 2 times: latest." in said
