"""The indexes through which a filter's runs can be reached, and how far each way is.

The choice is not left to the databases. SQLite keeps no statistics, and PostgreSQL's cannot say
that the runs of some import are all a year old. Instead, the head of each index range is counted.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from perdure.core.attributes import STATUSES, SYSTEM
from perdure.core.conditions import (
    CLOSE_TIME,
    START_TIME,
    STATUS,
    And,
    Attribute,
    Condition,
    Not,
    OneOf,
    Or,
    Within,
    conjuncts,
    matches,
    names_in,
)
from perdure.core.literals import SMALLEST
from perdure.store.database import Plan
from perdure.store.search.sql import FENCE, Sql, opaque

# Every arm repeats the filter, so a longer IN is read as one range and sorted.
MOST_ARMS = 16
MOST_ROUTES = 6

_OPEN = ("Running", "Paused")
_CLOSED = Within(CLOSE_TIME)
_INDEXED = {
    "WorkflowId": ["i.workflow_id"],
    "ParentWorkflowId": ["i.parent_id"],
    "RootWorkflowId": ["i.root_id", "i.workflow_id"],
    "CloseTime": ["i.closed_at"],
}
# A run's own row gives its workflow ID, which saves three indexes.
_BY_RUN_ID = {
    "RunId": "WorkflowId",
    "ParentRunId": "ParentWorkflowId",
    "RootRunId": "RootWorkflowId",
}


class Arm(NamedTuple):
    """One range of an index `i` of the summaries, of the terms `t`, or of the summaries `s`.

    Only the index's own columns are read from `i`, or SQLite would sooner scan the table.
    """

    alias: str
    where: str
    # What the index is sorted by, unless that is the start time.
    sorted_by: str = ""

    @property
    def started_at(self) -> str:
        # The sum keeps the database from leaving this index for one in start order.
        return f"{self.alias}.started_at{' + 0' if self.sorted_by else ''}"


class Route(NamedTuple):
    """Arms that between them hold every match."""

    arms: list[Arm]
    # The parts of the filter that are true of everything in the arms.
    proves: tuple[Condition, ...] = ()
    # Whether one run can be met more than once.
    overlaps: bool = False

    @property
    def in_start_order(self) -> bool:
        return not any(arm.sorted_by for arm in self.arms)


EVERY_RUN = Route([Arm("s", "true")])


class Extent(NamedTuple):
    route: Route
    entries: int
    # The start time of the first entry counted, and of the last if the limit stopped the count.
    first_at: int | None
    cut_at: int | None


def least(extents: list[Extent]) -> Extent | None:
    """The shortest of those that were counted to their end."""
    ended = (extent for extent in extents if extent.cut_at is None)
    return min(ended, key=lambda extent: extent.entries, default=None)


class Routes:
    def __init__(
        self, sql: Sql, namespace_id: int, condition: Condition, descending: bool = True
    ) -> None:
        self._sql = sql
        self.descending = descending
        self._namespace = sql.bind(namespace_id)
        self.parts = _merge_ranges(conjuncts(condition))
        self._period = _period(self.parts)
        self.all = self._routes(self.parts)[:MOST_ROUTES]

    def source(self, arm: Arm, period: Within | None = None) -> str:
        """The FROM and WHERE of an arm's entries, within the filter's period and this one."""
        (both,) = _merge_ranges([self._period, period or self._period])
        if not isinstance(both, Within) or both == Within(START_TIME):
            return self._entries(arm)
        return f"{self._entries(arm)} AND {self._sql.on_column(arm.started_at, both)}"

    def remainder(self, route: Route) -> str:
        """What must still be checked of the summaries on a route, if anything."""
        left = tuple(
            part for part in self.parts if part not in route.proves and not _is_period(part)
        )
        return opaque(self._sql.condition(And(left))) if left else ""

    def checked(self, arm: Arm, remainder: str) -> str:
        """The remainder, as an addition to the arm's WHERE."""
        if not remainder or arm.alias == "s":
            return remainder and f" AND {remainder}"
        return (
            f" AND EXISTS (SELECT 1 FROM summaries s WHERE s.namespace_id = {self._namespace}"
            f" AND s.started_at = {arm.alias}.started_at AND s.run_id = {arm.alias}.run_id"
            f" AND {remainder} {FENCE})"
        )

    def sorted_by(self, attribute: Attribute) -> Route | None:
        """A route that meets runs in the order of this attribute, and then of their starts."""
        for route in self.all:
            match route:
                case Route([Arm(sorted_by=column)], (Within(ranged),)) if ranged == attribute:
                    return None if column == "i.type" else route  # Its index goes on by status.
        return None

    def matching(self, few: int) -> Plan[str]:
        """The FROM and WHERE of all the matching summaries `s`, in no order."""
        route = None
        for limit in (few, 32 * few):
            if route is None and (found := least((yield from self.measure(self.all, limit)))):
                route = found.route
        # Past that, a scan is quicker than look-ups, unless it would look up terms itself.
        of_terms = [each for each in self.all if any(arm.alias == "t" for arm in each.arms)]
        route = route or (yield from self.shortest(of_terms, 256 * few))
        where = f"summaries s WHERE s.namespace_id = {self._namespace}"
        if route is EVERY_RUN:
            return f"{where} AND {self._sql.condition(And(tuple(self.parts)))}"
        keys = " UNION ALL ".join(
            f"SELECT {arm.alias}.started_at, {arm.alias}.run_id FROM {self.source(arm)}"
            for arm in route.arms
        )
        where += f" AND (s.started_at, s.run_id) IN (SELECT * FROM ({keys}) reached)"
        return f"{where} AND {self.remainder(route) or 'true'}"

    def measure(
        self, routes: list[Route], limit: int, period: Within | None = None
    ) -> Plan[list[Extent]]:
        """Count the entries that would be read of each arm, up to the limit."""
        if not routes:
            return []
        direction, first, last = ("DESC", max, min) if self.descending else ("ASC", min, max)
        rows = yield from self._sql.fetch(
            " UNION ALL ".join(
                f"SELECT {number}, count(*), min(started_at), max(started_at) FROM"
                f" (SELECT {arm.alias}.started_at FROM"
                f" {self._entries(arm) if arm.sorted_by else self.source(arm, period)}"
                f" ORDER BY {arm.sorted_by or arm.started_at} {direction} LIMIT {limit}) head"
                for number, route in enumerate(routes)
                for arm in route.arms
            )
        )
        extents = []
        for number, route in enumerate(routes):
            heads = [(count, ends) for owner, count, *ends in rows if owner == number and count]
            first_at = first((first(ends) for _, ends in heads), default=None)
            cut_at = first((last(ends) for count, ends in heads if count == limit), default=None)
            extents.append(Extent(route, sum(count for count, _ in heads), first_at, cut_at))
        return extents

    def shortest(self, routes: list[Route], limit: int) -> Plan[Route]:
        """The route with the fewest entries, found without counting any much further than it."""
        while len(routes) > 1:
            if found := least((yield from self.measure(routes, limit))):
                return found.route
            limit *= 8
        return routes[0] if routes else EVERY_RUN

    def _entries(self, arm: Arm) -> str:
        table, alias = "terms" if arm.alias == "t" else "summaries", arm.alias
        return f"{table} {alias} WHERE {alias}.namespace_id = {self._namespace} AND {arm.where}"

    def _routes(self, parts: list[Condition]) -> list[Route]:
        routes = [route for part in parts if (route := self._route(part))]
        return routes + list(self._by_status_and_type(parts))

    def _route(self, part: Condition) -> Route | None:
        if isinstance(part, Or):
            return self._either(part)
        if not isinstance(part, OneOf | Within):
            return None
        name, sql = part.attribute.name, self._sql
        if name in _BY_RUN_ID and isinstance(part, OneOf):
            ids = f"SELECT r.workflow_id FROM runs r WHERE {sql.on_column('r.run_id', part)}"
            columns = _INDEXED[_BY_RUN_ID[name]]
            single = len(part.values) == 1
            where = f"= ({ids})" if single else f"IN ({ids})"
            return Route([Arm("i", f"{column} {where}", column) for column in columns], (), True)
        tests, exact = _one_by_one(part)
        if name in _INDEXED:
            arms = [
                Arm("i", sql.on_column(column, test), "" if exact else column)
                for column in _INDEXED[name]
                for test in tests
            ]
            return Route(arms, (part,)) if len(_INDEXED[name]) == 1 else Route(arms, (), True)
        if name in SYSTEM:
            return None
        arms = [Arm("t", sql.on_term("t.term", test), "" if exact else "t.term") for test in tests]
        return Route(arms, (part,), part.attribute.is_plural)

    def _either(self, part: Or) -> Route | None:
        arms: list[Arm] = []
        proven = True
        for choice in part.parts:
            parts = _merge_ranges(conjuncts(choice))
            routes = self._routes(parts)
            if not routes:
                return None
            arms += routes[0].arms
            proven &= all(part in routes[0].proves for part in parts)
        return Route(arms, (part,) * proven, True) if 0 < len(arms) <= MOST_ARMS else None

    def _by_status_and_type(self, parts: list[Condition]) -> Iterator[Route]:
        about_status = tuple(filter(_depends_on_status_alone, parts))
        statuses = tuple(
            status
            for status in STATUSES
            if matches(
                And(about_status),
                {STATUS.name: status, "CloseTime": None if status in _OPEN else 0},
            )
        )
        each = [self._sql.on_column("i.status", OneOf(STATUS, (s,))) for s in statuses] or ["false"]
        for part in parts:
            if isinstance(part, OneOf | Within) and part.attribute.name == "WorkflowType":
                tests, exact = _one_by_one(part)
                if exact and len(tests) * len(each) <= MOST_ARMS:
                    types = [self._sql.on_column("i.type", test) for test in tests]
                    arms = [Arm("i", f"{kind} AND {status}") for kind in types for status in each]
                    yield Route(arms, (part, *about_status))
                    return
                yield Route([Arm("i", self._sql.on_column("i.type", part), "i.type")], (part,))
        if len(statuses) < len(STATUSES):
            yield Route([Arm("i", status) for status in each], about_status)


