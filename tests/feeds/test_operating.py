"""Feeds as operators meet them: through commands, tokens, health and metrics."""

import asyncio
import json
import runpy
import sys
from pathlib import Path

import pytest

from perdure import feeds
from perdure.api.errors import InvalidArgument, NotFound, PermissionDenied
from perdure.core.credentials import Role
from perdure.engine import credentials
from perdure.feeds import routes
from perdure.operator.remote import RemoteOperator
from perdure.server import keyring
from tests.feeds.bank import payment
from tests.feeds.conftest import skip
from tests.feeds.test_projections import failing_at_bob
from tests.feeds.test_review import SCAN, archive_of, submit
from tests.harness import eventually
from tests.upkeep.conftest import cli  # noqa: F401

EXAMPLE = Path(__file__).parents[2] / "examples/ledger_feed.py"
PAYMENTS = [("ann", 300), ("bob", -70), ("ann", 200_000)]


@pytest.fixture
def ledger(tmp_path, monkeypatch):
    lines = [json.dumps({"account": name, "cents": cents}) + "\n" for name, cents in PAYMENTS]
    (tmp_path / "payments.jsonl").write_text("".join(lines) + '{"account": "unfini')
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr("perdure.cli.logs.configure", lambda *_: None)


def test_the_example(ledger, capsys):
    for _ in range(2):
        runpy.run_path(str(EXAMPLE), run_name="__main__")
        assert capsys.readouterr().out == "bob owes 70 cents as of line 3\n"


def test_the_manual_shows_the_example():
    manual = (EXAMPLE.parents[1] / "docs/feeds.md").read_text()
    assert manual.split("```python\n")[1].split("```")[0] in EXAMPLE.read_text()


async def test_run_status_and_replay(ledger, cli):  # noqa: F811
    assert "accounts, version 1, 3 events: current" in await cli("feed", "run", EXAMPLE, "--once")

    status = await cli("feed", "status", "ledger", "--json")
    assert (status["checkpoint"], status["events"], status["breaker"]["state"]) == (3, 3, "closed")
    assert 0 <= status["lag_seconds"] < 300
    assert (await cli("feed", "status")).splitlines()[1].split()[:3] == ["ledger", "3", "3"]
    with pytest.raises(NotFound, match="no feed 'leger'"):
        await cli("feed", "status", "leger")

    Path("payments.jsonl").unlink()
    assert "a replay has been asked for" in await cli("feed", "replay", "ledger")
    [after] = (await cli("feed", "replay", "ledger", "--module", EXAMPLE, "--json"))["projections"]
    assert (after["events"], after["replay_requested"], after["replay"]) == (3, False, None)
    with pytest.raises(feeds.SourceError, match="FileNotFoundError in lines_after"):
        await cli("feed", "run", EXAMPLE, "--once")


async def test_review_commands(memory_site, cli, tmp_path):  # noqa: F811
    id = (await submit(await archive_of(memory_site), "two\nlines \x1b[2J")).id
    at = "--address", memory_site.address

    listed = await cli("feed", "review", "bank", *at)
    assert id in listed and len(listed.splitlines()) == 2 and "\x1b" not in listed
    shown = await cli("feed", "review", "show", "bank", id, "--save", tmp_path / "scan.pdf", *at)
    assert "7000" in shown and "\x1b" not in shown
    assert (tmp_path / "scan.pdf").read_bytes() == SCAN

    with pytest.raises(InvalidArgument, match="correct the figures"):
        await cli("feed", "review", "approve", "bank", id, *at)
    await cli("feed", "review", "approve", "bank", id, "--figure", "debts=1 000", *at)
    assert await cli("feed", "review", "bank", *at) == "No item is pending.\n"


async def test_only_an_operator_of_its_namespace_sees_what_a_feed_holds(
    open_site, monkeypatch, bank
):
    monkeypatch.setattr(keyring, "REFRESH_S", 0.01)
    site = await open_site(":memory:")
    bank.events[0] = payment(1, "bob")
    feed = bank.feed(failing_at_bob)
    with pytest.raises(feeds.Stopped):
        await feed.once(site.client)
    item = await submit(await feed.archive(site.client))
    await site.client.namespaces.register("other")

    async def holder(role, namespace):
        name = f"{role} {namespace}"
        _, token = await credentials.create(site.engine.node.database, name, role, [namespace])
        return token

    async def is_locked():
        return (await site.http.get("/api/feeds")).status_code == 401

    tokens = [
        await holder(*each)
        for each in [(Role.WORKER, "default"), (Role.OPERATOR, "default"), (Role.ADMIN, "other")]
    ]
    worker, operator, outsider = (RemoteOperator(site.http, "default", each) for each in tokens)
    await eventually(is_locked)

    told = await worker(routes.feed_status, "bank")
    assert "'bob'" not in repr(told) and told.projections[0].error.event_id == 1
    assert (await operator(routes.feed_status, "bank")).projections[0].error.detail == "'bob'"
    for operation, *args in [
        (routes.list_review_items,),
        (routes.get_review_item, item.id),
        (routes.get_feed_document, item.document),
        (routes.decide_review_item, item.id, "reject"),
        (routes.replay_feed,),
    ]:
        for refused in worker, outsider:
            with pytest.raises(PermissionDenied):
                await refused(operation, "bank", *args)
        with pytest.raises(NotFound):
            await RemoteOperator(site.http, "other", tokens[2])(operation, "bank", *args)
        await operator(operation, "bank", *args)


async def test_a_late_feed_shows_in_health_and_metrics_and_does_not_fail_them(memory_site, bank):
    await bank.feed().once(memory_site.client)
    skip(memory_site, 400)

    health, metrics = await asyncio.gather(
        memory_site.http.get("/api/system/health"), memory_site.http.get("/metrics")
    )

    [check] = [each for each in health.json()["checks"] if each["name"] == "feed:bank"]
    assert (health.status_code, check["status"]) == (200, "warning")
    assert "no poller is running" in check["message"]
    assert 'perdure_feed_lag_seconds{feed="bank",namespace="default"} 4' in metrics.text
