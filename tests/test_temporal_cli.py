"""Temporal's own `temporal` program, pointed at Perdure and otherwise unchanged."""

import asyncio
import json
import os
import shlex
import shutil

import pytest

from tests.harness import eventually, missing
from tests.workflows import updating
from tests.workflows.commands import activity, complete
from tests.workflows.wire import Wire, decode, encode, new_id


class Cli:
    """Runs commands in the namespace of its `wire`."""

    def __init__(self, program, address, wire, home):
        self.wire = wire
        self._command = [program, "--address", address, "--namespace", wire.namespace]
        # A developer's own profiles must not send these commands anywhere else.
        self._environment = {"HOME": str(home), "PATH": os.environ["PATH"]}

    async def __call__(self, line, *, typed="", fails=False):
        process = await asyncio.create_subprocess_exec(
            *self._command,
            *shlex.split(line),
            env=self._environment,
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.PIPE,
        )
        output, errors = await process.communicate(typed.encode())
        assert bool(process.returncode) == fails, (output + errors).decode()
        return (errors if fails else output).decode()

    async def json(self, line):
        return json.loads(await self(f"{line} --output json"))


@pytest.fixture
async def temporal(client, address, queue, tmp_path):
    program = shutil.which("temporal") or missing("Temporal's CLI is not installed")
    return Cli(program, address, await Wire(client, queue).other_namespace(), tmp_path)


@pytest.fixture
def wire(temporal):
    return temporal.wire


async def test_workflow_is_started_signalled_shown_and_listed(temporal, wire):
    started = await temporal.json(f"workflow start --type Order -w o -t {wire.queue} -i 17")
    await temporal("""workflow signal -w o --name go -i '"now"'""")
    task = await wire.step(complete("shipped"))

    assert task.workflow_execution.run_id == started["runId"]
    assert decode((await wire.run("o").wait("WorkflowExecutionSignaled")).input) == ["now"]
    assert (await temporal.json("workflow result -w o"))["result"] == "shipped"
    assert "COMPLETED" in await temporal("workflow describe -w o")
    assert "WorkflowExecutionSignaled" in await temporal("workflow show -w o")
    [listed] = await temporal.json("""workflow list -q "WorkflowType = 'Order'" """)
    assert listed["execution"]["runId"] == started["runId"]
    assert "Completed" in await temporal("workflow count -q 'GROUP BY ExecutionStatus'")
    assert "not found" in await temporal("workflow describe -w nobody", fails=True)


async def test_workflow_is_queried_and_updated(temporal, wire):
    run = await wire.begin()

    query = asyncio.create_task(temporal.json(f"workflow query -w {run.id} --name state"))
    await wire.call(
        "RespondQueryTaskCompleted",
        task_token=(await wire.poll()).task_token,
        completed_type="QUERY_RESULT_TYPE_ANSWERED",
        query_result=encode("packing"),
    )
    assert (await query)["queryResult"] == ["packing"]

    line = f"workflow update execute -w {run.id} --name add --update-id u -i 2"
    update = asyncio.create_task(temporal.json(line))
    task = await wire.poll()
    await updating.respond(wire, task, updating.accept(task), updating.answer(5))
    assert (await update)["result"] == 5


async def test_workflow_is_cancelled_terminated_reset_and_deleted(temporal, wire):
    old = await wire.begin()

    await temporal(f"workflow cancel -w {old.id}")
    await temporal(f"workflow terminate -w {old.id} --reason stuck")
    reset = await temporal.json(f"workflow reset -w {old.id} --type LastWorkflowTask --reason fix")
    await temporal(f"workflow delete -w {old.id} -r {old.run_id}", typed="y\n")

    new = wire.run(old.id, reset["runId"])
    assert (await new.wait("WorkflowTaskFailed")).base_run_id == old.run_id
    [left] = await temporal.json("workflow list")
    assert left["execution"]["runId"] == new.run_id


