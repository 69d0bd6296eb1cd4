"""Drills in which the state passes on: to a standby, through a backup, or to newer code."""

import asyncio
import copy
from dataclasses import replace

import perdure
from drills import orders
from drills.ledger import Entry
from drills.live import machine
from drills.live.drill import Drill
from drills.live.leases import Lease, status_of, take_over
from drills.live.losses import PAST_LEASES_S
from drills.live.site import PYTHON, Node, together, worker_command
from perdure.store import schema
from tests.harness import eventually
from tests.harness.postgres import Standby
from tests.harness.process import PERDURE, run_perdure


async def promotion(drill: Drill, *, standby_first: bool) -> None:
    """With `standby_first`, the primary has commits that the standby never saw."""
    site = drill.site
    url, primary = await site.new_database("postgres"), site.postgres
    standby = await site.keep(Standby(primary))
    primary.execute("ALTER SYSTEM SET synchronous_standby_names = '*'")
    primary.execute("SELECT pg_reload_conf()")
    is_synchronous = "SELECT 1 FROM pg_stat_replication WHERE sync_state = 'sync'"
    await eventually(lambda: primary.execute(is_synchronous))
    await drill.begin(url.replace("/postgres", f",{standby.host}:{standby.port}/postgres"))
    lease = await Lease.of_new_order(drill, site.nodes[0])
    if standby_first:
        await asyncio.to_thread(standby.crash)
        unready = [node.becomes("not_ready") for node in site.nodes]
        await asyncio.gather(*unready, asyncio.sleep(PAST_LEASES_S))
        waiting = primary.execute("SELECT 1 FROM pg_stat_activity WHERE wait_event = 'SyncRep'")
        drill.prove(
            waiting, f"{len(waiting)} commits were waiting for the standby, and no node was ready"
        )
    await asyncio.to_thread(primary.crash)
    drill.start_stopwatch()
    if standby_first:
        await asyncio.to_thread(standby.start)
    await asyncio.to_thread(standby.promote)
    await take_over(drill, lease, site.nodes[1])
    await drill.recovered()
    drill.prove(not primary.is_running, "the nodes found the standby, and the primary stayed dead")


async def backup_and_restore(drill: Drill, store: str) -> None:
    site, load = drill.site, drill.load
    if store == "postgres":
        machine.run("pg_dump", "--version")
    await drill.begin(database := await site.new_database(store))
    lease = await Lease.of_new_order(drill, site.nodes[0])
    promised = copy.deepcopy(load.ledger)
    await asyncio.to_thread(run_perdure, "backup", site.folder / "backup", "--db", database)
    later = await drill.order(site.nodes[0], "perdure", orders.Order([], 0), [])
    site.kill()
    await load.abandon()
    if store == "postgres":
        site.postgres.crash()

    # The backup owes what was acknowledged before it began, and may hold more of what was sent.
    promised += [Entry(entry.id) for entry in load.ledger[len(promised) :]]
    load.ledger = [
        replace(old, sent=new.sent) for old, new in zip(promised, load.ledger, strict=True)
    ]
    is_back = asyncio.Event()
    for entry in load.ledger:
        if entry.result is None and not entry.endings:
            load.follow(entry, _collect_if_there(load.client, entry, is_back))

    drill.start_stopwatch()
    (elsewhere := site.folder / "elsewhere").mkdir()
    database = await site.new_database(store, elsewhere)
    await asyncio.to_thread(run_perdure, "restore", site.folder / "backup", "--db", database)
    for node in site.nodes:
        node.database = database
    await site.start()
    is_back.set()
    load.let_in()
    drill.prove(await status_of(later.describe()) == "NOT_FOUND", "a later order was forgotten")
    heir = await lease.next(site.nodes[1])
    answers = [await each.complete(site.nodes[1]) for each in (lease, heir)]
    drill.prove(answers == ["NOT_FOUND", "OK"], "a lease from before the backup was void")


async def _collect_if_there(client: perdure.Client, entry: Entry, is_back: asyncio.Event) -> None:
    await is_back.wait()
    try:
        await orders.collect(client.handle(entry.id), entry)
    except perdure.NotFound:
        if entry.run_id:
            raise


async def upgrade(drill: Drill) -> None:
    site = drill.site
    commit = drill.earlier_commit or machine.last_commit_with_an_older_schema()
    old = machine.python_of(commit, site.folder)
    await drill.begin(pythons=[old, old, old, PYTHON])

    def version() -> int:
        [[found]] = site.postgres.execute(
            f"SELECT max(version) FROM perdure.{schema.VERSION_TABLE}"
        )
        return found

    before, lease = version(), await Lease.of_new_order(drill, site.nodes[0])
    drill.start_stopwatch()
    await together(Node.stop, site.nodes)
    site.kill()
    for node in site.nodes:
        node.program = PERDURE
    site.workers[0].command = worker_command("perdure", site.balancer.address)
    await site.start()
    # A commit that is named may have today's schema, and still store its records differently.
    has_moved = (drill.earlier_commit or before < schema.latest()) and version() == schema.latest()
    drill.prove(
        has_moved, f"{commit} wrote schema {before}, and today's code took it to {version()}"
    )
    await take_over(drill, lease, site.nodes[1])
