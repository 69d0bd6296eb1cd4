"""One function gives the same answers in process and over HTTP."""

import json
from typing import Annotated, get_type_hints

import pytest
from msgspec import Meta

from perdure.api.errors import FailedPrecondition, InvalidArgument, NotFound
from perdure.core.credentials import Role
from perdure.operator import operations
from perdure.operator.desk import Desk
from perdure.operator.operations import operation
from perdure.operator.remote import RemoteOperator
from perdure.operator.reports import Report
from perdure.server.catalogue import OPERATIONS
from perdure.store import audit


class Echo(Report, frozen=True):
    name: str
    times: int


async def echo(desk: Desk, name: str, times: Annotated[int, Meta(ge=0)] = 1) -> Echo:
    if times == 13:
        raise FailedPrecondition("unlucky")
    return Echo(name, times)


@pytest.fixture
def echoes():
    made = (
        operation("GET /echo/{name}/again")(echo),
        operation("POST /echo/{name}", needs=Role.OPERATOR, audits="name")(echo),
    )
    yield made
    for each in made:
        operations.OPERATIONS.remove(each)


def test_each_declared_reply_is_what_its_function_returns():
    returned = {each.name: get_type_hints(each.function)["return"] for each in OPERATIONS}
    assert {each.name: each.reply for each in OPERATIONS} == returned


@pytest.mark.parametrize("name", ["a/b", "100%25 žluťoučký", "..", "a?b#c", "again/again"])
async def test_any_text_survives_the_path(echoes, open_site, name):
    site = await open_site(":memory:")
    for each in echoes:
        for operator in (site.local, site.remote):
            assert await operator(each, name, times=3) == Echo(name, 3)


async def test_refusals_keep_their_kind(echoes, open_site):
    site = await open_site(":memory:")
    for operator in (site.local, site.remote):
        with pytest.raises(FailedPrecondition, match="unlucky"):
            await operator(echoes[0], "a", 13)
        with pytest.raises(InvalidArgument, match="times"):
            await operator(echoes[0], "a", -1)
    with pytest.raises(NotFound, match="shop"):
        await RemoteOperator(site.http, "shop", None)(echoes[0], "a")
    for body in (b"[]", b"{", b'{"tims": 2}', b"\xff", b"[" * 100_000):
        headers = {"content-type": "application/json"}
        assert (await site.http.post("/echo/a", content=body, headers=headers)).status_code == 400
    assert (await site.http.post("/echo/a", data={"times": "2"})).status_code == 400


async def test_an_action_is_audited(echoes, open_site):
    site = await open_site(":memory:")
    await site.remote(echoes[0], "read")
    await site.remote(echoes[1], "written", times=2)
    [entry] = await site.engine.node.database.search(audit.newest(10))
    assert (entry.action, entry.target, entry.outcome) == ("echo", "written", "ok")
    assert json.loads(entry.details) == {"times": 2}
