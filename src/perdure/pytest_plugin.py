"""The `perdure_env` fixture. pytest loads this in every run, so it imports little."""

from collections.abc import AsyncIterator

lazy from perdure.testing import Environment, environment

try:
    from pytest_asyncio import fixture
except ImportError:  # AnyIO's plugin runs ordinary async fixtures.
    from pytest import fixture  # type: ignore[no-redef]


@fixture
async def perdure_env() -> AsyncIterator[Environment]:
    """A Perdure engine in memory, with a client and a clock that skips."""
    async with environment() as env:
        yield env
