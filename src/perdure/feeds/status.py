"""How a feed stands, from the database alone: the process that asks need not have its code."""

from perdure.api.vocabulary import BreakerState
from perdure.core.literals import plural
from perdure.core.time import SECOND, Instant
from perdure.engine.node import Node
from perdure.feeds import budgets, generations, reactions, review
from perdure.feeds.generations import Generation, Stage
from perdure.feeds.home import Fault, FeedState, Home
from perdure.feeds.reports import (
    BudgetReport,
    FaultReport,
    FeedStatus,
    Kind,
    Problem,
    ProjectionReport,
    ReactionReport,
    ReplayReport,
    ReviewReport,
    SourceBreaker,
)
from perdure.feeds.views import freshness_of
from perdure.operator.reports import moment, moment_if_any
from perdure.store.database import Plan, fetch


async def homes_in(node: Node, namespace_id: int) -> list[Home]:
    query = "SELECT feed FROM feeds WHERE namespace_id = $1 ORDER BY feed"
    rows = await node.database.read(fetch(query, namespace_id))
    return [Home(node, namespace_id, feed) for (feed,) in rows]


async def status_of(home: Home, *, details: bool) -> FeedStatus:
    return await home.node.database.read(_status(home, details))


def _status(home: Home, details: bool) -> Plan[FeedStatus]:
    def told(fault: Fault | None) -> FaultReport | None:
        if fault is None:
            return None
        detail = fault.detail if details else None
        return FaultReport(moment(fault.at), fault.event_id, fault.summary, detail)

    def replay(shadow: Generation | None) -> ReplayReport | None:
        if shadow is None:
            return None
        progress, started_at = shadow.progress, moment(shadow.created_at)
        return ReplayReport(shadow.version, progress.position, started_at, told(progress.fault))

    stored = yield from generations.load(home)
    asked = yield from generations.replays_asked(home)
    reacting = yield from reactions.load(home)
    state, lease = yield from home.load()  # After those, so that none seems ahead of the replica.
    usage = yield from budgets.usage(home, state)
    backlog = yield from review.backlog(home)
    now = home.now()
    whole_at = max(state.caught_up_at, state.published_at)
    is_held = lease.expires_at > now
    status = FeedStatus(
        name=home.feed,
        problems=[],
        checkpoint=state.checkpoint,
        events=state.events,
        partial=state.is_partial,
        started_after=state.start,
        caught_up_at=moment_if_any(state.caught_up_at),
        lag_seconds=round(max(0, now - whole_at) / SECOND, 3) if whole_at else None,
        max_lag_seconds=state.max_lag / SECOND,
        breaker=SourceBreaker(
            state.breaker.state(now), state.breaker.failures, moment_if_any(state.breaker.probe_at)
        ),
        last_error=told(state.fault),
        poller=lease.holder if is_held else None,
        lease_expires_at=moment(lease.expires_at) if is_held else None,
        budgets=[BudgetReport(limit, window / SECOND, used) for limit, window, used in usage],
        projections=[
            ProjectionReport(
                live.projector,
                live.version,
                live.progress.position,
                freshness_of(state, live, now),
                told(live.progress.fault),
                live.projector in asked,
                replay(generations.pick(stored, live.projector, Stage.SHADOW)),
            )
            for live in stored
            if live.stage is Stage.LIVE
        ],
        reactions=[
            ReactionReport(name, state.events - progress.position, told(progress.fault))
            for name, progress in reacting.items()
        ],
        review=ReviewReport(
            sum(backlog.by_kind.values()),
            backlog.by_kind.get(Kind.CONFLICT, 0),
            backlog.by_kind.get(Kind.UNDELIVERED, 0),
            moment_if_any(backlog.oldest_at),
        ),
    )
    status.problems.extend(_problems(status, state, now))
    return status


def _problems(status: FeedStatus, state: FeedState, now: Instant) -> list[Problem]:
    """These reach health checks and alerts, so they never quote an event."""
    found = []
    slo = f"the limit is {status.max_lag_seconds:,.0f} s"
    idle = "" if status.poller else ", and no poller is running"
    if status.lag_seconds is None:
        if now - state.created_at > state.max_lag:
            found.append(Problem("lag", f"it has never caught up{idle}"))
    elif status.lag_seconds > status.max_lag_seconds:
        found.append(Problem("lag", f"it is {status.lag_seconds:,.0f} s behind; {slo}{idle}"))
    else:
        for each in status.projections:
            if (lag := each.freshness.lag_seconds or 0) > status.max_lag_seconds and not each.error:
                message = f"the projection {each.name!r} is {lag:,.0f} s behind; {slo}"
                found.append(Problem("lag", message))
    if status.breaker.state is not BreakerState.CLOSED and (error := status.last_error):
        times = plural(status.breaker.consecutive_failures, "time")
        found.append(Problem("source", f"its source has failed {times}: {error.summary}"))
    for each in status.projections:
        if each.error:
            found.append(Problem("projector", _stopped(f"the projector {each.name!r}", each.error)))
        if each.replay and each.replay.error:
            who = f"the replay of {each.name!r}"
            found.append(Problem("projector", _stopped(who, each.replay.error)))
    for reaction in status.reactions:
        if reaction.error:
            who = f"the reaction {reaction.name!r}"
            found.append(Problem("reaction", _stopped(who, reaction.error)))
    if count := status.review.conflicts:
        message = f"events that came again with other content await review: {count}"
        found.append(Problem("conflict", message))
    if count := status.review.undelivered:
        found.append(Problem("undelivered", f"refused starts or signals await review: {count}"))
    return found


def _stopped(who: str, error: FaultReport) -> str:
    where = "" if error.event_id is None else f" at event {error.event_id}"
    return f"{who} has stopped{where}: {error.summary}"
