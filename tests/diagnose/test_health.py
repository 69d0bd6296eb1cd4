"""Each check and each family of alerts, in the condition that it is for."""

from datetime import timedelta
from urllib.parse import urlsplit

import pytest

import perdure
from perdure.api.contracts import SDK_NAME
from perdure.core.credentials import Role
from perdure.core.time import SECOND
from perdure.engine import Settings, credentials
from perdure.operator import alerts, backups, findings, restores
from perdure.operator.findings import Findings, Metric
from perdure.operator.reports.health import Alert, Check
from perdure.operator.routes import limit_task_queue
from tests.diagnose.conftest import QUEUE, Watch, samples_of
from tests.engine.conftest import EngineWire
from tests.harness import eventually
from tests.harness.proxy import Proxy
from tests.operator.shop import SHOP, basket, order
from tests.queues.fleet import Build
from tests.upkeep.conftest import TAGGED
from tests.workflows.commands import activity, complete, timer

CHECKS = [
    "backend_capabilities",
    "run_summary_projection",
    "selected_run_projections",
    "command_contract_snapshots",
    "history_retention_invariant",
    "task_transport",
    "durable_resume_paths",
    "worker_compatibility",
    "long_poll_wake_acceleration",
]


async def test_a_healthy_install_is_ok_whichever_sdk_it_runs(stored_watch):
    wire, client = stored_watch, stored_watch.site.client
    await wire.begin(timer())
    async with perdure.Worker(client, "shop", SHOP):
        await (await client.start(order, 2, id="order", queue="shop")).result()
        await (await client.start(basket, {}, id="basket", queue="shop")).update("add/item", "egg")
        health = await wire.get("/waterline/api/v2/health")
    assert [check["name"] for check in health["checks"]] == CHECKS
    assert all(
        set(c) == {"name", "status", "category", "message", "data"} for c in health["checks"]
    )
    assert (health["status"], health["coordination_alerts"]) == ("ok", [])
    assert health["categories"] == {
        "correctness": {"status": "ok", "check_count": 8},
        "acceleration": {"status": "ok", "check_count": 1},
    }
    visibility = health["queue_visibility"]
    assert (visibility["available"], visibility["reason"]) == (True, None)
    assert [queue["name"] for queue in visibility["task_queues"]] == [QUEUE, "shop"]


@pytest.mark.parametrize(
    ("table", "check", "figure"),
    [
        ("summaries", "run_summary_projection", "projections.needs_rebuild"),
        ("terms", "selected_run_projections", "projections.needs_rebuild"),
        ("events", "history_retention_invariant", "history.broken_runs"),
        ("pending", "durable_resume_paths", "backlog.repair_needed_runs"),
    ],
)
async def test_lost_rows_are_advisory(watch, table, check, figure):
    await watch.lose(table, await watch.begin(timer(), search_attributes=TAGGED))
    assert await watch.amiss() == {check: "warning"}
    assert await watch.alerts() == {"projection_drift": "warning"}
    family, name = figure.split(".")
    assert (await watch.metrics())[family][name] == 1


async def test_a_run_that_owes_its_contract_is_advisory(watch):
    await watch.start()
    await watch.step(timer(), sdk_metadata={"sdk_name": SDK_NAME})
    assert await watch.amiss() == {"command_contract_snapshots": "warning"}
    assert await watch.alerts() == {"projection_drift": "warning"}
    assert (await watch.metrics())["command_contracts"]["backfill_needed_runs"] == 1


async def test_work_with_no_worker_is_blocking_and_a_stale_worker_advisory(watch):
    await watch.start()
    assert await watch.amiss() == {"worker_compatibility": "warning"}
    [alert] = (await watch.health())["coordination_alerts"]
    assert (alert["family"], alert["status"], alert["queue"]) == ("poller_pressure", "error", QUEUE)
    await watch.step(complete())
    assert await watch.alerts() == {}
    watch.node.clock.advance(100 * SECOND)
    assert (await watch.amiss(), await watch.alerts()) == ({}, {"poller_pressure": "warning"})


