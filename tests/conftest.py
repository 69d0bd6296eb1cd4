"""Fixtures for every test. One that asks for `database`, `server` or `client` runs on both stores.

`pytest --oracle HOST:PORT` points `client` at another server, such as Temporal's own, to check
that the tests describe the protocol and not merely Perdure. Start Temporal's with:

    temporal server start-dev --headless \\
        --dynamic-config-value 'history.workflowIdReuseMinimalInterval="0s"' \\
        --dynamic-config-value 'history.timerProcessorMaxTimeShift="10ms"' \\
        --dynamic-config-value system.enableActivityEagerExecution=true \\
        --dynamic-config-value matching.numTaskqueueReadPartitions=1 \\
        --dynamic-config-value matching.numTaskqueueWritePartitions=1
"""

import gc
import uuid

import pytest
from temporalio.client import Client

from perdure.api.collector import collect_less_often
from tests.harness import Postgres, Server

# These test what happens to a new database. For the others, PostgreSQL's tables are made already.
BEGIN_WITHOUT_TABLES = {"store", "server", "security", "cluster", "faults"}
BEGIN_WITHOUT_TABLES |= {"test_older_schemas.py", "test_recovery.py", "test_doctor.py"}


def pytest_addoption(parser):
    parser.addoption("--oracle", metavar="HOST:PORT", help="run client tests against this server")


def pytest_configure(config):
    config.addinivalue_line("markers", "perdure_only: Temporal differs here; left out by --oracle")


def pytest_generate_tests(metafunc):
    if "backend" in metafunc.fixturenames:
        backends = ["oracle"] if metafunc.config.getoption("oracle") else ["sqlite", "postgres"]
        metafunc.parametrize("backend", backends)


def pytest_collection_modifyitems(config, items):
    if config.getoption("oracle"):
        config.hook.pytest_deselected(items=[item for item in items if not _suits_oracle(item)])
        items[:] = filter(_suits_oracle, items)


def pytest_collection_finish():
    gc.freeze()  # Thousands of collected tests would slow every collection of garbage.
    collect_less_often()


def _suits_oracle(item):
    fixtures = set(item.fixturenames)
    needs_perdure = item.get_closest_marker("perdure_only") or fixtures & {"server", "database"}
    return "address" in fixtures and not needs_perdure


@pytest.fixture(scope="session")
def postgres():
    """A private cluster. Each xdist worker has its own."""
    with Postgres() as cluster:
        yield cluster


def _new_database(backend, request):
    if backend == "postgres":
        postgres = request.getfixturevalue("postgres")
        if BEGIN_WITHOUT_TABLES.isdisjoint(request.node.path.parts[-2:]):
            return postgres.create_migrated_database()
        return postgres.create_database()
    return str(request.getfixturevalue("tmp_path_factory").mktemp("sqlite") / "perdure.db")


@pytest.fixture
def database(backend, request):
    """What `--db` takes: the path of a SQLite file not yet made, or a new database's URL."""
    return _new_database(backend, request)


def _shared_server(backend, request):
    with Server(_new_database(backend, request)) as server:
        yield server
        status = server.stop()
        assert not server.tracebacks(), "\n\n".join(server.tracebacks())
        assert status == 0, server.log


@pytest.fixture(scope="session")
def sqlite_server(request):
    yield from _shared_server("sqlite", request)


@pytest.fixture(scope="session")
def postgres_server(postgres, request):
    yield from _shared_server("postgres", request)


@pytest.fixture
def server(backend, request):
    """The server that tests share. To stop one, or to set options, use `Server(database)`."""
    return request.getfixturevalue(f"{backend}_server")


@pytest.fixture
def address(backend, request):
    return request.config.getoption("oracle") or request.getfixturevalue("server").address


@pytest.fixture
async def client(address):
    return await Client.connect(address)


@pytest.fixture
def queue():
    """A task queue's name that no other test uses."""
    return f"queue-{uuid.uuid4().hex}"
