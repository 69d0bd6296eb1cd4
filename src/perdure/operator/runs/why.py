"""Why a run is where it is, in one sentence, and what to do next."""

import re
from collections.abc import Iterator

from msgspec.structs import replace

from perdure.api.vocabulary import Flaw
from perdure.core import activities, contracts, mishaps
from perdure.core.ledger import attributes_of
from perdure.core.literals import plural, show_span
from perdure.core.records import (
    Activity,
    Child,
    FirstTaskDelay,
    Letter,
    Mishap,
    QueueKind,
    Timer,
    WorkflowTask,
)
from perdure.core.time import Instant
from perdure.operator.desk import Desk
from perdure.operator.reports import moment
from perdure.operator.reports.runs import Diagnosis, Finding, RunLink
from perdure.operator.runs.details import report_pending
from perdure.operator.runs.lookup import Snapshot, read_events, take_snapshot
from perdure.operator.runs.queue_waits import QueueWaits
from perdure.operator.runs.summaries import STATUSES

MOST_FINDINGS = 10
QUOTED_CHARACTERS = 200
# No SDK has a code for this, so their words have to do: Perdure's, then those of Temporal's.
_UNKNOWN_TYPE = re.compile(
    r"was not given (the activity|workflow) |is not registered on this worker"
    r"|no such function is exported|unable to find (workflow |activity)type"
    r"|unknown workflow type|is not registered with a worker",
    re.IGNORECASE,
)
_CURES = {
    Flaw.NO_RESUME_PATH: "Put that back with `perdure workflow repair`.",
    Flaw.BROKEN_HISTORY: "Restore a backup, or delete the run.",
}
_GOES_ON = "The run then goes on by itself."


async def explain_run(desk: Desk, workflow_id: str, run_id: str = "") -> Diagnosis:
    """Say what a run is waiting for, or why it is stuck, and what to do about it."""
    snapshot = await take_snapshot(desk, workflow_id, run_id)
    run = snapshot.run
    if run.closed_at:
        findings = [await _ending(desk, snapshot)]
    else:
        findings = await damage_of(desk, run.run_id)
        findings = findings or await diagnose(snapshot, await QueueWaits.look(desk))
    pending = report_pending(snapshot)
    return Diagnosis(workflow_id, run.run_id, STATUSES[run.status], findings[0], findings, pending)


async def damage_of(desk: Desk, run_id: str) -> list[Finding]:
    """An open run that has lost a row would otherwise seem to be waiting for a signal."""
    examined = await desk.node.survey.examiner.examine([run_id])
    return [
        Finding(each.flaw.value, f"The run is damaged, as {each.detail}.", _CURES[each.flaw], True)
        for each in examined.findings
        if each.flaw in _CURES
    ]


async def diagnose(snapshot: Snapshot, queues: QueueWaits) -> list[Finding]:
    """Of an open run. There is always one, and like findings about a fan-out are told once."""
    run, found = snapshot.run, []
    tasks: list[WorkflowTask | Activity] = [*snapshot.all(WorkflowTask), *snapshot.all(Activity)]
    for task in tasks:
        if isinstance(task, WorkflowTask):
            what, place = "The workflow's next step", (run.queue, QueueKind.WORKFLOW)
            own = list(_of_workflow_task(snapshot, task))
        else:
            what = f"Activity {activities.type_of(task)!r}"
            place = task.queue, QueueKind.ACTIVITY
            own = list(_of_activity(task, what, snapshot.now, queues))
        if task.ready_at:
            waiting = await queues.explain(*place, run.pin, snapshot.workflow_id, what)
            # A queue that nobody serves matters more than the error of an earlier attempt.
            own.insert(
                0 if waiting.stuck else len(own), replace(waiting, since=moment(task.ready_at))
            )
        found += [(finding, what) for finding in own]
    distinct: dict[tuple[str, str], Finding] = {}
    for finding, what in found:
        distinct.setdefault((finding.code, what), finding)
    findings = sorted(distinct.values(), key=lambda finding: not finding.stuck)
    return [*findings, *_waits(snapshot, is_idle=not findings)][:MOST_FINDINGS]


