import asyncio

import perdure


@perdure.activity
async def charge(order: str) -> str:  # Does the real work, and is retried if it fails.
    return f"receipt for {order}"


@perdure.workflow
async def checkout(order: str) -> str:  # Survives crashes and restarts, at any line.
    await asyncio.sleep(1)  # A month would be just as safe.
    return await charge(order)


async def main() -> None:
    async with (
        perdure.connect("shop.db") as client,  # Or postgresql://..., or grpc://host:7233.
        perdure.Worker(client, "shop", [checkout, charge]),
    ):
        run = await client.start(checkout, "order-17", queue="shop")
        print(await run.result())


if __name__ == "__main__":
    asyncio.run(main())
