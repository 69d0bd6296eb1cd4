"""Real processes on one database: any call may reach any node, and any node may be lost."""

import asyncio
import json
import subprocess
import sys
from datetime import timedelta
from functools import partial

from temporalio.client import Client

import perdure
from perdure.core.time import SECOND
from perdure.core.topology import Topology
from perdure.store import schema
from tests.cluster.test_duty import create, fires_again, info
from tests.harness import eventually
from tests.harness.programs import Balancer
from tests.sdk.test_worker_command import MODULE, worker
from tests.workflows import updating
from tests.workflows.commands import activity, complete, timer
from tests.workflows.test_queries import answer_query
from tests.workflows.wire import SOON, Wire, decode, refused

WRONG_NODE = "^topology_role_unavailable"


async def cross(starter, other):
    """A run whose every step has to be found by a node that did not write it."""
    poll = asyncio.create_task(other.poll())
    run = await starter.start()
    await starter.respond(await poll, activity(starter))
    await starter.complete_activity(await other.poll_activity())
    await other.step(complete())
    assert await run.status() == "COMPLETED"


async def backlog(wire):
    queue = {"task_queue": {"name": wire.queue}, "task_queue_type": "TASK_QUEUE_TYPE_WORKFLOW"}
    described = await wire.call("DescribeTaskQueue", report_stats=True, **queue)
    return described.stats.approximate_backlog_count


async def test_nodes_that_start_together_share_every_step_of_a_run(start_nodes, queue):
    a, b, c = await start_nodes("", "", "")
    assert [len((await n.call("ListNamespaces")).namespaces) for n in (a, b, c)] == [1, 1, 1]

    poll = asyncio.create_task(b.poll())
    run = await a.start()
    await c.respond(await poll)

    answer, _ = await asyncio.gather(c.run(run.id).query(), answer_query(a, lambda _: "idle"))
    assert decode(answer.query_result) == ["idle"]

    update = updating.send(b.run(run.id))
    task = await c.poll()
    await updating.respond(a, task, updating.accept(task), updating.answer(7), activity(a))
    assert decode((await update).outcome.success) == [7]

    leased = await a.poll_activity()
    a.server.kill()
    with Balancer([node.server.address for node in (a, b, c)]) as balancer:
        anywhere = Wire(await Client.connect(balancer.address), queue)
        await anywhere.complete_activity(leased)
        with refused("NOT_FOUND"):
            await anywhere.complete_activity(leased)
        await anywhere.step(complete())
        assert await anywhere.run(run.id).status() == "COMPLETED"


async def test_losing_a_process_class_degrades_only_its_role(start_nodes, open_engine, url):
    classes = ["ingress", "control_plane", "scheduler", "matching", "execution"]
    nodes = await start_nodes(
        *(f"--role {name}_node --shape split_control_execution" for name in classes)
    )
    ingress, control, scheduler, matching, execution = nodes
    for name, node in zip(classes, nodes, strict=True):
        topology = (await node.info())["topology"]
        assert topology["current_process_class"] == f"{name}_node"
        assigned = topology["shape_assignments"][topology["current_shape"]]["process_classes"]
        assert {"name": f"{name}_node", "roles": topology["current_roles"]} in assigned
    wrong = await scheduler.get("/api/ready?role=control_plane")
    assert (wrong.status_code, wrong.json()["reason"]) == (503, "topology_role_unavailable")
    assert (await control.get("/api/ready?role=control_plane")).status_code == 200
    with refused("UNAVAILABLE", WRONG_NODE):
        await matching.start()
    with refused("UNAVAILABLE", WRONG_NODE):
        await control.poll()
    await cross(ingress, matching)
    elsewhere = control.other_queue()
    await create(elsewhere)
    await fires_again(elsewhere)

    scheduler.server.kill()
    fired = (await info(elsewhere)).action_count
    run = await ingress.start()
    await matching.step(timer(6 * SOON))
    await matching.step(complete())
    assert (await run.status(), (await info(elsewhere)).action_count) == ("COMPLETED", fired)
    # A schedule made a minute ago saves waiting out the shortest catch-up window.
    await elsewhere.call("DeleteSchedule", schedule_id="s")
    earlier = await open_engine(url, topology=Topology.of_server(["control_plane_node"]))
    earlier.node.clock.advance(-60 * SECOND)
    earlier.queue = elsewhere.queue
    await create(earlier, catchup_window=timedelta(seconds=10))
    await earlier.engine.close()
    await asyncio.to_thread(scheduler.server.start)

    async def has_caught_up():
        found = await info(elsewhere)
        return found.missed_catchup_window >= 45 and found.action_count >= 9

    await eventually(has_caught_up)

    matching.server.kill()
    await cross(ingress, execution)

    run = await ingress.start()
    await execution.step(activity(execution))
    leased = await execution.poll_activity()
    control.server.kill()
    with refused("UNAVAILABLE", WRONG_NODE):
        await run.terminate()
    await execution.complete_activity(leased)
    await execution.step(complete())
    assert await run.status() == "COMPLETED"

    execution.server.kill()
    waiting = {(await ingress.start()).id for _ in range(3)}
    ingress.server.kill()
    await asyncio.to_thread(execution.server.start)
    assert {(await execution.poll()).workflow_execution.workflow_id for _ in waiting} == waiting


