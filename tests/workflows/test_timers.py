"""Durable timers."""

from datetime import timedelta

from tests.workflows.commands import cancel_timer, continue_as_new, timer
from tests.workflows.wire import NEVER, OPENING, SOON, TASK, attributes, encode, names


async def test_timer_fires_no_earlier_than_asked_and_wakes_the_run(wire):
    await wire.begin(timer(SOON))

    events = (await wire.poll()).history.events

    assert names(events) == [*OPENING, "TimerStarted", "TimerFired", *TASK[:2]]
    started, fired = events[4:6]
    assert (attributes(fired).timer_id, attributes(fired).started_event_id) == ("t", 5)
    assert fired.event_time.ToDatetime() - started.event_time.ToDatetime() >= SOON


async def test_timers_fire_in_order_of_their_deadlines(wire):
    run = await wire.begin(
        timer(NEVER, "never"), timer(3 * SOON, "c"), timer(SOON, "a"), timer(2 * SOON, "b")
    )

    fired = await run.wait_for_all("TimerFired", 3)

    assert [each.timer_id for each in fired] == ["a", "b", "c"]


async def test_cancelled_timer_never_fires(wire):
    run = await wire.begin(timer(SOON), cancel_timer(), timer(2 * SOON, "later"))

    assert (await run.wait("TimerFired")).timer_id == "later"
    cancelled = await run.wait("TimerCanceled")
    assert (cancelled.timer_id, cancelled.started_event_id) == ("t", 5)


async def test_timer_id_is_free_again_once_cancelled_or_fired(wire):
    run = await wire.begin(timer(NEVER), cancel_timer(), timer(SOON))
    await wire.step(timer(SOON))

    fired = await run.wait_for_all("TimerFired", 2)

    assert [each.started_event_id for each in fired] == [7, 12]


async def test_timer_may_outlast_a_century(wire):
    run = await wire.begin(timer(timedelta(days=365 * 150), "far"), timer(SOON, "near"))

    assert (await run.wait("TimerFired")).timer_id == "near"


async def test_timer_of_an_earlier_run_does_not_fire_in_the_next(wire):
    first = await wire.begin(timer(SOON), continue_as_new())
    await wire.step(timer(NEVER), timer(2 * SOON, "later"))

    second = await first.successor()

    assert (await second.wait("TimerFired")).timer_id == "later"
    assert (await first.names())[-1] == "WorkflowExecutionContinuedAsNew"


async def test_summary_of_a_command_is_kept_on_its_event(wire):
    command = timer()
    command.user_metadata.summary.CopyFrom(encode("Cooling off").payloads[0])

    run = await wire.begin(command)

    assert (await run.events())[-1].user_metadata == command.user_metadata


async def test_timer_of_no_length_fires_at_once(wire):
    run = await wire.begin(timer(timedelta(0)))

    assert (await run.wait("TimerFired")).timer_id == "t"
