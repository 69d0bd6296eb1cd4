"""When tokens are required, and how nodes follow their creation and revocation."""

import asyncio
import time
from functools import partial
from urllib.parse import urlsplit

from temporalio.client import Client

from perdure.core.credentials import Role
from perdure.engine import credentials
from perdure.engine.background import Background
from perdure.server import keyring
from tests.harness.proxy import Proxy
from tests.security.conftest import start

POLL = {"namespace": "default", "task_queue": {"name": "orders"}}


async def open_poll(site, token):
    poll = asyncio.create_task(site.status(token, "PollWorkflowTaskQueue", **POLL))
    async with asyncio.timeout(20):
        while not any(each.open_polls for each in site.engine.node.roster.sightings.values()):
            await asyncio.sleep(0.005)
    return poll


async def test_fresh_server_takes_any_key_until_its_first_token_and_never_again(open_site):
    site = await open_site(locked=False)
    for key in (None, "anything", "pdr_0123"):
        assert await site.status(key, "ListNamespaces") == "OK"
    poll = await open_poll(site, None)
    token = await site.token()
    assert await poll == "UNAUTHENTICATED"
    assert await site.status(token, "ListNamespaces") == "OK"
    poll = await open_poll(site, token)
    await credentials.revoke(site.database, token)
    assert await poll == "UNAUTHENTICATED"
    for key in (None, "anything", token):
        assert await site.status(key, "ListNamespaces") == "UNAUTHENTICATED"


async def test_tokens_reach_other_nodes_and_revoking_one_ends_its_polls(open_site, database):
    here = await open_site(database)
    there = await open_site(database, locked=False)
    there.admin = here.admin
    token = await here.token(Role.WORKER, name="packer")
    poll = await open_poll(there, token)
    await credentials.revoke(here.database, "packer")
    assert await poll == "UNAUTHENTICATED"
    await there.call(here.admin, "StartWorkflowExecution", **start())
    assert (await there.call(here.admin, "PollWorkflowTaskQueue", **POLL)).attempt == 1
    for revoked in ("root", "root"):
        await credentials.revoke(here.database, revoked)
    restarted = await open_site(database, locked=False)
    assert (await restarted.http(None, "/api/cluster/info")).status_code == 401


async def test_new_token_works_at_once_and_known_ones_cost_no_read(open_site, monkeypatch):
    monkeypatch.setattr(keyring, "REFRESH_S", 600)
    monkeypatch.setattr(keyring, "TRUSTED_S", 600)
    site = await open_site()
    token = await site.token(Role.READER)
    assert await site.status(token, "GetSystemInfo") == "OK"
    monkeypatch.delattr(keyring.store, "revision")
    assert await site.status(token, "GetSystemInfo") == "OK"
    spaced = {"Authorization": f"bearer  {token}"}
    assert (await site.http(None, "/nothing", **spaced)).status_code == 404


async def test_callers_that_arrive_as_a_read_ends_do_not_spoil_it_for_others(site):
    ring = keyring.Keyring(site.database, site.engine.node.background)
    callers = []
    while sum(caller.done() for caller in callers) < 100:
        callers.append(asyncio.create_task(ring.read_since(time.monotonic())))
        await asyncio.sleep(0)
    await asyncio.gather(*callers)
    assert len(ring.in_use) == 1


async def test_following_stops_with_the_engine_at_any_instant(site, monkeypatch):
    async def read_at_once(moment):
        await asyncio.sleep(0)

    monkeypatch.setattr(keyring, "REFRESH_S", 0)
    for turns in range(12):
        background = Background()
        ring = keyring.Keyring(site.database, background)
        ring.read_since = read_at_once
        background.repeat(ring.follow_once)
        for _ in range(turns):
            await asyncio.sleep(0)
        async with asyncio.timeout(10):
            await background.stop()


async def test_outage_is_unavailable_and_tells_strangers_nothing(
    open_site, postgres, monkeypatch, caplog
):
    url = urlsplit(postgres.create_database())
    async with Proxy(url.port) as proxy:
        secured = f"{url.username}:hunter2@127.0.0.1:{proxy.port}"
        site = await open_site(url._replace(netloc=secured).geturl())
        client = await Client.connect(site.address, api_key=site.admin, tls=False)
        is_healthy = partial(client.service_client.check_health, metadata={"authorization": ""})
        assert await is_healthy()
        poll = await open_poll(site, site.admin)
        monkeypatch.setattr(keyring, "TRUSTED_S", 0.1)
        proxy.refusing = True
        proxy.drop_connections()
        assert await poll == "UNAVAILABLE"
        await asyncio.sleep(keyring.TRUSTED_S)
        for key in (site.admin, "pdr_unknown", None):
            assert await site.status(key, "GetSystemInfo") == "UNAVAILABLE"
            refused = await site.http(key, "/api/cluster/info")
            assert (refused.status_code, refused.json()["message"]) == (503, keyring.UNCHECKED)
        assert (await site.http(None, "/api/health")).status_code == 200
        ready = await site.http(None, "/api/ready")
        assert ready.status_code == 503
        assert "postgres" not in ready.text.lower()
        assert not await is_healthy()
        monkeypatch.setattr(keyring, "TRUSTED_S", 3)
        proxy.refusing = False
        assert await site.status(site.admin, "GetSystemInfo") == "OK"
    logged = str([vars(record) for record in caplog.records])
    assert "database_unavailable" in logged
    assert "hunter2" not in logged