async def test_losing_a_standalone_node_stops_only_what_went_through_it(start_nodes):
    api, lost, kept = await start_nodes("--role server_http_node", *["--role worker_node"] * 2)
    assert (await lost.info())["topology"]["current_shape"] == "standalone_server"
    mail = api.other_queue()
    lost.queue = mail.queue
    await cross(mail, lost)

    lost.server.kill()
    waiting = {(await mail.start()).id for _ in range(3)}
    await cross(api, kept)
    assert [await backlog(wire) for wire in (mail, api)] == [3, 0]

    run = await api.start()
    await kept.step(activity(kept))
    leased = await kept.poll_activity()
    api.server.kill()
    await kept.complete_activity(leased)
    await kept.step(complete())
    assert (await kept.run(run.id).names())[-1] == "WorkflowExecutionCompleted"
    kept.queue = mail.queue
    assert {(await kept.poll()).workflow_execution.workflow_id for _ in waiting} == waiting


async def test_an_embedded_process_takes_over_from_one_that_is_killed(url, tmp_path):
    (tmp_path / "jobs.py").write_text(MODULE)
    embedded = partial(worker, tmp_path, "jobs", "--queue", "q", "--db", url)
    async with perdure.connect(url) as client:
        run = await client.start("job", queue="q")
        with embedded() as first:
            await eventually((tmp_path / "started").exists, 60)
            with embedded():
                first.kill()
                await asyncio.to_thread(first.wait)
                (tmp_path / "released").touch()

                assert await run.result() == 2  # Its attempt.


async def test_redis_down_or_hanging_costs_only_a_warning(start_nodes, redis):
    redis.kill()
    nodes = await start_nodes(*[f"--redis {redis.url}"] * 2)

    async def all_are(status):
        async def check():
            return [await node.readiness() for node in nodes] == [status] * 2

        await eventually(check)

    await all_are("warning")
    await cross(*nodes)
    redis.start()
    await all_are("ready")

    redis.pause()
    await cross(*nodes)  # Before the nodes have noticed, too.
    await all_are("warning")
    assert (await nodes[0].get("/api/ready")).status_code == 200
    redis.resume()
    await all_are("ready")

    for node in nodes:
        said = node.server.log + json.dumps(await node.info())
        assert "wake_ups_recovered" in said
        assert redis.password not in said


def test_migrate_prepares_a_database_and_may_be_repeated(database):
    command = [sys.executable, "-m", "perdure", "migrate", "--db", database, "--json"]

    printed = [json.loads(subprocess.check_output(command)) for _ in range(2)]

    assert [each["schema_version"] for each in printed] == [len(schema.migrations())] * 2
