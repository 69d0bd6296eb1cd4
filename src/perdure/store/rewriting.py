"""Turning a plan's step into one PostgreSQL statement and its arguments.

Rows go as one array for each column, so a statement's text does not depend on their number.
"""

import re
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import chain
from typing import Any, NamedTuple

from perdure.store.database import Race, Row, Statement

DELETE_GIVEN = re.compile(r"DELETE FROM (\w+) WHERE \(?([\w, ]+)\)? IN \(SELECT (.+?) FROM given\)")
JOIN_ON_FIRST_COLUMN = re.compile(r"(\w+)\.(namespace_id|run_id) = (\w+\.\w+)")
PARAMETER = re.compile(r"\$(\d+)")
HAS_WON = " WHERE entrant = ANY((SELECT numbers FROM winners)::bigint[])"


class Shape(NamedTuple):
    """A statement without its values."""

    sql: str
    columns: str
    parameters: int


def statement(step: Statement) -> tuple[str, list[object]]:
    return _translate(_shape(step)), _args(step)


def race(step: Race) -> tuple[str, list[object]]:
    """Each row of a prize goes with its entrant's number, which the statement looks for among the
    winners'. So the bids are all made first, and no lock is held while this process thinks.
    """
    # Planning a new text costs as much as many commits. Batches need the parts in every
    # combination, so they get all the usual ones, some of them with no rows.
    is_mixed = len(step.entrants) > 1 or step.check.given or step.rider.given
    bids = [bid for bid in (*step.bids, step.check) if bid.given or is_mixed]
    args: list[object] = [*zip(*step.entrants, strict=True), *chain(*map(_args, bids))]
    prizes = []
    for sql, columns, shares, is_rare in step.prizes:
        if any(shares) or (is_mixed and not is_rare):
            prizes.append(Shape(sql, columns, 0))
            args += _arrays(columns, [*chain(*shares)])
            args.append([number for number, share in enumerate(shares, 1) for _ in share])
    rider = None
    if step.rider.given:
        rider = _shape(step.rider)
        args += _args(step.rider)
    return _join(step.key_columns, tuple(map(_shape, bids)), tuple(prizes), rider), args


def outcome(step: Race, rows: Sequence[Any]) -> tuple[set[Row], list[Row]]:
    """Each row has either a key, or NULLs and then the rider's columns."""
    width = len(step.entrants[0])
    keys = {row[:width] for row in rows if row[0] is not None}
    return keys, [row[width:] for row in rows if row[0] is None]


def _shape(step: Statement) -> Shape:
    return Shape(step.sql, step.columns, len(step.args))


def _args(step: Statement) -> list[object]:
    return [*step.args, *_arrays(step.columns, step.given)] if step.columns else [*step.args]


def _arrays(columns: str, rows: Sequence[Row]) -> Iterable[Row]:
    return zip(*rows, strict=True) if rows else [()] * (columns.count(",") + 1)


@lru_cache(maxsize=512)
def _join(
    key_columns: str, bids: tuple[Shape, ...], prizes: tuple[Shape, ...], rider: Shape | None
) -> str:
    """The parts take their parameters in this order: entrants, bids, prizes, rider."""
    parts = {
        "entrants": f"SELECT * FROM {_unnest(key_columns, 0, numbered=True)}",
        **{f"bid{n}": _translate(bid) for n, bid in enumerate(bids)},
        "passed": " UNION ALL ".join(f"TABLE bid{n}" for n in range(len(bids))),
        "winners": "SELECT ARRAY(SELECT entrant FROM entrants NATURAL JOIN passed) numbers",
        **{f"prize{n}": _translate(prize, for_winners=True) for n, prize in enumerate(prizes)},
        **({"rider": _translate(rider)} if rider else {}),
    }
    clauses, taken = [], 0
    for name, sql in parts.items():
        clauses.append(f"{name} AS ({_renumber(sql, taken)})")
        taken += len(set(PARAMETER.findall(sql)))
    result = "SELECT * FROM passed FULL JOIN rider ON false" if rider else "TABLE passed"
    return f"WITH {', '.join(clauses)} {result}"


@lru_cache(maxsize=512)
def _translate(shape: Shape, *, for_winners: bool = False) -> str:
    sql, columns, parameters = shape
    if not columns:
        return sql
    names, rows = _names(columns), _unnest(columns, parameters)
    if for_winners:
        rows = _unnest(f"{columns}, entrant bigint", parameters) + HAS_WON
    return f"WITH given AS (SELECT {', '.join(names)} FROM {rows}) {_by_key(sql, names)}"


def _unnest(columns: str, after: int, *, numbered: bool = False) -> str:
    """A table of the arrays that follow `after` other parameters."""
    types = [column.split()[1] for column in columns.split(",")]
    arrays = ", ".join(f"${n}::{kind}[]" for n, kind in enumerate(types, after + 1))
    names = ", ".join(_names(columns))
    if numbered:
        return f"unnest({arrays}) WITH ORDINALITY arrays({names}, entrant)"
    return f"unnest({arrays}) arrays({names})"


def _renumber(sql: str, after: int) -> str:
    return PARAMETER.sub(lambda match: f"${int(match[1]) + after}", sql)


def _names(columns: str) -> list[str]:
    return [column.split()[0] for column in columns.split(",")]


def _by_key(sql: str, given: list[str]) -> str:
    """Leave the planner no way to join but one look-up for each given row, in the order given.

    If a table was last analysed while nearly empty, as a queue often is, it would rather walk a
    whole index. It considers that only for an index whose first column is joined with a plain `=`.
    """

    def as_join(match: re.Match[str]) -> str:
        table, columns = match[1], match[2].split(", ")
        pairs = zip(columns, given if match[3] == "*" else match[3].split(", "), strict=True)
        tests = " AND ".join(f"{table}.{ours} = given.{theirs}" for ours, theirs in pairs)
        return f"DELETE FROM {table} USING given WHERE {tests}"

    def as_look_up(match: re.Match[str]) -> str:
        table, column, value = match.groups()
        if column == "run_id" and f" {table}.namespace_id = " in match.string:
            return match[0]
        return f"{table}.{column} = ANY(ARRAY[{value}])"

    return JOIN_ON_FIRST_COLUMN.sub(as_look_up, DELETE_GIVEN.sub(as_join, sql))
