"""Updates: requests that a run's code may reject, or accept and later answer.

An update waits outside history, as an expiring item, until a worker accepts it. Its outcome is
kept as a receipt of the whole chain of runs, so a retried call finds it after continue-as-new.
"""

from google.protobuf.message import DecodeError, Message
from temporalio.api.command.v1 import Command
from temporalio.api.failure.v1 import Failure
from temporalio.api.protocol.v1 import Message as ProtocolMessage
from temporalio.api.update.v1 import Acceptance, Outcome, Rejection, Request, Response
from temporalio.api.workflowservice.v1 import (
    PollWorkflowTaskQueueResponse,
    UpdateWorkflowExecutionRequest,
    UpdateWorkflowExecutionResponse,
)

from perdure.api import enums
from perdure.api.errors import InvalidArgument, NotFound, ResourceExhausted
from perdure.core import fields, history, limits, queries, workflow_tasks
from perdure.core.commands import Apply, Completion
from perdure.core.records import Receipt, Run, Update, WorkflowTask
from perdure.core.time import SECOND
from perdure.core.workflow import WAIT, Wait, Workflow

ADMITTED = enums.UPDATE_WORKFLOW_EXECUTION_LIFECYCLE_STAGE_ADMITTED
ACCEPTED = enums.UPDATE_WORKFLOW_EXECUTION_LIFECYCLE_STAGE_ACCEPTED
COMPLETED = enums.UPDATE_WORKFLOW_EXECUTION_LIFECYCLE_STAGE_COMPLETED

# Counted from the caller's last attempt. SDKs send the update again at least once a minute.
UNACCEPTED_KEPT = 120 * SECOND
REJECTION_KEPT = 30 * SECOND


def check(request: UpdateWorkflowExecutionRequest) -> None:
    update = request.request
    fields.refuse_unbuilt(update, "completion_callbacks")
    fields.check_id("update_id", update.meta.update_id)
    fields.check_name("the update's name", update.input.name)
    fields.check_size("the update's arguments", update.input.args)
    fields.check_enum(request.wait_policy, "lifecycle_stage")
    if request.wait_policy.lifecycle_stage == ADMITTED:
        raise InvalidArgument("an update must wait for the stage ACCEPTED or COMPLETED")


def was_taken(workflow: Workflow, update_id: str) -> bool:
    """Whether the current chain has the update in hand, or its code has answered it."""
    if update := workflow.all(Update).get(update_id):
        return update.rejection is None
    receipt = workflow.receipt(_receipt_key(workflow.run, update_id))
    return receipt is not None and not receipt.refused


def admit(workflow: Workflow, request: UpdateWorkflowExecutionRequest) -> str:
    """Queue the update for a worker, unless it is already known. Return the run to watch."""
    update_id, run_id = request.request.meta.update_id, request.workflow_execution.run_id
    run = workflow.find_run(run_id)
    if request.first_execution_run_id not in ("", run.first_run_id):
        raise NotFound("workflow execution not found")
    if workflow.receipt(_receipt_key(run, update_id)):
        return run.run_id
    workflow.open_run(run_id)
    update = workflow.all(Update).get(update_id)
    if update and update.accepted_id:
        return run.run_id
    if workflow_tasks.is_failing(workflow):
        raise queries.not_ready(
            "Unable to perform workflow execution update due to Workflow Task in failed state."
        )
    if update is None or update.rejection is not None:
        history.check_room(workflow)
        if len(workflow.all(Update)) >= limits.PENDING_UPDATES and not _forget_rejected(workflow):
            raise ResourceExhausted(f"{limits.PENDING_UPDATES} updates of this run are unfinished")
        enqueue(workflow, request)
    elif update.due_at:  # One that a reset put in history does not expire.
        update.due_at = workflow.now + UNACCEPTED_KEPT
        workflow.touch(update)
    return run.run_id


