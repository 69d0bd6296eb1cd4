"""A bank whose stream of payments can misbehave, and a feed that follows it."""

import json
from dataclasses import dataclass

from perdure import feeds


@dataclass
class Account:
    cents: int
    town: str | None = None


ACCOUNTS = feeds.Table("accounts", Account, town=lambda account: account.town)


def payment(id, account="ann", cents=1, **more):
    return feeds.Event(id, json.dumps({"account": account, "cents": cents, **more}).encode())


def apply(paid, accounts):
    account = accounts.get(paid["account"], Account(0))
    account.cents += paid["cents"]
    account.town = paid.get("town", account.town)
    accounts[paid["account"]] = account
    if paid.get("close"):
        del accounts[paid["account"]]


class Bank:
    """`script` holds what to do instead of answering: an exception, a reply or a coroutine."""

    def __init__(self, events=(), page=3):
        self.events = list(events)
        self.page = page
        self.script = []
        self.asked = []

    async def fetch(self, after):
        self.asked.append(after)
        if not self.script:
            return [event for event in self.events if event.id > after][: self.page]
        step = self.script.pop(0)
        if isinstance(step, Exception):
            raise step
        return await step() if callable(step) else step

    def feed(self, function=apply, version=1, table=ACCOUNTS, **options):
        feed = feeds.Feed("bank", parse=lambda event: json.loads(event.data), **options)
        feed.source(self.fetch)
        feed.projector(table, version=version, name="balances")(function)
        return feed


# Of 1 cent each, under IDs with gaps.
SEVEN = [payment(id) for id in (1, 2, 5, 6, 7, 30, 31)]
