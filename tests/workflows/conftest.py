import pytest

from tests.workflows.wire import Wire


@pytest.fixture
def wire(client, queue):
    return Wire(client, queue)
