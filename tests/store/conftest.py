import pytest

from perdure.store import open_database


@pytest.fixture
async def opened(database):
    opened = await open_database(database)
    yield opened
    await opened.close()