def enqueue(workflow: Workflow, request: UpdateWorkflowExecutionRequest) -> None:
    update = Update(
        request.request.SerializeToString(),
        pinned=bool(request.workflow_execution.run_id),
        name=request.request.meta.update_id,
        due_at=workflow.now + UNACCEPTED_KEPT,
    )
    if rejected := workflow.all(Update).get(update.name):
        workflow.remove(rejected)
    workflow.add(update)
    workflow_tasks.wake(workflow, only_for_updates=True)


def progress(
    workflow: Workflow, run_id: str, update_id: str, wanted: int
) -> UpdateWorkflowExecutionResponse | Wait:
    """How far the update has come, once that is at least the `wanted` stage."""
    run = workflow.find_run(run_id)
    reply = UpdateWorkflowExecutionResponse(stage=COMPLETED)
    update = workflow.all(Update).get(update_id)
    if update and run.first_run_id == workflow.run.first_run_id:
        run_id = workflow.run.run_id
        if update.rejection is not None:
            reply.outcome.failure.MergeFromString(update.rejection)
        else:
            reply.stage = ACCEPTED if update.accepted_id else ADMITTED
    elif receipt := workflow.receipt(_receipt_key(run, update_id)):
        run_id = receipt.run_id
        reply.outcome.MergeFromString(receipt.outcome)
    elif run.closed_at:
        raise NotFound(f"update {update_id!r} not found: workflow execution already completed")
    else:
        raise NotFound(f"update {update_id!r} not found")
    if reply.stage < wanted:
        return WAIT
    reply.update_ref.update_id = update_id
    reply.update_ref.workflow_execution.workflow_id = workflow.id
    reply.update_ref.workflow_execution.run_id = run_id
    return reply


def undecided(workflow: Workflow) -> list[Update]:
    updates = workflow.all(Update).values()
    return [update for update in updates if not update.accepted_id and update.rejection is None]


def send(workflow: Workflow, task: WorkflowTask, reply: PollWorkflowTaskQueueResponse) -> None:
    for update in undecided(workflow):
        update.sent_with = task.lease
        workflow.touch(update)
        if not update.request:  # A reset put it in history, where the worker finds it.
            continue
        message = reply.messages.add()
        message.id = f"{update.name}/request"
        message.protocol_instance_id = update.name
        message.event_id = task.started_id - 1
        message.body.Pack(Request.FromString(update.request))


def plan_command(completion: Completion, command: Command) -> Apply:
    message_id = command.protocol_message_command_attributes.message_id
    message = completion.messages.pop(message_id, None)
    if message is None:
        raise InvalidArgument(f"the command names the absent message {message_id!r}")
    return plan_message(completion, message)


def plan_message(completion: Completion, message: ProtocolMessage) -> Apply:
    workflow, update_id = completion.workflow, message.protocol_instance_id
    update = workflow.all(Update).get(update_id)
    planned = completion.planned.get((Update, update_id))
    if update is None or update.rejection is not None or planned is False:
        raise InvalidArgument(f"there is no unfinished update {update_id!r}")
    accepted = bool(update.accepted_id or planned)
    acceptance, rejection, response = Acceptance(), Rejection(), Response()
    if not accepted and _unpack(message, acceptance):
        completion.planned[Update, update_id] = True
        return lambda: _accept(workflow, update, acceptance)
    completion.planned[Update, update_id] = False
    if not accepted and _unpack(message, rejection):
        fields.cut_causes(rejection.failure)
        fields.check_size("the update's rejection", rejection.failure)
        return lambda: _reject(workflow, update, rejection.failure)
    if accepted and _unpack(message, response):
        fields.cut_causes(response.outcome.failure)
        fields.check_size("the update's outcome", response.outcome)
        return lambda: _complete(workflow, update, response)
    raise InvalidArgument(f"update {update_id!r} cannot take {message.body.type_url} now")


def is_rejection(message: ProtocolMessage) -> bool:
    return bool(message.body.Is(Rejection.DESCRIPTOR))


