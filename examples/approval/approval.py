"""The workflow: hold a publication slot for an article until its editor decides.

This is ordinary code for Temporal's Python SDK. Nothing in it knows about Perdure or about crashes.
"""

import asyncio
from dataclasses import dataclass
from datetime import timedelta

from temporalio import workflow

with workflow.unsafe.imports_passed_through():
    from newsroom import Newsroom

QUEUE = "articles"


@dataclass
class Submission:
    article: str
    deadline_s: float


@workflow.defn
class Approval:
    def __init__(self) -> None:
        self.decision: str | None = None

    @workflow.signal
    def decide(self, approved: bool) -> None:
        self.decision = self.decision or ("approved" if approved else "rejected")

    @workflow.run
    async def run(self, submission: Submission) -> str:
        article = submission.article
        reservation = step(Newsroom.reserve_slot, article)
        try:
            # Shielded: a reservation under way is left to finish, so that it can be undone.
            slot = await asyncio.shield(reservation)
            await workflow.wait_condition(
                lambda: bool(self.decision), timeout=submission.deadline_s
            )
        except TimeoutError:
            self.decision = "expired"
        except asyncio.CancelledError:
            await step(Newsroom.release_slot, article, await reservation)
            raise

        if self.decision == "approved":
            await step(Newsroom.publish, article, slot)
            return "published"
        await step(Newsroom.release_slot, article, slot)
        return self.decision


def step(method, *arguments) -> workflow.ActivityHandle:
    """Start an activity. It is retried until it succeeds, and its result is kept for good."""
    return workflow.start_activity_method(
        method, args=arguments, start_to_close_timeout=timedelta(seconds=30)
    )
