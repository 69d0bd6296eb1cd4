"""A client and worker operated by hand, so that a test decides the exact order of every call.

Fields are passed as protobuf's constructors take them: a dict for a message, a `timedelta` for a
duration, a name for an enum.
"""

import re
import uuid
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta

import pytest
from temporalio.api.common.v1 import Payloads
from temporalio.api.enums.v1 import EventType, WorkflowExecutionStatus, WorkflowTaskFailedCause
from temporalio.api.workflowservice import v1 as messages
from temporalio.converter import DataConverter
from temporalio.service import RPCError, RPCStatusCode

from tests.harness import eventually

# A deadline that a test waits for, and one that it never reaches.
SOON = timedelta(milliseconds=200)
NEVER = timedelta(hours=1)
# One that a test waits for, but must first get a few calls in ahead of, even on a busy machine.
LATER = timedelta(seconds=3)
CALL_TIMEOUT = timedelta(seconds=30)

TASK = ["WorkflowTaskScheduled", "WorkflowTaskStarted", "WorkflowTaskCompleted"]
OPENING = ["WorkflowExecutionStarted", *TASK]


def new_id():
    return str(uuid.uuid4())


def snake_case(name):
    return re.sub(r"(?<!^)(?=[A-Z])", "_", name).lower()


def encode(*values):
    return Payloads(payloads=DataConverter.default.payload_converter.to_payloads(values))


def decode(payloads):
    return DataConverter.default.payload_converter.from_payloads(payloads.payloads)


def memo(**values):
    return {"fields": {key: encode(value).payloads[0] for key, value in values.items()}}


def failure(message="failed", **application_info):
    return {"message": message, "application_failure_info": application_info}


def retries(**fields):
    """A retry policy that does not keep a test waiting."""
    return {"initial_interval": timedelta(milliseconds=20), "backoff_coefficient": 1, **fields}


def name(event):
    return EventType.Name(event.event_type).removeprefix("EVENT_TYPE_").title().replace("_", "")


def names(events):
    return [name(event) for event in events]


def attributes(event):
    return getattr(event, event.WhichOneof("attributes"))


def cause(failed_task):
    return WorkflowTaskFailedCause.Name(failed_task.cause).removeprefix(
        "WORKFLOW_TASK_FAILED_CAUSE_"
    )


@contextmanager
def refused(status, match=None):
    with pytest.raises(RPCError, match=match) as caught:
        yield caught
    assert caught.value.status == RPCStatusCode[status], caught.value.message


def detail(caught, kind):
    """The error detail that SDKs turn into a typed exception."""
    message = kind()
    assert caught.value.grpc_status.details[0].Unpack(message)
    return message


