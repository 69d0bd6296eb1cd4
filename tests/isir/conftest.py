from pathlib import Path

import pytest

from tests.isir.register import Register

SHARED = Path(__file__).parents[3] / "shared" / "isir"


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
