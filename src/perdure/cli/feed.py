"""`perdure feed`."""

from collections.abc import Awaitable, Callable, Iterator
from typing import Any
lazy import asyncio

from cyclopts import App
lazy import uvloop

from perdure.cli import logs
from perdure.cli.options import Db, Flag
from perdure.cli.printing import print_json, print_table, printable
from perdure.cli.stopping import on_stop
from perdure.cli.targets import DEFAULT_DB, HERE, Target
lazy from perdure.api.errors import InvalidArgument
lazy from perdure.cli.worker import load_module
lazy from perdure.feeds import Feed, FeedStatus, Projector
lazy from perdure.feeds.reports import FaultReport
lazy from perdure.feeds.routes import drop_projection, feed_status, list_feeds, replay_feed
lazy from perdure.sdk.client import Client, connect
lazy from perdure.sdk.lazy_imports import held_by

# The feeds whose code comes with Perdure, so that a replay needs no --module.
BUILT_IN = {"isir": "perdure.isir.builtin"}

app = App(name="feed", help="Run feeds, see how they stand, replay and review.")
app.command("perdure.cli.feed_review:app", name="review", help="See and decide review items.")


@app.command
def status(feed: str | None = None, /, *, target: Target = HERE) -> None:
    """Show how a feed stands, or list them all."""
    if feed is not None:
        _show(target.ask(feed_status, feed=feed), target)
    elif target.json:
        print_json(target.ask(list_feeds))
    else:
        rows = [
            {
                "feed": each.name,
                "events": each.events,
                "checkpoint": each.checkpoint,
                "lag": _lag(each.lag_seconds),
                "breaker": each.breaker.state,
                "review": each.review.pending,
                "problems": ", ".join(dict.fromkeys(problem.kind for problem in each.problems)),
            }
            for each in target.ask(list_feeds).feeds
        ]
        print_table(rows, "There is no feed.")


@app.command
def replay(
    feed: str, /, *, projector: str | None = None, module: str | None = None, target: Target = HERE
) -> None:
    """Build projections again from the replica. The source is not asked, and no reaction repeats.

    Parameters
    ----------
    projector
        Only this one.
    module
        The module or file with the feed's code, to replay here and now if no poller is running.
    """
    if module and target.address:
        raise InvalidArgument("--module replays in this process, so it needs --db, not --address")
    code = _feed_in(module, feed) if module else None
    if code:
        _chosen(code, projector)  # Before anything is asked for.
    found = target.ask(replay_feed, feed=feed, projector=projector)
    if not (found.poller or target.address) and (code or feed in BUILT_IN):
        code = code or _feed_in(BUILT_IN[feed], feed)
        chosen = _chosen(code, projector)
        db = target.db or DEFAULT_DB
        found = _with_client(db, target.namespace, lambda client: code.replay(client, *chosen))
    elif not target.json:
        print(
            f"The poller {printable(found.poller)} has been asked to replay.\n"
            if found.poller
            else "No poller is running. The next one will replay; or give --db and --module.\n"
        )
    _show(found, target)


@app.command
def drop(feed: str, projector: str, /, *, target: Target = HERE) -> None:
    """Delete the projection of a projector that the code no longer has."""
    _show(target.ask(drop_projection, feed=feed, projector=projector), target)


@app.command
def run(
    module: str,
    /,
    *,
    feed: str | None = None,
    once: Flag = False,
    db: Db = DEFAULT_DB,
    namespace: str = "default",
    log_level: logs.Level = "info",
    log_format: logs.Format = "auto",
) -> None:
    """Run a feed's poller. A second one stands by, and takes over if the first dies.

    Parameters
    ----------
    module
        A module's name or a .py file.
    feed
        Which feed, if the module has several.
    once
        Stop when it has caught up, or at the first failure.
    namespace
        The namespace to keep the feed in.
    log_level
        The least severe events to log.
    log_format
        With auto: text on a terminal, and JSON lines otherwise.
    """
    logs.configure(log_level, log_format)
    code = _feed_in(module, feed)
    if once:
        _show(_with_client(db, namespace, code.once), HERE)
    else:
        _with_client(db, namespace, lambda client: _until_signalled(code.run(client)))


