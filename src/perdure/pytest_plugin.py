"""The `perdure_env` fixture. pytest loads this in every run, so it imports little."""

from collections.abc import AsyncIterator
from typing import TYPE_CHECKING

try:
    from pytest_asyncio import fixture
except ImportError:  # AnyIO's plugin runs ordinary async fixtures.
    from pytest import fixture  # type: ignore[no-redef]

if TYPE_CHECKING:
    from perdure.testing import Environment


@fixture
async def perdure_env() -> AsyncIterator[Environment]:
    """A Perdure engine in memory, with a client and a clock that skips."""
    from perdure.testing import environment

    async with environment() as env:
        yield env
