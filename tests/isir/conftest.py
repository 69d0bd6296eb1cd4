from pathlib import Path

import pytest

from perdure.core.time import SECOND
from perdure.isir import sync
from perdure.isir.routes import isir_lookup
from tests.isir.register import Register
from tests.operator.conftest import memory_site, open_site, site  # noqa: F401

SHARED = Path(__file__).parents[3] / "shared" / "isir"


class Copy:
    """An engine that follows a register."""

    def __init__(self, place, register):
        self.site = place
        self.register = register

    async def sync(self, *events, documents=None, **options):
        self.register.publish(*events)
        options = sync.Options(self.register.url, documents, **options)
        return (await sync.once(self.site.client, options))[0]

    async def lookup(self, typed, **more):
        return await self.site.remote(isir_lookup, typed, **more)

    async def case(self, typed):
        [found] = (await self.lookup(typed, full=True)).cases
        return found

    def skip(self, seconds):
        self.site.engine.node.clock.advance(seconds * SECOND)


@pytest.fixture
def copy(memory_site, register):  # noqa: F811
    return Copy(memory_site, register)


@pytest.fixture
def stored_copy(site, register):  # noqa: F811
    """On both stores."""
    return Copy(site, register)


@pytest.fixture
def register():
    with Register() as running:
        yield running


@pytest.fixture
def shared():
    """The register's schema and recorded replies, which are not ours to distribute."""
    if not SHARED.is_dir():
        pytest.skip("the sample replies are absent: they belong in ../shared/isir")
    return SHARED
