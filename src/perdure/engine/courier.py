"""Carrying letters between workflows: at least once, and in order for each sender and target."""

from functools import partial

from perdure.api.errors import ServiceError
from perdure.core import deliveries
from perdure.core.letters import Mail
from perdure.core.records import (
    TO_SCHEDULE,
    AdoptChild,
    AnyLetter,
    Namespace,
    Receipt,
    ScheduledRunClosed,
)
from perdure.core.workflow import WAIT, Wait
from perdure.engine import histories
from perdure.engine.background import Background
from perdure.engine.scheduler import Scheduler
from perdure.engine.writer import Writer
from perdure.store.database import Database

PATIENCE_S = 30


class Courier:
    def __init__(
        self, database: Database, writer: Writer, scheduler: Scheduler, background: Background
    ) -> None:
        self._database = database
        self._writer = writer
        self._scheduler = scheduler
        self._background = background
        # For each route being served, the letters to take on its next trip.
        self._routes: dict[tuple[int, str, str], list[AnyLetter]] = {}

    @property
    def is_settled(self) -> bool:
        return not self._routes

    def send(self, namespace: Namespace, sender: str, mail: Mail) -> None:
        for target, letters in mail.items():
            route = (namespace.id, sender, target)
            if route not in self._routes:
                self._background.spawn(self._serve(namespace, sender, target))
            self._routes[route] = letters

    async def _serve(self, namespace: Namespace, sender: str, target: str) -> None:
        route = (namespace.id, sender, target)
        try:
            while mail := self._routes[route]:
                self._routes[route] = []
                receipts = await self._deliver(namespace, sender, target, mail)
                if receipts is WAIT:
                    return
                for index, letter in enumerate(mail):
                    if type(letter) is AdoptChild and receipts[index].refused:
                        receipts[index] = await self._with_ending(letter, receipts[index])
                acknowledge = partial(deliveries.acknowledge, mail=mail, receipts=receipts)
                await self._writer.run(namespace, sender, acknowledge)
                # A workflow that did not exist kept no receipt, and might now take what it refused.
                if later := self._routes[route]:
                    self._routes[route] = deliveries.other_than(later, mail)
        except ServiceError:
            pass  # The letters are still in the outbox, and their deadline sends them again.
        finally:
            del self._routes[route]

    async def _deliver(
        self, namespace: Namespace, sender: str, target: str, mail: list[AnyLetter]
    ) -> list[Receipt] | Wait:
        if target != TO_SCHEDULE:
            receive = partial(deliveries.receive, sender=sender, mail=mail)
            return await self._writer.watch(
                namespace,
                target,
                receive,
                PATIENCE_S,
                receipts=lambda _: deliveries.receipt_keys(mail),
            )
        for letter in mail:
            assert isinstance(letter, ScheduledRunClosed)
            await self._scheduler.hear(namespace, sender, letter)
        return [deliveries.DONE] * len(mail)

    async def _with_ending(self, letter: AdoptChild, receipt: Receipt) -> Receipt:
        """How a child that has already closed ended, which only its history can tell."""
        still_holds_its_id = receipt.first_run_id == letter.first_run_id
        run_id = receipt.run_id if still_holds_its_id else letter.first_run_id
        run_id, event = await histories.end_of_chain(self._database, run_id)
        return Receipt(run_id, refused=True, outcome=event)
