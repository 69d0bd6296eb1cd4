"""The judge of every drill and simulation.

It has the clients' ledger, and reads histories and lists as any client could. It shares no rule
with the engine, so a fault there cannot excuse itself here. Run it once the faults have ended and
the work has had time to finish. The product's own opinion is asked too, but can only add findings.
"""

import json
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable, Iterator
from typing import NamedTuple

from temporalio.api.common.v1 import WorkflowExecution
from temporalio.api.enums.v1 import WorkflowExecutionStatus
from temporalio.api.history.v1 import HistoryEvent
from temporalio.api.workflowservice import v1 as rpc

import perdure
from drills import orders
from drills.ledger import Entry
from perdure.operator import passes
from perdure.operator.operations import Operator
from perdure.testing.replay import replay_events

LOST, DOUBLED, STRANDED = "lost", "doubled", "stranded"
MALFORMED, UNREPLAYABLE, MISPROJECTED = "malformed", "unreplayable", "misprojected"
EARLY = "early"

# What begins something, the events that end it, and the field by which they name its beginning.
ENDINGS = [
    ("activity_task_scheduled", ("activity_task_", "workflow_task_"), "scheduled_event_id"),
    ("timer_started", ("timer_",), "started_event_id"),
    ("start_child_workflow_execution_initiated", ("child_workflow_",), "initiated_event_id"),
]
STATUS_AFTER = {
    "workflow_execution_completed": "COMPLETED",
    "workflow_execution_continued_as_new": "CONTINUED_AS_NEW",
    "workflow_execution_failed": "FAILED",
    "workflow_execution_terminated": "TERMINATED",
    "workflow_execution_canceled": "CANCELED",
    "workflow_execution_timed_out": "TIMED_OUT",
}


class Finding(NamedTuple):
    kind: str
    workflow_id: str
    evidence: str


class Run(NamedTuple):
    workflow_id: str
    run_id: str
    events: list[HistoryEvent]

    @property
    def status(self) -> str:
        return STATUS_AFTER.get(kind_of(self.events[-1]), "RUNNING")

    def all(self, kind: str) -> list:
        return [fields_of(event) for event in self.events if kind_of(event) == kind]


async def replay_with_perdure(run: Run) -> None:
    replay_events(run.events, orders.DEFINITIONS)


async def check(
    client: perdure.Client,
    ledger: Iterable[Entry],
    replay: Callable[[Run], Awaitable[None]] = replay_with_perdure,
    operator: Operator | None = None,
    among: str = "",
) -> list[Finding]:
    """The ledger must hold every order of the namespace, or all that the filter `among` lists."""
    findings: list[Finding] = []
    runs: list[Run] = []
    cut_short: set[str] = set()
    for entry in ledger:
        chain = await _chain(client, entry.id, entry.run_id or await _first_run(client, entry.id))
        runs += chain
        findings += _against_ledger(entry, chain)
        if entry.endings:
            cut_short |= {run.run_id for run in chain if run.status != "COMPLETED"}
    for run in runs:  # It grows by each run's children.
        for child in run.all("child_workflow_execution_started"):
            execution = child.workflow_execution
            if not (chain := await _chain(client, execution.workflow_id, execution.run_id)):
                findings.append(Finding(LOST, execution.workflow_id, "a child has no history"))
            runs += chain
        flaws = [*_within(run), *(() if run.run_id in cut_short else _unfinished(run))]
        findings += [Finding(kind, run.workflow_id, why) for kind, why in flaws]
        try:
            await replay(run)
        except Exception as error:
            findings.append(Finding(UNREPLAYABLE, run.workflow_id, str(error)))
    findings += _against_list(runs, await _listed(client, among))
    return findings + (await ask_upkeep(operator) if operator else [])


async def ask_upkeep(operator: Operator) -> list[Finding]:
    """Neither a rebuild nor a repair may find work. A repair looks only at runs that are open."""
    rebuild = await passes.whole_rebuild(operator, needs_rebuild=True, dry_run=True)
    findings = [
        Finding(MISPROJECTED, "", f"a rebuild finds {flaw} in {runs} runs")
        for flaw, runs in rebuild.found.items()
    ]
    mended = await passes.whole_repair(operator)
    for each in mended.repairs:
        findings.append(Finding(STRANDED, each.workflow_id, f"a repair restored {each.restored}"))
    for each in [*mended.missing_run_failures, *mended.existing_task_failures]:
        findings.append(Finding(STRANDED, each.workflow_id, f"a repair failed: {each.message}"))
    if overdue := mended.repaired_existing_tasks:
        findings.append(Finding(STRANDED, "", f"a repair met {overdue} overdue deadlines"))
    return findings


def kind_of(event: HistoryEvent) -> str:
    return event.WhichOneof("attributes").removesuffix("_event_attributes")


def fields_of(event: HistoryEvent):
    return getattr(event, event.WhichOneof("attributes"))


def _value(payloads):
    return json.loads(payloads.payloads[0].data)


