import pytest

from tests.search.searching import Searcher
from tests.workflows.wire import Wire


@pytest.fixture
async def wire(client, queue):
    """A namespace of the test's own."""
    return await Wire(client, queue).other_namespace()


@pytest.fixture
def search(wire):
    return Searcher(wire)
