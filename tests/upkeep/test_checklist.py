"""What an operator goes through before trusting an installation, by command and by HTTP alone."""

import json
import time
from contextlib import AsyncExitStack, asynccontextmanager

import durable_workflow
import httpx
import pytest
from starlette.applications import Starlette
from starlette.routing import Mount

import perdure
from perdure.core.time import DAY
from perdure.operator.routes import set_retention
from perdure.server import Console, listen
from perdure.server.exposure import Exposure
from perdure.server.listener import serving
from perdure.testing import replay
from tests.harness import eventually
from tests.operator.shop import SHOP, basket, order
from tests.upkeep.conftest import Bench
from tests.workflows.commands import complete

ORDER = "objednávka 2027/17"
IN_PATH = "objedn%C3%A1vka%202027%2F17"


@asynccontextmanager
async def hosting(client):
    shop = Starlette(routes=[Mount("/ops", Console(client))])
    async with serving(shop, "127.0.0.1", 0, Exposure()) as address:
        yield f"http://{address}/ops"


@pytest.mark.parametrize("shape", ["sqlite", "postgres", "embedded"])
async def test_operators_checklist(shape, request, tmp_path, cli):
    def new_database(name):
        if shape == "postgres":
            return request.getfixturevalue("postgres").create_database()
        return str(tmp_path / name)

    @asynccontextmanager
    async def installation(database):
        async with AsyncExitStack() as stack:
            client = await stack.enter_async_context(perdure.connect(database))
            engine = client.connection.service
            if shape == "embedded":
                url = await stack.enter_async_context(hosting(client))
            else:
                url = "http://" + await stack.enter_async_context(listen(engine, port=0))
            headers = {"Authorization": f"Bearer {token}"}
            http = httpx.AsyncClient(base_url=url, headers=headers, verify=False, trust_env=False)
            await stack.enter_async_context(http)
            await stack.enter_async_context(perdure.Worker(client, "shop", SHOP))

            async def get(path):
                return (await http.get(path)).raise_for_status().json()

            def command(*words):
                return cli(*words, "--address", url, "--api-key", token, "--json")

            yield client, Bench(engine, "shop"), http, get, command

    def troubles(health):
        return {check["name"] for check in health["checks"] if check["status"] != "ok"}

    live = new_database("live.db")
    token = (await cli("token", "create", "eva", "--role", "admin", "--db", live)).strip()
    async with installation(live) as (client, bench, http, get, command):
        done = await client.start(order, 2, id=ORDER, queue="shop")
        await done.result()
        waiting = await client.start(basket, {"name": "Eva"}, id="basket", queue="shop")
        await waiting.update("add/item", "tea")

        # 1. The backend is fit.
        diagnosis = await command("doctor", "--strict")
        assert "error" not in {probe["status"] for probe in diagnosis["probes"]}

        # 2. Health is ok.
        health = await get("/waterline/api/v2/health")
        assert (health["status"], troubles(health)) == ("ok", set())

        # 3. The stats are at their baseline, and then show drift.
        metrics = (await get("/waterline/api/stats"))["operator_metrics"]
        assert metrics["backlog"]["runnable_tasks"] == metrics["repair"]["total_candidates"] == 0
        assert metrics["projections"]["needs_rebuild"] == 0
        assert metrics["history"]["max_event_count"] > 10
        await bench.execute("DELETE FROM summaries WHERE workflow_id = $1", ORDER)
        health = await get("/waterline/api/v2/health")
        assert (health["status"], troubles(health)) == ("warning", {"run_summary_projection"})
        assert any("rebuild-projections" in a["next_step"] for a in health["coordination_alerts"])

        async def needs_rebuild():
            stats = await get("/waterline/api/stats")
            return stats["operator_metrics"]["projections"]["needs_rebuild"]

        # 4. The work is previewed, and done.
        assert (await command("rebuild-projections", "--needs-rebuild", "--dry-run"))[
            "rebuilt"
        ] == 1
        assert await needs_rebuild() == 1
        await command("rebuild-projections", "--needs-rebuild")
        contracts = await command("backfill-command-contracts", "--dry-run")
        assert (contracts["inspected_runs"], contracts["runs"], await needs_rebuild()) == (1, [], 0)

        # 5. An export replays.
        file = tmp_path / "order.json"
        await command("history-export", ORDER, "--output", file, "--pretty")
        export = json.loads(file.read_text())
        assert (export["run_id"], export["schema_version"]) == (done.run_id, 1)
        assert export["redaction"]["applied"] is False
        replay(file, SHOP)

        # 6. An archived run leaves the lists, and stays until it is pruned.
        async def listed():
            return {run["workflow_id"] for run in (await get("/api/workflows"))["workflows"]}

        assert (await http.post("/api/workflows/basket/archive", json={})).status_code == 409
        assert ORDER in await listed()
        (await http.post(f"/api/workflows/{IN_PATH}/archive", json={})).raise_for_status()
        assert (await command("prune"))["pruned"] == 0
        assert ORDER not in await listed()
        assert (await get(f"/api/workflows/{IN_PATH}"))["status"] == "completed"

        # 7. A restore is rehearsed and timed.
        backup = tmp_path / "backup"
        await cli("backup", backup, "--db", live)
        began = time.monotonic()
        await cli("rehearse-restore", backup, "--db", live, "--into", new_database("scratch.db"))
        took_ms = (time.monotonic() - began) * 1000
        evidence = (await get("/waterline/api/v2/health"))["recovery"]
        rehearsal = evidence["last_restore_rehearsal"]
        assert rehearsal["backup_taken_at"] == evidence["last_backup"]["taken_at"]
        assert 0 < rehearsal["duration_ms"] <= took_ms

        await command("namespace", "retention", "1d")
        bench.node.clock.advance(2 * DAY)
        await command("prune")
        assert (await http.get(f"/api/workflows/{IN_PATH}")).status_code == 404

    # The restore itself, after which a worker registers and the open run completes.
    await cli("restore", backup, "--db", restored := new_database("restored.db"))
    async with installation(restored) as (client, bench, http, get, command):
        assert (await http.get("/api/ready")).is_success
        assert (await get("/api/cluster/info"))["topology"]["current_shape"]

        async def workers():
            stats = await get("/waterline/api/stats")
            return stats["operator_metrics"]["workers"]["active_workers"]

        assert await eventually(workers) == 1
        again = await get(f"/waterline/api/instances/{IN_PATH}/history-export")
        assert again["events"] == export["events"]
        await client.handle("basket").signal("checkout", True)
        assert await client.handle("basket").result() == {"tea": 1}
        assert not troubles(await get("/waterline/api/v2/health"))


