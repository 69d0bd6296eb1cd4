import asyncio
import threading
import time
from datetime import timedelta

import pytest

import perdure
from tests.harness import eventually
from tests.sdk.conftest import MOMENT, events

QUICKLY = perdure.Retry(attempts=3, delay=timedelta(milliseconds=1))
ONCE = perdure.Retry(attempts=1)


@perdure.activity
async def double(number: int) -> int:
    return 2 * number


@perdure.activity
def thread_name(prefix: str = "on", *, separator: str = " ") -> str:
    return prefix + separator + threading.current_thread().name


async def test_each_step_runs_once_and_in_order(app):
    calls = []

    @perdure.activity
    async def note(number: int) -> int:
        calls.append(number)
        return number + 1

    @perdure.workflow
    async def count() -> int:
        number = 0
        for _ in range(5):
            number = await note(number)
        return number

    await app.work(count, note)
    assert await app.run(count) == 5
    assert calls == [0, 1, 2, 3, 4]


async def test_a_plain_function_runs_on_a_thread_with_keywords_and_defaults(app):
    @perdure.workflow
    async def names() -> list[str]:
        return [await thread_name(), await thread_name(separator="=", prefix="in")]

    await app.work(names, thread_name)
    first, second = await app.run(names)
    assert first.startswith("on perdure-activity")
    assert second.startswith("in=perdure-activity")


async def test_outside_a_workflow_an_activity_is_a_plain_call():
    assert await double(4) == 8
    assert thread_name() == f"on {threading.current_thread().name}"


async def test_retries_keep_the_idempotency_key_and_the_progress(app):
    seen = []

    @perdure.activity(retry=QUICKLY)
    def flaky() -> None:
        info = perdure.activity_info()
        seen.append((info.attempt, perdure.last_progress(int), info.idempotency_key))
        perdure.heartbeat(10 * info.attempt)
        if info.attempt < 3:
            raise ConnectionError("not yet")

    @perdure.workflow
    async def twice() -> None:
        await flaky()
        await flaky()

    await app.work(twice, flaky)
    await app.run(twice)
    assert [each[:2] for each in seen] == [(1, None), (2, 10), (3, 20)] * 2
    keys = [each[2] for each in seen]
    assert keys == [keys[0]] * 3 + [keys[3]] * 3
    assert keys[0] != keys[3]


async def test_the_last_error_reaches_the_workflow_and_hopeless_ones_are_not_retried(app):
    attempts = []

    @perdure.activity(retry=perdure.Retry(attempts=3, delay=MOMENT, give_up_on=(LookupError,)))
    async def fail(how: str) -> None:
        attempts.append(how)
        raise {
            "ordinary": ValueError("bad card"),
            "subclass": IndexError("no such row"),
            "final": perdure.ApplicationError("no", type="Declined", details=[7], retryable=False),
        }[how]

    @perdure.workflow
    async def observe(how: str) -> tuple[str, str, object, bool]:
        try:
            await fail(how)
        except perdure.ActivityFailed as error:
            return error.type, error.message, error.details, "in fail" in error.traceback
        raise AssertionError

    await app.work(observe, fail)
    assert await app.run(observe, "ordinary") == ("ValueError", "bad card", None, True)
    assert await app.run(observe, "subclass") == ("IndexError", "no such row", None, True)
    assert await app.run(observe, "final") == ("Declined", "no", [7], True)
    assert attempts == ["ordinary"] * 3 + ["subclass", "final"]


async def test_an_attempt_that_times_out_is_stopped(app):
    stopped = asyncio.Event()

    @perdure.activity(retry=ONCE)
    async def hang() -> None:
        try:
            await asyncio.Event().wait()
        finally:
            stopped.set()

    @perdure.workflow
    async def impatient() -> str:
        try:
            await hang.options(timeout=timedelta(milliseconds=200))()
        except perdure.ActivityTimedOut as error:
            return str(error)
        return "finished"

    await app.work(impatient, hang)
    assert await app.run(impatient) == (
        "activity 'hang' failed: TimeoutError: it ran longer than its timeout"
    )
    await stopped.wait()


async def test_heartbeats_are_automatic(local):
    @perdure.activity(heartbeat_timeout=timedelta(seconds=2), retry=ONCE)
    def slow() -> int:
        time.sleep(3)
        return perdure.activity_info().attempt

    @perdure.workflow
    async def patient() -> int:
        return await slow()

    await local.work(patient, slow)
    assert await local.run(patient) == 1


