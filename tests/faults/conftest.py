import pytest

from tests.faults.processes import serving
from tests.workflows.wire import Wire

pytest.register_assert_rewrite("tests.faults.load")


@pytest.fixture
async def own_server(database):
    """A server that no other test uses, and so may be killed."""
    async with serving(database) as server:
        yield server


@pytest.fixture
def wire(client, queue):
    return Wire(client, queue)