class Wire:
    """One task queue in one namespace."""

    def __init__(self, client, queue, namespace="default"):
        self.client = client
        self.queue = queue
        self.namespace = namespace

    def other_queue(self):
        return Wire(self.client, new_id(), self.namespace)

    async def other_namespace(self):
        """The queue of the same name in a new namespace."""
        other = Wire(self.client, self.queue, new_id())
        await other.call("RegisterNamespace", workflow_execution_retention_period=timedelta(days=1))
        return other

    async def call(self, method, timeout=CALL_TIMEOUT, **fields):
        kind = getattr(messages, f"{method}Request")
        usual = {"namespace": self.namespace, "identity": "tester", "request_id": new_id()}
        usual = {key: usual[key] for key in usual if key in kind.DESCRIPTOR.fields_by_name}
        send = getattr(self.client.workflow_service, snake_case(method))
        return await send(kind(**usual | fields), timeout=timeout)

    async def start(self, method="StartWorkflowExecution", **fields):
        fields = {
            "workflow_id": new_id(),
            "workflow_type": {"name": "Order"},
            "task_queue": {"name": self.queue},
            # A stalled machine must not time out a task that the test is holding.
            "workflow_task_timeout": timedelta(seconds=60),
            **fields,
        }
        reply = await self.call(method, **fields)
        return Run(self, fields["workflow_id"], reply.run_id, reply)

    async def signal_with_start(self, signal_name="go", **fields):
        return await self.start(
            "SignalWithStartWorkflowExecution", signal_name=signal_name, **fields
        )

    async def begin(self, *commands, **fields):
        """Start a run and answer its first task with `commands`."""
        run = await self.start(**fields)
        await self.step(*commands)
        return run

    def run(self, workflow_id, run_id=""):
        return Run(self, workflow_id, run_id)

    async def poll(self, **fields):
        fields = {"task_queue": {"name": self.queue}, **fields}
        task = await self.call("PollWorkflowTaskQueue", **fields)
        assert task.task_token, "no workflow task came"
        return task

    async def respond(self, task, *commands, **fields):
        return await self.call(
            "RespondWorkflowTaskCompleted", task_token=task.task_token, commands=commands, **fields
        )

    async def step(self, *commands, **fields):
        """Answer the next workflow task with `commands`, and return that task."""
        task = await self.poll()
        await self.respond(task, *commands, **fields)
        return task

    async def fail_task(self, task, **fields):
        fields = {
            "cause": "WORKFLOW_TASK_FAILED_CAUSE_WORKFLOW_WORKER_UNHANDLED_FAILURE",
            "failure": failure("a bug"),
            **fields,
        }
        await self.call("RespondWorkflowTaskFailed", task_token=task.task_token, **fields)

    async def poll_activity(self, **fields):
        task = await self.call("PollActivityTaskQueue", task_queue={"name": self.queue}, **fields)
        assert task.task_token, "no activity task came"
        return task

    async def complete_activity(self, task, *result):
        await self.call(
            "RespondActivityTaskCompleted", task_token=task.task_token, result=encode(*result)
        )

    async def fail_activity(self, task, error=None, **fields):
        error = error or failure()
        await self.call(
            "RespondActivityTaskFailed", task_token=task.task_token, failure=error, **fields
        )

    async def heartbeat(self, task, *details):
        return await self.call(
            "RecordActivityTaskHeartbeat", task_token=task.task_token, details=encode(*details)
        )


@dataclass
class Run:
    """One run of a workflow or, without a `run_id`, whichever is current."""

    wire: Wire
    id: str
    run_id: str
    reply: object = None

    @property
    def execution(self):
        return {"workflow_id": self.id, "run_id": self.run_id}

    @property
    def current(self):
        return self.wire.run(self.id)

    async def signal(self, signal_name="go", **fields):
        await self._act("SignalWorkflowExecution", signal_name=signal_name, **fields)

    async def cancel(self, **fields):
        await self._act("RequestCancelWorkflowExecution", **fields)

    async def terminate(self, **fields):
        await self._act("TerminateWorkflowExecution", **fields)

    async def query(self, query_type="state", **fields):
        return await self.wire.call(
            "QueryWorkflow", execution=self.execution, query={"query_type": query_type}, **fields
        )

    async def describe(self):
        return await self.wire.call("DescribeWorkflowExecution", execution=self.execution)

    async def info(self):
        return (await self.describe()).workflow_execution_info

    async def status(self):
        status = WorkflowExecutionStatus.Name((await self.info()).status)
        return status.removeprefix("WORKFLOW_EXECUTION_STATUS_")

    async def page(self, **fields):
        return await self.wire.call(
            "GetWorkflowExecutionHistory", execution=self.execution, **fields
        )

    async def events(self):
        page = await self.page()
        events = list(page.history.events)
        while page.next_page_token:
            page = await self.page(next_page_token=page.next_page_token)
            events += page.history.events
        return events

    async def names(self):
        return names(await self.events())

    async def all(self, event_name):
        """The attributes of every event of this kind so far."""
        return [attributes(event) for event in await self.events() if name(event) == event_name]

    async def wait(self, event_name):
        """The attributes of the first event of this kind, once there is one."""
        return (await self.wait_for_all(event_name, 1))[0]

    async def wait_for_all(self, event_name, at_least):
        async def enough():
            found = await self.all(event_name)
            return found if len(found) >= at_least else None

        return await eventually(enough)

    async def successor(self):
        """The run that follows this one, once it has closed."""
        page = await self.page(
            wait_new_event=True, history_event_filter_type="HISTORY_EVENT_FILTER_TYPE_CLOSE_EVENT"
        )
        run_id = attributes(page.history.events[0]).new_execution_run_id
        assert run_id, "the workflow ended with this run"
        return self.wire.run(self.id, run_id)

    async def _act(self, method, **fields):
        await self.wire.call(method, workflow_execution=self.execution, **fields)
