"""Each probe can fail, and the commands say so in their exit status."""

import shutil
import time

import pytest

from perdure.api.errors import UnusableDatabase
from perdure.core.limits import MIB
from perdure.core.time import SECOND
from perdure.core.topology import Topology
from perdure.engine import Engine, Settings
from perdure.operator.routes import diagnose, list_nodes
from perdure.store import probes
from tests.diagnose.conftest import Watch
from tests.workflows.commands import complete


async def faults(site):
    found = await site.remote(diagnose)
    return {each.name: each.status for each in found.probes if each.status not in ("ok", "info")}


async def test_a_sound_database_passes(site, database, cli, tmp_path):
    found = await cli("doctor", "--strict", "--json", "--db", database)
    assert {each["name"] for each in found["probes"] if each["status"] == "ok"} >= {
        *("database_writable", "schema_version", "durability", "locks", "clock_skew", "wake_ups")
    }
    topology = found["topology"]
    assert topology["current_shape"] == "embedded" and topology["execution_mode"]
    assert topology["current_process_class"] and topology["matching_role"]
    assert "locks" in await cli("doctor", "--address", site.address)
    with pytest.raises(UnusableDatabase, match="no database"):
        await cli("doctor", "--db", tmp_path / "mistyped.db")
    assert not (tmp_path / "mistyped.db").exists()


async def test_an_unsafe_setting_blocks(stored_watch, backend, cli):
    site = stored_watch.site
    if backend == "postgres":
        await stored_watch.execute("ALTER TABLE events SET UNLOGGED")
    else:
        writer = stored_watch.node.database._writer
        await writer.call(writer.sqlite.pragma, "synchronous", "OFF")
    assert await faults(site) == {"durability": "error"}
    assert "power cut" in await cli("doctor", "--strict", "--address", site.address, status=1)
    await cli("doctor", "--address", site.address)
    printed = await cli("server", "health", "--address", site.address, status=1)
    assert "blocking_readiness" in printed
    assert (await stored_watch.health(503))["queue_visibility"]["available"]


async def test_a_newer_schema_blocks(stored_watch):
    await stored_watch.execute("INSERT INTO perdure_migrations VALUES (9999)")
    assert list((await faults(stored_watch.site)).values()) == ["error"]
    assert "9999" in (await stored_watch.health(503))["checks"][0]["message"]


async def test_a_filling_disk_idle_locks_and_a_lost_file(open_site, tmp_path, monkeypatch, cli):
    site = await open_site(tmp_path / "perdure.db")
    usage = shutil.disk_usage(tmp_path)
    for free, status in ((100 * MIB, "warning"), (MIB, "error")):
        with monkeypatch.context() as patch:
            patch.setattr(shutil, "disk_usage", lambda _, free=free: usage._replace(free=free))
            assert await faults(site) == {"disk_space": status}
    with monkeypatch.context() as patch:  # As on a file system that is mounted without locks.
        patch.setattr(probes.fcntl, "lockf", lambda *_: None)
        assert await faults(site) == {"locks": "error"}
    (tmp_path / "perdure.db").unlink()
    assert "deleted" in await cli("doctor", "--address", site.address, status=1)
    await Watch(site).health(503)
    why = f"perdure: the metrics cannot be read: {tmp_path}/perdure.db has been moved or deleted"
    printed = await cli(
        "system", "operator-metrics", "--json", "--address", site.address, status=why
    )
    assert printed["available"] is False


async def test_skew_and_redis_are_advisory(open_site, postgres, unused_tcp_port, monkeypatch, cli):
    url = postgres.create_database()
    site, real = await open_site(url), time.time_ns
    with monkeypatch.context() as patch:
        patch.setattr(time, "time_ns", lambda: real() + 30 * SECOND)
        assert await faults(site) == {"clock_skew": "warning"}
    redis = f"redis://127.0.0.1:{unused_tcp_port}"
    assert "redis is down" in await cli("doctor", "--strict", "--db", url, "--redis", redis)


async def test_nodes_come_go_stale_and_leave(site, database):
    await site.engine.node.duty.hold()
    other = await Engine.open(database, Settings(topology=Topology.of_server(["matching_node"])))
    await other.node.members.announce()
    found = await site.remote(list_nodes)
    assert [(n.process_class, n.is_this_node, n.is_scheduler, n.status) for n in found.nodes] == [
        ("application_process", True, True, "live"),
        ("matching_node", False, False, "live"),
    ]
    assert found.scheduler == found.nodes[0].server_id
    site.engine.node.clock.advance((found.stale_after_seconds + 30) * SECOND)
    assert [node.status for node in (await site.remote(list_nodes)).nodes] == ["live", "stale"]
    await other.close()
    assert len((await site.remote(list_nodes)).nodes) == 1


async def test_the_commands(watch, cli):
    there = "--address", watch.site.address
    await watch.start()
    printed = await cli("server", "health", *there, status=2)
    assert "No worker polls this queue" in printed and "Last backup: never" in printed
    assert "backlog.runnable_tasks" in await cli("system", "operator-metrics", *there)
    await watch.step(complete())
    assert (await cli("server", "health", "--json", *there))["status"] == "ok"
    metrics = await cli("system", "operator-metrics", "--json", *there)
    assert metrics["operator_metrics"]["runs"]["completed"] == 1
    assert "topology.current_shape" in await cli("server", "info", *there)
    assert "application_process" in await cli("server", "nodes", *there)
    assert watch.queue in await cli("server", "workers", *there)
