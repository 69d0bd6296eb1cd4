"""Three articles wait for their editor while the worker and the server are killed."""

import asyncio
import signal
import sys
import time
from datetime import timedelta

from approval import QUEUE, Approval, Submission
from newsroom import read_ledger
from rich.table import Table
from stage import Stage, console
from temporalio.client import Client, WorkflowFailureError, WorkflowHandle
from temporalio.exceptions import CancelledError

THREE_DAYS_S = timedelta(days=3).total_seconds()
SHORT_DEADLINE_S = 5

# For each article: how it must end, and the steps that lead there.
EXPECTED = {
    "Harbour bridge": ("published", ["reserve_slot", "publish"]),
    "Budget leak": ("cancelled", ["reserve_slot", "release_slot"]),
    "Storm warning": ("expired", ["reserve_slot", "release_slot"]),
}


async def play(stage: Stage) -> bool:
    stage.scene("1. Three articles each reserve a slot, and wait for the editor")
    await stage.start_server()
    await stage.start_worker("worker 1")
    client = await Client.connect(stage.address)
    bridge = await submit(stage, client, Submission("Harbour bridge", THREE_DAYS_S))
    leak = await submit(stage, client, Submission("Budget leak", THREE_DAYS_S))
    storm = await submit(stage, client, Submission("Storm warning", SHORT_DEADLINE_S))
    storm_is_due = time.monotonic() + SHORT_DEADLINE_S

    stage.scene("2. Everything goes wrong")
    await stage.kill("worker 1")
    await bridge.signal(Approval.decide, True)
    await stage.say("editor", "approves Harbour bridge, with no worker there to hear it")
    await stage.kill("server")
    await stage.say("", "Nothing is running. All that is left is one SQLite file.")
    await asyncio.sleep(storm_is_due - time.monotonic())
    await stage.say("", "The deadline of Storm warning has passed in the dark.")

    stage.scene("3. New processes carry on where the old ones stopped")
    await stage.start_server()
    await stage.start_worker("worker 2")
    await stage.watch_steps(2)
    await leak.cancel()
    await stage.say("editor", "withdraws Budget leak, so its reservation must be undone")
    await stage.watch_steps(1)

    stage.scene("4. The evidence")
    return await audit(stage, [bridge, leak, storm])


async def submit(stage: Stage, client: Client, submission: Submission) -> WorkflowHandle:
    """Start a workflow, and follow it until it has its slot and is waiting."""
    run = await client.start_workflow(
        Approval.run, submission, id=submission.article, task_queue=QUEUE
    )
    deadline = "3 days" if submission.deadline_s == THREE_DAYS_S else f"{submission.deadline_s} s"
    await stage.say("author", f"submits {submission.article}, to be decided within {deadline}")
    await stage.watch_steps(1)
    async for _ in stage.waiting_for("the deadline's timer"):
        history = await run.fetch_history()
        if any(event.HasField("timer_started_event_attributes") for event in history.events):
            break
    return run


async def audit(stage: Stage, runs: list[WorkflowHandle]) -> bool:
    """Compare what the workers really did with what the server recorded, and with the plan."""
    outcomes = [await outcome(run) for run in runs]
    ledger = read_ledger(stage.ledger)
    table = Table("article", "outcome", "executed", "by", "in the history", "", box=None)
    all_right = True
    for run, ending in zip(runs, outcomes, strict=True):
        executed = [entry for entry in ledger if entry.article == run.id]
        recorded = await completed_steps(run)
        steps = [entry.step for entry in executed]
        right = (ending, steps) == EXPECTED[run.id] and recorded == steps
        all_right &= right
        table.add_row(
            run.id,
            ending,
            "\n".join(steps),
            "\n".join(entry.worker for entry in executed),
            "\n".join(recorded),
            "[green]ok" if right else "[bold red]WRONG",
        )
    console.print(table)
    if all_right:
        console.print(f"\n{len(ledger)} steps ran: none lost, none repeated.", style="bold green")
    return all_right


async def outcome(run: WorkflowHandle) -> str:
    try:
        return await run.result()
    except WorkflowFailureError as failure:
        return "cancelled" if isinstance(failure.cause, CancelledError) else repr(failure.cause)


async def completed_steps(run: WorkflowHandle) -> list[str]:
    events = {event.event_id: event for event in (await run.fetch_history()).events}
    scheduled = [
        events[event.activity_task_completed_event_attributes.scheduled_event_id]
        for event in events.values()
        if event.HasField("activity_task_completed_event_attributes")
    ]
    return [
        event.activity_task_scheduled_event_attributes.activity_type.name for event in scheduled
    ]


def main() -> int:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # Clear up then too.
    try:
        with Stage() as stage:
            all_right = asyncio.run(play(stage))
            console.print("The workflow is in examples/approval/approval.py.\n", style="dim")
            stage.offer_console()
    except KeyboardInterrupt:
        return 130
    return 0 if all_right else 1


if __name__ == "__main__":
    sys.exit(main())
