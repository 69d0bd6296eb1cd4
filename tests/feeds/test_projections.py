import json
import random

from tests.feeds.conftest import ACCOUNTS, Bank, apply, payment


async def test_a_projection_is_what_a_plain_loop_over_the_events_gives(site):
    """Batches run on guesses, so this has reads that depend on reads, look-ups and deletes."""

    def project(paid, accounts, find=lambda accounts, town: accounts.find(town=town)):
        apply(paid, accounts)
        if town := paid.get("tax"):
            for name, account in find(accounts, town).items():
                apply({"account": f"n{account.cents % 40}", "cents": len(name)}, accounts)

    def find_plainly(accounts, town):
        return {name: Copy(**vars(a)) for name, a in sorted(accounts.items()) if a.town == town}

    from tests.feeds.conftest import Account as Copy

    rng = random.Random(8)
    towns = ["Brno", "Aš", "Aš 2", "a\0b"]
    extras = [{}, {"close": True}, *({key: t} for key in ("town", "town", "tax") for t in towns)]
    events = [
        payment(id, f"n{rng.randrange(40)}", rng.randrange(100), **rng.choice(extras))
        for id in range(1, 400)
    ]
    expected = {}
    for event in events:
        project(json.loads(event.data), expected, find_plainly)

    feed = Bank(events, page=57).feed(project)
    await feed.once(site.client)

    for _ in "first pass", "replay":
        view = await feed.projectors["balances"].view(site.client)
        assert {name: account async for name, account in view.items(ACCOUNTS)} == expected
        for town in towns:
            assert await view.find(ACCOUNTS, town=town) == find_plainly(expected, town)
        await feed.replay(site.client)
