"""How many runs match a filter, in all or by group."""

from typing import Any, NamedTuple

from perdure.api.errors import InvalidArgument
from perdure.core import limits
from perdure.core.attributes import STATUSES, SYSTEM, Scalar
from perdure.core.conditions import STATUS, Attribute, Filter
from perdure.store import terms
from perdure.store.database import Plan
from perdure.store.search.pages import FEW
from perdure.store.search.routes import EVERY_RUN, Routes
from perdure.store.search.sql import Sql

_STATUS_NAMES = {number: name for name, number in STATUSES.items()}


class Group(NamedTuple):
    values: tuple[Scalar | None, ...]
    runs: int


def read(namespace_id: int, wanted: Filter) -> Plan[list[Group]]:
    """The groups, largest first. Without GROUP BY there is exactly one."""
    sql = Sql()
    routes = Routes(sql, namespace_id, wanted.condition)
    if not wanted.group_by:
        return [Group((), (yield from _total(sql, routes)))]
    matching = yield from routes.matching(FEW)
    values = ", ".join(map(sql.value_of, wanted.group_by))
    places = [str(place) for place in range(2, 2 + len(wanted.group_by))]
    rows = yield from sql.fetch(
        f"SELECT count(*), {values} FROM {matching} GROUP BY {', '.join(places)}"
        f" ORDER BY 1 DESC, {', '.join(f'{place} NULLS LAST' for place in places)}"
        f" LIMIT {limits.COUNT_GROUPS + 1}"
    )
    if len(rows) > limits.COUNT_GROUPS:
        raise InvalidArgument(
            f"GROUP BY makes more than {limits.COUNT_GROUPS} groups; narrow the filter"
        )
    return [
        Group(tuple(map(_decode, wanted.group_by, values, strict=True)), count)
        for count, *values in rows
    ]


def is_narrow(namespace_id: int, wanted: Filter, most: int) -> Plan[bool]:
    """Whether some index leads to every match through at most this many runs."""
    routes = Routes(Sql(), namespace_id, wanted.condition)
    extents = yield from routes.measure(routes.all or [EVERY_RUN], most + 1)
    return any(extent.entries <= most for extent in extents)


def _total(sql: Sql, routes: Routes) -> Plan[int]:
    for route in routes.all or [EVERY_RUN]:
        if not (route.overlaps or routes.remainder(route)):  # The index alone has the answer.
            sources = list(map(routes.source, route.arms))
            break
    else:
        sources = [(yield from routes.matching(FEW))]
    rows = yield from sql.fetch(" UNION ALL ".join(f"SELECT count(*) FROM {s}" for s in sources))
    return sum(count for (count,) in rows)


def _decode(attribute: Attribute, stored: Any) -> Scalar | None:
    if attribute == STATUS:
        return _STATUS_NAMES[stored]
    if stored is None or attribute.name in SYSTEM:
        return stored  # type: ignore[no-any-return]
    return terms.decode(attribute, stored)
