"""The console's benchmark opens each of its pages. Nothing here depends on speed."""

import asyncio
import re
import shutil

from bench.drivers import pages
from bench.plan import Plan
from bench.suites import console
from tests.harness import missing


def test_the_suite_compares_much_data_with_little(monkeypatch):
    if not shutil.which("chromium"):
        missing("Chromium is not installed")
    monkeypatch.setattr(console, "in_fresh_process", lambda work, *args: asyncio.run(work(*args)))
    monkeypatch.setattr(console, "FEW_RUNS", 400)
    monkeypatch.setattr(pages, "WARM_UPS", 0)
    monkeypatch.setattr(pages, "TURNS", 1)
    printed = console.run(Plan(["perdure"], ["pages"], rounds=1, duration_s=0, stored_runs=100))
    assert len(re.findall(r"^\| .*, (loaded|served) .* \| [\d.]+x \| ≤ 3x ", printed, re.M)) == 14
