"""The routes inside another application."""

from contextlib import asynccontextmanager

import httpx
import pytest
from starlette.applications import Starlette
from starlette.routing import Mount

import perdure
from perdure.core.credentials import Role
from perdure.engine import credentials
from perdure.server import Console, keyring
from tests.harness import eventually


@pytest.fixture
async def client():
    async with perdure.connect(":memory:") as client:
        yield client


@asynccontextmanager
async def browsing(app, state=None, base="http://shop.example/ops"):
    async def with_state(scope, receive, send):
        await app({**scope, "state": dict(state or {})}, receive, send)

    async with httpx.AsyncClient(transport=httpx.ASGITransport(with_state), base_url=base) as http:
        yield http


def host_of(console):
    return Starlette(routes=[Mount("/ops", console)])


async def token_for(client, role=Role.READER):
    database = client.connection.service.node.database
    secret = (await credentials.create(database, str(role), role, None))[1]
    return {"Authorization": f"Bearer {secret}"}


@pytest.mark.parametrize("base", ["http://shop.example/ops", "http://127.0.0.1/ops"])
async def test_no_one_is_served_without_a_token(client, base):
    async with browsing(host_of(Console()), {"perdure": client}, base) as http:
        assert (await http.get("/api/health")).status_code == 200
        refused = await http.get("/api/namespaces")
        assert refused.status_code == 401
        assert "perdure token create" in refused.text
        assert (await http.get("/api/namespaces", headers=await token_for(client))).is_success


async def test_host_that_authenticates_is_trusted_until_there_is_a_token(client, monkeypatch):
    monkeypatch.setattr(keyring, "REFRESH_S", 0.01)
    async with browsing(host_of(Console(lambda: client, host_authenticates=True))) as http:
        assert (await http.get("/api/namespaces")).is_success
        foreign = {"Origin": "https://elsewhere.example"}
        assert (await http.get("/api/namespaces", headers=foreign)).status_code == 403
        await token_for(client)

        async def is_locked():
            return (await http.get("/api/namespaces")).status_code == 401

        await eventually(is_locked)


async def test_missing_client_is_explained(client):
    async with browsing(host_of(Console())) as http:
        with pytest.raises(perdure.DefinitionError, match="has 0 Perdure clients"):
            await http.get("/api/health")
    with pytest.raises(perdure.DefinitionError, match="perdure console --db"):
        Console("orders.db")
    with pytest.raises(perdure.DefinitionError, match="True or False"):
        Console(client, host_authenticates="false")


@pytest.mark.parametrize("says_so", [True, False])
async def test_host_may_cut_the_prefix_off_and_an_id_may_hold_a_slash(client, says_so):
    console = Console(client, host_authenticates=True)

    async def cutting(scope, receive, send):
        cut = {"path": scope["path"].removeprefix("/ops"), "root_path": "/ops" * says_so}
        if not says_so:  # As Litestar does.
            cut["path"] = cut["path"].rstrip("/") + "/"
        await console(scope | cut, receive, send)

    await client.start("order", id="a/ž 100%", queue="orders")
    for host in (cutting, host_of(console)):
        async with browsing(host) as http:
            described = await http.get("/api/workflows/a%2F%C5%BE%20100%25")
            assert described.json()["workflow_id"] == "a/ž 100%"
            entered = await http.get("http://shop.example/ops", follow_redirects=True)
            assert (entered.status_code, entered.url.path) == (200, "/ops/waterline/")
