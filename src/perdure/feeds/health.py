"""Feeds in health checks, alerts and metrics.

Their trouble is only ever a warning. An error tells a deployment to stop, and no outage of
somebody else's service should do that.
"""

from collections.abc import Iterator

from perdure.api.vocabulary import BreakerState
from perdure.feeds.reports import FeedStatus
from perdure.feeds.status import homes_in, status_of
from perdure.operator.desk import Desk
from perdure.operator.findings import Findings, Metric, Sample, contributor
from perdure.operator.reports.health import Alert, Check, Status

_FEED = {"feed": None}
_PROJECTOR = {"feed": None, "projector": None}
_REACTION = {"feed": None, "reaction": None}

LAG = Metric(
    "perdure_feed_lag_seconds",
    "How far the replica is behind its source. Infinite while that is not known.",
    labels=_FEED,
)
MAX_LAG = Metric("perdure_feed_max_lag_seconds", "The lag that the feed allows.", labels=_FEED)
EVENTS = Metric("perdure_feed_events_total", "Events in the replica.", "counter", _FEED)
POLLER = Metric("perdure_feed_poller", "1 if a poller holds the lease.", labels=_FEED)
FAILURES = Metric("perdure_feed_source_failures", "The source's failures in a row.", labels=_FEED)
BREAKER = Metric(
    "perdure_feed_breaker",
    "1 for the state that the source's breaker is in.",
    labels=_FEED | {"state": tuple(BreakerState)},
)
REVIEW = Metric("perdure_feed_review_pending", "Items that await a decision.", labels=_FEED)
PROJECTOR_BEHIND = Metric(
    "perdure_feed_projector_events_behind", "Stored events not yet applied.", labels=_PROJECTOR
)
PROJECTOR_STOPPED = Metric(
    "perdure_feed_projector_stopped", "1 if it, or its replay, has stopped.", labels=_PROJECTOR
)
REACTION_BEHIND = Metric(
    "perdure_feed_reaction_events_behind", "Stored events not yet acted on.", labels=_REACTION
)
REACTION_STOPPED = Metric("perdure_feed_reaction_stopped", "1 if it has stopped.", labels=_REACTION)

_LOOK = "Run `perdure feed status {feed}`, and follow the runbook "
_NEXT_STEPS = {
    "lag": _LOOK + '"Lag is growing".',
    "source": _LOOK + '"The source is down".',
    "projector": _LOOK + '"A projector has stopped".',
    "reaction": _LOOK + '"A projector has stopped".',
    "conflict": "Run `perdure feed review {feed}`, and compare the two versions of each event.",
    "undelivered": "Run `perdure feed review {feed}`, and send by hand what is still needed.",
}


@contributor
async def feed_findings(desk: Desk) -> Findings:
    homes = await homes_in(desk.node, desk.namespace.id)
    feeds = [await status_of(home, details=False) for home in homes]
    return Findings(
        [_check(feed) for feed in feeds],
        [alert for feed in feeds for alert in _alerts(feed)],
        [sample for feed in feeds for sample in _samples(feed)],
    )


def _check(feed: FeedStatus) -> Check:
    trouble = "; ".join(problem.message for problem in feed.problems)
    calm = "is within its lag limit" if feed.lag_seconds is not None else "is catching up"
    message = f"The feed {feed.name}: {trouble}." if trouble else f"The feed {feed.name} {calm}."
    status: Status = "warning" if trouble else "ok"
    return Check(f"feed:{feed.name}", status, "correctness", message, _evidence(feed))


def _alerts(feed: FeedStatus) -> Iterator[Alert]:
    for problem in feed.problems:
        message = f"The feed {feed.name}: {problem.message}."
        next_step = _NEXT_STEPS[problem.kind].format(feed=feed.name)
        yield Alert(f"feed_{problem.kind}", "warning", message, _evidence(feed), next_step)


def _evidence(feed: FeedStatus) -> dict[str, object]:
    return {
        "feed": feed.name,
        "events": feed.events,
        "lag_seconds": feed.lag_seconds,
        "max_lag_seconds": feed.max_lag_seconds,
        "breaker": feed.breaker.state,
        "poller": feed.poller,
    }


def _samples(feed: FeedStatus) -> Iterator[Sample]:
    name = feed.name
    yield LAG(float("inf") if feed.lag_seconds is None else feed.lag_seconds, feed=name)
    yield MAX_LAG(feed.max_lag_seconds, feed=name)
    yield EVENTS(feed.events, feed=name)
    yield POLLER(feed.poller is not None, feed=name)
    yield FAILURES(feed.breaker.consecutive_failures, feed=name)
    yield REVIEW(feed.review.pending, feed=name)
    for state in BreakerState:
        yield BREAKER(state is feed.breaker.state, feed=name, state=state.value)
    for each in feed.projections:
        stopped = bool(each.error or (each.replay and each.replay.error))
        yield PROJECTOR_BEHIND(feed.events - each.events, feed=name, projector=each.name)
        yield PROJECTOR_STOPPED(stopped, feed=name, projector=each.name)
    for reaction in feed.reactions:
        yield REACTION_BEHIND(reaction.events_behind, feed=name, reaction=reaction.name)
        yield REACTION_STOPPED(reaction.error is not None, feed=name, reaction=reaction.name)
