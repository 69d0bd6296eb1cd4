"""Both ends of a letter's journey: the target applies it, then the sender hears the result.

The two are separate commits, so a crash between them delivers the letter again. A receipt at the
target makes the second delivery answer as the first did.
"""

from typing import assert_never

from temporalio.api.history.v1 import HistoryEvent, WorkflowExecutionCancelRequestedEventAttributes

from perdure.api import enums
from perdure.api.errors import AlreadyExists, InvalidArgument
from perdure.core import children, endings, externals, history, runs, signals, starts
from perdure.core import workflow_tasks as tasks
from perdure.core.records import (
    AdoptChild,
    AnyLetter,
    CancelExternal,
    ChildClosed,
    Letter,
    Parent,
    ParentClosed,
    Receipt,
    ScheduledRunClosed,
    SignalExternal,
    StartChild,
)
from perdure.core.workflow import WAIT, Wait, Workflow

DONE = Receipt("")
REFUSED = Receipt("", refused=True)
# The others can be applied twice without harm.
NEEDS_RECEIPT = (StartChild, SignalExternal, CancelExternal, AdoptChild)


def receive(workflow: Workflow, sender: str, mail: list[AnyLetter]) -> list[Receipt] | Wait:
    """Apply one sender's letters, in order."""
    workflow.need_receipts(receipt_keys(mail))
    named_runs = {letter.target_run_id for letter in mail if isinstance(letter, CancelExternal)} - {
        ""
    }
    existing = {run_id for run_id in named_runs if workflow.has_run(run_id)}
    if signals.must_wait(workflow):
        return WAIT
    receipts = []
    for letter in mail:
        receipt = workflow.receipts.get(_key(letter)) if isinstance(letter, NEEDS_RECEIPT) else None
        if receipt is None:
            receipt = _apply(workflow, sender, letter, existing)
            if isinstance(letter, NEEDS_RECEIPT) and workflow.current:
                run = workflow.run
                receipt = Receipt(
                    run.run_id, run.first_run_id, refused=receipt.refused, full=receipt.full
                )
                workflow.give_receipt(_key(letter), receipt)
        receipts.append(receipt)
    return receipts


def acknowledge(workflow: Workflow, mail: list[AnyLetter], receipts: list[Receipt]) -> None:
    for delivered, receipt in zip(mail, receipts, strict=True):
        letter = workflow.items.get(delivered.id)
        if not isinstance(letter, Letter) or _key(letter) != _key(delivered):
            continue  # Another delivery of it was acknowledged first.
        workflow.remove(letter)
        if not workflow.is_open or workflow.run.run_id != letter.run_id:
            continue
        if isinstance(letter, StartChild):
            children.record_start(workflow, letter, receipt)
        elif isinstance(letter, SignalExternal):
            externals.record_signal(workflow, letter, receipt)
        elif isinstance(letter, CancelExternal):
            externals.record_cancel(workflow, letter, receipt)
        elif isinstance(letter, AdoptChild) and receipt.refused:
            children.record_missed_end(workflow, letter, receipt)


def other_than(mail: list[AnyLetter], answered: list[AnyLetter]) -> list[AnyLetter]:
    keys = {_key(letter) for letter in answered}
    return [letter for letter in mail if _key(letter) not in keys]


def receipt_keys(mail: list[AnyLetter]) -> list[str]:
    return [_key(letter) for letter in mail if isinstance(letter, NEEDS_RECEIPT)]


def _key(letter: Letter) -> str:
    return f"{letter.__struct_config__.tag}:{letter.author or letter.run_id}:{letter.event_id}"


def _apply(workflow: Workflow, sender: str, letter: AnyLetter, existing_runs: set[str]) -> Receipt:
    match letter:
        case StartChild():
            try:
                starts.make_way(
                    workflow, letter.reuse_policy, enums.WORKFLOW_ID_CONFLICT_POLICY_FAIL
                )
            except AlreadyExists:
                return REFUSED
            runs.begin_chain(workflow, HistoryEvent.FromString(letter.started_event))
            tasks.wake(workflow)
        case SignalExternal():
            if not _is_meant(workflow, sender, letter) or not workflow.is_open:
                return REFUSED
            try:
                history.check_room(workflow)
            except InvalidArgument:
                return Receipt("", refused=True, full=True)
            signals.deliver(workflow, HistoryEvent.FromString(letter.signal))
        case CancelExternal():
            if not _is_meant(workflow, sender, letter):
                # An older run has closed, and cancelling a closed run succeeds.
                closed = letter.target_run_id in existing_runs and not letter.child_only
                return DONE if closed else REFUSED
            if workflow.is_open:
                _request_cancel(workflow, sender, letter, letter.reason)
        case ChildClosed():
            children.record_end(workflow, letter)
        case ParentClosed():
            parent = Parent(sender, letter.run_id, letter.event_id)
            if not workflow.is_open or workflow.run.parent != parent:
                return DONE
            if letter.policy == enums.PARENT_CLOSE_POLICY_REQUEST_CANCEL:
                _request_cancel(workflow, sender, letter, "")
            else:
                endings.terminate(workflow, "by parent close policy", "history-service")
        case AdoptChild():
            if not workflow.is_open or workflow.run.first_run_id != letter.first_run_id:
                return REFUSED
            children.name_parent(
                workflow, workflow.run, Parent(sender, letter.run_id, letter.event_id)
            )
            workflow.touch_run()
            workflow.changes.details.add(workflow.run.run_id)
        case ScheduledRunClosed():
            raise AssertionError("a letter for a schedule was brought to a workflow")
        case _:
            assert_never(letter)
    return DONE


def _is_meant(workflow: Workflow, sender: str, letter: SignalExternal | CancelExternal) -> bool:
    """Whether the current run is the one that the letter is for."""
    run = workflow.current
    if run is None or letter.target_run_id not in ("", run.run_id):
        return False
    return not letter.child_only or (
        run.parent is not None
        and (run.parent.workflow_id, run.parent.run_id) == (sender, letter.run_id)
    )


def _request_cancel(workflow: Workflow, sender: str, letter: Letter, reason: str) -> None:
    requested = WorkflowExecutionCancelRequestedEventAttributes(
        cause=reason, identity="history-service", external_initiated_event_id=letter.event_id
    )
    requested.external_workflow_execution.workflow_id = sender
    requested.external_workflow_execution.run_id = letter.run_id
    signals.request_cancel(workflow, requested)
