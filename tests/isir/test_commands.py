"""`perdure isir`, as a script sees it."""

import json
import signal
import subprocess
import sys

import pytest

from perdure import cli
from perdure.api.errors import PerdureError
from perdure.cli import logs
from perdure.isir import extra
from tests.harness import eventually
from tests.isir.messages import entry, person
from tests.isir.register import MISBEHAVIOURS


@pytest.fixture
def run(tmp_path, register, monkeypatch, capsys):
    """Returns the exit code, which is 1 for an error's message, and all that was printed."""
    monkeypatch.setenv("PERDURE_DB", str(tmp_path / "perdure.db"))
    monkeypatch.setattr(logs, "configure", lambda *_: None)

    def run(*words):
        if words[:2] == ("isir", "sync") and "--url" not in words:
            words += ("--url", register.url)
        try:
            cli.app(words)
        except PerdureError as error:
            return 1, str(error)
        except SystemExit as ended:
            return ended.code, capsys.readouterr().out

    return run


def test_sync_and_the_three_answers(run, register):
    register.publish(person(nazevOsoby="Vzor\nINS 7/2024", ic="12343"), entry(document=5))
    register.batch = 1
    register.next.extend([register.events_after(-1), MISBEHAVIOURS["SERVER1"][0]])
    code, said = run("isir", "sync", "--once", "--no-documents")
    assert code == 1 and "SERVER1" in said and "\n" not in said
    code, said = run("isir", "lookup", "19")
    assert (code, said.split()[0]) == (4, "Unknown")

    caught_up = "Caught up at event 14. The replica holds 2 events.\n"
    assert run("isir", "sync", "--once", "--no-documents", "--max-lag", "900") == (0, caught_up)
    assert run("feed", "replay", "isir")[0] == 0
    status = json.loads(run("feed", "status", "isir", "--json")[1])
    assert (status["checkpoint"], status["events"], status["max_lag_seconds"]) == (14, 2, 900)
    limits = [(each["limit"], each["window_seconds"]) for each in status["budgets"]]
    assert (limits, register.downloads) == ([(50, 60), (3000, 86_400)], [])

    code, said = run("isir", "lookup", "INS", "1", "/", "2024", "--full")
    assert code == 0 and "  DLUŽNÍK: Vzor INS 7/2024, IČO 00012343\n" in said
    assert "document 5: not fetched" in said
    code, said = run("isir", "lookup", "--ico", "19", "--json")
    assert (code, json.loads(said)["answer"]) == (3, "not_found")
    assert run("isir", "lookup", "19", "--case", "1/2024")[0] == 1
    code, said = run("isir", "sync", "--once", "--from-id", "100")
    assert code == 1 and "new database" in said


def test_a_bad_option_makes_no_database(run, tmp_path):
    for option in (("--url", "127.0.0.1"), ("--max-lag", "5")):
        assert run("isir", "sync", "--once", *option)[0] == 1
    assert list(tmp_path.iterdir()) == []


def test_a_missing_extra_gets_one_line(run, monkeypatch):
    monkeypatch.setitem(sys.modules, "lxml", None)
    for words in (("sync", "--once"), ("extract", "x.pdf")):
        assert run("isir", *words) == (1, "this needs lxml: pip install 'perdure[isir]'")


def test_the_server_needs_nothing_of_the_extra():
    script = f"""
import sys
sys.modules.update(dict.fromkeys({extra.MODULES}))
from perdure.server import catalogue, listen
assert "isir_lookup" in [each.name for each in catalogue.OPERATIONS]
"""
    subprocess.run([sys.executable, "-c", script], check=True)


async def test_sync_follows_the_register_until_it_is_told_to_stop(register, tmp_path):
    command = [sys.executable, "-m", "perdure", "isir", "sync", "--url", register.url]
    command += ["--interval", "0.2", "--db", tmp_path / "perdure.db"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            await eventually(lambda: register.cursors)
            last = register.publish(entry())
            await eventually(lambda: last in register.cursors)
        finally:
            process.send_signal(signal.SIGTERM)
        assert "Traceback" not in process.communicate(timeout=60)[1]
    assert process.returncode == 0


def test_a_lag_may_be_typed_as_a_duration(run):
    assert run("isir", "sync", "--once", "--max-lag", "2h", "--interval", "5m")[0] == 0
    assert json.loads(run("feed", "status", "isir", "--json")[1])["max_lag_seconds"] == 7200
