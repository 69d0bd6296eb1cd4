"""The routes inside another application."""

import asyncio
import shlex
from contextlib import asynccontextmanager, suppress
from html import unescape

import httpx
import pytest
from starlette.applications import Starlette
from starlette.routing import Mount

import perdure
from perdure import cli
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
        assert "database in memory" in refused.text
        assert (await http.get("/api/namespaces", headers=await token_for(client))).is_success


async def test_developer_is_told_the_command_for_a_first_token(tmp_path, caplog, capsys):
    path = tmp_path / "my shop.db"
    async with perdure.connect(path) as first:
        await first.namespaces.register("shop")
    async with (
        perdure.connect(path, namespace="shop") as client,
        browsing(host_of(Console(client))) as http,
    ):
        for route in ("/waterline/", "/waterline/api/v2/health"):
            told = unescape((await http.get(route)).text)
            assert "token create me --role operator --db 'my shop.db' --namespace shop" in told
            assert str(tmp_path) not in told

        async def is_logged():
            return "token create" in caplog.text

        await eventually(is_logged)
        with suppress(SystemExit):
            await asyncio.to_thread(cli.app, shlex.split(caplog.text.split("`")[1])[1:])
        bearer = {"Authorization": f"Bearer {capsys.readouterr().out.strip()}"}
        health = await http.get("/waterline/api/v2/health", headers=bearer)
        assert (health.status_code, health.json()["namespace"]) == (200, "shop")
        assert "my shop.db" not in (await http.get("/waterline/")).text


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
