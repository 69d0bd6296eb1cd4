"""Workers and nodes."""

from collections import defaultdict

from perdure.api.errors import Unavailable
from perdure.operator.reports.workers import WorkerReport
from perdure.operator.routes import cluster_info, list_nodes, list_workers, read_stats
from perdure.server.console.routing import View, Visit, page


@page("workers")
async def workers(visit: Visit) -> View:
    found, stats = await visit.ask(list_workers), await visit.ask(read_stats)
    if stats.operator_metrics is None:
        raise Unavailable(stats.reason or "the database cannot be read")
    builds = defaultdict[tuple[str, str], list[WorkerReport]](list)
    for worker in found.workers:
        builds[worker.task_queue, worker.build_id or ""].append(worker)
    fleet = stats.operator_metrics.workers
    fits = {(scope.queue, scope.worker_id): scope.supports_required for scope in fleet.fleet}
    return View("workers.html", builds=sorted(builds.items()), fleet=fleet, fits=fits)


@page("nodes")
async def nodes(visit: Visit) -> View:
    return View("nodes.html", found=await visit.ask(list_nodes), info=await visit.ask(cluster_info))
