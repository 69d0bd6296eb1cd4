"""A feed of the payments that another program appends to payments.jsonl, one to a line.

echo '{"account": "bob", "cents": -70}' >> payments.jsonl
python examples/ledger_feed.py
"""

import asyncio
import json
from pathlib import Path

import perdure
from perdure import feeds

ledger = feeds.Feed("ledger", parse=lambda event: json.loads(event.data))
BALANCES = feeds.Table("balances", int, sign=lambda cents: "debt" if cents < 0 else "credit")


@ledger.source
def lines_after(number: int) -> list[feeds.Event]:
    *lines, _unfinished = Path("payments.jsonl").read_bytes().split(b"\n")
    return [feeds.Event(n, line) for n, line in enumerate(lines[number:], start=number + 1)]


@ledger.projector(BALANCES, version=1)
def accounts(payment: dict, balances: feeds.Draft[int]) -> None:
    balances[payment["account"]] = balances.get(payment["account"], 0) + payment["cents"]


@ledger.reaction
def audit_large_payments(payment: dict) -> feeds.Action | None:
    return feeds.start("audit", payment, queue="audits") if payment["cents"] > 100_000 else None


async def main() -> None:
    async with perdure.connect("perdure.db") as client:
        await ledger.once(client)
        view = await accounts.view(client)
        for account, cents in (await view.find(BALANCES, sign="debt")).items():
            print(f"{account} owes {-cents} cents as of line {view.freshness.event_id}")


if __name__ == "__main__":
    asyncio.run(main())
