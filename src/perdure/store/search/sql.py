"""Conditions as SQL about the summary `s`. A caller's names and values are always parameters."""

import re
from collections.abc import Iterable
from typing import Any, assert_never

from perdure.core.attributes import STATUSES, SYSTEM
from perdure.core.conditions import And, Attribute, Condition, Not, OneOf, Or, Within, names_in
from perdure.core.literals import LARGEST, SMALLEST
from perdure.store import terms
from perdure.store.database import Plan, Row, fetch

COLUMNS = {
    "WorkflowId": "s.workflow_id",
    "RunId": "s.run_id",
    "WorkflowType": "s.type",
    "TaskQueue": "s.queue",
    "ExecutionStatus": "s.status",
    "ParentWorkflowId": "s.parent_id",
    "ParentRunId": "s.parent_run_id",
    "RootWorkflowId": "coalesce(s.root_id, s.workflow_id)",
    "RootRunId": "coalesce(s.root_run_id, s.run_id)",
    "StartTime": "s.started_at",
    "ExecutionTime": "s.executes_at",
    "CloseTime": "s.closed_at",
    "ExecutionDuration": "s.duration",
    "HistoryLength": "s.history_length",
    "HistorySizeBytes": "s.history_bytes",
    "StateTransitionCount": "s.transitions",
}
# Keeps PostgreSQL from turning a look-up for each row into a join of its own devising.
FENCE = "LIMIT 1 OFFSET 0"


class Sql:
    """Writes fragments, and holds their parameters until statements are made of them."""

    def __init__(self) -> None:
        self._values: list[object] = []

    def bind(self, value: object) -> str:
        self._values.append(value)
        return f"${len(self._values) - 1}"

    def fetch(self, text: str) -> Plan[list[Row]]:
        numbers: dict[int, int] = {}  # Neither database takes a parameter that goes unused.
        text = re.sub(
            r"\$(\d+)", lambda used: f"${numbers.setdefault(int(used[1]), len(numbers) + 1)}", text
        )
        return fetch(text, *(self._values[index] for index in numbers))

    def condition(self, condition: Condition) -> str:
        match condition:
            case And(parts):
                cheap_first = sorted(parts, key=lambda part: not names_in(part) <= SYSTEM.keys())
                return _join("AND", map(self.condition, cheap_first)) or "true"
            case Or(parts):
                return _join("OR", map(self.condition, parts)) or "false"
            case Not(part):
                return f"(({self.condition(part)}) IS NOT TRUE)"
            case OneOf() | Within():
                if column := COLUMNS.get(condition.attribute.name):
                    return self.on_column(column, condition)
                return f"EXISTS ({self._own_terms(condition)} {FENCE})"
            case _:
                assert_never(condition)

    def value_of(self, attribute: Attribute) -> str:
        """A column, or else a term."""
        return COLUMNS.get(attribute.name) or f"({self._own_terms(Within(attribute))})"

    def on_column(self, column: str, test: OneOf | Within) -> str:
        if isinstance(test, OneOf):
            if test.attribute.name == "ExecutionStatus":
                return self._among(column, [STATUSES[str(name)] for name in test.values])
            return self._among(column, [value for value in test.values if fits_column(value)])
        bounds = [
            f"{column} {operator} {self.bind(_as_bound(value))}"
            for operator, value in ((">=", test.low), ("<", test.high))
            if value is not None
        ]
        return _join("AND", bounds) or f"{column} IS NOT NULL"

    def on_term(self, column: str, test: OneOf | Within) -> str:
        if isinstance(test, OneOf):
            return self._among(column, [terms.encode(test.attribute, v) for v in test.values])
        low, high = terms.bounds(test.attribute, test.low, test.high)
        return f"{column} >= {self.bind(low)} AND {column} < {self.bind(high)}"

    def _own_terms(self, test: OneOf | Within) -> str:
        matching = self.on_term("a.term", test)
        return f"SELECT a.term FROM terms a WHERE a.run_id = s.run_id AND {matching}"

    def _among(self, column: str, values: list[Any]) -> str:
        if len(values) == 1:
            return f"{column} = {self.bind(values[0])}"
        return f"{column} IN ({', '.join(map(self.bind, values))})" if values else "false"


def opaque(condition: str) -> str:
    """The same condition, in a form for which neither database will pick an index."""
    return f"CASE WHEN {condition} THEN true ELSE false END"


def fits_column(value: object) -> bool:
    if isinstance(value, str):
        return "\0" not in value
    return isinstance(value, int) and SMALLEST <= value <= LARGEST


def _as_bound(value: str | int) -> str | int:
    """The nearest value that a column could hold, which divides the stored ones the same way."""
    if isinstance(value, str):
        before, nul, _ = value.partition("\0")
        return before + "\x01" * len(nul)
    return min(max(value, SMALLEST), LARGEST)


def _join(operator: str, parts: Iterable[str]) -> str:
    joined = f" {operator} ".join(parts)
    return joined and f"({joined})"
