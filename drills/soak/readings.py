"""One sample: what the operator's routes, the worker's metrics, the OS and the database say."""

import os
import time
from collections import Counter
from contextlib import suppress

import psutil
from prometheus_client.parser import text_string_to_metric_families

from bench.processes import cpu_s
from drills.soak.record import Sample
from drills.soak.site import Site
from perdure.operator.routes import read_health, read_stats
from perdure.store.database import fetch
from perdure.store.tallies import LAST_MINUTE

MB = 1e6
OF_SCHEMA = "FROM pg_tables WHERE schemaname = 'perdure'"
PAGES = "pragma_page_count(), pragma_page_size()"


async def read_all(site: Site) -> Sample:
    return {
        **await of_operator(site),
        **await of_metrics(site),
        **of_processes(site),
        **await of_database(site),
    }


async def of_operator(site: Site) -> Sample:
    began_s = time.perf_counter()
    alive = await site.http.get("/api/health")  # It does no work, so its time is the loop's lag.
    lag_s = time.perf_counter() - began_s
    ready = await site.http.get("/api/ready")
    health = await site.operator(read_health)
    stats = (await site.operator(read_stats)).operator_metrics
    queues = health.queue_visibility.task_queues
    return {
        "node's liveness reply, ms": 1000 * lag_s,
        "endpoints down": alive.is_error + ready.is_error,
        "health errors": sum(check.status == "error" for check in health.checks),
        "health warnings": sum(check.status == "warning" for check in health.checks),
        "alerts": len(health.coordination_alerts),
        "queues not accepting": sum(queue.status != "accepting" for queue in queues),
        "stale pollers": sum(queue.stats.pollers.stale_count for queue in queues),
        "backlog age, ms": stats.tasks.max_ready_due_age_ms,
        "start backlog age, ms": stats.starts.max_pending_ms,
        "overdue dispatch age, ms": stats.tasks.max_dispatch_overdue_age_ms,
        "ready tasks": stats.backlog.runnable_tasks,
        "delayed tasks": stats.backlog.delayed_tasks,
        "pending starts": stats.starts.pending_runs,
        "tasks added in a minute": stats.backlog.tasks_added_last_minute,
        "tasks dispatched in a minute": stats.backlog.tasks_dispatched_last_minute,
        "unhealthy tasks": stats.backlog.unhealthy_tasks,
        "active workers": stats.workers.active_workers_supporting_required,
        "uncovered queues": len(stats.workers.uncovered_queues),
        "repair candidates": stats.repair.total_candidates,
        "repair candidates selected": stats.repair.selected_total_candidates,
        "repair candidate age, ms": stats.repair.max_task_candidate_age_ms,
        "missing run age, ms": stats.repair.max_missing_run_age_ms,
        "repair scan pressure": int(stats.repair.scan_pressure),
        "projections needing a rebuild": stats.projections.needs_rebuild,
        "history events": stats.history.events,
        "longest history, events": stats.history.max_event_count,
        "largest history, bytes": stats.history.max_size_bytes,
        "runs advised to continue as new": stats.history.continue_as_new_recommended_runs,
    }


async def of_metrics(site: Site) -> Sample:
    node = await _scrape(site, "/metrics")
    sample = {
        "node's cache, workflows": node["perdure_cached_workflows", None],
        "runs started so far": node["perdure_runs_started_total", None],
    }
    if site.worker:
        worker = await _scrape(site, site.worker_metrics_url)
        sample["worker's cache, runs"] = worker["perdure_worker_sticky_cache_size", None]
        sample["running activities"] = worker["perdure_worker_running_activities", None]
        for kind in ("workflow", "activity"):
            waits = "perdure_worker_schedule_to_start_seconds"
            sample[f"{kind} tasks so far"] = worker[f"{waits}_count", kind]
            sample[f"{kind} tasks' wait so far, s"] = worker[f"{waits}_sum", kind]
    return sample


def of_processes(site: Site) -> Sample:
    sample = {
        "machine's load": os.getloadavg()[0],
        "load's CPU so far, s": time.process_time(),
        "node's log, bytes": len(site.server.log),
    }
    for name, started in (("node", site.server), ("worker", site.worker)):
        if started:
            process = psutil.Process(started.process.pid)
            sample[f"{name}'s memory, MB"] = _own_memory(process) / MB
            sample[f"{name}'s threads"] = process.num_threads()
            sample[f"{name}'s open files"] = process.num_fds()
            sample[f"{name}'s CPU so far, s"] = cpu_s([process.pid])
    if site.postgres:
        private = 0
        for process in psutil.Process(site.postgres.pid).children():
            with suppress(psutil.NoSuchProcess):
                private += _own_memory(process)
        sample["PostgreSQL's memory, MB"] = private / MB
        sample["PostgreSQL's CPU so far, s"] = cpu_s([site.postgres.pid])
    return sample


def _own_memory(process: psutil.Process) -> int:
    """What it has allocated. Its resident set also holds PostgreSQL's shared buffers, which fill to
    a size that is set, and pages of code, which the kernel may drop and so hide a leak."""
    used = process.memory_info()
    return used.rss - used.shared


async def of_database(site: Site) -> Sample:
    """Every table that there is, so that a new one is judged without being named here."""
    read, log = site.database.search, {}
    if site.postgres:
        tables = await read(fetch(f"SELECT tablename {OF_SCHEMA}"))
        sizes = "sum(pg_total_relation_size('perdure.' || tablename))"
        [[size]] = await read(fetch(f"SELECT {sizes} {OF_SCHEMA}"))
    else:
        tables = await read(fetch("SELECT name FROM sqlite_schema WHERE type = 'table'"))
        [[size]] = await read(fetch(f"SELECT page_count * page_size FROM {PAGES}"))
        log = {"SQLite's log, MB": os.path.getsize(f"{site.server.database}-wal") / MB}
    counted = {table: table for [table] in tables}
    counted["tallies by the second"] = f"tallies WHERE step = {LAST_MINUTE.step}"
    counts = ", ".join(f"(SELECT count(*) FROM {rows})" for rows in counted.values())
    [row] = await read(fetch(f"SELECT {counts}"))
    rows = {f"rows of {name}": count for name, count in zip(counted, row, strict=True)}
    return {"database, MB": int(size) / MB, **log, **rows}


async def _scrape(site: Site, url: str) -> dict[tuple[str, str | None], float]:
    """By name and kind of task, summed over any other label."""
    page = (await site.http.get(url)).raise_for_status().text
    sums = Counter()
    for family in text_string_to_metric_families(page):
        for each in family.samples:
            sums[each.name, each.labels.get("kind")] += each.value
    return dict(sums)