async def _until_signalled(work: Awaitable[None]) -> None:
    task = asyncio.ensure_future(work)
    on_stop(task.cancel)
    await asyncio.wait([task])
    if not task.cancelled():
        task.result()


def _with_client[T](db: str, namespace: str, work: Callable[[Client], Awaitable[T]]) -> T:
    async def connected() -> T:
        async with connect(db, namespace=namespace) as client:
            return await work(client)

    return uvloop.run(connected())


def _feed_in(module: str, name: str | None) -> Feed[Any]:
    feeds = {v.name: v for v in held_by(load_module(module)) if isinstance(v, Feed)}
    if name is None and len(feeds) > 1:
        raise InvalidArgument(f"{module} has several feeds; choose with --feed: {', '.join(feeds)}")
    if found := feeds.get(name or next(iter(feeds), "")):
        return found
    raise InvalidArgument(f"{module} has no feed" + (f" named {name!r}" if name else ""))


def _chosen(code: Feed[Any], projector: str | None) -> list[Projector]:
    if projector is None:
        return []
    if projector not in code.projectors:
        raise InvalidArgument(f"the code of {code.name!r} has no projector {projector!r}")
    return [code.projectors[projector]]


def _show(feed: FeedStatus, target: Target) -> None:
    if target.json:
        print_json(feed)
    else:
        for label, text in _lines(feed):
            print(f"{label:<12}{printable(text)}")


def _lines(feed: FeedStatus) -> Iterator[tuple[str, str]]:
    partial = f", only those after {feed.started_after}" if feed.partial else ""
    failures = feed.breaker.consecutive_failures
    yield "feed", feed.name
    yield "checkpoint", str(feed.checkpoint)
    yield "events", f"{feed.events:,}{partial}"
    yield "lag", f"{_lag(feed.lag_seconds)} (limit {_lag(feed.max_lag_seconds)})"
    yield "breaker", feed.breaker.state + (f", failures in a row: {failures}" if failures else "")
    if feed.last_error:
        yield "last error", _fault(feed.last_error)
    yield "poller", feed.poller or "none"
    for budget in feed.budgets:
        yield "requests", f"{budget.used:,} of {budget.limit:,} in {_lag(budget.window_seconds)}"
    for each in feed.projections:
        trust = each.freshness.explain() or "current"
        yield "projection", f"{each.name}, version {each.version}, {each.events:,} events: {trust}"
        if each.error:
            yield "", _fault(each.error)
        if each.replay:
            done = f"{each.replay.events:,} of {feed.events:,} events"
            yield "", f"replaying as version {each.replay.version}: {done}"
            if each.replay.error:
                yield "", _fault(each.replay.error)
        if each.replay_requested:
            yield "", "a replay has been asked for"
    for reaction in feed.reactions:
        yield "reaction", f"{reaction.name}, {reaction.events_behind:,} events behind"
        if reaction.error:
            yield "", _fault(reaction.error)
    yield "review", f"{feed.review.pending:,} pending"
    for problem in feed.problems:
        yield "PROBLEM", problem.message


def _fault(fault: FaultReport) -> str:
    where = "" if fault.event_id is None else f"at event {fault.event_id}: "
    return where + fault.summary + (f": {fault.detail}" if fault.detail else "")


def _lag(seconds: float | None) -> str:
    if seconds is None:
        return "unknown"
    units = (86_400, "d"), (3600, "h"), (60, "min")
    size, unit = next((each for each in units if seconds >= each[0]), (1, "s"))
    return f"{round(seconds / size, 1):g} {unit}"
