"""The workload: an order that uses every kind of step, and the customer who sends it messages."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import timedelta
from random import Random

import perdure
from drills.ledger import Entry

RETRY = perdure.Retry(attempts=None, delay=timedelta(milliseconds=100), backoff=1.5)
TIMEOUT = timedelta(seconds=20)
# The step "by hand" is an activity on a queue with the order's ID, whose worker a drill plays.
HAND_RETRY = replace(RETRY, attempts=3)
HAND_TIMEOUT, HAND_HEARTBEAT = timedelta(seconds=10), timedelta(seconds=5)
# After one of these, the caller cannot know whether its call took effect.
UNANSWERED = (perdure.Unavailable, perdure.DeadlineExceeded, perdure.ResourceExhausted)


@dataclass
class Order:
    # Each is "activity", "flaky", "fan", "timer", "child", "continue" or "by hand".
    steps: list[str]
    # How long an activity works, and a timer waits.
    seconds: float
    # The tokens of the signals and updates that it has had, carried through continue-as-new.
    heard: list[str] = field(default_factory=list)
    closed: bool = False


STEPS = ["activity", "flaky", "fan", "timer", "child", "continue"]


@perdure.activity(retry=RETRY, timeout=TIMEOUT)
async def work(seconds: float, flaky: bool) -> int:
    """Its result is its attempt, so that history shows whose answer was taken."""
    return await toil(perdure.activity_info().attempt, seconds, flaky)


async def toil(attempt: int, seconds: float, flaky: bool) -> int:
    await asyncio.sleep(seconds)
    if flaky and attempt == 1:
        raise perdure.ApplicationError("the first attempt always fails")
    return attempt


@perdure.workflow
async def parcel(seconds: float) -> int:
    return await work(seconds, False)


@perdure.workflow
async def order(state: Order) -> list[str]:
    def note(token: str) -> None:
        state.heard.append(token)

    def amend(token: str) -> int:
        state.heard.append(token)
        return len(state.heard) - 1

    def close() -> None:
        state.closed = True

    perdure.on_signal("note", note)
    perdure.on_signal("close", close)
    perdure.on_update("amend", amend)
    perdure.on_query("heard", lambda: state.heard)
    for done, step in enumerate(state.steps, start=1):
        if step == "continue":
            perdure.continue_as_new(order, replace(state, steps=state.steps[done:]))
        elif step == "fan":
            await asyncio.gather(*(work(state.seconds * n / 2, False) for n in range(3)))
        elif step == "timer":
            await asyncio.sleep(state.seconds)
        elif step == "child":
            await parcel(state.seconds)
        elif step == "by hand":
            await work.options(
                queue=perdure.workflow_info().id,
                retry=HAND_RETRY,
                timeout=HAND_TIMEOUT,
                heartbeat_timeout=HAND_HEARTBEAT,
            )(0, False)
        else:
            await work(state.seconds, step == "flaky")
    await perdure.wait_until(lambda: state.closed)
    return state.heard


DEFINITIONS = [order, parcel, work]


async def place(
    client: perdure.Client,
    queue: str,
    entry: Entry,
    random: Random,
    seconds: float,
    state: Order | None = None,
) -> None:
    """See one order through, and write down in `entry` all that the engine acknowledges."""
    state = state or Order(random.choices(STEPS, k=random.randint(1, 4)), seconds)
    run = None
    while run is None:
        with suppress(*UNANSWERED):
            entry.starts += 1
            again = {"if_finished": "attach"} if entry.starts > 1 else {}
            run = await client.start("order", state, id=entry.id, queue=queue, **again)
    entry.run_id = run.run_id
    for number in range(random.randint(1, 4)):
        await asyncio.sleep(random.uniform(0, seconds))
        token = f"{entry.id}/{number}"
        # Queries and updates are refused while workflow tasks keep timing out.
        with suppress(*UNANSWERED, perdure.FailedPrecondition):
            match random.choice(["note", "note", "amend", "query"]):
                case "note":
                    entry.sent.append(token)
                    await run.signal("note", token)
                    entry.signals.append(token)
                case "amend":
                    entry.sent.append(token)
                    entry.updates[token] = await run.update("amend", token)
                case _:
                    known = [*entry.signals, *entry.updates]
                    entry.answers.append((known, await run.query("heard")))
    await collect(run, entry)


async def collect(run: perdure.Handle, entry: Entry) -> None:
    while True:
        with suppress(*UNANSWERED):
            with suppress(perdure.NotFound):  # An earlier try has closed it.
                await run.signal("close")
            entry.result = await run.result()
            return
