"""Giving an open run back what it has lost, from its history. `gaps.py` says what that is.

History holds no attempts, so a lost activity starts afresh, as after a reset. It is read outside
the rule, which says what it lacks until it has seen it all.
"""

from collections.abc import Collection, Iterable

from msgspec.structs import replace
from temporalio.api.history.v1 import History, HistoryEvent

from perdure.api.errors import FailedPrecondition
from perdure.core import activities, children, history, letters, retries, runs
from perdure.core import workflow_tasks as tasks
from perdure.core.gaps import Awaited, Gap, Lost, buffered_in
from perdure.core.history import Span
from perdure.core.ledger import Ledger
from perdure.core.ranks import rank_of
from perdure.core.records import (
    Activity,
    AdoptChild,
    Buffered,
    Child,
    FirstTaskDelay,
    Query,
    Run,
    RunTimeout,
    Update,
    WorkflowTask,
)
from perdure.core.resets import TAIL_KEPT
from perdure.core.workflow import Workflow


class Mending:
    """One repair of one run: its rule, and the events that have been read for it."""

    def __init__(self, run_id: str, seen: Collection[Gap]) -> None:
        self._run_id = run_id
        self._silent_ids = {gap.event_id for gap in seen if gap.what is Lost.CHILD_RESULT}
        self._events: list[HistoryEvent] = []

    def take(self, events: Iterable[HistoryEvent]) -> None:
        self._events += events

    def apply(self, workflow: Workflow) -> Span | None:
        """Return the events to `take` before trying again, if there are any."""
        run = workflow.find_run(self._run_id)
        if run.closed_at:
            return None
        if workflow.current not in (None, run):
            raise FailedPrecondition("another run has taken its workflow ID")
        unread = history.span_of(run, len(self._events) + 1)
        newest = History.FromString(history.from_memory(workflow, unread) or b"").events
        events = [*self._events, *(each for each in newest if each.event_id >= unread.first_id)]
        if len(events) < unread.last_id:
            workflow.tail_wanted_until = workflow.now + TAIL_KEPT
            return unread
        events = events[: unread.last_id]

        awaited = Awaited()
        awaited.take(events)
        gaps = awaited.gaps(run, workflow.items.values())
        ledger = Ledger(workflow, replace(run))
        for event in (*events, *buffered_in(workflow.items.values())):
            ledger.enter(event)

        if workflow.current is None:
            del workflow.older_runs[run.run_id]
            workflow.current = run
        workflow.touch_run()
        refile(workflow)  # The cache may still have what the database has lost.
        if Gap(Lost.WORKFLOW_TASK) in gaps:  # First, as it decides whether events are buffered.
            _restore_task(workflow, run, ledger)
        _restore(workflow, ledger, gaps, unread.last_id)
        for child in list(workflow.all(Child).values()):
            if child.id in self._silent_ids:
                _ask_after(workflow, child)
        return None


def refile(workflow: Workflow) -> None:
    """Write every item's row again, and offer the tasks that are ready."""
    for item in workflow.items.values():
        workflow.touch(item)
        if isinstance(item, WorkflowTask | Activity | Query) and item.ready_at:
            workflow.ready.append(item)


def _restore_task(workflow: Workflow, run: Run, ledger: Ledger) -> None:
    tasks.unstick(workflow)
    if not ledger.scheduled_id:
        tasks.flush(workflow, workflow.take_buffer())
        if run.executes_at > workflow.now and not run.seen_event_id:
            workflow.add(FirstTaskDelay(due_at=run.executes_at))
        tasks.wake(workflow)
        return
    task = WorkflowTask(
        ledger.scheduled_id,
        workflow.now,
        started_id=ledger.started_id,
        queue=run.queue,
        rank=rank_of(run.priority),
    )
    workflow.add(task)
    if task.started_id:  # Its lease is gone with it, so its worker's answer cannot be trusted.
        tasks.abort(workflow, task, failure=retries.server_failure("the task's row was lost"))
        tasks.schedule(workflow)
    else:
        workflow.make_ready(task)


def _restore(workflow: Workflow, ledger: Ledger, gaps: list[Gap], last_id: int) -> None:
    unsent = {gap.event_id for gap in gaps if gap.what is Lost.REQUEST}
    for gap in gaps:
        if gap.what is Lost.TIMEOUT:
            workflow.add(RunTimeout(due_at=runs.run_expires_at(workflow.run)))
        elif gap.what is Lost.UPDATE:
            [update] = (u for u in ledger.updates.values() if u.accepted_id == gap.event_id)
            if resent := workflow.all(Update).get(update.name):  # Its caller has tried again.
                workflow.remove(resent)
            workflow.add(update)
        elif gap.what in (Lost.ACTIVITY, Lost.TIMER, Lost.CHILD):
            item = ledger.items[gap.event_id]
            workflow.add(item)
            if isinstance(item, Activity):
                activities.release(workflow, item)
            elif isinstance(item, Child) and item.id not in unsent:
                if item.started_id > last_id and workflow.all(Buffered):
                    item.started_id = 0  # That event gets its number when the buffer is flushed.
                _ask_after(workflow, item)
    for letter in ledger.letters():
        if letter.event_id in unsent and type(letter) is not AdoptChild:
            letters.post(workflow, letter)  # If it did arrive before, its receipt answers it.


def _ask_after(workflow: Workflow, child: Child) -> None:
    """A child that has ended refuses to be adopted, and the refusal says how it ended."""
    letter = children.adoption(workflow.run, child)
    letter.author = f"repair-{workflow.now}"  # No receipt of an earlier adoption may answer it.
    letters.post(workflow, letter)
