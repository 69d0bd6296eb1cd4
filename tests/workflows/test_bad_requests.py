"""Malformed requests, and requests for what is not built, are refused and change nothing."""

from datetime import timedelta

import pytest

from tests.workflows.commands import activity, cancel_timer, command, complete, timer
from tests.workflows.wire import NEVER, OPENING, SOON, Wire, new_id, refused

NEGATIVE = timedelta(seconds=-1)
perdure_only = pytest.mark.perdure_only

BAD_STARTS = {
    "no type": {"workflow_type": None},
    "no queue": {"task_queue": None},
    "empty queue": {"task_queue": {"name": ""}},
    "negative execution timeout": {"workflow_execution_timeout": NEGATIVE},
    "negative run timeout": {"workflow_run_timeout": NEGATIVE},
    "negative task timeout": {"workflow_task_timeout": NEGATIVE},
    "negative delay": {"workflow_start_delay": NEGATIVE},
    "delay and cron": {"workflow_start_delay": NEVER, "cron_schedule": "* * * * *"},
    "cron in words": {"cron_schedule": "every day"},
    "cron out of range": {"cron_schedule": "61 * * * *"},
    "cron that never comes": {"cron_schedule": "0 0 30 2 *"},
    "cron in no zone": {"cron_schedule": "CRON_TZ=Mars/Olympus * * * * *"},
    "shrinking backoff": {"retry_policy": {"backoff_coefficient": 0.5}},
    "negative attempts": {"retry_policy": {"maximum_attempts": -1}},
    "negative interval": {"retry_policy": {"initial_interval": NEGATIVE}},
    "maximum below initial": {
        "retry_policy": {"initial_interval": NEVER, "maximum_interval": SOON}
    },
}
STRICTER_STARTS = {
    "NUL in type": {"workflow_type": {"name": "a\0b"}},
    "NUL in queue": {"task_queue": {"name": "a\0b"}},
    "cron without end": {"cron_schedule": "0," * 500 + "0 * * * *"},
    "unknown reuse policy": {"workflow_id_reuse_policy": 99},
    "unknown conflict policy": {"workflow_id_conflict_policy": 99},
    "backoff that is no number": {"retry_policy": {"backoff_coefficient": float("nan")}},
}


@pytest.mark.parametrize(
    "fields",
    [pytest.param(fields, id=case) for case, fields in BAD_STARTS.items()]
    + [
        pytest.param(fields, id=case, marks=perdure_only)
        for case, fields in STRICTER_STARTS.items()
    ],
)
async def test_bad_start_starts_nothing(wire, fields):
    run = wire.run(new_id())

    for start in (wire.start, wire.signal_with_start):
        with refused("INVALID_ARGUMENT"):
            await start(workflow_id=run.id, **fields)

    with refused("NOT_FOUND"):
        await run.describe()


async def test_bad_start_does_not_terminate_the_run_that_it_would_replace(wire):
    run = await wire.start()

    with refused("INVALID_ARGUMENT"):
        await wire.start(
            workflow_id=run.id,
            workflow_id_conflict_policy="WORKFLOW_ID_CONFLICT_POLICY_TERMINATE_EXISTING",
            cron_schedule="every day",
        )

    assert await run.status() == "RUNNING"


@pytest.mark.parametrize("workflow_id", ["", pytest.param("a\0b", marks=perdure_only)])
async def test_bad_workflow_id(wire, workflow_id):
    run = wire.run(workflow_id)

    for call in [run.signal, run.cancel, run.terminate, run.describe, run.events, run.query]:
        with refused("INVALID_ARGUMENT"):
            await call()
    with refused("INVALID_ARGUMENT"):
        await wire.start(workflow_id=workflow_id)


@pytest.mark.parametrize("run_id", ["not a run ID", "a\0b"])
async def test_bad_run_id(wire, run_id):
    run = wire.run((await wire.start()).id, run_id)

    for call in [run.signal, run.cancel, run.terminate, run.describe, run.events, run.query]:
        with refused("INVALID_ARGUMENT"):
            await call()


