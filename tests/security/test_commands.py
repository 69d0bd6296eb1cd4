"""`perdure token` and `perdure audit`, and a real server's silence about secrets."""

import asyncio
import json
from urllib.parse import urlsplit

import pytest
from temporalio import workflow
from temporalio.service import RPCError
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

from perdure.api.errors import PerdureError
from perdure.cli import app
from tests.harness import Server
from tests.security.conftest import Site


@pytest.fixture
def perdure(capsys):
    def run(*args):
        app(list(map(str, args)), result_action="return_value", exit_on_error=False)
        printed = capsys.readouterr().out
        return json.loads(printed) if "--json" in args else printed

    return run


def test_token_is_created_listed_revoked_and_audited(perdure, database):
    db = ("--db", database)
    secret = perdure("token", "create", "packer", "--role", "worker", *db).strip()
    admin = perdure("token", "create", " ada ", "--role", "admin", "--json", *db)
    assert (admin["name"], admin["namespaces"]) == ("ada", None)
    with pytest.raises(PerdureError, match="'packer' is in use"):
        perdure("token", "create", "packer", "--role", "reader", *db)
    with pytest.raises(PerdureError, match="shpo is not found"):
        perdure("token", "create", "till", "--role", "client", "--namespace", "shpo", *db)
    with pytest.raises(PerdureError, match="no token") as refusal:
        perdure("token", "revoke", secret[:-1], *db)
    assert secret[:-1] not in str(refusal.value)
    assert "'packer'" in perdure("token", "revoke", secret, *db)
    perdure("token", "create", "packer", "--role", "reader", *db)
    listed = perdure("token", "list", "--json", *db)
    assert [(t["name"], t["role"], t["namespaces"], bool(t["revoked_at"])) for t in listed] == [
        ("packer", "worker", ["default"], True),
        ("ada", "admin", None, False),
        ("packer", "reader", ["default"], False),
    ]
    assert perdure("token", "revoke", "packer", "--json", *db)["id"] == listed[2]["id"]
    trail = perdure("audit", "--target", "packer", "--limit", 3, "--json", *db)
    assert [each["action"] for each in trail] == ["RevokeToken", "CreateToken", "RevokeToken"]
    assert len(perdure("audit", *db).splitlines()) == 6


def test_only_the_hash_is_stored(perdure, tmp_path):
    secret = perdure("token", "create", "ada", "--role", "admin", "--db", tmp_path / "a.db").strip()
    stored = b"".join(path.read_bytes() for path in tmp_path.iterdir())
    assert b"ada" in stored
    assert secret[4:].encode() not in stored
    assert bytes.fromhex(secret[4:]) not in stored


def test_mistyped_database_is_not_created(perdure, database):
    for command in (["token", "list"], ["token", "revoke", "ada"], ["audit"], ["token", "list"]):
        with pytest.raises(PerdureError, match=r"no (Perdure )?database.*check --db"):
            perdure(*command, "--db", database)


@pytest.mark.parametrize(
    "db", ["host=db user=shop password=hunter2", "postgresql:/shop:hunter2@db/shop"]
)
def test_connection_string_is_not_taken_for_a_path(perdure, db, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(PerdureError, match="postgresql://") as refusal:
        perdure("token", "create", "ada", "--role", "admin", "--db", db)
    assert "hunter2" not in str(refusal.value)
    assert not list(tmp_path.iterdir())


def test_public_server_without_a_token_is_refused_before_its_database_is_made(
    perdure, tmp_path, monkeypatch
):
    monkeypatch.setattr("perdure.cli.logs.configure", lambda *_: None)
    with pytest.raises(PerdureError, match="perdure token create"):
        perdure("serve", "--allowed-host", "flows.example", "--port", 0, "--db", tmp_path / "a.db")
    assert not list(tmp_path.iterdir())


@workflow.defn
class Greet:
    @workflow.run
    async def run(self) -> str:
        return "hello"


async def test_real_server_runs_a_worker_and_repeats_no_secret(perdure, postgres):
    url = urlsplit(postgres.create_database())
    db = url._replace(netloc=f"{url.username}:hunter2@127.0.0.1:{url.port}").geturl()
    create = ("token", "create", "packer", "--role", "worker", "--db", db)
    token = (await asyncio.to_thread(perdure, *create)).strip()
    with Server(db, "--log-level", "debug") as server:
        client = await server.connect(api_key=token, tls=False)
        runner = UnsandboxedWorkflowRunner()
        async with Worker(client, task_queue="q", workflows=[Greet], workflow_runner=runner):
            assert await client.execute_workflow(Greet.run, id="g", task_queue="q") == "hello"
        with pytest.raises(RPCError, match="needs the role operator") as denial:
            await client.get_workflow_handle("g").terminate()
        site = Site(None, server.address)
        replies = [
            await site.http(key, path)
            for key in (None, token, f"{token}0")
            for path in ("/api/health", "/api/ready", "/api/cluster/info")
        ]
        assert server.stop() == 0
        told = "".join([server.log, str(denial.value), *(reply.text for reply in replies)])
    assert '"actor": "token:packer"' in told
    assert token[4:] not in told
    assert "hunter2" not in told
