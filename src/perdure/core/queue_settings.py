"""What operators set on a queue: rate limits and the weights of fairness keys."""

import math

from msgspec.structs import replace
from temporalio.api.taskqueue.v1 import RateLimitConfig, TaskQueueConfig
from temporalio.api.workflowservice.v1 import UpdateTaskQueueConfigRequest

from perdure.api.errors import InvalidArgument
from perdure.core import fields, ranks
from perdure.core.records import QueueKind
from perdure.core.routing import Limits, QueueSettings
from perdure.core.time import Instant, put

MOST_WEIGHTS = 1000
# Temporal's Go SDK asks for this rate when its user has set none.
UNLIMITED_RATE = 100_000


def update(
    settings: QueueSettings, kind: QueueKind, request: UpdateTaskQueueConfigRequest, now: Instant
) -> QueueSettings:
    fields.refuse_unbuilt(request, "update_queue_concurrency_limit")
    config = TaskQueueConfig.FromString(settings.config)
    for is_set, asked, limit in (
        (
            request.HasField("update_queue_rate_limit"),
            request.update_queue_rate_limit,
            config.queue_rate_limit,
        ),
        (
            request.HasField("update_fairness_key_rate_limit_default"),
            request.update_fairness_key_rate_limit_default,
            config.fairness_keys_rate_limit_default,
        ),
    ):
        if not is_set:
            continue
        limit.ClearField("rate_limit")
        if asked.HasField("rate_limit"):
            if kind is not QueueKind.ACTIVITY:
                raise InvalidArgument("only a queue's activities can be given a rate limit")
            check_rate("requests_per_second", asked.rate_limit.requests_per_second)
            limit.rate_limit.CopyFrom(asked.rate_limit)
        limit.metadata.reason = fields.check_length("reason", asked.reason)
        limit.metadata.update_identity = fields.check_length("identity", request.identity)
        put(limit.metadata.update_time, now)
    weights = config.fairness_weight_overrides
    for key in request.unset_fairness_weight_overrides:
        if key in request.set_fairness_weight_overrides:
            raise InvalidArgument(f"the weight of {key!r} is both set and unset")
        weights.pop(key, 0)
    for key, weight in request.set_fairness_weight_overrides.items():
        if not weight > 0:
            raise InvalidArgument(f"the weight of {key!r} must be greater than zero")
        weights[fields.check_fairness_key(key)] = weight
    if len(weights) > MOST_WEIGHTS:
        raise InvalidArgument(f"a queue can override the weights of {MOST_WEIGHTS} keys at most")
    return replace(settings, config=config.SerializeToString(deterministic=True))


def check_rate(name: str, rate: float) -> float:
    if not 0 <= rate < math.inf:
        raise InvalidArgument(f"{name} must be zero or more, and finite")
    return rate


def limits_of(settings: QueueSettings) -> Limits:
    """An operator's limit outranks the workers'."""
    config = TaskQueueConfig.FromString(settings.config)
    rate = rate_in(config.queue_rate_limit)
    return Limits(
        settings.worker_rate if rate is None else rate,
        rate_in(config.fairness_keys_rate_limit_default),
        {key: ranks.clamp(weight) for key, weight in config.fairness_weight_overrides.items()},
    )


def rate_in(limit: RateLimitConfig) -> float | None:
    return limit.rate_limit.requests_per_second if limit.HasField("rate_limit") else None
