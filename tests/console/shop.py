"""A small business with something to show on every page, and the addresses of those pages."""

import asyncio
import base64
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from datetime import timedelta
from urllib.parse import urlencode

import perdure
from perdure import feeds
from perdure.core.topology import Topology
from perdure.engine import Engine, Settings, credentials
from perdure.operator.desk import LocalOperator
from perdure.operator.routes import list_runs, set_breaker
from perdure.sdk.connection import Connection
from perdure.server import listen
from tests.harness import eventually

# One white pixel.
PICTURE = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR42mP4DwABAQEAHLCMmQAAAABJRU5ErkJggg=="
)


@dataclass
class Shop:
    """`mark` ends every name and value that a user chooses."""

    engine: Engine
    client: perdure.Client
    address: str
    mark: str
    item: str = ""

    @property
    def ask(self):
        return LocalOperator(self.engine, "default", in_process=True)

    def url(self, page="", /, **fields):
        return f"http://{self.address}/waterline/{page}" + f"?{urlencode(fields)}" * bool(fields)

    async def token(self, role, *namespaces):
        database = self.engine.node.database
        return (await credentials.create(database, f"the {role}", role, namespaces or None))[1]

    def pages(self):
        mark = self.mark
        return [
            self.url(),
            self.url("workflows"),
            self.url("workflows", view="stuck"),
            self.url("workflows", id=f"none{mark}", type=f"t{mark}", queue=f"q{mark}"),
            self.url("workflows", query=f"({mark}"),
            self.url("workflow", id=f"waiting{mark}"),
            self.url("workflow", id=f"retrying{mark}"),
            self.url("history", id=f"declined{mark}"),
            self.url("runs", id=f"declined{mark}"),
            self.url("workflow", id=f"unknown{mark}"),
            self.url("queues"),
            self.url("queue", name=f"orders{mark}"),
            self.url("workers"),
            self.url("schedules"),
            self.url("nodes"),
            self.url("feeds"),
            self.url("review", feed="ledger"),
            self.url("item", feed="ledger", item=self.item),
        ]


@asynccontextmanager
async def open_shop(database=":memory:", mark="", *, stocked=True, roles=None):
    settings = Settings(topology=Topology.of_server(roles)) if roles else Settings()
    engine = await Engine.open(database, settings)
    connection = Connection(engine, "default", embedded=True)
    connection.identity += mark
    async with perdure.Client(connection) as client, listen(engine, port=0) as address:
        shop = Shop(engine, client, address, mark)
        if not stocked:
            yield shop
            return
        async with perdure.Worker(client, f"orders{mark}", _code(mark), build_id=f"b7{mark}"):
            await _start_runs(shop)
            await _run_feed(shop)
            yield shop


def _code(mark):
    later = perdure.Retry(attempts=None, delay=timedelta(hours=1), max_delay=timedelta(hours=1))

    @perdure.activity(name=f"charge{mark}", retry=later)
    async def charge(card: str) -> str:
        if card.startswith(("declined", "retrying")):
            retryable = card.startswith("retrying")
            raise perdure.ApplicationError(f"no money{mark}", retryable=retryable)
        return f"receipt{mark}"

    @perdure.workflow(name=f"pack{mark}")
    async def pack() -> str:
        return f"parcel{mark}"

    @perdure.workflow(name=f"fulfil{mark}")
    async def fulfil(card: str) -> list[object]:
        heard: list[object] = []

        def note(text: str, copies: int = 1) -> None:
            heard.append([text, copies])

        def discount(percent: int) -> int:
            return 100 - percent

        perdure.on_signal(f"note{mark}", note)
        perdure.on_query("heard", lambda: heard)
        perdure.on_update("discount", discount)
        await charge(card)
        await pack()
        heard.append(await perdure.wait_for_signal("approve", bool, timeout=timedelta(days=3)))
        return heard

    return [charge, pack, fulfil]


async def _start_runs(shop):
    client, mark = shop.client, shop.mark
    kind, queue = f"fulfil{mark}", f"orders{mark}"
    await client.namespaces.register("staging")
    await client.register_attributes({"Customer": "keyword"})
    runs = {
        name: await client.start(
            kind,
            f"{name}{mark}",
            id=f"{name}{mark}",
            queue=f"ordres{mark}" if name == "lost" else queue,
            attributes={"Customer": f"Ada{mark}"},
        )
        for name in ("waiting", "declined", "retrying", "lost")
    }
    schedule = await client.schedules.create(
        f"pack{mark}", id=f"nightly{mark}", queue=queue, cron="30 2 29 2 *"
    )
    await schedule.trigger()
    await schedule.pause(f"on holiday{mark}")
    with suppress(perdure.WorkflowFailed):
        await runs["declined"].result()
    await shop.ask(set_breaker, queue, f"charge{mark}")

    async def has_settled():
        stuck, every = await asyncio.gather(shop.ask(list_runs, "stuck"), shop.ask(list_runs))
        waiting = next(run for run in every.workflows if run.workflow_id == f"waiting{mark}")
        names = {run.workflow_id.removesuffix(mark) for run in stuck.workflows}
        return names == {"lost", "retrying"} and waiting.history_length >= 20

    await eventually(has_settled)


async def _run_feed(shop):
    mark, feed = shop.mark, feeds.Feed("ledger")

    @feed.source
    def events_after(cursor):
        return [] if cursor else [feeds.Event(f"1{mark}", b"{}")]

    @feed.projector(feeds.Table("balances", int))
    def balances(event, table):
        raise ValueError(f"no account{mark}")

    with suppress(feeds.Stopped):
        await feed.once(shop.client)
    archive = await feed.archive(shop.client)
    item = await archive.review.submit(
        f"statement{mark}",
        await archive.documents.put(f"<html>{mark}".encode(), "text/html"),
        f"the totals differ{mark}",
        image=await archive.documents.put(PICTURE, "image/png"),
        figures={"assets": 18_402, "equity": 402, "debts": 18_060, f"unit{mark}": f"CZK{mark}"},
        sums=[feeds.Sum("assets", ["equity", "debts"])],
    )
    shop.item = item.id
