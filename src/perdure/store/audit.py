"""The audit trail: the newest entries, up to a fixed number."""

from collections.abc import Sequence

from perdure.core.audit import DENIED, Entry
from perdure.store.database import Plan, change, fetch

KEPT, KEPT_DENIED = 100_000, 10_000

_COLUMNS = (
    "denied bigint, at bigint, id bigint, actor text, action text, namespace text, target text,"
    " outcome text, details text"
)


def put(entries: Sequence[Entry], *, trim: bool) -> Plan[None]:
    """Add entries, or set the outcomes of those already there."""
    yield from change(
        "INSERT INTO audit SELECT * FROM given WHERE true"
        " ON CONFLICT (denied, at, id) DO UPDATE SET outcome = excluded.outcome",
        columns=_COLUMNS,
        given=[(int(entry.outcome == DENIED), *entry) for entry in entries],
    )
    for denied, kept in enumerate((KEPT, KEPT_DENIED) if trim else ()):
        yield from change(
            "DELETE FROM audit WHERE denied = $1 AND at <"
            " (SELECT at FROM audit WHERE denied = $1 ORDER BY at DESC LIMIT 1 OFFSET $2)",
            *(denied, kept - 1),
        )


def newest(limit: int, **equal: str | None) -> Plan[list[Entry]]:
    """The last `limit` entries whose fields are as in `equal`, oldest first."""
    wanted = {name: equal[name] for name in Entry._fields if equal.get(name) is not None}
    tests = "".join(f" AND {name} = ${number}" for number, name in enumerate(wanted, 2))
    rows = yield from fetch(
        f"SELECT {', '.join(Entry._fields)} FROM audit WHERE true{tests} ORDER BY at DESC LIMIT $1",
        *(limit, *wanted.values()),
    )
    return [Entry(*row) for row in reversed(rows)]
