"""Each operation of this package: its function, its reply, its routes and who may ask for it.

This table and the reports import no engine, and a function is loaded only to be performed. So a
command that asks a server does not wait for those imports. The type checker still holds each call
to the function's own signature.
"""

from typing import Any

from perdure.core.credentials import Role
from perdure.core.topology import APPLICATIONS, HISTORY_READERS, LISTERS
from perdure.operator.operations import ANY_NODE, declare
from perdure.operator.reports import (
    commands,
    health,
    histories,
    metrics,
    namespaces,
    nodes,
    queues,
    runs,
    schedules,
    upkeep,
    workers,
)
lazy import perdure.operator.attributes
lazy import perdure.operator.builds
lazy import perdure.operator.callers
lazy import perdure.operator.doctor
lazy import perdure.operator.health
lazy import perdure.operator.namespaces
lazy import perdure.operator.nodes
lazy import perdure.operator.projections
lazy import perdure.operator.queue_controls
lazy import perdure.operator.queues
lazy import perdure.operator.repair
lazy import perdure.operator.retention
lazy import perdure.operator.runs.commands
lazy import perdure.operator.runs.contracts
lazy import perdure.operator.runs.details
lazy import perdure.operator.runs.export
lazy import perdure.operator.runs.history
lazy import perdure.operator.runs.listing
lazy import perdure.operator.runs.timeline
lazy import perdure.operator.runs.why
lazy import perdure.operator.schedules
lazy import perdure.operator.series
lazy import perdure.operator.stats
lazy import perdure.operator.workers


def _of_run(method: str, tail: str = "", in_console: str | None = None) -> list[str]:
    """For the workflow's current run and for a named one, in both APIs."""
    tails = {"/api/workflows": tail, "/waterline/api/instances": in_console or tail}
    return [
        f"{method} {root}/{{workflow_id}}{run}{tail}"
        for root, tail in tails.items()
        for run in ("", "/runs/{run_id}")
    ]


# Runs

list_runs = declare(
    lambda: perdure.operator.runs.listing.list_runs,
    runs.RunList,
    "GET /api/workflows",
    "GET /waterline/api/instances",
    served_by=LISTERS,
)
list_workflow_runs = declare(
    lambda: perdure.operator.runs.listing.list_workflow_runs,
    runs.RunChain,
    "GET /api/workflows/{workflow_id}/runs",
    "GET /waterline/api/instances/{workflow_id}/runs",
    served_by=LISTERS,
)
describe_run = declare(
    lambda: perdure.operator.runs.details.describe_run,
    runs.RunDetail,
    *_of_run("GET"),
    served_by=APPLICATIONS,
)
explain_run = declare(
    lambda: perdure.operator.runs.why.explain_run,
    runs.Diagnosis,
    *_of_run("GET", "/debug"),
    served_by=APPLICATIONS,
)
read_history = declare(
    lambda: perdure.operator.runs.history.read_history,
    histories.HistoryPage,
    *_of_run("GET", "/history"),
    served_by=HISTORY_READERS,
)
read_timeline = declare(
    lambda: perdure.operator.runs.timeline.read_timeline,
    histories.Timeline,
    *_of_run("GET", "/timeline"),
    served_by=HISTORY_READERS,
)
export_history = declare(
    lambda: perdure.operator.runs.export.export_history,
    histories.Export,
    *_of_run("GET", "/history/export", "/history-export"),
    served_by=HISTORY_READERS,
)
start_run = declare(
    lambda: perdure.operator.runs.commands.start_run,
    commands.Started,
    "POST /api/workflows",
    "POST /waterline/api/instances",
    needs=Role.CLIENT,
    served_by=APPLICATIONS,
    status=lambda reply: 201 if reply.outcome == "started_new" else 200,
)
signal_run = declare(
    lambda: perdure.operator.runs.commands.signal_run,
    commands.Outcome,
    *_of_run("POST", "/signal/{name}"),
    needs=Role.CLIENT,
    served_by=APPLICATIONS,
)
query_run = declare(
    lambda: perdure.operator.runs.commands.query_run,
    commands.Answer,
    *_of_run("POST", "/query/{name}"),
    served_by=APPLICATIONS,
)
update_run = declare(
    lambda: perdure.operator.runs.commands.update_run,
    commands.Updated,
    *_of_run("POST", "/update/{name}"),
    needs=Role.CLIENT,
    served_by=APPLICATIONS,
    status=lambda reply: {"completed": 200, "failed": 422}.get(reply.update_status, 202),
)
cancel_run = declare(
    lambda: perdure.operator.runs.commands.cancel_run,
    commands.Outcome,
    *_of_run("POST", "/cancel"),
    needs=Role.CLIENT,
)
terminate_run = declare(
    lambda: perdure.operator.runs.commands.terminate_run,
    commands.Outcome,
    *_of_run("POST", "/terminate"),
    needs=Role.OPERATOR,
)
reset_run = declare(
    lambda: perdure.operator.runs.commands.reset_run,
    commands.Outcome,
    *_of_run("POST", "/reset"),
    needs=Role.OPERATOR,
)
archive_run = declare(
    lambda: perdure.operator.runs.commands.archive_run,
    commands.Outcome,
    *_of_run("POST", "/archive"),
    needs=Role.OPERATOR,
    audits="workflow_id",
)
read_contract = declare(
    lambda: perdure.operator.runs.contracts.read_contract,
    commands.ContractReport,
    *_of_run("GET", "/contract"),
    served_by=APPLICATIONS,
)
backfill_contracts = declare(
    lambda: perdure.operator.runs.contracts.backfill_contracts,
    commands.Backfill,
    "POST /api/system/command-contracts/backfill",
    needs=Role.OPERATOR,
    audits="",
)

