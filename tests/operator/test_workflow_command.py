"""`perdure workflow`, `history-export` and `backfill-command-contracts`."""

import asyncio
import json
import os
import socket
import subprocess
import sys
from decimal import Decimal

import pytest

import perdure
from perdure import cli
from perdure.api.errors import InvalidArgument
from perdure.cli.targets import Target
from perdure.core import literals
from perdure.core.time import SECOND
from perdure.testing import replay
from tests.operator.shop import SHOP, basket

pytestmark = pytest.mark.filterwarnings("ignore:Cyclopts application invoked without tokens")


@pytest.fixture
def run(capsys, monkeypatch):
    """Return the exit status, or the line that it ended with, and what it printed."""

    def call(words):
        monkeypatch.setattr(sys, "argv", ["perdure", *words])
        try:
            cli.run()
        except SystemExit as end:
            return end.code or 0, capsys.readouterr().out
        return 0, capsys.readouterr().out

    return lambda *words: asyncio.to_thread(call, map(str, words))


@pytest.mark.parametrize("option", ["--db", "--address"])
async def test_a_runs_life(open_site, run, tmp_path, option):
    site = await open_site(tmp_path / "perdure.db")
    target = option, tmp_path / "perdure.db" if option == "--db" else site.address
    name, customer = "košík/1 \x1b[2J", tmp_path / "customer.json"
    customer.write_text('{"name": "Žofie"}\r\n', "utf-16")

    async def workflow(*words, status=0):
        ended, printed = await run("workflow", *words, *target)
        assert (ended, "\x1b" in printed) == (status, False)
        return printed

    await workflow("start", "basket", f"@{customer}", "--queue", "shop", "--id", name)
    assert "which no worker polls" in await workflow("why", name, status=3)
    assert "which no worker polls" in await workflow("list", "--stuck")
    async with perdure.Worker(site.client, "shop", SHOP):
        assert await workflow("update", name, "add/item", '"tea"', 2) == "2\n"
        assert json.loads(await workflow("query", name, "items")) == {"tea": 2}
        assert "signal 'checkout'" in await workflow("why", name)
        assert "needs no repair" in await workflow("repair", name)
        assert (await run("backfill-command-contracts", *target))[0] == 0
        await workflow("signal", name, "checkout", "true")
        await site.client.handle(name).result()
    shown = await workflow("show", name)
    assert all(part in shown for part in ("Žofie", '{"tea": 2}', "completed", "add/item"))

    file = tmp_path / "exports" / "run.json"
    assert (await run("history-export", name, "--output", file, "--pretty", *target))[0] == 0
    replay(file, [basket])
    assert "exists already" in (await run("history-export", name, "--output", file, *target))[0]
    _, printed = await run("history-export", name, "--redact-fields", "name,iban", *target)
    assert json.loads(printed)["redaction"]["fields"] == ["name", "iban"]

    await workflow("archive", name)
    assert await workflow("list") == "No run matches.\n"
    [listed] = json.loads(await workflow("list", "--archived", "--json"))["workflows"]
    assert listed["workflow_id"] == name
    await workflow("reset", name, "--to", "first")
    await workflow("cancel", name)
    await workflow("terminate", name, "--reason", "enough")
    assert "terminated" in await workflow("list", "--limit", 1)


@pytest.mark.parametrize(
    ("typed", "seconds"),
    [("90s", 90), ("5 min", 300), ("2 Hours", 7200), ("1 day 3 h", 97_200), ("01:30:00", 5400)],
)
def test_a_duration_is_read_as_it_is_typed_or_shown(typed, seconds):
    assert literals.length(typed) == seconds * SECOND
    assert literals.length(literals.show_span(seconds * SECOND)) == seconds * SECOND


async def test_options_are_read_as_they_are_typed(memory_site, run):
    here = "--address", memory_site.address, "--json"
    for typed in ("120", "2m"):
        words = "task-queue", "breaker", "shop", "charge", "--cooldown-seconds", typed
        assert json.loads((await run(*words, *here))[1])["breakers"][0]["cooldown_seconds"] == 120
    assert (await run("server", "health", "--slow-after", "5 min", *here))[0] == 0
    assert await run("task-queue", "limit", "shop", "--leases", "1.000", *here) == (64, "")
    line, _ = await run("task-queue", "limit", "shop", "--leases", "-1", *here)
    assert line == "perdure: max_active_leases: expected int >= 0"
    for months in ("120m", "84 M"):
        assert "ambiguous" in (await run("namespace", "retention", months, *here))[0]
    assert json.loads((await run("namespace", "retention", *here))[1])["retention_days"] is None


