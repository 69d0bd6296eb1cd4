import shutil

import pytest


@pytest.fixture
def tesseract(monkeypatch):
    if not shutil.which("tesseract"):
        pytest.skip("Tesseract is not installed")
    monkeypatch.setenv("OMP_THREAD_LIMIT", "1")