# Queues and workers

list_task_queues = declare(
    lambda: perdure.operator.queues.list_task_queues, queues.QueueList, "GET /api/task-queues"
)
describe_task_queue = declare(
    lambda: perdure.operator.queues.describe_task_queue,
    queues.QueueDetail,
    "GET /api/task-queues/{name}",
)
limit_task_queue = declare(
    lambda: perdure.operator.queue_controls.limit_task_queue,
    queues.QueueDetail,
    "POST /api/task-queues/{name}/limits",
    needs=Role.OPERATOR,
    audits="name",
)
get_namespace_limits = declare(
    lambda: perdure.operator.queue_controls.get_namespace_limits,
    queues.NamespaceLimits,
    "GET /api/task-limits",
)
limit_namespace = declare(
    lambda: perdure.operator.queue_controls.limit_namespace,
    queues.NamespaceLimits,
    "POST /api/task-limits",
    needs=Role.OPERATOR,
    audits="",
)
pause_task_queue = declare(
    lambda: perdure.operator.queue_controls.pause_task_queue,
    queues.QueueDetail,
    "POST /api/task-queues/{name}/pause",
    needs=Role.OPERATOR,
    audits="name",
)
resume_task_queue = declare(
    lambda: perdure.operator.queue_controls.resume_task_queue,
    queues.QueueDetail,
    "POST /api/task-queues/{name}/resume",
    needs=Role.OPERATOR,
    audits="name",
)
set_breaker = declare(
    lambda: perdure.operator.queue_controls.set_breaker,
    queues.QueueDetail,
    "POST /api/task-queues/{name}/breakers",
    needs=Role.OPERATOR,
    audits="name",
)
remove_breaker = declare(
    lambda: perdure.operator.queue_controls.remove_breaker,
    queues.QueueDetail,
    "POST /api/task-queues/{name}/breakers/remove",
    needs=Role.OPERATOR,
    audits="name",
)
list_builds = declare(
    lambda: perdure.operator.builds.list_builds,
    workers.BuildList,
    "GET /api/task-queues/{name}/build-ids",
)
drain_build = declare(
    lambda: perdure.operator.builds.drain_build,
    workers.BuildState,
    "POST /api/task-queues/{name}/build-ids/drain",
    needs=Role.OPERATOR,
    audits="name",
)
resume_build = declare(
    lambda: perdure.operator.builds.resume_build,
    workers.BuildState,
    "POST /api/task-queues/{name}/build-ids/resume",
    needs=Role.OPERATOR,
    audits="name",
)
promote_build = declare(
    lambda: perdure.operator.builds.promote_build,
    workers.BuildState,
    "POST /api/task-queues/{name}/build-ids/promote",
    needs=Role.OPERATOR,
    audits="name",
)
list_workers = declare(
    lambda: perdure.operator.workers.list_workers,
    workers.WorkerList,
    "GET /api/workers",
    "GET /waterline/api/workers",
    served_by=ANY_NODE,
)
describe_worker = declare(
    lambda: perdure.operator.workers.describe_worker,
    workers.WorkerReport,
    "GET /api/workers/{worker_id}",
    served_by=ANY_NODE,
)
forget_worker = declare(
    lambda: perdure.operator.workers.forget_worker,
    workers.WorkerReport,
    "DELETE /api/workers/{worker_id}",
    needs=Role.OPERATOR,
    audits="worker_id",
)

# Schedules

list_schedules = declare(
    lambda: perdure.operator.schedules.list_schedules, schedules.ScheduleList, "GET /api/schedules"
)
describe_schedule = declare(
    lambda: perdure.operator.schedules.describe_schedule,
    schedules.ScheduleReport,
    "GET /api/schedules/{schedule_id}",
)
pause_schedule = declare(
    lambda: perdure.operator.schedules.pause_schedule,
    schedules.ScheduleReport,
    "POST /api/schedules/{schedule_id}/pause",
    needs=Role.OPERATOR,
)
resume_schedule = declare(
    lambda: perdure.operator.schedules.resume_schedule,
    schedules.ScheduleReport,
    "POST /api/schedules/{schedule_id}/resume",
    needs=Role.OPERATOR,
)
trigger_schedule = declare(
    lambda: perdure.operator.schedules.trigger_schedule,
    schedules.Triggered,
    "POST /api/schedules/{schedule_id}/trigger",
    needs=Role.OPERATOR,
)
delete_schedule = declare(
    lambda: perdure.operator.schedules.delete_schedule,
    schedules.ScheduleReport,
    "DELETE /api/schedules/{schedule_id}",
    needs=Role.OPERATOR,
)

