"""A feed of payments, one JSON object to a line of a file that another program appends to.

python examples/ledger_feed.py payments.jsonl
"""

import asyncio
import sys
from dataclasses import dataclass
from pathlib import Path

import msgspec

import perdure
from perdure import feeds


@dataclass
class Payment:
    account: str
    cents: int


ledger = feeds.Feed("ledger", parse=lambda event: msgspec.json.decode(event.data, type=Payment))
balances = feeds.Table("balances", int, sign=lambda cents: "debt" if cents < 0 else None)


@ledger.source
def lines_after(number: int) -> list[feeds.Event]:
    *lines, _unfinished = Path(sys.argv[1]).read_bytes().split(b"\n")
    return [feeds.Event(n, line) for n, line in enumerate(lines[number:], start=number + 1)]


@ledger.projector(balances, version=1)
def accounts(payment: Payment, balances: feeds.Draft[int]) -> None:
    balances[payment.account] = balances.get(payment.account, 0) + payment.cents


@ledger.reaction
def check_large_payments(payment: Payment) -> feeds.Action | None:
    return feeds.start("audit", payment, queue="audits") if payment.cents > 100_000 else None


async def main() -> None:
    async with perdure.connect("perdure.db") as client:
        await ledger.once(client)
        view = await accounts.view(client)
        for account, cents in (await view.find(balances, sign="debt")).items():
            print(f"{account} owes {-cents} cents as of line {view.freshness.event_id}")


if __name__ == "__main__":
    asyncio.run(main())
