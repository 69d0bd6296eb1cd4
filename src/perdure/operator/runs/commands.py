"""Starting a run, sending it messages, and deciding its fate.

Each goes through the same call that an SDK would make, and needs the same role.
"""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from typing import Annotated, Any, Literal, cast

from google.protobuf.message import Message
from msgspec import Meta
from msgspec.structs import replace
from temporalio.api.common.v1 import WorkflowExecution
from temporalio.api.errordetails.v1 import QueryFailedFailure
from temporalio.api.workflowservice import v1 as api

from perdure.api import enums
from perdure.api.errors import (
    AlreadyExists,
    DeadlineExceeded,
    FailedPrecondition,
    InvalidArgument,
    NotFound,
)
from perdure.core import archive, updates, versioning, versions
from perdure.core.records import Override, Run
from perdure.core.time import LONGEST, SECOND, put
from perdure.engine import resets
from perdure.engine.node import LONGEST_POLL_S
from perdure.operator.desk import Desk
from perdure.operator.reports.commands import Answer, Outcome, Started, Updated
from perdure.operator.runs.lookup import RunHasClosed, find_run, on_run
from perdure.operator.runs.payloads import Arguments, payload_of, payloads_of, result_of
from perdure.operator.runs.summaries import STATUSES, report_failure