async def test_a_build_whose_workers_have_all_gone_is_one_alert(watch):
    await (await Build(watch, "1").join()).make_current()
    await watch.start()
    watch.node.clock.advance(100 * SECOND)
    [alert] = (await watch.health())["coordination_alerts"]
    assert (alert["status"], alert["queue"]) == ("error", QUEUE)


async def test_a_long_wait_beside_workers_is_advisory_and_then_blocking(watch):
    await Build(watch).join()
    await watch.start()
    assert await watch.alerts() == {}
    watch.node.clock.advance(61 * SECOND)
    both = "durable_queue_lag", "workflow_start_backlog"
    assert await watch.alerts() == dict.fromkeys(both, "warning")
    assert await watch.alerts(blocking_after_seconds=60) == dict.fromkeys(both, "error")
    assert await watch.alerts(slow_after_seconds=300) == {}
    assert (await watch.health())["status"] == "ok"


async def test_saturation_can_become_blocking_and_a_limit_cannot(watch):
    worker = await Build(watch).join()
    beat = {"worker_instance_key": "worker-", "task_queue": QUEUE}
    beat["activity_task_slots_info"] = {"current_used_slots": 1}
    await watch.call("RecordWorkerHeartbeat", worker_heartbeat=[beat])
    await watch.start()
    await worker.step(activity(watch, "a"), activity(watch, "b"))
    await worker.take("activity")
    assert await watch.alerts() == {}
    both = "poller_pressure", "durable_queue_lag"
    assert await watch.alerts(blocking_after_seconds=0) == dict.fromkeys(both, "error")
    await watch.site.remote(limit_task_queue, QUEUE, max_active_leases=1)
    assert await watch.alerts(blocking_after_seconds=0) == dict.fromkeys(both, "warning")


async def test_a_storm_blocks_while_nothing_gets_through(watch):
    retry = {"initial_interval": timedelta(hours=1)}
    names = map(str, range(alerts.STORM))
    await watch.begin(*(activity(watch, name, retry_policy=retry) for name in names))
    for _ in range(alerts.STORM):
        assert "retry_storm" not in await watch.alerts()
        await watch.fail_activity(await watch.poll_activity())
    assert await watch.alerts() == {"retry_storm": "error"}
    await watch.begin(complete())
    assert await watch.alerts() == {"retry_storm": "warning"}
    watch.node.clock.advance(60 * SECOND)
    assert await watch.alerts() == {}


async def test_redis_being_down_is_only_about_acceleration(open_site, postgres, unused_tcp_port):
    settings = Settings(redis_url=f"redis://127.0.0.1:{unused_tcp_port}")
    watch = Watch(await open_site(postgres.create_database(), settings))
    assert await eventually(watch.amiss) == {"long_poll_wake_acceleration": "warning"}
    health = await watch.health()
    assert health["status"] == health["categories"]["acceleration"]["status"] == "warning"
    assert health["categories"]["correctness"]["status"] == "ok"
    assert await watch.alerts() == {"wake_acceleration": "warning"}
    await watch.start()
    tasks = (await watch.metrics())["tasks"]
    assert tasks["dispatch_failed"] == 1 and tasks["oldest_dispatch_failed_at"]


async def test_an_outage_is_an_error_and_no_figure_is_zero(open_site, postgres):
    url = postgres.create_database()
    port = urlsplit(url).port
    async with Proxy(port) as proxy:
        watch = Watch(await open_site(url.replace(f":{port}", f":{proxy.port}")))
        await watch.begin(timer())
        proxy.refusing = True
        proxy.drop_connections()

        health = await watch.health(503)
        assert [check["name"] for check in health["checks"]] == CHECKS
        assert health["status"] == health["checks"][0]["status"] == "error"
        assert all(check["data"]["available"] is False for check in health["checks"][1:-1])
        visibility = health["queue_visibility"]
        assert not visibility["available"] and "PostgreSQL" in visibility["reason"]
        assert health["coordination_alerts"][0]["family"] == "blocking_readiness"
        stats = await watch.get("/api/system/operator-metrics", 503)
        assert (stats["available"], stats["operator_metrics"]) == (False, None) and stats["reason"]
        scraped = await watch.scrape()
        assert scraped.value("perdure_database_up") == 0
        assert scraped.value("perdure_health_status") == 2
        assert scraped.values("perdure_tasks") == scraped.values("perdure_alerts") == []

        proxy.refusing = False
        assert (await watch.health())["checks"][0]["status"] == "ok"
        await watch.engine.close()