def _of_workflow_task(snapshot: Snapshot, task: WorkflowTask) -> Iterator[Finding]:
    run, now = snapshot.run, snapshot.now
    if task.started_at and task.due_at <= now:
        yield _outrun("The workflow's next step", task.due_at, now, run.queue)
    elif run.task_mishaps:
        # Temporal's SDKs report only a first attempt's error, and let the later ones time out.
        errors = [each for each in run.task_mishaps if each.kind != mishaps.NO_ANSWER]
        last, times = (errors or run.task_mishaps)[-1], plural(run.task_failures, "time")
        if last.kind == mishaps.NO_ANSWER:
            code = "lease_expired"
            sentence = (
                f"A worker took the workflow's next step but did not answer in time ({times})."
            )
            step = "Check whether workers crash or are overloaded, or the workflow's code blocks."
        elif last.kind == "NonDeterministicError":
            code = "nondeterminism"
            sentence = (
                f"The worker's code no longer matches the run's history: {_quote(last.message)}"
            )
            step = "Restore the old code or guard the change with a patch, or else reset the run."
        elif _UNKNOWN_TYPE.search(last.message):
            code = "unknown_workflow_type"
            sentence = f"The worker of queue {run.queue!r} does not know workflow {run.type!r}."
            step = f"Give that worker the workflow, or start the run on another queue. {_GOES_ON}"
        else:
            code = "workflow_task_failing"
            sentence = (
                f"The workflow's next step has failed {times}: {_quote(last.message or last.kind)}"
            )
            step = f"Fix the workflow's code and deploy it. {_GOES_ON}"
        yield Finding(code, sentence, step, True, moment(run.task_mishaps[0].at), run.queue)
    elif task.started_at:
        sentence = "A worker is running the workflow's code."
        yield Finding(
            "running", sentence, "Nothing to do.", False, moment(task.started_at), run.queue
        )


def _of_activity(
    activity: Activity, what: str, now: Instant, queues: QueueWaits
) -> Iterator[Finding]:
    queue = activity.queue
    if activity.pause:
        step = "Let it go on with `temporal activity unpause`, or `unpause()` in the SDK."
        yield Finding("activity_paused", f"{what} is paused.", step, True, None, queue)
    elif activity.is_held:
        look = show_span(activity.attempt_scheduled_at - now)
        sentence = f"{what} is held back by its open circuit breaker, for {look} or more."
        step = "Fix what makes such activities fail. The first probe to succeed lets them all go."
        yield Finding("breaker_open", sentence, step, True, moment(activity.scheduled_at), queue)
    if activity.started_at and activity.due_at <= now:
        yield _outrun(what, activity.due_at, now, queue)
    elif activity.mishaps:
        yield _retrying(activity, what, now)
    elif activity.started_at:
        worker, age = activity.worker, show_span(now - activity.started_at)
        sentence = f"{what} has been running on worker {worker!r} for {age}."
        if heard_at := queues.silent_since(queue, worker):
            silence = show_span(now - heard_at)
            sentence = f"{what} is with worker {worker!r}, which has been silent for {silence}."
        step = f"Wait: the attempt times out in {show_span(activity.due_at - now)}."
        yield Finding("activity_running", sentence, step, False, moment(activity.started_at), queue)
    elif activity.attempt_scheduled_at > now and not (activity.pause or activity.is_held):
        sentence = f"{what} begins in {show_span(activity.attempt_scheduled_at - now)}."
        yield Finding("activity_delayed", sentence, "Nothing to do.", task_queue=queue)


def _retrying(activity: Activity, what: str, now: Instant) -> Finding:
    first, last = activity.mishaps[0], activity.mishaps[-1]
    most = activities.definition_of(activity).retry_policy.maximum_attempts
    attempt = f"attempt {activity.attempt}" + (f" of {most}" if most else "")
    if activity.started_at:
        then = f"{attempt} is running"
    elif activity.attempt_scheduled_at > now:
        then = f"{attempt} begins in {show_span(activity.attempt_scheduled_at - now)}"
    else:
        then = f"{attempt} is due"
    if last.kind in (mishaps.NO_ANSWER, mishaps.NO_HEARTBEAT):
        silence = "sent no heartbeat" if last.kind == mishaps.NO_HEARTBEAT else "did not answer"
        code = "lease_expired"
        sentence = f"{what} lost its lease, as worker {last.worker!r} {silence} in time; {then}."
        step = "Check whether that worker died, or the activity needs a longer timeout."
    elif _UNKNOWN_TYPE.search(last.message):
        code = "unknown_activity_type"
        sentence = f"{what} is unknown to worker {last.worker!r} of queue {activity.queue!r}."
        step = f"Give that worker the activity, or move the activity to another queue. {_GOES_ON}"
    else:
        code = "activity_retrying"
        sentence = f"{what} failed on attempt {last.attempt} with {_error(last)}; {then}."
        step = f"Fix the cause. {_GOES_ON}"
    if (first.kind, first.message) != (last.kind, last.message):
        step += f" Its first error was {_error(first)}."
    # One failure, such as a worker's restart, must not mark a long second attempt for hours.
    is_stuck = not activity.started_at or len(activity.mishaps) > 1
    step = step if is_stuck else "Wait for this attempt."
    return Finding(code, sentence, step, is_stuck, moment(first.at), activity.queue)


