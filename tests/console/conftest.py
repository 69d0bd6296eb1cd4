import pytest

from perdure.server import keyring
from tests.console.shop import open_shop
from tests.console.visitor import Browser


@pytest.fixture
async def browser(monkeypatch):
    monkeypatch.setattr(keyring, "REFRESH_S", 0.01)
    async with Browser() as browser:
        yield browser


@pytest.fixture
async def shop(browser):
    async with open_shop() as shop:
        yield shop


@pytest.fixture
async def empty(browser):
    async with open_shop(stocked=False) as shop:
        yield shop
