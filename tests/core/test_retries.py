import random

from temporalio.api.common.v1 import RetryPolicy
from temporalio.api.failure.v1 import Failure

from perdure.api import enums
from perdure.core import retries
from perdure.core.time import LONGEST, SECOND, nanos, put


def test_backoff_never_shrinks_and_stays_within_the_policy():
    generator = random.Random(1)
    for _ in range(300):
        policy = RetryPolicy(backoff_coefficient=generator.choice([0, 1, 1.5, 10, 1e300]))
        put(policy.initial_interval, generator.randrange(1000 * SECOND))
        retries.complete_policy(policy)
        attempts = sorted(generator.randrange(1, 10 ** generator.randrange(1, 9)) for _ in range(6))
        outcomes = [retries.next_attempt(policy, n, Failure(), 0, 0) for n in [1, *attempts]]
        assert {state for state, _ in outcomes} == {enums.RETRY_STATE_IN_PROGRESS}
        delays = [delay for _, delay in outcomes]
        assert delays == sorted(delays)
        assert delays[0] == nanos(policy.initial_interval)
        assert delays[-1] <= nanos(policy.maximum_interval)


def test_endless_intervals_are_cut_to_what_json_can_show():
    endless = {"seconds": 2**63 - 1}
    policy = RetryPolicy(initial_interval=endless, maximum_interval=endless)
    retries.complete_policy(policy)
    for interval in (policy.initial_interval, policy.maximum_interval):
        assert interval.ToJsonString() == f"{LONGEST // SECOND}s"