async def test_the_last_backup_and_rehearsal_show(open_site, tmp_path):
    db = str(tmp_path / "live.db")
    watch = Watch(await open_site(db))
    assert not any((await watch.health())["recovery"].values())
    await backups.back_up(db, tmp_path / "backup")
    await restores.rehearse(tmp_path / "backup", db, None)
    recovery, scraped = (await watch.health())["recovery"], await watch.scrape()
    assert recovery["last_backup"]["taken_at"] < recovery["last_restore_rehearsal"]["finished_at"]
    assert scraped.value("perdure_last_backup_timestamp_seconds") > 0
    assert scraped.value("perdure_last_rehearsal_timestamp_seconds") > 0


async def test_a_higher_layer_adds_checks_alerts_and_metrics(watch, monkeypatch):
    monkeypatch.setitem(findings.METRICS, "kiln_heat", None)
    heat = Metric("kiln_heat", "How hot it is.", labels={"side": ("left", "right")})

    async def kiln(desk):
        check = Check("kiln", "error", "correctness", "It is cold.", {})
        alert = Alert("kiln", "error", "It is cold.", {"heat": 4}, "Light it.")
        return Findings([check], [alert], [heat(4, side="left")])

    findings.contributor(kiln)
    try:
        health, scraped = await watch.health(503), await watch.scrape()
    finally:
        findings.CONTRIBUTORS.remove(kiln)
    assert health["categories"]["correctness"] == {"status": "error", "check_count": 9}
    assert health["coordination_alerts"][0]["next_step"] == "Light it."
    assert scraped.value("kiln_heat", side="left", namespace="default") == 4
    with pytest.raises(AssertionError, match="closed"):
        heat(4, side="order-17")


async def test_a_token_learns_nothing_of_another_namespace(watch):
    secret = EngineWire(watch.engine, "secret-queue")
    secret.namespace = "secret-shop"
    await secret.call("RegisterNamespace")
    await secret.start()
    await Build(secret, "secret-build").join("activity")
    _, token = await credentials.create(watch.node.database, "own", Role.ADMIN, ["default"])
    http = watch.site.http
    assert "secret-shop" in (await http.get("/metrics")).text
    assert (await http.get("/metrics?namespace=misspelt")).status_code == 404
    http.headers["Authorization"] = f"Bearer {token}"

    async def is_enforced():
        return (await http.get("/api/namespaces/secret-shop")).status_code == 403

    await eventually(is_enforced)
    own = ["/api/system/health", "/api/system/operator-metrics", "/api/workers"]
    own.append("/api/system/series")
    wide = ["/metrics", "/api/cluster/nodes", "/api/cluster/info", "/api/system/doctor"]
    for name in ("secret-shop", "no-such-thing"):
        assert (await http.get(f"/metrics?namespace={name}")).status_code == 403
    for path in (*own, *wide, "/api/namespaces"):
        reply = await http.get(path)
        assert reply.status_code == 200 and "secret" not in reply.text, path
    assert not any(samples_of((await http.get("/metrics")).text).values("perdure_tasks"))
    for path in (*own, *wide):
        for name in ("secret-shop", "no-such-thing"):
            reply = await http.get(path, headers={"X-Namespace": name})
            assert reply.status_code == (403 if path in own else 200), path
    for name in ("secret-shop", "no-such-thing"):
        for method in ("GET", "PUT", "DELETE"):
            assert (await http.request(method, f"/api/namespaces/{name}")).status_code == 403
        assert (await http.post("/api/namespaces", json={"name": name})).status_code == 403
