# Prometheus rules for Perdure: load them with `rule_files`. The thresholds are examples; set
# yours from a quiet week. Every node reports the fleet's gauges, hence `max`.
groups:
  - name: perdure
    rules:
      - alert: PerdureNotReady
        expr: max by (instance) (perdure_health_status) == 2
        for: 1m
        labels: { severity: page }
        annotations:
          summary: A blocking health check fails on {{ $labels.instance }}.
          action: Hold any rollout, and run `perdure doctor --strict`.

      # A node that has lost its database cannot check the scraper's token, so it reports nothing.
      - alert: PerdureNodeDown
        expr: up{job="perdure"} == 0
        for: 1m
        labels: { severity: page }
        annotations:
          summary: "{{ $labels.instance }} is down, or has lost its database."
          action: Ask its `/api/ready`, and read its log. If it is ready, check the scraper's token.

      - alert: PerdureSilent
        expr: absent(perdure_database_up)
        for: 5m
        labels: { severity: page }
        annotations:
          summary: No node reports, so the rules on Perdure's metrics cannot fire.
          action: Check the nodes, their database, and the scraper's targets and token.

      - alert: PerdureNoCompatibleWorker
        expr: max by (namespace) (perdure_alerts{family="compatible_worker_coverage"}) > 0
        for: 2m
        labels: { severity: page }
        annotations:
          summary: No worker in {{ $labels.namespace }} has a build that is needed.
          action: "`perdure server health` names the queues and the builds."

      - alert: PerdureQueueLag
        expr: max by (namespace) (perdure_alerts{family="durable_queue_lag"}) > 0
        for: 5m
        labels: { severity: ticket }
        annotations:
          summary: Tasks in {{ $labels.namespace }} wait for over a minute, though their queue has workers.
          action: Find the queue with `perdure task-queue list`, then add workers or check its limits.

      - alert: PerdureSlowToStartTasks
        expr: >-
          histogram_quantile(0.95,
          sum by (namespace, le) (rate(perdure_schedule_to_start_seconds_bucket[5m]))) > 10
        for: 15m
        labels: { severity: ticket }
        annotations:
          summary: One task in twenty waits over ten seconds in {{ $labels.namespace }}.
          action: Add workers.

      - alert: PerdurePollerPressure
        expr: max by (namespace) (perdure_alerts{family="poller_pressure", status="error"}) > 0
        for: 2m
        labels: { severity: page }
        annotations:
          summary: A queue in {{ $labels.namespace }} has no workers or slots, or is long saturated.
          action: "`perdure task-queue list` gives each queue's state."

      - alert: PerdureStartBacklog
        expr: max by (namespace) (perdure_alerts{family="workflow_start_backlog"}) > 0
        for: 5m
        labels: { severity: ticket }
        annotations:
          summary: New runs in {{ $labels.namespace }} wait for their first task.
          action: Check the workflow workers, and the limits on workflow tasks.

      - alert: PerdureDrift
        expr: max by (namespace) (perdure_projections_needing_rebuild + perdure_repair_candidates) > 0
        for: 30m
        labels: { severity: ticket }
        annotations:
          summary: Runs in {{ $labels.namespace }} need a repair or a rebuilt projection.
          action: Run `perdure repair-pass` and `perdure rebuild-projections --needs-rebuild`.

      - alert: PerdureRetryStorm
        expr: max by (namespace) (perdure_alerts{family="retry_storm"}) > 0
        for: 10m
        labels: { severity: ticket }
        annotations:
          summary: Attempts keep failing, or leases running out, in {{ $labels.namespace }}.
          action: "`perdure workflow list --stuck` gives the runs and their errors."

      - alert: PerdureWakeUpsDown
        expr: max by (instance) (perdure_health_check_status{check="long_poll_wake_acceleration"}) > 0
        for: 15m
        labels: { severity: ticket }
        annotations:
          summary: "{{ $labels.instance }} finds work by polling, which is slower and loses nothing."
          action: Check Redis, or that PostgreSQL's notifications reach the node.

      - alert: PerdureBackupIsOld
        expr: time() - max(perdure_last_backup_timestamp_seconds) > 26 * 3600
        labels: { severity: ticket }
        annotations:
          summary: No `perdure backup` has succeeded for over a day.
          action: Check the job that runs it.

      - alert: PerdureWorkerCannotPoll
        expr: sum by (instance, queue) (rate(perdure_worker_polls_total{outcome="error"}[5m])) > 0
        for: 5m
        labels: { severity: ticket }
        annotations:
          summary: A worker of {{ $labels.queue }} cannot reach the engine.
          action: Its log has the cause.

      - alert: PerdureWorkerCacheTooSmall
        expr: sum by (instance, queue) (rate(perdure_worker_sticky_cache_evictions_total[15m])) > 5
        for: 30m
        labels: { severity: ticket }
        annotations:
          summary: A worker of {{ $labels.queue }} drops runs that it may have to replay.
          action: Raise `max_cached_runs`, or add workers.
