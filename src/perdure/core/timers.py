"""Durable timers."""

from temporalio.api.command.v1 import Command

from perdure.api import enums
from perdure.api.errors import InvalidArgument
from perdure.core import workflow_tasks
from perdure.core.commands import Apply, BadCommand, Completion
from perdure.core.fields import check_name, check_span
from perdure.core.records import Timer
from perdure.core.time import put
from perdure.core.workflow import Workflow


def plan_start(completion: Completion, command: Command) -> Apply:
    attributes = command.start_timer_command_attributes
    timer_id = check_name("timer_id", attributes.timer_id)
    delay = check_span("start_to_fire_timeout", attributes.start_to_fire_timeout)
    if completion.will_exist(Timer, timer_id):
        raise BadCommand(
            enums.WORKFLOW_TASK_FAILED_CAUSE_START_TIMER_DUPLICATE_ID,
            f"a timer with the ID {timer_id!r} is already running",
        )
    completion.planned[Timer, timer_id] = True

    def apply() -> None:
        workflow = completion.workflow
        event = completion.record(enums.EVENT_TYPE_TIMER_STARTED, command)
        started = event.timer_started_event_attributes
        started.timer_id = timer_id
        started.workflow_task_completed_event_id = completion.event_id
        put(started.start_to_fire_timeout, delay)
        workflow.add(Timer(id=event.event_id, name=timer_id, due_at=workflow.now + delay))

    return apply


def plan_cancel(completion: Completion, command: Command) -> Apply:
    timer_id = check_name("timer_id", command.cancel_timer_command_attributes.timer_id)
    fired_id = 0
    if not completion.will_exist(Timer, timer_id):
        fired_id = completion.ended_unseen(Timer, timer_id)
        if not fired_id or (Timer, timer_id) in completion.planned:
            raise InvalidArgument(f"there is no timer with the ID {timer_id!r}")
    completion.planned[Timer, timer_id] = False

    def apply() -> None:
        if timer := completion.workflow.all(Timer).get(timer_id):
            completion.workflow.remove(timer)
            started_id = timer.id
        else:  # It fired during this task. The workflow has not seen that, and now never will.
            completion.unfired.add(timer_id)
            started_id = fired_id
        event = completion.record(enums.EVENT_TYPE_TIMER_CANCELED, command)
        canceled = event.timer_canceled_event_attributes
        canceled.timer_id = timer_id
        canceled.started_event_id = started_id
        canceled.workflow_task_completed_event_id = completion.event_id
        canceled.identity = completion.request.identity

    return apply


def fire(workflow: Workflow, timer: Timer) -> None:
    workflow.remove(timer)
    fired = workflow.arrive(enums.EVENT_TYPE_TIMER_FIRED).timer_fired_event_attributes
    fired.timer_id = timer.name
    fired.started_event_id = timer.id
    workflow_tasks.wake(workflow)