def _against_ledger(entry: Entry, chain: list[Run]) -> Iterator[Finding]:
    def found(kind: str, evidence: str) -> Finding:
        return Finding(kind, entry.id, evidence)

    if entry.endings not in (None, statuses := [run.status for run in chain]):
        yield found(LOST, f"its runs are {statuses}, and should be {entry.endings}")
    if not chain:
        if entry.run_id:
            yield found(LOST, f"the start of {entry.run_id} was acknowledged")
        return
    recorded = Counter[str]()
    for run in chain:
        signals = run.all("workflow_execution_signaled")
        recorded.update(_value(each.input) for each in signals if each.signal_name == "note")
        updates = run.all("workflow_execution_update_accepted")
        recorded.update(_value(each.accepted_request.input.args) for each in updates)
    for token in [*entry.signals, *entry.updates]:
        if token not in recorded:
            yield found(LOST, f"{token} was acknowledged, and is in no history")
    for token, times in recorded.items():
        if times > entry.sent.count(token):
            yield found(DOUBLED, f"{token} is in history {times} times")
    for known, answer in entry.answers:
        if missed := set(known) - set(answer):
            yield found(LOST, f"a query did not see {sorted(missed)}, acknowledged before it")

    if chain[-1].status != "COMPLETED":
        if entry.result is not None:
            yield found(LOST, "its result was given, and its history has none")
        return
    result = _value(fields_of(chain[-1].events[-1]).result)
    if entry.result not in (None, result):
        yield found(LOST, f"its result was given as {entry.result}, and is stored as {result}")
    if Counter(result) != recorded:
        kind = LOST if recorded - Counter(result) else DOUBLED
        yield found(kind, f"its code heard {result}, and history has {list(recorded.elements())}")
    for token, place in entry.updates.items():
        if result[place : place + 1] != [token]:
            yield found(LOST, f"{token} was told that it is message {place} of {result}")


def _within(run: Run) -> Iterator[tuple[str, str]]:
    events = run.events
    if [event.event_id for event in events] != list(range(1, len(events) + 1)):
        yield MALFORMED, "its event IDs have a gap or a repeat"
        return
    times = [event.event_time.ToNanoseconds() for event in events if "task" in kind_of(event)]
    if times and min(times) < events[0].event_time.ToNanoseconds():
        yield MALFORMED, "a task is dated before the start"
    for _, families, reference in ENDINGS:
        ends = _ends(run, families, reference)
        for event_id in (event_id for event_id, count in ends.items() if count > 1):
            yield DOUBLED, f"what event {event_id} began has ended {ends[event_id]} times"
    for fired in (event for event in events if kind_of(event) == "timer_fired"):
        started = events[fields_of(fired).started_event_id - 1]
        waited = fired.event_time.ToDatetime() - started.event_time.ToDatetime()
        if waited < (length := fields_of(started).start_to_fire_timeout.ToTimedelta()):
            yield EARLY, f"a timer of {length} fired after {waited}"
    for completed in run.all("activity_task_completed"):
        leased = fields_of(events[completed.started_event_id - 1]).attempt
        if (answered := _value(completed.result)) != leased:
            yield DOUBLED, f"attempt {answered} of an activity answered for attempt {leased}"


def _unfinished(run: Run) -> Iterator[tuple[str, str]]:
    """Left to itself an order completes, and awaits all that it begins."""
    if run.status == "RUNNING":
        yield STRANDED, f"it is still open, after {kind_of(run.events[-1])}"
        return
    if run.status not in ("COMPLETED", "CONTINUED_AS_NEW"):
        yield STRANDED, f"it ended as {run.status}: {fields_of(run.events[-1])}"
    for beginning, families, reference in ENDINGS:
        ends = _ends(run, families, reference)
        for event in run.events:
            if kind_of(event) == beginning and not ends[event.event_id]:
                yield LOST, f"what event {event.event_id} began has no end"


def _ends(run: Run, families: tuple[str, ...], reference: str) -> Counter[int]:
    return Counter(
        getattr(fields_of(event), reference)
        for event in run.events
        if kind_of(event).startswith(families)
        and kind_of(event).endswith(("completed", "failed", "timed_out", "canceled", "fired"))
    )


def _against_list(runs: list[Run], listed: list) -> Iterator[Finding]:
    """A list is a projection. This rebuilds it from the histories, and compares."""
    rebuilt = {
        (run.workflow_id, run.run_id): (
            fields_of(run.events[0]).workflow_type.name,
            run.status,
            0 if run.status == "RUNNING" else len(run.events),
        )
        for run in runs
    }
    known_ids = {run.workflow_id for run in runs}
    for info in listed:
        workflow_id, run_id = info.execution.workflow_id, info.execution.run_id
        status = WorkflowExecutionStatus.Name(info.status).split("_", 3)[-1]
        shown = (info.type.name, status, 0 if status == "RUNNING" else info.history_length)
        if (expected := rebuilt.pop((workflow_id, run_id), None)) is None:
            kind = DOUBLED if workflow_id in known_ids else MISPROJECTED
            yield Finding(kind, workflow_id, f"nothing accounts for the listed run {run_id}")
        elif shown != expected:
            yield Finding(MISPROJECTED, workflow_id, f"listed as {shown}, and is {expected}")
    for workflow_id, run_id in rebuilt:
        yield Finding(MISPROJECTED, workflow_id, f"the list lacks the run {run_id}")


async def _history(client: perdure.Client, workflow_id: str, run_id: str) -> list[HistoryEvent]:
    try:
        execution = WorkflowExecution(workflow_id=workflow_id, run_id=run_id)
        return await client.connection.read_history(execution)
    except perdure.NotFound:
        return []


async def _first_run(client: perdure.Client, workflow_id: str) -> str:
    """A start that was never acknowledged may have happened all the same."""
    events = await _history(client, workflow_id, "")
    return fields_of(events[0]).first_execution_run_id if events else ""


async def _chain(client: perdure.Client, workflow_id: str, run_id: str) -> list[Run]:
    chain = []
    while run_id and (events := await _history(client, workflow_id, run_id)):
        chain.append(Run(workflow_id, run_id, events))
        run_id = getattr(fields_of(events[-1]), "new_execution_run_id", "")
    return [] if run_id else chain


async def _listed(client: perdure.Client, query: str) -> list:
    request = rpc.ListWorkflowExecutionsRequest(namespace=client.connection.namespace, query=query)
    pages = client.connection.pages(request, rpc.ListWorkflowExecutionsResponse)
    return [info async for page in pages for info in page.executions]
