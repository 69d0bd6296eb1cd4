import re
from datetime import timedelta
from pathlib import Path

from prometheus_client import CollectorRegistry, generate_latest

import perdure
from perdure.api.errors import Unavailable
from perdure.core.time import SECOND
from tests.diagnose.conftest import QUEUE, samples_of
from tests.operator.shop import SHOP, basket, order
from tests.workflows.commands import activity, complete

RULES = Path(__file__).parents[2] / "deploy/alerts.yaml"


def own_samples(client):
    registry = CollectorRegistry()
    registry.register(perdure.WorkerCollector(lambda via: via is client.connection))
    return samples_of(generate_latest(registry).decode())


async def test_the_metrics_follow_the_work(watch):
    assert (await watch.scrape()).value("perdure_cached_workflows") == 0
    run = await watch.start()
    watch.node.clock.advance(30 * SECOND)
    found = await watch.scrape()
    assert found.value("perdure_cached_workflows") == 1
    assert found.value("perdure_tasks", kind="workflow", state="ready") == 1
    assert found.value("perdure_pending_starts") == found.value("perdure_uncovered_queues") == 1
    assert 30 <= found.value("perdure_backlog_age_seconds", kind="workflow") < 60
    assert found.value("perdure_task_queues", status="no_active_workers") == 1
    assert found.value("perdure_alerts", family="poller_pressure", status="error") == 1
    assert found.value("perdure_health_check_status", check="worker_compatibility") == 1

    once = {"maximum_attempts": 1}
    await watch.step(
        activity(watch, retry_policy=once, start_to_close_timeout=timedelta(seconds=50))
    )
    await watch.poll_activity()
    watch.node.clock.advance(51 * SECOND)
    await watch.step(complete())
    found = await watch.scrape()
    assert found.value("perdure_tasks_dispatched_total", kind="workflow") == 2
    assert found.value("perdure_leases_expired_total") == 1
    assert found.value("perdure_runs_closed_total", status="completed") == 1
    assert found.value("perdure_workers", status="active") == 1
    buckets = "perdure_schedule_to_start_seconds_bucket"
    assert [found.value(buckets, kind="workflow", le=le) for le in ("10.0", "60.0")] == [1, 2]
    assert not {QUEUE, run.id} & {value for sample in found for value in sample.labels.values()}


async def test_a_worker_counts_its_polls_waits_and_cache(watch):
    client = watch.site.client
    async with perdure.Worker(client, "shop", SHOP, max_cached_runs=1):
        await (await client.start(order, 3, id="order", queue="shop")).result()
        found = own_samples(client)
        assert found.value("perdure_worker_schedule_to_start_seconds_count", kind="activity") == 3
        assert found.value("perdure_worker_eager_tasks_total", kind="activity") == 3
        assert found.value("perdure_worker_polls_total", kind="workflow", outcome="task") >= 3
        assert found.value("perdure_worker_sticky_cache_hits_total") >= 1

        misses = found.value("perdure_worker_sticky_cache_misses_total")
        evictions = found.value("perdure_worker_sticky_cache_evictions_total")
        baskets = [await client.start(basket, {}, id=name, queue="shop") for name in "ab"]
        for each in baskets * 2:
            await each.update("add/item", "egg")
        found = await watch.scrape()
        assert found.value("perdure_worker_sticky_cache_size", queue="shop") == 1
        assert found.value("perdure_worker_sticky_cache_evictions_total") >= evictions + 2
        assert found.value("perdure_worker_sticky_cache_misses_total") >= misses + 2
    assert own_samples(client) == []


async def test_failed_and_empty_polls_are_told_apart(watch, monkeypatch):
    outcomes = iter([Unavailable("down"), None])
    call = watch.engine.call

    async def unsteady(request, reply, **options):
        if (outcome := next(outcomes, False)) is False:
            return await call(request, reply, **options)
        if outcome:
            raise outcome
        return reply()

    monkeypatch.setattr(watch.engine, "call", unsteady)
    async with perdure.Worker(watch.site.client, "shop", [basket]):
        for outcome in ("error", "empty"):
            labels = {"kind": "workflow", "outcome": outcome}
            assert own_samples(watch.site.client).value("perdure_worker_polls_total", **labels) == 1


async def test_the_example_rules_name_only_series_that_exist(watch):
    async with perdure.Worker(watch.site.client, "shop", SHOP):
        found = await watch.scrape()
    selectors = re.findall(r"\b(perdure_\w+)(?:\{(.*?)\})?", RULES.read_text())
    assert len(selectors) > 10
    for name, labels in selectors:
        assert found.values(name, **dict(re.findall(r'(\w+)="(.*?)"', labels))), (name, labels)