async def test_batches_signal_reset_and_terminate(temporal, wire):
    runs = [await wire.begin() for _ in range(2)]
    running = """-q "ExecutionStatus = 'Running'" --yes"""

    await temporal(f"workflow signal {running} --name go")
    for run in runs:
        await run.wait("WorkflowExecutionSignaled")
    await temporal(f"workflow reset {running} --type FirstWorkflowTask --reason fix")
    for run in runs:
        await run.current.wait("WorkflowTaskFailed")
    job = await temporal.json(f"workflow terminate {running} --rps 0.001 --reason done")
    job_id = job["batchJobId"]

    async def first_is_done():
        return (await wire.call("DescribeBatchOperation", job_id=job_id)).complete_operation_count

    await eventually(first_is_done)
    await temporal(f"batch terminate --job-id {job_id} --reason enough")
    assert "1/2" in await temporal(f"batch describe --job-id {job_id}")
    states = [each["state"].rpartition("_")[2] for each in await temporal.json("batch list")]
    assert states == ["FAILED", "COMPLETED", "COMPLETED"]


async def test_activity_is_paused_changed_reset_and_completed(temporal, wire):
    run, other = await wire.begin(activity(wire)), wire.other_queue()
    which = f"-w {run.id} --activity-id a"

    await temporal(f"activity pause {which}")
    assert (await run.describe()).pending_activities[0].paused
    await temporal(
        f"activity update-options {which} --task-queue {other.queue}"
        " --start-to-close-timeout 90s --retry-maximum-attempts 7"
    )
    await temporal(f"activity unpause {which}")
    task = await other.poll_activity()
    assert (task.start_to_close_timeout.seconds, task.retry_policy.maximum_attempts) == (90, 7)
    await temporal(f"activity reset {which}")
    assert (await other.heartbeat(task)).activity_reset
    await temporal(f"activity complete {which} --result 42")

    assert decode((await run.wait("ActivityTaskCompleted")).result) == [42]


async def test_schedule_goes_through_its_life(temporal, wire):
    action = f"--type Report -w report -t {wire.queue}"

    await temporal(f"schedule create -s s --cron '0 9 1 1 *' --time-zone Europe/Prague {action}")
    await temporal("schedule trigger -s s")
    assert (await wire.step(complete())).workflow_type.name == "Report"
    await temporal(f"schedule update -s s --interval 24h {action}")
    await temporal("schedule toggle -s s --pause --reason holidays")
    await temporal(
        "schedule backfill -s s --overlap-policy AllowAll"
        " --start-time 2025-01-01T12:00:00Z --end-time 2025-01-02T12:00:00Z"
    )
    assert (await wire.poll()).workflow_execution.workflow_id == "report-2025-01-02T00:00:00Z"

    assert "holidays" in await temporal("schedule describe -s s")
    assert [each["scheduleId"] for each in await temporal.json("schedule list")] == ["s"]
    await temporal("schedule delete -s s")
    assert "not found" in await temporal("schedule describe -s s", fails=True)


async def test_task_queue_shows_pollers_and_backlog_and_takes_a_limit(temporal, wire):
    await wire.begin(activity(wire))

    described = await temporal.json(f"task-queue describe -t {wire.queue}")
    limit = f"-t {wire.queue} --task-queue-type activity"
    await temporal(f"task-queue config set {limit} --queue-rps-limit 25")

    assert "tester" in [each["identity"] for each in described["pollers"]]
    backlog = {
        each["taskQueueType"]: each["approximateBacklogCount"] for each in described["stats"]
    }
    assert (backlog["workflow"], backlog["activity"]) == (0, 1)
    assert "25" in await temporal(f"task-queue config get {limit}")


async def test_operator_manages_namespaces(temporal):
    name = new_id()

    await temporal(f"operator namespace create -n {name} --retention 48h")
    await temporal(f"operator namespace update -n {name} --description Billing")

    described = await temporal.json(f"operator namespace describe -n {name}")
    assert described["namespaceInfo"]["description"] == "Billing"
    assert described["config"]["workflowExecutionRetentionTtl"] == "172800s"
    assert name in await temporal("operator namespace list")
    await temporal(f"operator namespace delete -n {name} --yes")
    assert "not found" in await temporal(f"operator namespace describe -n {name}", fails=True)


async def test_operator_manages_search_attributes_and_sees_the_cluster(temporal):
    await temporal("operator search-attribute create --name Customer --type Keyword")
    assert "Customer" in await temporal("operator search-attribute list")
    await temporal("operator search-attribute remove --name Customer --yes")
    assert "Customer" not in await temporal("operator search-attribute list")

    assert "SERVING" in await temporal("operator cluster health")
    assert "active" in await temporal("operator cluster describe")
    assert "perdure" in await temporal("operator cluster system")