# Namespaces

list_namespaces = declare(
    lambda: perdure.operator.namespaces.list_namespaces,
    namespaces.NamespaceList,
    "GET /api/namespaces",
    node_wide=True,
)
describe_namespace = declare(
    lambda: perdure.operator.namespaces.describe_namespace,
    namespaces.NamespaceReport,
    "GET /api/namespaces/{name}",
    node_wide=True,
)
create_namespace = declare(
    lambda: perdure.operator.namespaces.create_namespace,
    namespaces.NamespaceReport,
    "POST /api/namespaces",
    needs=Role.ADMIN,
    node_wide=True,
)
update_namespace = declare(
    lambda: perdure.operator.namespaces.update_namespace,
    namespaces.NamespaceReport,
    "PUT /api/namespaces/{name}",
    needs=Role.ADMIN,
    node_wide=True,
)
delete_namespace = declare(
    lambda: perdure.operator.namespaces.delete_namespace,
    namespaces.NamespaceReport,
    "DELETE /api/namespaces/{name}",
    needs=Role.ADMIN,
    node_wide=True,
)
list_search_attributes = declare(
    lambda: perdure.operator.attributes.list_search_attributes,
    namespaces.Attributes,
    "GET /api/search-attributes",
)
add_search_attribute = declare(
    lambda: perdure.operator.attributes.add_search_attribute,
    namespaces.Attributes,
    "POST /api/search-attributes",
    needs=Role.ADMIN,
)
remove_search_attribute = declare(
    lambda: perdure.operator.attributes.remove_search_attribute,
    namespaces.Attributes,
    "DELETE /api/search-attributes/{name}",
    needs=Role.ADMIN,
)

# Health and the cluster

read_health = declare(
    lambda: perdure.operator.health.read_health,
    health.Health,
    "GET /api/system/health",
    "GET /waterline/api/v2/health",
    served_by=ANY_NODE,
    status=lambda reply: 503 if reply.status == "error" else 200,
)
read_stats = declare(
    lambda: perdure.operator.stats.read_stats,
    metrics.Stats,
    "GET /api/system/operator-metrics",
    "GET /waterline/api/stats",
    served_by=ANY_NODE,
    status=lambda reply: 200 if reply.available else 503,
)
read_series = declare(
    lambda: perdure.operator.series.read_series,
    metrics.Series,
    "GET /api/system/series",
    "GET /waterline/api/series",
    served_by=ANY_NODE,
)
diagnose = declare(
    lambda: perdure.operator.doctor.diagnose,
    health.Checkup,
    "GET /api/system/doctor",
    needs=Role.OPERATOR,
    served_by=ANY_NODE,
    node_wide=True,
)
list_nodes = declare(
    lambda: perdure.operator.nodes.list_nodes,
    nodes.NodeList,
    "GET /api/cluster/nodes",
    "GET /waterline/api/nodes",
    served_by=ANY_NODE,
    node_wide=True,
)
cluster_info = declare(
    lambda: perdure.operator.nodes.cluster_info,
    dict[str, Any],
    "GET /api/cluster/info",
    served_by=ANY_NODE,
    node_wide=True,
)
describe_caller = declare(
    lambda: perdure.operator.callers.describe_caller,
    nodes.CallerReport,
    "GET /api/whoami",
    served_by=ANY_NODE,
    node_wide=True,
)

# Upkeep

repair_status = declare(
    lambda: perdure.operator.repair.repair_status, upkeep.RepairStatus, "GET /api/system/repair"
)
repair_pass = declare(
    lambda: perdure.operator.repair.repair_pass,
    upkeep.RepairPass,
    "POST /api/system/repair/pass",
    needs=Role.ADMIN,
    audits="",
)
repair_workflow = declare(
    lambda: perdure.operator.repair.repair_workflow,
    upkeep.RunRepair,
    "POST /api/workflows/{workflow_id}/repair",
    "POST /waterline/api/instances/{workflow_id}/repair",
    needs=Role.OPERATOR,
    audits="workflow_id",
)
rebuild_projections = declare(
    lambda: perdure.operator.projections.rebuild_projections,
    upkeep.Rebuild,
    "POST /api/system/projections/rebuild",
    needs=Role.ADMIN,
    audits="",
)
retention_status = declare(
    lambda: perdure.operator.retention.retention_status,
    upkeep.RetentionStatus,
    "GET /api/system/retention",
)
set_retention = declare(
    lambda: perdure.operator.retention.set_retention,
    upkeep.RetentionStatus,
    "POST /api/system/retention",
    needs=Role.ADMIN,
    audits="",
)
retention_pass = declare(
    lambda: perdure.operator.retention.retention_pass,
    upkeep.RetentionPass,
    "POST /api/system/retention/pass",
    needs=Role.ADMIN,
    audits="",
)