async def test_missing_names(wire):
    run = await wire.begin()

    for call in [
        lambda: run.signal(""),
        lambda: run.query(""),
        lambda: wire.signal_with_start("", workflow_id=run.id),
        lambda: wire.poll(task_queue=None),
        lambda: wire.call("PollActivityTaskQueue"),
        lambda: wire.call("RespondActivityTaskCompletedById", **run.execution),
    ]:
        with refused("INVALID_ARGUMENT"):
            await call()

    assert await run.names() == OPENING


@pytest.mark.parametrize("token", [b"", b"\xff\x00not a token", b"[]"])
async def test_bad_task_token(wire, token):
    for method in [
        "RespondWorkflowTaskCompleted",
        "RespondWorkflowTaskFailed",
        "RespondActivityTaskCompleted",
        "RespondActivityTaskFailed",
        "RespondActivityTaskCanceled",
        "RecordActivityTaskHeartbeat",
        "RespondQueryTaskCompleted",
    ]:
        with refused("INVALID_ARGUMENT"):
            await wire.call(method, task_token=token)


async def test_bad_page_token(wire):
    run = await wire.start()

    with refused("INVALID_ARGUMENT"):
        await run.page(next_page_token=b"\xff\x00not a token")


@perdure_only
async def test_token_of_one_kind_of_task_does_not_answer_the_other(wire):
    run = await wire.begin(activity(wire))
    await run.signal()
    workflow_task, activity_task = await wire.poll(), await wire.poll_activity()

    with refused("NOT_FOUND"):
        await wire.complete_activity(workflow_task)
    with refused("NOT_FOUND"):
        await wire.respond(activity_task, complete())

    assert (await run.names())[-1] == "WorkflowTaskStarted"


async def test_awkward_text_is_kept_as_it_came(wire):
    text = '\'; DROP TABLE runs; -- "%s" $1 ? \\ {x} žluťoučký 🦀\n'
    elsewhere = Wire(wire.client, wire.queue + text.strip())

    run = await elsewhere.start(workflow_id=new_id() + text, workflow_type={"name": text})
    await run.signal(text)
    await elsewhere.step(timer(timer_id=text), activity(elsewhere, text), cancel_timer(text))
    task = await elsewhere.poll_activity(identity=text + "\0")
    await run.terminate(reason=text + "\0")

    assert (task.workflow_execution.workflow_id, task.activity_id) == (run.id, text)
    assert (await run.info()).type.name == text
    assert (await run.wait("WorkflowExecutionTerminated")).reason == text + "\0"


async def test_ids_that_differ_in_case_are_different(wire):
    run = await wire.start(workflow_id=f"order-{new_id()}")

    with refused("NOT_FOUND"):
        await wire.run(run.id.upper()).describe()


@perdure_only
@pytest.mark.parametrize("method", ["RespondNexusTaskCompleted", "TriggerWorkflowRule"])
async def test_unbuilt_method_is_refused_by_name(wire, method):
    with refused("UNIMPLEMENTED", method):
        await wire.call(method)


@perdure_only
@pytest.mark.parametrize(
    ("option", "value"),
    [
        ("completion_callbacks", [{"internal": {"data": b"x"}}]),
        ("time_skipping_config", {"enabled": True}),
    ],
)
async def test_unbuilt_option_is_refused_by_name(wire, option, value):
    run = wire.run(new_id())

    with refused("UNIMPLEMENTED", option):
        await wire.start(workflow_id=run.id, **{option: value})

    with refused("NOT_FOUND"):
        await run.describe()


@perdure_only
async def test_unbuilt_command_fails_the_task_by_name(wire):
    run = await wire.start()

    with refused("INVALID_ARGUMENT", "(?i)nexus"):
        await wire.step(command("ScheduleNexusOperation", endpoint="e", service="s", operation="o"))

    assert "nexus" in (await run.wait("WorkflowTaskFailed")).failure.message.lower()
