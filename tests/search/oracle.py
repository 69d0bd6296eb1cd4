"""Random runs and filters, and a plain evaluator that shares no code with the product's.

Filters are built as text together with their meaning, in SQL's logic of true, false and unknown.
"""

import operator
import re
import uuid
from datetime import UTC, datetime, timedelta

from temporalio.api.common.v1 import SearchAttributes

from perdure.core import attributes
from perdure.core.attributes import STATUSES, Type
from perdure.core.records import Details, Execution, Parent, Run

CUSTOM = {
    "Customer": Type.Keyword,
    "Amount": Type.Int,
    "Weight": Type.Double,
    "Urgent": Type.Bool,
    "Due": Type.Datetime,
    "Tags": Type.KeywordList,
    "Note": Type.Text,
}
TYPES = {**attributes.BUILT_IN, **CUSTOM}

IDS = [
    "a",
    "A",
    "ab",
    "a_",
    "a%",
    "a?",
    "a:1",
    "o'b",
    'q"',
    "b\\",
    "é",
    "\ud7ff",
    "😀",
    "\U0010ffff",
]
KEYWORDS = [*IDS, "", "a\0", "a\0b", "$1"]
INTEGERS = [-(2**63), -256, -1, 0, 1, 2, 255, 2**63 - 1]
DOUBLES = [-1e300, -1.5, -0.0, 0.0, 5e-324, 1.0, 1.5, 1e300]
WORDS = ["red", "Red", "RED", "green", "blue", "7"]
BEGINNING = 1_800_000_000 * 10**9
TIMES = [BEGINNING + step * 1000 for step in range(0, 60, 2)]
RUN_IDS = [str(uuid.UUID(int=number * 7919**9 % 2**128)) for number in range(1, 201)]
COMPARISONS = {
    "=": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
POOLS = {
    "WorkflowId": KEYWORDS,
    "RunId": RUN_IDS[:20],
    "WorkflowType": KEYWORDS[:5],
    "TaskQueue": KEYWORDS[:5],
    "ParentWorkflowId": KEYWORDS,
    "ParentRunId": RUN_IDS[:20],
    "RootWorkflowId": KEYWORDS,
    "RootRunId": RUN_IDS[:20],
    "ExecutionStatus": list(STATUSES),
    "StartTime": TIMES,
    "ExecutionTime": TIMES,
    "CloseTime": TIMES,
    "ExecutionDuration": [0, 2000, 4000],
    "HistoryLength": [0, 3, 4.5, 5, 2**70],
    "Customer": KEYWORDS,
    "Amount": [*INTEGERS, 1.5, 2**63],
    "Weight": DOUBLES,
    "Urgent": [True, False],
    "Due": TIMES,
    "Tags": KEYWORDS,
    "Note": WORDS,
}
SORTABLE = [name for name in POOLS if name not in ("Tags", "Note")]


def random_runs(rng):
    """Each run with the values of its attributes. Many share a start time, or a workflow ID."""
    made = []
    for run_id in RUN_IDS:
        workflow_id, started_at = rng.choice(IDS), rng.choice(TIMES[:20])
        kind, queue = rng.choice(IDS[:4]), rng.choice(IDS[:4])
        run = Run(run_id, run_id, kind, queue, started_at, started_at + rng.choice([0, 2000]), 1)
        values = {
            "WorkflowId": workflow_id,
            "RunId": run_id,
            "WorkflowType": kind,
            "TaskQueue": queue,
            "RootWorkflowId": workflow_id,
            "RootRunId": run_id,
            "ExecutionStatus": rng.choice(["Running", "Completed", *list(STATUSES)[:7]]),
            "StartTime": started_at,
            "ExecutionTime": run.executes_at,
        }
        run.status = STATUSES[values["ExecutionStatus"]]
        if values["ExecutionStatus"] != "Running":
            values["ExecutionDuration"] = rng.choice([0, 2000, 4000, 20_000])
            values["CloseTime"] = run.closed_at = run.executes_at + values["ExecutionDuration"]
            values["HistoryLength"] = rng.randrange(2, 7)
            run.next_event_id = values["HistoryLength"] + 1
        if made and rng.random() < 0.3:
            parent = rng.choice(made[:20])[1]
            run.parent = Parent(parent["WorkflowId"], parent["RunId"], 5)
            run.root = Execution(parent["RootWorkflowId"], parent["RootRunId"])
            values |= {key: parent[key] for key in ("RootWorkflowId", "RootRunId")}
            values |= {"ParentWorkflowId": parent["WorkflowId"], "ParentRunId": parent["RunId"]}
        custom = {
            "Customer": rng.choice(KEYWORDS),
            "Amount": rng.choice(INTEGERS),
            "Weight": rng.choice(DOUBLES),
            "Urgent": rng.random() < 0.5,
            "Due": rng.choice(TIMES),
            "Tags": rng.choices(KEYWORDS, k=rng.randrange(1, 5)),
            "Note": ", ".join(rng.choices(WORDS, k=rng.randrange(3))),
        }
        custom = {name: value for name, value in custom.items() if rng.random() < 0.7}
        payloads = {name: attributes.encode(CUSTOM[name], value) for name, value in custom.items()}
        stored = SearchAttributes(indexed_fields=payloads).SerializeToString()
        run.details = Details(search_attributes=stored)
        made.append((run, values | custom))
    return made


def random_filter(rng, depth=2):
    """Its text, and a function from a run's values to True, False or None."""
    if depth == 0 or rng.random() < 0.25:
        return _test(rng)
    if rng.random() < 0.15:
        text, holds = random_filter(rng, depth - 1)
        return f"{_cased(rng, 'not')} ({text})", lambda values: _not(holds(values))
    parts = [random_filter(rng, depth - 1) for _ in range(rng.choice([2, 2, 3]))]
    word, decisive = rng.choice([("and", False), ("or", True)])

    def holds(values):
        results = [part(values) for _, part in parts]
        return decisive if decisive in results else None if None in results else not decisive

    return f" {_cased(rng, word)} ".join(f"({text})" for text, _ in parts), holds


def random_order(rng):
    """Its text, and a function that sorts runs' values by it."""
    keys = [(name, rng.random() < 0.5) for name in rng.sample(SORTABLE, rng.choice([1, 1, 2]))]
    keys = rng.choice([keys, keys, [], [], [], [("StartTime", False)]])
    text = ", ".join(f"{name} {'DESC' if down else 'ASC'}" for name, down in keys)
    last_down = keys[-1][1] if keys else True

    def put_in_order(runs):
        for name, down in reversed([*keys, ("StartTime", last_down), ("RunId", last_down)]):
            rank = STATUSES.get if name == "ExecutionStatus" else lambda value: value
            held = [(rank(run[name]), run) for run in runs if name in run]
            held.sort(key=operator.itemgetter(0), reverse=down)
            runs = [run for _, run in held] + [run for run in runs if name not in run]
        return runs

    return text and f" ORDER BY {text}", put_in_order


def _test(rng):
    name = rng.choice(list(POOLS))
    kind, negated = TYPES[name], rng.random() < 0.25
    forms = ["=", "=", "!=", "null"] + ["in"] * (kind is not Type.Text)
    if kind not in (Type.Text, Type.KeywordList, Type.Bool) and name != "ExecutionStatus":
        forms += [*COMPARISONS, "between"] + ["starts_with"] * 2 * (kind is Type.Keyword)
    form = rng.choice(forms)
    picked = rng.choices(POOLS[name], k=rng.choice([2, 3, 20]))
    shown = [_literal(rng, kind, value) for value in picked]
    maybe_not = _cased(rng, "not ") * negated

    if form == "null":
        return f"{name} IS {maybe_not}NULL", lambda values: (name in values) == negated
    if form in COMPARISONS:
        text, negated = f"{name} {form} {shown[0]}", form == "!="
        compare = COMPARISONS["=" if negated else form]
    else:
        operands = {"in": f"({', '.join(shown)})", "between": " AND ".join(shown[:2])}
        text = f"{name} {maybe_not}{_cased(rng, form)} {operands.get(form, shown[0])}"
        compare = {
            "in": lambda held, _: held in picked,
            "between": lambda held, low: low <= held <= picked[1],
            "starts_with": str.startswith,
        }[form]

    def holds(values):
        if kind is Type.Text:
            return (
                picked[0].lower() in re.findall(r"\w+", values.get(name, "").lower())
            ) != negated
        if kind is Type.KeywordList:
            return any(compare(held, picked[0]) for held in values.get(name, [])) != negated
        return compare(values[name], picked[0]) != negated if name in values else None

    return text, holds


def _literal(rng, kind, value):
    if kind is Type.Datetime and rng.random() < 0.7:
        moment = datetime(1970, 1, 1, tzinfo=UTC) + timedelta(microseconds=value // 1000)
        value = moment.isoformat()
    if not isinstance(value, str):
        return str(value)
    quote = rng.choice("'\"")
    escaped = value.replace("\\", "\\\\").replace(quote, rng.choice([quote, "\\"]) + quote)
    return f"{quote}{escaped}{quote}"


def _cased(rng, word):
    return rng.choice([str.lower, str.upper, str.title])(word)


def _not(result):
    return None if result is None else not result
