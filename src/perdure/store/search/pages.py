"""One page of the runs that match a filter.

A page goes on from the sort keys of the last run shown, never from an offset. The default order,
newest start first, rests on facts that never change, so no run is skipped or shown twice.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from perdure.api.errors import InvalidArgument
from perdure.core import limits
from perdure.core.attributes import Type
from perdure.core.conditions import (
    START_TIME,
    Attribute,
    Condition,
    Filter,
    Not,
    OneOf,
    Or,
    Order,
    Within,
    all_of,
    system,
)
from perdure.core.records import Run
from perdure.store import summaries, workflows
from perdure.store.database import Plan, Row
from perdure.store.inspection import UNREADABLE
from perdure.store.search.routes import EVERY_RUN, Route, Routes, least
from perdure.store.search.sql import COLUMNS, Sql, fits_column, opaque

# A route of up to this many entries, or this many for each run of the page, is read whole.
FEW, FEW_PER_RUN = 1000, 30
# Larger details are fetched apart, and only as many as a reply can hold.
SMALL_DETAILS_BYTES = 2048
RUN_ID = system("RunId")
NEVER_NULL = {"WorkflowId", "RunId", "WorkflowType", "TaskQueue", "StartTime", "ExecutionTime"}

# The sort keys of a run. It comes back from callers, so it may hold anything.
type Position = Sequence[object]


class Found(NamedTuple):
    workflow_id: str
    run: Run


class Page(NamedTuple):
    runs: list[Found]
    # Where the next page goes on from, if there is one.
    last: Position | None


def read(namespace_id: int, wanted: Filter, size: int, after: Position | None) -> Plan[Page]:
    keys = _keys(wanted.order_by or (Order(START_TIME, descending=True),))
    if after is not None:
        _check_position(keys, after)
    condition = wanted.condition
    in_start_order = [key.attribute for key in keys] == [START_TIME, RUN_ID]
    if in_start_order and keys[0].descending == keys[1].descending:
        rows = yield from _in_start_order(
            namespace_id, condition, keys[0].descending, size + 1, after
        )
    else:
        rows = yield from _in_any_order(namespace_id, condition, keys, size + 1, after)

    shown: list[Row] = []
    room = limits.PAGE_BYTES
    for row in rows[:size]:
        room -= row[3] or 0
        if room < 0 and shown:
            break
        shown.append(row)
    runs, large = [], {}
    for workflow_id, data, details, details_bytes, run_id, *_ in shown:
        try:
            run = workflows.decode_run(data, details)
            if details_bytes and details is None:
                large[(namespace_id, workflow_id), run_id] = run
        except UNREADABLE:  # It must neither hide the others nor be hidden.
            run = yield from summaries.outline(namespace_id, workflow_id, run_id)
        runs.append(Found(workflow_id, run))
    for name, whole in (yield from workflows.load_runs(large)).items():
        large[name].details = whole.details
    return Page(runs, tuple(shown[-1])[5:] if len(shown) < len(rows) else None)


def _keys(asked: tuple[Order, ...]) -> list[Order]:
    """The order, with what it takes to break every tie."""
    keys: dict[Attribute, Order] = {}
    for key in (*asked, *(Order(tie, asked[-1].descending) for tie in (START_TIME, RUN_ID))):
        keys.setdefault(key.attribute, key)
    return list(keys.values())


def _check_position(keys: list[Order], position: Position) -> None:
    def fits(attribute: Attribute, value: object) -> bool:
        if value is None:
            return attribute.name not in NEVER_NULL
        if attribute.name not in COLUMNS:
            return type(value) is bytes
        textual = attribute.type is Type.Keyword and attribute.name != "ExecutionStatus"
        return type(value) is (str if textual else int) and fits_column(value)

    if len(keys) != len(position) or not all(
        map(fits, (k.attribute for k in keys), position, strict=True)
    ):
        raise InvalidArgument("next_page_token does not belong to this list")


def _in_start_order(
    namespace_id: int, condition: Condition, descending: bool, size: int, after: Any
) -> Plan[list[Row]]:
    """Choose between a walk and a sort.

    A walk meets runs in the order of the page and stops when that is full, which is soon only if
    matches are common. A sort reads its whole route, which is quick only if they are rare.
    """
    if after:
        started_at, run_id = after
        further = Within(RUN_ID, high=run_id) if descending else Within(RUN_ID, run_id + "\0")
        no_tie = Not(OneOf(START_TIME, (started_at,)))
        condition = all_of(condition, _period(descending, first=started_at), Or((no_tie, further)))
    sql = Sql()
    routes = Routes(sql, namespace_id, condition, descending)
    rows: list[Row] = []
    first: int | None = None  # The start time from which runs are still to be looked at.

    def follow(route: Route, last: int | None = None) -> Plan[bool]:
        """Add to the page, and return whether it is finished."""
        nonlocal first
        period = _period(descending, first, last)
        rows.extend((yield from sql.fetch(_head(routes, route, period, size - len(rows)))))
        if last is not None:
            first = last - 1 if descending else last + 1
        return last is None or len(rows) == size

    def stroll(route: Route, steps: int) -> Plan[bool]:
        [stretch] = yield from routes.measure([route], steps, _period(descending, first))
        return (yield from follow(route, stretch.cut_at))

    walks = [route for route in routes.all if route.in_start_order] or [EVERY_RUN]
    sorts = [route for route in routes.all if not route.in_start_order]
    few, ahead = max(FEW, FEW_PER_RUN * size), min if descending else max
    extents = (yield from routes.measure(walks + sorts, few)) if walks[1:] or sorts else []
    short = least(extents)
    if short or not extents:
        yield from follow(short.route if short else walks[0])
        return rows

    # The sparsest walk is the one whose first entries reach furthest.
    walk, _, _, cut_at = ahead(extents[: len(walks)], key=lambda extent: extent.cut_at or 0)
    if (yield from follow(walk, cut_at if sorts else None)):
        return rows
    if 8 * len(rows) >= size and (yield from stroll(walk, 16 * few)):
        return rows
    # Matches often lie close together, so walk a little from where a sort's entries begin.
    shorter = least((yield from routes.measure(sorts, 32 * few)))
    if shorter and shorter.first_at and first:
        first = ahead(first, shorter.first_at)
        if (yield from stroll(walk, min(shorter.entries // 2, 8 * few) + 1)):
            return rows
    choices = sorts if walk is EVERY_RUN else [walk, *sorts]
    yield from follow((yield from routes.shortest(choices, 8 * few)))
    return rows


def _period(descending: bool, first: int | None = None, last: int | None = None) -> Within:
    """The start times from the first to the last in that order, both included."""
    low, high = (last, first) if descending else (first, last)
    return Within(START_TIME, low, None if high is None else high + 1)


def _head(routes: Routes, route: Route, period: Within, size: int) -> str:
    direction = "DESC" if routes.descending else "ASC"
    order = f"ORDER BY k0 {direction}, k1 {direction}"
    remainder = routes.remainder(route)
    heads = [
        f"SELECT {'DISTINCT' if route.overlaps and arm.sorted_by else ''} {arm.started_at} AS k0,"
        f" {arm.alias}.run_id AS k1 FROM {routes.source(arm, period)}"
        f"{routes.checked(arm, remainder)} {order} LIMIT {size}"
        for arm in route.arms
    ]
    if len(heads) == 1:
        return _with_runs(heads[0], "k1", order)
    merged = " UNION ".join(f"SELECT * FROM ({head}) head" for head in heads)
    return _with_runs(f"{merged} {order} LIMIT {size}", "k1", order)


def _in_any_order(
    namespace_id: int, condition: Condition, keys: list[Order], size: int, after: Position | None
) -> Plan[list[Row]]:
    """Those that have the first key, which an index may hold in order, and then the others."""
    held, rows = Within(keys[0].attribute), []
    if after is None or after[0] is not None:
        rows = yield from _sorted(namespace_id, all_of(held, condition), keys, size, after)
        after = None
    if len(rows) < size and held.attribute.name not in NEVER_NULL:
        lacking = all_of(Not(held), condition)
        rows += yield from _sorted(namespace_id, lacking, keys, size - len(rows), after)
    return rows


def _sorted(
    namespace_id: int, condition: Condition, keys: list[Order], size: int, after: Position | None
) -> Plan[list[Row]]:
    sql, attributes = Sql(), [key.attribute for key in keys]
    routes = Routes(sql, namespace_id, condition)
    # Said only where it matters, as it keeps the databases from reading an index in order.
    order = "ORDER BY " + ", ".join(
        f"k{number} {'DESC' if key.descending else 'ASC'}"
        + " NULLS LAST" * (number > 0 and key.attribute.name not in NEVER_NULL)
        for number, key in enumerate(keys)
    )
    route = routes.sorted_by(attributes[0]) if attributes[1:] == [START_TIME, RUN_ID] else None
    if route and not least((yield from routes.measure(routes.all, max(FEW, FEW_PER_RUN * size)))):
        [arm] = route.arms
        values = [arm.sorted_by, f"{arm.alias}.started_at", f"{arm.alias}.run_id"]
        matching = routes.source(arm) + routes.checked(arm, routes.remainder(route))
        if after:
            matching += f" AND {values[0]} {'<=' if keys[0].descending else '>='} "
            matching += sql.bind(after[0])
    else:
        values = list(map(sql.value_of, attributes))
        matching = yield from routes.matching(FEW)
    if after:
        matching += f" AND {opaque(_beyond(sql, keys, values, after))}"
    columns = ", ".join(f"{value} AS k{number}" for number, value in enumerate(values))
    page = f"SELECT {columns} FROM {matching} {order} LIMIT {size}"
    return (yield from sql.fetch(_with_runs(page, f"k{attributes.index(RUN_ID)}", order)))


def _beyond(sql: Sql, keys: list[Order], values: list[str], position: Position) -> str:
    """Whether a run sorts after the position. Nulls come last in either direction."""
    beyond = "false"
    for key, value, seen in reversed(list(zip(keys, values, position, strict=True))):
        if seen is None:
            beyond = f"({value} IS NULL AND {beyond})"
        else:
            bound, further = sql.bind(seen), "<" if key.descending else ">"
            beyond = (
                f"({value} {further} {bound} OR {value} IS NULL"
                f" OR ({value} = {bound} AND {beyond}))"
            )
    return beyond


def _with_runs(page: str, run_id: str, order: str) -> str:
    # In the same statement, so that each run is shown as it was when it matched.
    return (
        "SELECT r.workflow_id, r.data,"
        f" CASE WHEN length(d.data) <= {SMALL_DETAILS_BYTES} THEN d.data END, length(d.data),"
        " r.run_id, p.*"
        f" FROM ({page}) p CROSS JOIN runs r LEFT JOIN run_details d ON d.run_id = r.run_id"
        f" WHERE r.run_id = p.{run_id} {order}"
    )