def _outrun(what: str, due_at: Instant, now: Instant, queue: str) -> Finding:
    sentence = f"{what} outran its lease {show_span(now - due_at)} ago, and is not yet retried."
    step = "If this lasts, check that an engine is running, or use `perdure workflow repair`."
    return Finding("lease_expired", sentence, step, True, moment(due_at), queue)


def _waits(snapshot: Snapshot, *, is_idle: bool) -> Iterator[Finding]:
    """What the run's own code asked to wait for. `is_idle`: it has no task."""
    now, contract = snapshot.now, contracts.of(snapshot.run)
    signals = [repr(signal.name) for signal in contract.signals] if contract else []
    takes = f"signal {' or '.join(signals[:5])}" if signals else ""
    delays, children, timers = (
        snapshot.all(FirstTaskDelay),
        snapshot.all(Child),
        snapshot.all(Timer),
    )
    for delay in delays:
        sentence = f"The run begins in {show_span(delay.due_at - now)}, after its delay."
        yield Finding("waiting_to_start", sentence, "Nothing to do.")
    if children:
        child, more = children[0], f" and {len(children) - 1} more" * (len(children) > 1)
        sentence = f"The run waits for child workflow {child.workflow_id!r}{more}."
        link = RunLink(child.workflow_id, "")
        yield Finding("waiting_for_child", sentence, "Ask why of the child.", related=link)
    if timers:
        left = show_span(min(timer.due_at for timer in timers) - now)
        sentence = (
            f"The run waits for a timer that fires in {left}" + f", and takes {takes}" * bool(takes)
        )
        step = "Wait, or send the signal." if takes else "Nothing to do."
        yield Finding("waiting_for_timer", f"{sentence}.", step)
    if not is_idle or delays or children or timers:
        return
    if any(
        isinstance(item, Letter) and item.run_id == snapshot.run.run_id for item in snapshot.items
    ):
        sentence = "The run waits for its message to reach another workflow."
        yield Finding("waiting_for_delivery", sentence, "Nothing to do.")
    else:
        sentence = f"The run waits for {takes or 'a signal or an update'}."
        step = "Send it with `perdure workflow signal`, or cancel the run."
        yield Finding("waiting_for_signal", sentence, step, since=moment(snapshot.run.changed_at))


async def _ending(desk: Desk, snapshot: Snapshot) -> Finding:
    run, status = snapshot.run, STATUSES[snapshot.run.status]
    [event] = await read_events(desk, run, run.next_event_id - 1, run.next_event_id - 1)
    told, step = attributes_of(event), "Nothing to do."
    verb = {"cancelled": "was cancelled", "terminated": "was terminated"}.get(status)
    sentence = (
        f"The run {verb or status.replace('_', ' ')} {show_span(snapshot.now - run.closed_at)} ago"
    )
    if status == "failed":
        cause = told.failure
        while cause.HasField("cause"):
            cause = cause.cause
        error = Mishap(0, 0, "", mishaps.kind_of(cause), cause.message)
        sentence += f" with {_error(error)}"
        step = "Fix the cause, then reset the run or start it again."
    elif reason := getattr(told, "reason", ""):
        sentence += f": {_quote(reason)}".removesuffix(".")
    successor = run.reset_run_id or getattr(told, "new_execution_run_id", "")
    link = RunLink(snapshot.workflow_id, successor) if successor else None
    step = f"Look at the run that followed it, {successor}." if successor else step
    return Finding(status, f"{sentence}.", step, False, moment(run.closed_at), related=link)


def _error(mishap: Mishap) -> str:
    text = ": ".join(filter(None, (mishap.kind, mishap.message))) or "no message"
    return f'"{_quote(text).removesuffix(".")}"'


def _quote(text: str) -> str:
    """Another's words, on one line, to end a sentence."""
    line = " ".join(text.split())
    return (
        line[:QUOTED_CHARACTERS] + "…" if len(line) > QUOTED_CHARACTERS else line.rstrip(".") + "."
    )