async def test_a_typo_and_an_alert_end_with_different_statuses(memory_site, run):
    here = "--address", memory_site.address
    await memory_site.client.start("basket", {}, queue="nobody")
    assert (await run("server", "health", *here))[0] == 2
    for typo in (("server", "helth"), ("server", "health", "--jsno"), ("workflow", "why")):
        assert (await run(*typo, *here))[0] == 64


async def test_a_namespace_is_created_once(memory_site, run):
    create = "namespace", "create", "shop", "--address", memory_site.address
    assert await run(*create) == (0, "Created the namespace 'shop'.\n")
    assert "already exists" in (await run(*create))[0]
    assert [each.retention for each in await memory_site.client.namespaces.list()] == [None] * 2


async def test_a_name_that_nothing_uses_is_questioned(memory_site, capsys):
    async def doubts(*words):
        words = ["task-queue", *words, "--address", memory_site.address]
        await asyncio.to_thread(cli.app, words, result_action="return_value")
        return "is the name right?" in capsys.readouterr().err

    await memory_site.client.start("basket", {}, queue="shop")
    assert not await doubts("pause", "shop")
    assert await doubts("pause", "shpo")
    assert await doubts("drain-build", "shop", "1.4")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
async def test_a_body_may_be_a_file_that_windows_saved(memory_site, encoding):
    body = '{"workflow_type": "basket",\r\n"task_queue": "shop", "workflow_id": "č"}\r\n'
    sent = {"content": body.encode(encoding), "headers": {"content-type": "application/json"}}
    assert (await memory_site.http.post("/api/workflows", **sent)).json()["workflow_id"] == "č"


async def test_each_mistake_gets_one_line(memory_site, run, tmp_path):
    here, start = ("--address", memory_site.address), ("start", "basket", "--queue", "shop")
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        nowhere = f"127.0.0.1:{unused.getsockname()[1]}"
        for words, said in (
            (("show", "nobody", *here), "there is no workflow 'nobody'"),
            (("show", "", *here), "workflow_id is not set"),
            (("show", "\udcff", *here), "UTF-8"),
            (("why", "a", "--run-id", "7", *here), "a run ID is a UUID"),
            ((*start, "--timeout", "5 parsecs", *here), "is not a duration"),
            ((*start, "--timeout", "30", *here), "is not a duration"),
            (("query", "a", "q", "--timeout", "2m", *here), "at most 60 s"),
            ((*start, "{oops", *here), "is not JSON"),
            ((*start, "A-17", *here), """needs JSON's quotes, as in '"A-17"'"""),
            ((*start, "NaN", *here), "is not JSON"),
            ((*start, "tea", *here), """as in '"tea"'"""),
            ((*start, f"@{tmp_path}/none", *here), "cannot read"),
            (("list", "--query", "Custmer = 1", *here), "invalid filter"),
            (("list", "--stuck", "--failed", *here), "not both"),
            (("list", "--address", nowhere), "cannot reach"),
            (("list", "--address", "127.0.0.1:99999"), "out of range"),
            (("list", "--address", "my server:7233"), "is not HOST:PORT"),
            (("list", "--address", "a..b:7233"), "is not HOST:PORT"),
            (("list", "--address", f"{here[1]}/elsewhere"), "HTTP 404"),
            (("list", "--address", f"htps://{here[1]}"), "it may begin with"),
            (("list", "--db", tmp_path / "typo.db"), "typo.db"),
            (("list", "--db", ""), "--db is empty"),
            (("list", "--address", ""), "--address is empty"),
            (("list", "--namespace", "", *here), "not the name of a namespace"),
            (("list", "--api-key", "sec\nret", *here), "the token has a line break"),
        ):
            line, printed = await run("workflow", *words)
            assert (said in line, "\n" in line, printed) == (True, False, ""), line
    assert list(tmp_path.iterdir()) == []
    assert await memory_site.client.count() == 0


