"""Carrying letters between workflows: at least once, and in order for each sender and target."""

from functools import partial

from perdure.api.errors import ServiceError
from perdure.core import deliveries
from perdure.core.letters import Mail
from perdure.core.records import AnyLetter, Namespace
from perdure.core.workflow import WAIT
from perdure.engine.background import Background
from perdure.engine.writer import Writer

PATIENCE_S = 30


class Courier:
    def __init__(self, writer: Writer, background: Background) -> None:
        self._writer = writer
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
                receive = partial(deliveries.receive, sender=sender, mail=mail)
                receipts = await self._writer.watch(namespace, target, receive, PATIENCE_S)
                if receipts is WAIT:
                    return
                acknowledge = partial(deliveries.acknowledge, mail=mail, receipts=receipts)
                await self._writer.run(namespace, sender, acknowledge)
        except ServiceError:
            pass  # The letters are still in the outbox, and their deadline sends them again.
        finally:
            del self._routes[route]
