"""The commands with which a workflow answers its task, with the fields that most tests leave be."""

from temporalio.api.command.v1 import Command

from tests.workflows.wire import NEVER, encode, failure, snake_case


def command(kind, **fields):
    kind = snake_case(kind)
    return Command(
        command_type=f"COMMAND_TYPE_{kind.upper()}", **{f"{kind}_command_attributes": fields}
    )


def complete(*result):
    return command("CompleteWorkflowExecution", result=encode(*result))


def fail(message="failed", **application_info):
    return command("FailWorkflowExecution", failure=failure(message, **application_info))


def confirm_cancel(*details):
    return command("CancelWorkflowExecution", details=encode(*details))


def continue_as_new(**fields):
    return command("ContinueAsNewWorkflowExecution", **fields)


def timer(duration=NEVER, timer_id="t"):
    return command("StartTimer", timer_id=timer_id, start_to_fire_timeout=duration)


def cancel_timer(timer_id="t"):
    return command("CancelTimer", timer_id=timer_id)


def activity(wire, activity_id="a", **fields):
    usual = {
        "activity_type": {"name": "Charge"},
        "task_queue": {"name": wire.queue},
        "start_to_close_timeout": NEVER,
    }
    return command("ScheduleActivityTask", activity_id=activity_id, **usual | fields)


def cancel_activity(scheduled_event_id):
    return command("RequestCancelActivityTask", scheduled_event_id=scheduled_event_id)


def marker(marker_name="note", **fields):
    return command("RecordMarker", marker_name=marker_name, **fields)


def child(run, **fields):
    """Start the workflow that `run` names, on the queue of its wire."""
    usual = {
        "workflow_id": run.id,
        "workflow_type": {"name": "Shipment"},
        "task_queue": {"name": run.wire.queue},
    }
    return command("StartChildWorkflowExecution", **usual | fields)


def signal_external(run, signal_name="go", **fields):
    return command(
        "SignalExternalWorkflowExecution",
        execution=run.execution,
        signal_name=signal_name,
        **fields,
    )


def cancel_external(run, **fields):
    return command("RequestCancelExternalWorkflowExecution", **run.execution, **fields)
