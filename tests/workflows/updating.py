"""Both sides of an update, by hand: the caller's request, and the worker's messages."""

import asyncio

from google.protobuf.any_pb2 import Any
from temporalio.api.protocol.v1 import Message
from temporalio.api.update.v1 import Acceptance, Rejection, Request, Response

from tests.workflows.commands import command
from tests.workflows.wire import encode, failure, new_id


def stage(name):
    return {"lifecycle_stage": f"UPDATE_WORKFLOW_EXECUTION_LIFECYCLE_STAGE_{name}"}


def update_request(run, update_id, *args, wait="COMPLETED"):
    return {
        "workflow_execution": run.execution,
        "wait_policy": stage(wait),
        "request": {
            "meta": {"update_id": update_id},
            "input": {"name": "add", "args": encode(*args)},
        },
    }


def send(run, update_id="u", *args, wait="COMPLETED", **fields):
    """Begin the call. It returns once a worker has taken the update as far as `wait`."""
    request = update_request(run, update_id, *args, wait=wait)
    return asyncio.create_task(run.wire.call("UpdateWorkflowExecution", **request, **fields))


async def poll_update(run, update_id="u", wait="COMPLETED", **fields):
    return await run.wire.call(
        "PollWorkflowExecutionUpdate",
        update_ref={"workflow_execution": run.execution, "update_id": update_id},
        wait_policy=stage(wait),
        **fields,
    )


def requests_in(task):
    requests = [Request() for _ in task.messages]
    for message, request in zip(task.messages, requests, strict=True):
        assert message.body.Unpack(request)
    return requests


def _message(update_id, body):
    packed = Any()
    packed.Pack(body)
    return Message(id=new_id(), protocol_instance_id=update_id, body=packed)


def accept(task, update_id="u"):
    return _message(
        update_id,
        Acceptance(
            accepted_request_message_id=f"{update_id}/request",
            accepted_request_sequencing_event_id=task.started_event_id - 1,
        ),
    )


def reject(reason, update_id="u"):
    return _message(update_id, Rejection(failure=failure(reason)))


def answer(result, update_id="u"):
    return _message(
        update_id, Response(meta={"update_id": update_id}, outcome={"success": encode(result)})
    )


async def respond(wire, task, *steps):
    """Complete a workflow task with messages and commands, in this order."""
    messages = [step for step in steps if isinstance(step, Message)]
    commands = [
        command("ProtocolMessage", message_id=step.id) if isinstance(step, Message) else step
        for step in steps
        if not (isinstance(step, Message) and step.body.Is(Rejection.DESCRIPTOR))
    ]
    return await wire.respond(task, *commands, messages=messages)