async def test_the_durable_workflow_client_repairs_and_prunes(memory_bench):
    bench = memory_bench
    closed = [await bench.begin(complete()) for _ in range(2)]
    runs = [await bench.start() for _ in range(4)]
    await bench.execute("DELETE FROM pending")
    async with (
        listen(bench.engine, port=0) as address,
        durable_workflow.Client(f"http://{address}") as client,
    ):
        assert (await client.repair_status())["candidates"]["total_candidates"] == 4
        result = await client.repair_workflow(runs[0].id)
        assert (result.outcome, result.run_id) == ("repair_dispatched", runs[0].run_id)
        for narrowed in ({"run_ids": [runs[1].run_id]}, {"instance_id": runs[2].id}, {}):
            assert (await client.repair_pass(**narrowed))["repaired_missing_tasks"] == 1
        async with httpx.AsyncClient(verify=False, trust_env=False) as http:
            twin = f"http://{address}/waterline/api/instances/{{}}/repair"
            replies = [await http.post(twin.format(r.id), json={}) for r in (runs[0], closed[0])]
        assert (replies[0].json()["outcome"], replies[1].status_code) == ("repair_not_needed", 409)

        assert (await client.retention_status())["retention_days"] is None
        await bench.operator(set_retention, "1d")
        bench.node.clock.advance(2 * DAY)
        expired = (await client.retention_status())["expired_run_ids"]
        assert expired == [run.run_id for run in closed]
        assert (await client.retention_pass(run_ids=expired[1:]))["pruned"] == 1
        assert (await client.retention_pass(limit=5))["pruned"] == 1
