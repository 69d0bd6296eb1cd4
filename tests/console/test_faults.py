"""What the caller and the log are told when Perdure itself is at fault."""

import asyncio

import pytest

from perdure.operator import stats
from perdure.server import faults
from tests.console.shop import open_shop
from tests.console.visitor import apart
from tests.harness import eventually


@pytest.mark.parametrize("path", ["/waterline/api/stats", "/waterline/workers"])
async def test_fault_is_logged_once_and_tells_the_caller_nothing(
    browser, monkeypatch, caplog, capfd, path
):
    async def fail(*_):
        raise KeyError("the password")

    monkeypatch.setattr(stats, "metrics_of", fail)
    async with open_shop(stocked=False) as shop:
        reply = await browser.get(f"http://{shop.address}{path}")
    assert (reply.status_code, reply.json()) == (
        500,
        {"reason": "internal", "message": "internal error; the server's log has the cause"},
    )
    [told] = [each for each in caplog.records if each.levelname == "ERROR"]
    assert (told.message, told.method, told.path) == ("request_failed", "GET", path)
    assert told.exc_info[0] is KeyError
    assert "KeyError" not in capfd.readouterr().err  # Where h2corn writes.


async def test_console_apart_does_not_call_its_servers_fault_a_refusal(browser, empty, monkeypatch):
    monkeypatch.setattr(stats, "metrics_of", None)
    async with apart(empty.address) as root:
        page = await browser.open(f"{root}workers", 500)
    assert page.findtext(".//h1") == "Perdure is at fault"


async def test_caller_who_leaves_while_sending_is_no_fault(empty, monkeypatch, caplog):
    contain, begun, ended = faults.contain, [], []

    async def watch(*call):
        begun.append(call)
        ended.append(await contain(*call))

    monkeypatch.setattr(faults, "contain", watch)
    _, sending = await asyncio.open_connection(*empty.address.split(":"))
    sending.write(b"POST /waterline/sign-in HTTP/1.1\r\nHost: localhost\r\n")
    sending.write(b"Content-Length: 99\r\n\r\ntoken=")
    await eventually(lambda: begun)
    sending.close()
    await eventually(lambda: ended)
    assert [each for each in caplog.records if each.levelname == "ERROR"] == []