async def test_a_typed_target_outranks_both_variables(memory_site, run, tmp_path, monkeypatch):
    monkeypatch.setenv("PERDURE_DB", str(tmp_path / "variable.db"))
    monkeypatch.setenv("PERDURE_ADDRESS", memory_site.address)
    here, typed = ("--address", memory_site.address), ("--db", tmp_path / "typed.db")

    assert await run("workflow", "list", *here) == (0, "No run matches.\n")
    for words, said in ((typed, "typed.db"), ((), "not both"), ((*here, *typed), "not both")):
        line, _ = await run("workflow", "list", *words)
        assert said in line


async def test_a_command_for_a_server_loads_no_engine(memory_site):
    program = """
import contextlib, sys
from perdure import NotFound, cli
for line in sys.argv[2:]:
    with contextlib.suppress(SystemExit, NotFound):
        cli.app([*line.split(), "--address", sys.argv[1]])
    assert {"perdure.engine", "perdure.store", "temporalio", "google"}.isdisjoint(sys.modules), line
    assert line.startswith("re") or {"httpx", "asyncio"}.isdisjoint(sys.modules), line
"""
    lines = [
        "workflow start basket 1 --queue shop --id a",
        *(f"workflow {words}" for words in ("list", "signal a b", "why a", "show a", "repair a")),
        *(f"workflow {words} a" for words in ("cancel", "terminate", "archive")),
        *(f"task-queue {words}" for words in ("list", "describe shop", "builds shop")),
        *(f"server {words}" for words in ("health", "info", "nodes", "workers")),
        *("history-export a", "namespace create b", "namespace retention 9d"),
        *("feed status", "feed status a", "feed drop a b", "feed replay a", "isir lookup 19"),
        *("feed review a", *(f"feed review {word} a b" for word in ("show", "approve", "reject"))),
        *("system operator-metrics", "repair-pass", "rebuild-projections"),
    ]
    command = [sys.executable, "-c", program, memory_site.address, *lines]
    ended = await asyncio.to_thread(subprocess.run, command, capture_output=True, text=True)
    assert ended.returncode == 0, ended.stderr
    assert "Archived 'a'" in ended.stdout


@pytest.mark.parametrize("address", ["localhost:", "http:/localhost:7233", "127.0.0.999:7233"])
def test_a_malformed_address_is_refused_before_any_connection(address):
    with pytest.raises(InvalidArgument, match="is not HOST:PORT"):
        Target(address=address).http_client()


def test_a_scheme_in_capitals_still_means_tls():
    assert Target(address=" HTTPS://[::1]:7233/ops/ ").server().url == "https://[::1]:7233/ops"


async def test_a_command_ends_quietly_if_its_reader_has_left(memory_site):
    reading, writing = os.pipe()
    os.close(reading)
    command = [
        sys.executable,
        "-m",
        "perdure",
        "workflow",
        "list",
        "--address",
        memory_site.address,
    ]
    with open(writing) as pipe:
        ended = await asyncio.to_thread(
            subprocess.run, command, stdout=pipe, stderr=subprocess.PIPE
        )
    assert (ended.returncode, ended.stderr) == (141, b"")


def test_a_commands_help_has_all_that_its_docstring_says():
    command = [sys.executable, "-m", "perdure", "rebuild-projections", "--help"]
    printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert "If it is interrupted" in printed


def test_a_short_command_does_not_search_its_modules_for_garbage():
    program = """
import atexit, gc
from perdure import cli
count = lambda: sum(each["collections"] for each in gc.get_stats())
before = count()
atexit.register(lambda: print(count() - before, gc.get_freeze_count() > 0))
cli.main()
"""
    command = [sys.executable, "-c", program, "workflow", "--help"]
    printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert printed.splitlines()[-1] == "0 True"


@pytest.mark.parametrize("option", ["--db", "--address"])
async def test_a_number_reaches_the_workflow_as_it_was_typed(open_site, run, tmp_path, option):
    @perdure.workflow
    async def echo(amounts: list[Decimal]) -> str:
        return " ".join(map(str, amounts))

    site = await open_site(tmp_path / "perdure.db")
    target = option, tmp_path / "perdure.db" if option == "--db" else site.address
    typed = "[100.10, 12345678901234567.89, 0.5, 3]"
    await run("workflow", "start", "echo", typed, "--queue", "shop", "--id", "a", *target)

    async with perdure.Worker(site.client, "shop", [echo]):
        assert await site.client.handle("a").result() == "100.10 12345678901234567.89 0.5 3"
