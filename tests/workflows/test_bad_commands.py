"""A bad command fails its workflow task with a cause, and none of the task's commands apply."""

from datetime import timedelta

import pytest
from temporalio.api.command.v1 import Command

from tests.workflows.commands import (
    activity,
    cancel_activity,
    cancel_external,
    cancel_timer,
    child,
    command,
    complete,
    continue_as_new,
    fail,
    marker,
    signal_external,
    timer,
)
from tests.workflows.wire import OPENING, TASK, Wire, cause, refused

HERE = Wire(None, "somewhere")
TARGET = HERE.run("another-workflow")
NAMELESS = HERE.run("")
NEGATIVE = timedelta(seconds=-1)
TOO_LONG = "x" * 1001

BAD = {
    "BAD_SCHEDULE_ACTIVITY_ATTRIBUTES": {
        "no ID": [activity(HERE, "")],
        "long ID": [activity(HERE, TOO_LONG)],
        "no type": [activity(HERE, activity_type=None)],
        "long queue": [activity(HERE, task_queue={"name": TOO_LONG})],
        "no timeout": [activity(HERE, start_to_close_timeout=None)],
        "negative timeout": [activity(HERE, heartbeat_timeout=NEGATIVE)],
        "shrinking backoff": [activity(HERE, retry_policy={"backoff_coefficient": 0.5})],
    },
    "SCHEDULE_ACTIVITY_DUPLICATE_ID": {"activity twice": [activity(HERE), activity(HERE)]},
    "BAD_REQUEST_CANCEL_ACTIVITY_ATTRIBUTES": {
        "cancel of no activity": [cancel_activity(0)],
        "cancel of another event": [cancel_activity(2)],
    },
    "BAD_START_TIMER_ATTRIBUTES": {
        "timer without ID": [timer(timer_id="")],
        "negative timer": [timer(NEGATIVE)],
    },
    "START_TIMER_DUPLICATE_ID": {"timer twice": [timer(), timer()]},
    "BAD_CANCEL_TIMER_ATTRIBUTES": {
        "cancel of no timer": [cancel_timer()],
        "timer cancelled twice": [timer(), cancel_timer(), cancel_timer()],
    },
    "BAD_RECORD_MARKER_ATTRIBUTES": {"nameless marker": [marker("")]},
    "BAD_FAIL_WORKFLOW_EXECUTION_ATTRIBUTES": {"no failure": [command("FailWorkflowExecution")]},
    "BAD_CONTINUE_AS_NEW_ATTRIBUTES": {
        "negative run timeout": [continue_as_new(workflow_run_timeout=NEGATIVE)],
        "long type": [continue_as_new(workflow_type={"name": TOO_LONG})],
    },
    "BAD_START_CHILD_EXECUTION_ATTRIBUTES": {
        "child without type": [child(TARGET, workflow_type=None)],
        "child with long ID": [child(HERE.run(TOO_LONG))],
        "child with bad cron": [child(TARGET, cron_schedule="every day")],
    },
    "BAD_SIGNAL_WORKFLOW_EXECUTION_ATTRIBUTES": {
        "signal to nobody": [signal_external(NAMELESS)],
        "nameless signal": [signal_external(TARGET, "")],
    },
    "BAD_REQUEST_CANCEL_EXTERNAL_WORKFLOW_EXECUTION_ATTRIBUTES": {
        "cancel of nobody": [cancel_external(NAMELESS)]
    },
    "BAD_MODIFY_WORKFLOW_PROPERTIES_ATTRIBUTES": {"no memo": [command("ModifyWorkflowProperties")]},
}


@pytest.mark.parametrize(
    ("expected", "commands"),
    [
        pytest.param(expected, commands, id=case)
        for expected, cases in BAD.items()
        for case, commands in cases.items()
    ],
)
async def test_bad_command_fails_the_task(wire, expected, commands):
    run = await wire.start()

    with refused("INVALID_ARGUMENT"):
        await wire.step(timer(timer_id="fine"), *commands)

    failed = await run.wait("WorkflowTaskFailed")
    assert cause(failed) == expected
    assert failed.failure.message
    await wire.step(timer(timer_id="fine"))
    assert await run.names() == [*OPENING[:3], "WorkflowTaskFailed", *TASK, "TimerStarted"]


async def test_id_of_an_activity_from_an_earlier_task_is_taken(wire):
    run = await wire.begin(activity(wire))
    await run.signal()

    with refused("INVALID_ARGUMENT"):
        await wire.step(activity(wire))

    assert cause(await run.wait("WorkflowTaskFailed")) == "SCHEDULE_ACTIVITY_DUPLICATE_ID"


async def test_failed_task_undoes_its_cancellations_and_sends_nothing(wire):
    target = await wire.other_queue().start()
    run = await wire.begin(timer(), activity(wire))
    await run.signal()

    with refused("INVALID_ARGUMENT"):
        await wire.step(
            cancel_timer(), cancel_activity(6), signal_external(target, "bad"), marker("")
        )
    await wire.step(cancel_timer(), signal_external(target, "good"))

    assert (await wire.poll_activity()).activity_id == "a"
    assert (await target.wait("WorkflowExecutionSignaled")).signal_name == "good"


@pytest.mark.parametrize(
    "commands",
    [[complete(), timer()], [complete(), fail()], [Command()], [Command(command_type=999)]],
    ids=["after closing", "closing twice", "empty", "unknown"],
)
async def test_senseless_commands_leave_the_run_open(wire, commands):
    run = await wire.start()

    with refused("INVALID_ARGUMENT"):
        await wire.step(*commands)

    assert await run.status() == "RUNNING"
    assert await run.all("WorkflowTaskCompleted") == []
