"""Durable orders inside a web application, with no other process to run.

    pip install fastapi uvicorn
    uvicorn app:app --workers 4 --app-dir examples/orders
    curl -X PUT localhost:8000/orders/17 --json '{"item": "lamp", "price": "49.90"}'
    curl localhost:8000/orders/17
    perdure token create me --role operator --db orders.db  # to sign in at localhost:8000/ops

Each of the four processes is a client and a worker on the one SQLite file. Kill them all in the
middle of an order and start again: it goes on from its last recorded step.
"""

import asyncio
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from decimal import Decimal

from fastapi import FastAPI, HTTPException, Request
from pydantic import BaseModel

import perdure
from perdure.server import Console

DATABASE = os.environ.get("ORDERS_DB", "orders.db")
LEDGER = os.environ.get("ORDERS_LEDGER", "ledger.txt")


class Order(BaseModel):
    item: str
    price: Decimal


async def call_supplier(action: str) -> None:
    """Stands for another company's API. A real one would take the key and ignore a repeat."""
    with open(LEDGER, "a") as ledger:
        print(perdure.activity_info().idempotency_key, action, file=ledger)
    await asyncio.sleep(0.2)


@perdure.activity
async def reserve(order: Order) -> None:
    await call_supplier("reserve")


@perdure.activity
async def release(order: Order) -> None:
    await call_supplier("release")


@perdure.activity
async def charge(order: Order) -> None:
    if order.price > 1000:
        raise perdure.ApplicationError("the card was declined", retryable=False)
    await call_supplier("charge")


@perdure.activity
async def ship(order: Order) -> str:
    await call_supplier("ship")
    return f"{order.item} is on its way"


@perdure.workflow
async def fulfil(order: Order) -> str:
    await reserve(order)
    try:
        await charge(order)
    except perdure.ActivityFailed as error:
        await release(order)
        return error.message
    return await ship(order)


@asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[dict[str, perdure.Client]]:
    async with (
        perdure.connect(DATABASE) as client,
        perdure.Worker(client, "orders", [fulfil, reserve, release, charge, ship]),
    ):
        yield {"client": client}


app = FastAPI(lifespan=lifespan)
app.mount("/ops", Console())


@app.put("/orders/{number}", status_code=202)
async def place(number: int, order: Order, request: Request) -> None:
    """Sending the same order again changes nothing."""
    client: perdure.Client = request.state.client
    await client.start(fulfil, order, id=f"order-{number}", queue="orders", if_finished="attach")


@app.get("/orders/{number}")
async def show(number: int, request: Request) -> dict[str, str | None]:
    client: perdure.Client = request.state.client
    run = client.handle(f"order-{number}", fulfil)
    try:
        status = (await run.describe()).status
    except perdure.NotFound:
        raise HTTPException(404, "no such order") from None
    return {"status": status, "outcome": await run.result() if status == "completed" else None}
