"""Every drill, by the name that chooses it."""

from functools import partial

from drills.live import losses, matrices, successions, surroundings
from drills.live.drill import Script

DRILLS: dict[str, Script] = {
    "cross-node": matrices.cross_node_completion,
    "duplicate-completion": matrices.duplicate_completion,
    "activity-matrix": matrices.activity_matrix,
    "lifecycle-matrix": matrices.lifecycle_matrix,
    "node-loss": losses.node_loss,
    "scheduler-restart": losses.scheduler_restart,
    "paused-node": losses.paused_node,
    "worker-loss": losses.worker_loss,
    "timers": losses.timers_across_restarts,
    "database-outage": losses.database_outage,
    "redis-outage": losses.redis_outage,
    "partition": surroundings.partition,
    "clock-skew": surroundings.clock_skew,
    "full-disk-postgres": partial(surroundings.full_disk, store="postgres"),
    "full-disk-sqlite": partial(surroundings.full_disk, store="sqlite"),
    "promotion": partial(successions.promotion, standby_first=False),
    "promotion-behind": partial(successions.promotion, standby_first=True),
    "restore-postgres": partial(successions.backup_and_restore, store="postgres"),
    "restore-sqlite": partial(successions.backup_and_restore, store="sqlite"),
    "upgrade": successions.upgrade,
}
# These get network and mount namespaces of their own, which takes root.
ISOLATED = {"partition", "full-disk-postgres", "full-disk-sqlite"}