Seconds = Annotated[float, Meta(ge=0, le=LONGEST // SECOND)]
Patience = Annotated[float, Meta(gt=0, le=LONGEST_POLL_S)]
Reason = Annotated[str, Meta(max_length=4000)]
# What to do if the ID is taken. Only "reuse-closed" begins a second run under it.
DuplicatePolicy = Literal["fail", "use-existing", "reuse-closed"]
WaitFor = Literal["accepted", "completed"]

_MESSAGES = (enums.RESET_REAPPLY_EXCLUDE_TYPE_SIGNAL, enums.RESET_REAPPLY_EXCLUDE_TYPE_UPDATE)


class IdTaken(AlreadyExists):
    reason = "instance_already_started"


class QueryFailed(FailedPrecondition):
    reason = "query_rejected"


class QueryUnanswered(DeadlineExceeded):
    reason = "query_worker_timeout"


class UpdateRejected(FailedPrecondition):
    reason = "update_rejected"


async def start_run(
    desk: Desk,
    workflow_type: str,
    task_queue: str,
    workflow_id: str = "",
    input: Arguments = None,
    duplicate_policy: DuplicatePolicy = "fail",
    execution_timeout_seconds: Seconds = 0,
    run_timeout_seconds: Seconds = 0,
    start_delay_seconds: Seconds = 0,
    memo: dict[str, Any] | None = None,
    search_attributes: dict[str, Any] | None = None,
    priority: Annotated[int, Meta(ge=1, le=5)] | None = None,
    fairness_key: str = "",
    fairness_weight: Annotated[float, Meta(ge=0, le=1000)] = 0,
    build_id: str = "",
    request_id: str = "",
) -> Started:
    """Start a workflow. Without an ID it gets a new one. `build_id` is "deployment:build"."""
    request = api.StartWorkflowExecutionRequest(
        **_sender(desk),
        workflow_id=workflow_id or _new_id(desk),
        request_id=request_id or _new_id(desk),
        input=payloads_of(input),
    )
    request.workflow_type.name, request.task_queue.name = workflow_type, task_queue
    if duplicate_policy != "reuse-closed":
        request.workflow_id_reuse_policy = enums.WORKFLOW_ID_REUSE_POLICY_REJECT_DUPLICATE
    if duplicate_policy == "use-existing":
        request.workflow_id_conflict_policy = enums.WORKFLOW_ID_CONFLICT_POLICY_USE_EXISTING
    for span, seconds in (
        (request.workflow_execution_timeout, execution_timeout_seconds),
        (request.workflow_run_timeout, run_timeout_seconds),
        (request.workflow_start_delay, start_delay_seconds),
    ):
        if seconds:
            put(span, round(seconds * SECOND))
    for name, value in (memo or {}).items():
        request.memo.fields[name].CopyFrom(payload_of(value))
    for name, value in (search_attributes or {}).items():
        request.search_attributes.indexed_fields[name].CopyFrom(payload_of(value))
    if priority or fairness_key or fairness_weight:
        rank = request.priority
        rank.priority_key, rank.fairness_key = priority or 0, fairness_key
        rank.fairness_weight = fairness_weight
    if build_id:
        pin = Override(versioning.PINNED, versions.read_legacy(build_id))
        versioning.put_override(request.versioning_override, pin)
    try:
        reply = await desk.call(request, api.StartWorkflowExecutionResponse)
    except AlreadyExists:
        status = STATUSES[(await find_run(desk, workflow_id, "")).status]
        raise IdTaken(
            f"workflow {workflow_id!r} exists already, and its status is {status}"
        ) from None
    outcome = "started_new" if reply.started else "returned_existing_active"
    return Started(request.workflow_id, reply.run_id, outcome, workflow_type=workflow_type)


async def signal_run(
    desk: Desk,
    workflow_id: str,
    name: str,
    input: Arguments = None,
    run_id: str = "",
    request_id: str = "",
) -> Outcome:
    """Send a signal. One with the same `request_id` is delivered only once."""
    request = api.SignalWorkflowExecutionRequest(
        **_sender(desk), signal_name=name, input=payloads_of(input), request_id=request_id
    )
    async with _addressed(desk, workflow_id, run_id, request.workflow_execution) as run:
        await desk.call(request, api.SignalWorkflowExecutionResponse)
    return Outcome(workflow_id, run.run_id, "signal_received")


async def query_run(
    desk: Desk,
    workflow_id: str,
    name: str,
    input: Arguments = None,
    run_id: str = "",
    wait_timeout_seconds: Patience = 10,
) -> Answer:
    """Ask a run's code, whether the run is open or closed. A worker must be there to answer."""
    request = api.QueryWorkflowRequest(namespace=desk.namespace.name)
    request.query.query_type = name
    request.query.query_args.CopyFrom(payloads_of(input))
    async with _addressed(desk, workflow_id, run_id, request.execution) as run:
        try:
            reply = await _call(desk, request, api.QueryWorkflowResponse, wait_timeout_seconds)
        except DeadlineExceeded:
            raise QueryUnanswered(
                f"no worker of queue {run.queue!r} answered within {wait_timeout_seconds:g} s"
            ) from None
        except (InvalidArgument, FailedPrecondition) as error:
            if isinstance(error, InvalidArgument) and type(error.detail) is not QueryFailedFailure:
                raise
            raise QueryFailed(f"query {name!r} failed: {error}") from None
    return Answer(workflow_id, run.run_id, name, result_of(reply.query_result))


async def update_run(
    desk: Desk,
    workflow_id: str,
    name: str,
    input: Arguments = None,
    run_id: str = "",
    request_id: str = "",
    wait_for: WaitFor = "completed",
    wait_timeout_seconds: Patience = 20,
) -> Updated:
    """Run an update. If the wait ends first, after 20 s at most, say how far it has come."""
    request = api.UpdateWorkflowExecutionRequest(namespace=desk.namespace.name)
    asked, update_id = request.request, request_id or _new_id(desk)
    asked.meta.update_id, asked.meta.identity, asked.input.name = update_id, desk.actor, name
    asked.input.args.CopyFrom(payloads_of(input))
    stage = updates.COMPLETED if wait_for == "completed" else updates.ACCEPTED
    request.wait_policy.lifecycle_stage = stage
    async with _addressed(desk, workflow_id, run_id, request.workflow_execution) as run:
        try:
            reply = await _call(
                desk, request, api.UpdateWorkflowExecutionResponse, wait_timeout_seconds
            )
        except DeadlineExceeded:
            progress = partial(updates.progress, run_id=run.run_id, update_id=update_id, wanted=0)
            reply = cast(
                api.UpdateWorkflowExecutionResponse,
                await desk.node.writer.run(desk.namespace, workflow_id, progress),
            )
    ran_in = reply.update_ref.workflow_execution.run_id
    report = Updated(
        workflow_id,
        ran_in,
        name,
        update_id,
        "admitted" if reply.stage < updates.ACCEPTED else "accepted",
    )
    if not reply.HasField("outcome"):
        return report
    if not reply.outcome.HasField("failure"):
        return replace(report, update_status="completed", result=result_of(reply.outcome.success))
    failure = reply.outcome.failure
    if not await on_run(desk, workflow_id, "", lambda w, _: updates.was_taken(w, update_id)):
        raise UpdateRejected(f"update {name!r} was rejected: {failure.message}")
    return replace(
        report,
        update_status="failed",
        failure_message=failure.message,
        failure=report_failure(failure),
    )


async def cancel_run(
    desk: Desk, workflow_id: str, run_id: str = "", reason: Reason = ""
) -> Outcome:
    """Ask a run to stop. Its code may clean up first."""
    request = api.RequestCancelWorkflowExecutionRequest(**_sender(desk), reason=reason)
    async with _addressed(desk, workflow_id, run_id, request.workflow_execution) as run:
        _require_open(workflow_id, run)
        await desk.call(request, api.RequestCancelWorkflowExecutionResponse)
    return Outcome(workflow_id, run.run_id, "cancel_requested")


async def terminate_run(
    desk: Desk, workflow_id: str, run_id: str = "", reason: Reason = ""
) -> Outcome:
    """End a run now. None of its code runs again."""
    request = api.TerminateWorkflowExecutionRequest(**_sender(desk), reason=reason)
    async with _addressed(desk, workflow_id, run_id, request.workflow_execution) as run:
        await desk.call(request, api.TerminateWorkflowExecutionResponse)
    return Outcome(workflow_id, run.run_id, "terminated")


async def reset_run(
    desk: Desk,
    workflow_id: str,
    to: Literal["first", "last"] | Annotated[int, Meta(ge=2, le=1 << 32)] = "last",
    run_id: str = "",
    reason: Reason = "",
    reapply: bool = True,
    request_id: str = "",
) -> Outcome:
    """Go on in a new run from the first or last workflow task, or from the event that ended one."""
    run = await find_run(desk, workflow_id, run_id)
    execution = WorkflowExecution(workflow_id=workflow_id, run_id=run.run_id)
    if isinstance(to, str):
        node = desk.node
        first = to == "first"
        to = await resets.find_point(
            node.database, node.writer, desk.namespace, execution, first=first
        )
        if not to:
            raise FailedPrecondition(f"workflow {workflow_id!r} has had no task to go back to")
    request = api.ResetWorkflowExecutionRequest(
        **_sender(desk),
        workflow_execution=execution,
        workflow_task_finish_event_id=to,
        reason=reason,
        request_id=request_id or _new_id(desk),
        reset_reapply_exclude_types=() if reapply else _MESSAGES,
    )
    reply = await desk.call(request, api.ResetWorkflowExecutionResponse)
    return Outcome(workflow_id, reply.run_id, "reset")


async def archive_run(
    desk: Desk, workflow_id: str, run_id: str = "", reason: Reason = ""
) -> Outcome:
    """Take a closed run out of the lists. It can be read until retention deletes it."""
    run_id, is_news = await on_run(
        desk, workflow_id, run_id, lambda w, run: (run.run_id, archive.archive(w, run.run_id))
    )
    return Outcome(workflow_id, run_id, "archived" if is_news else "archive_not_needed")


@asynccontextmanager
async def _addressed(
    desk: Desk, workflow_id: str, run_id: str, execution: WorkflowExecution
) -> AsyncIterator[Run]:
    """Fill in a request's target. The protocol says "not found" of a closed run too: tell which."""
    run = await find_run(desk, workflow_id, run_id)
    execution.workflow_id, execution.run_id = workflow_id, run_id and run.run_id
    try:
        yield run
    except NotFound:
        _require_open(workflow_id, await find_run(desk, workflow_id, run_id))
        raise


def _require_open(workflow_id: str, run: Run) -> None:
    if run.closed_at:
        status = STATUSES[run.status]
        raise RunHasClosed(f"workflow {workflow_id!r} is not running: its status is {status}")


async def _call[Reply: Message](
    desk: Desk, request: Message, reply: type[Reply], timeout_s: float
) -> Reply:
    hurried = Desk(desk.engine, desk.namespace, replace(desk.caller, timeout_s=timeout_s))
    return await hurried.call(request, reply)


def _sender(desk: Desk) -> dict[str, Any]:
    return {"namespace": desk.namespace.name, "identity": desk.actor}


def _new_id(desk: Desk) -> str:
    return desk.node.ids.uuid(desk.node.clock.now())