def _depends_on_status_alone(part: Condition) -> bool:
    return names_in(part) == {STATUS.name} or part in (_CLOSED, Not(_CLOSED))


def _one_by_one(test: OneOf | Within) -> tuple[list[OneOf | Within], bool]:
    """Split a short IN. Also say whether each resulting test is for exactly one value."""
    if isinstance(test, OneOf) and 0 < len(test.values) <= MOST_ARMS // 2:
        return [OneOf(test.attribute, (value,)) for value in test.values], True
    return [test], False


def _is_period(part: Condition) -> bool:
    return isinstance(part, Within) and part.attribute == START_TIME


def _merge_ranges(parts: Iterable[Condition]) -> list[Condition]:
    ranges: dict[Attribute, Within] = {}
    others: list[Condition] = []
    for part in parts:
        if not isinstance(part, Within) or part.attribute.is_plural:
            others.append(part)
            continue
        both = (part, ranges.get(part.attribute, part))
        ranges[part.attribute] = Within(
            part.attribute,
            max((each.low for each in both if each.low is not None), default=None),
            min((each.high for each in both if each.high is not None), default=None),
        )
    return [*others, *ranges.values()]


def _period(parts: list[Condition]) -> Within:
    """When the matching runs can have started."""
    bounds = [Within(START_TIME)]
    for part in parts:
        if isinstance(part, OneOf) and part.attribute == START_TIME:
            times = [int(value) for value in part.values] or [SMALLEST]
            bounds.append(Within(START_TIME, min(times), max(times) + 1))
        elif isinstance(part, Within) and part.attribute == START_TIME:
            bounds.append(part)
        elif isinstance(part, Within) and part.attribute.name in ("CloseTime", "ExecutionTime"):
            bounds.append(Within(START_TIME, high=part.high))
    (period,) = _merge_ranges(bounds)
    assert isinstance(period, Within)
    return period
