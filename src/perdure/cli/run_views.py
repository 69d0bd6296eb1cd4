"""Runs as a terminal shows them."""

import json

from perdure.cli.printing import print_table, when
from perdure.core.literals import show_span
from perdure.core.time import MILLISECOND
from perdure.operator.reports.histories import Step, Timeline
from perdure.operator.reports.runs import Diagnosis, FailureReport, RunDetail, RunList

VALUE_CHARACTERS = 200
CELL_CHARACTERS = 60


def print_runs(found: RunList, *, is_of_stuck: bool) -> None:
    rows: list[dict[str, object]] = []
    for run in found.workflows:
        rows.append({"id": run.workflow_id, "type": run.workflow_type})
        if run.why:
            rows[-1] |= {"since": when(run.why.since), "why": run.why.sentence}
        else:
            length = show_span(run.duration_ms * MILLISECOND)
            rows[-1] |= {"status": run.status, "queue": run.task_queue}
            rows[-1] |= {"started": when(run.started_at), "duration": length, "run": run.run_id}
    print_table(rows, "No run is stuck." if is_of_stuck else "No run matches.")
    if found.next_page_token:
        print("There are more: raise --limit, or narrow the list.")


def print_run(run: RunDetail, timeline: Timeline) -> None:
    facts = {
        "Workflow": run.workflow_id,
        "Run": run.run_id,
        "Type": run.workflow_type,
        "Queue": run.task_queue,
        "Status": run.status + ", archived" * bool(run.archived_at),
        "Reason": run.closed_reason != run.status and run.closed_reason,
        "Started": when(run.started_at),
        "Closed": when(run.closed_at),
        "Build": run.compatibility,
        "Parent": run.parent and run.parent.workflow_id,
        "Previous run": run.previous_run_id,
        "Next run": run.next_run_id,
        "Input": run.input and _json(run.input, VALUE_CHARACTERS),
        "Result": run.status == "completed" and _json(run.output, VALUE_CHARACTERS),
        "Failure": run.failure and _cause(run.failure, VALUE_CHARACTERS),
        "Memo": run.memo and _json(run.memo, VALUE_CHARACTERS),
        "Attributes": run.search_attributes and _json(run.search_attributes, VALUE_CHARACTERS),
    }
    if contract := run.contract:
        kinds = {
            "Signals": contract.signals,
            "Queries": contract.queries,
            "Updates": contract.updates,
        }
        facts |= {kind: ", ".join(each.name for each in named) for kind, named in kinds.items()}
    for name, value in facts.items():
        if value:
            print(f"{name:<13}{_line(str(value))}")
    print("\nEarlier steps are left out." if timeline.next_page_token else "")
    print_table([_step(step) for step in timeline.steps], "")


def print_diagnosis(found: Diagnosis) -> None:
    print(_line(found.why.sentence))
    print(f"Next: {_line(found.why.next_step)}")
    for other in found.findings[1:]:
        print(f"Also: {_line(other.sentence)}")
    failing = [(each.activity_type, each.errors) for each in found.pending.activities[:3]]
    if task := found.pending.workflow_task:
        failing.insert(0, ("(workflow)", task.errors))
    rows = [
        {"of": name, "attempt": e.attempt, "at": when(e.at), "error": _error(e.type, e.message)}
        for name, errors in failing
        for e in errors
    ]
    if rows:
        print()
        print_table(rows, "")


def _step(step: Step) -> dict[str, object]:
    outcome = None if step.output is None else _json(step.output, CELL_CHARACTERS)
    if step.failure:
        outcome = _cause(step.failure, CELL_CHARACTERS)
    elif step.errors and not step.ended_at:
        outcome = _error(step.errors[-1].type, step.errors[-1].message, CELL_CHARACTERS)
    row = {"began": when(step.scheduled_at), "step": step.kind, "name": step.name}
    return row | {"status": step.status, "attempt": step.attempt, "outcome": outcome}


def _cause(failure: FailureReport, most: int) -> str:
    while failure.cause:
        failure = failure.cause
    return _error(failure.type, failure.message, most)


def _error(kind: str, message: str, most: int = VALUE_CHARACTERS) -> str:
    return _cut(" ".join(": ".join(filter(None, (kind, message))).split()), most)


def _json(value: object, most: int) -> str:
    return _cut(json.dumps(value, ensure_ascii=False), most)


def _cut(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[:most]}…"


def _line(text: str) -> str:
    """Users' text must not drive the terminal."""
    return "".join(each if each.isprintable() else repr(each)[1:-1] for each in text)
