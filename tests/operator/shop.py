"""Workflows for operators to look at."""

import asyncio

import perdure


@perdure.activity
async def pack(parcel: int) -> int:
    return parcel


@perdure.workflow
async def basket(customer: dict[str, str]) -> dict[str, int]:
    items: dict[str, int] = {}

    def add(item: str, count: int = 1) -> int:
        """Put something in the basket."""
        if item == "unicorn":
            raise LookupError("none left")
        items[item] = items.get(item, 0) + count
        return items[item]

    def check(item: str, count: int = 1) -> None:
        if count < 1:
            raise ValueError("at least one")

    perdure.on_update("add/item", add, validator=check)
    perdure.on_query("items", lambda: items)
    await perdure.wait_for_signal("checkout", bool)
    return items


@perdure.workflow
async def rounds(left: int) -> None:
    if left:
        await perdure.continue_as_new(rounds, left - 1)


@perdure.workflow
async def order(parcels: int) -> None:
    await asyncio.gather(*map(pack, range(parcels)))
    await asyncio.sleep(0.001)
    await rounds(0)


SHOP = [pack, basket, rounds, order]