def reject_ignored(workflow: Workflow, task: WorkflowTask) -> None:
    """A worker that knows nothing of updates would otherwise be sent them for ever."""
    for update in undecided(workflow):
        if update.sent_with == task.lease:
            message = "The worker did not process the update. Its SDK may not support updates."
            _reject(workflow, update, _failure("UnprocessedUpdate", message))


def end_with_run(workflow: Workflow, *, continues: bool) -> None:
    for update in list(workflow.all(Update).values()):
        if update.accepted_id:
            failure = _failure(
                "AcceptedUpdateCompletedWorkflow",
                "Workflow Update failed because the Workflow completed"
                " before the Update completed.",
            )
            _finish(workflow, update, Outcome(failure=failure), cut_short=True)
        elif update.rejection is None and (update.pinned or not continues):
            workflow.remove(update)


def expire(workflow: Workflow, update: Update) -> None:
    task = workflow.task
    if task and task.started_id and update.sent_with == task.lease and update.rejection is None:
        update.due_at = task.due_at + SECOND  # A worker may be accepting it just now.
        workflow.touch(update)
    else:
        workflow.remove(update)


def _accept(workflow: Workflow, update: Update, acceptance: Acceptance) -> None:
    event = workflow.append(enums.EVENT_TYPE_WORKFLOW_EXECUTION_UPDATE_ACCEPTED)
    accepted = event.workflow_execution_update_accepted_event_attributes
    accepted.protocol_instance_id = update.name
    accepted.accepted_request_message_id = acceptance.accepted_request_message_id
    accepted.accepted_request_sequencing_event_id = acceptance.accepted_request_sequencing_event_id
    if update.request:
        accepted.accepted_request.MergeFromString(update.request)
    update.accepted_id, update.request, update.due_at = event.event_id, b"", 0
    workflow.touch(update)


def _reject(workflow: Workflow, update: Update, failure: Failure) -> None:
    update.rejection, update.request = failure.SerializeToString(), b""
    update.due_at = workflow.now + REJECTION_KEPT
    workflow.touch(update)


def _complete(workflow: Workflow, update: Update, response: Response) -> None:
    event = workflow.append(enums.EVENT_TYPE_WORKFLOW_EXECUTION_UPDATE_COMPLETED)
    completed = event.workflow_execution_update_completed_event_attributes
    completed.accepted_event_id = update.accepted_id
    fields.copy_fields(response, completed, "meta", "outcome")
    _finish(workflow, update, response.outcome)


def _finish(
    workflow: Workflow, update: Update, outcome: Outcome, *, cut_short: bool = False
) -> None:
    workflow.remove(update)
    remember_outcome(workflow, update.name, outcome, cut_short=cut_short)


def remember_outcome(
    workflow: Workflow, update_id: str, outcome: Outcome, *, cut_short: bool = False
) -> None:
    run = workflow.run
    receipt = Receipt(run.run_id, refused=cut_short, outcome=outcome.SerializeToString())
    workflow.give_receipt(_receipt_key(run, update_id), receipt)


def _forget_rejected(workflow: Workflow) -> bool:
    """Make room by dropping the oldest rejection, whose caller has most likely had it."""
    for update in workflow.all(Update).values():
        if update.rejection is not None:
            workflow.remove(update)
            return True
    return False


def receipt_keys(workflow: Workflow, update_id: str) -> list[str]:
    """The receipt that `admit` reads, unless the update is meant for an older chain of runs."""
    return [_receipt_key(workflow.current, update_id)] if workflow.current else []


def _receipt_key(run: Run, update_id: str) -> str:
    return f"update:{run.first_run_id}:{update_id}"


def _unpack(message: ProtocolMessage, into: Message) -> bool:
    try:
        return bool(message.body.Unpack(into))
    except DecodeError:
        raise InvalidArgument(f"the body of message {message.id!r} is malformed") from None


def _failure(kind: str, message: str) -> Failure:
    failure = Failure(message=message, source="Server")
    failure.application_failure_info.type = kind
    failure.application_failure_info.non_retryable = True
    return failure