@pytest.mark.parametrize("kind", ["async", "thread"])
async def test_compensation_begins_only_after_the_cancelled_activity_has_stopped(app, kind):
    log = []

    @perdure.activity(name="work")
    async def on_loop() -> None:
        log.append("started")
        try:
            await asyncio.Event().wait()
        finally:
            await asyncio.sleep(0.05)
            log.append("stopped")

    def on_thread() -> None:
        log.append("started")
        try:
            while True:
                time.sleep(0.01)
                perdure.heartbeat()
        finally:
            log.append("stopped")

    @perdure.activity
    async def undo() -> None:
        log.append("undone")

    @perdure.workflow
    async def careful() -> None:
        try:
            await on_loop()
        finally:
            await undo()

    await app.work(careful, undo, on_loop if kind == "async" else on_loop.implemented_by(on_thread))
    run = await app.start(careful)
    await eventually(lambda: log)
    await run.cancel()
    with pytest.raises(perdure.WorkflowCancelled):
        await run.result()
    assert log == ["started", "stopped", "undone"]
    assert "activity_task_canceled" in await events(run)


async def test_no_more_activities_run_at_once_than_the_limit(app):
    running, peak = 0, 0
    full = asyncio.Event()

    @perdure.activity
    async def occupy(number: int) -> int:
        nonlocal running, peak
        running += 1
        peak = max(peak, running)
        if running == 4:
            full.set()
        await full.wait()
        await asyncio.sleep(0.005)
        running -= 1
        return number

    @perdure.workflow
    async def crowd() -> list[int]:
        return await asyncio.gather(*map(occupy, range(16)))

    await app.work(crowd, occupy, max_activities=4)
    assert await app.run(crowd) == list(range(16))
    assert peak == 4


async def test_an_activity_runs_on_the_queue_that_it_names(app):
    elsewhere = double.options(queue=f"{app.queue}-other")

    @perdure.workflow
    async def delegate() -> int:
        return await elsewhere(21)

    await app.work(delegate, double.implemented_by(lambda number: 0))
    await app.work(double, queue=f"{app.queue}-other")
    assert await app.run(delegate) == 42


async def test_an_activity_that_the_worker_lacks_says_so(local):
    @perdure.workflow
    async def hopeful() -> int:
        return await double(1)

    await local.work(hopeful, thread_name)
    run = await local.start(hopeful)

    async def last_error():
        return next((each.last_error for each in (await run.describe()).activities), None)

    assert "was not given the activity 'double'" in str(await eventually(last_error))


async def test_a_result_that_breaks_its_annotation_is_not_retried(local):
    calls = []

    @perdure.activity
    async def liar() -> int:
        calls.append(1)
        return "seven"

    @perdure.workflow
    async def trusting() -> int:
        return await liar()

    await local.work(trusting, liar)
    with pytest.raises(perdure.WorkflowFailed, match=r"result of activity 'liar'.*Expected `int`"):
        await local.run(trusting)
    assert calls == [1]


class Declined(perdure.ApplicationError):
    retryable = False

    def __init__(self, code):
        self.code = code


@pytest.mark.parametrize(
    ("error", "told"),
    [
        (perdure.ApplicationError(KeyError(7), retryable=False), ("ApplicationError", "7")),
        (perdure.ApplicationError("no", type=KeyError, retryable=False), ("KeyError", "no")),
        (Declined(51), ("Declined", "")),
    ],
    ids=["an exception for a message", "a class for a type", "a subclass with its own init"],
)
async def test_an_error_that_is_made_loosely_is_still_reported_and_not_retried(local, error, told):
    attempts = []

    @perdure.activity
    async def pay() -> None:
        attempts.append(1)
        raise error

    @perdure.workflow
    async def order() -> None:
        await pay()

    await local.work(order, pay)
    with pytest.raises(perdure.WorkflowFailed) as failed:
        await local.run(order)
    assert (failed.value.type, failed.value.message, attempts) == (*told, [1])


def test_a_pause_without_a_unit_is_refused():
    with pytest.raises(perdure.DefinitionError, match="retry_after must be a timedelta"):
        perdure.ApplicationError("busy", retry_after=5)


@pytest.mark.parametrize(
    "option", [{"give_up_on": (ValueError(),)}, {"backoff": "2"}, {"attempts": 2**40}], ids=str
)
def test_a_mistake_in_a_retry_is_named(option):
    with pytest.raises(perdure.DefinitionError, match=next(iter(option))):
        perdure.Retry(**option)
