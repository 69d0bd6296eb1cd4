from perdure.api.vocabulary import BreakerState
from perdure.core.breaker import Breaker
from perdure.core.time import DAY, SECOND

NOW = 1000 * DAY


def failing(times, breaker=None):
    breaker = breaker or Breaker()
    for _ in range(times):
        breaker = breaker.attempted(NOW).failed(NOW)
    return breaker


def test_opens_on_the_fifth_failure_in_a_row():
    assert failing(4).state(NOW) is BreakerState.CLOSED
    assert failing(4, failing(4).succeeded()).allows(NOW)
    assert failing(5).state(NOW) is BreakerState.OPEN
    assert not failing(5).allows(NOW + 30 * SECOND - 1)


def test_one_probe_goes_after_the_cooldown_and_its_outcome_decides():
    later = NOW + 30 * SECOND
    assert failing(5).allows(later)
    probing = failing(5).attempted(later)
    assert (probing.state(later), probing.allows(later)) == (BreakerState.HALF_OPEN, False)
    assert probing.succeeded() == Breaker()
    reopened = probing.failed(later + SECOND)
    assert reopened.state(later + SECOND) is BreakerState.OPEN
    assert (reopened.opened_at, reopened.probe_at) == (NOW, later + 31 * SECOND)


def test_a_lost_probe_is_given_up():
    later = NOW + 30 * SECOND
    probing = failing(5).attempted(later, patience=60 * SECOND)
    assert not probing.allows(later + 59 * SECOND)
    assert probing.allows(later + 60 * SECOND)


def test_an_attempt_from_before_it_opened_does_not_put_the_probe_off():
    assert failing(5).failed(NOW + 29 * SECOND).allows(NOW + 30 * SECOND)
