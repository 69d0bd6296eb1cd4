"""Markdown tables of medians, and of ratios beside their targets."""

import datetime
import operator
import os
import platform
import statistics
from collections.abc import Iterable, Sequence
from importlib.metadata import version
from pathlib import Path

import psutil

_BOUNDS = {"≥": operator.ge, ">": operator.gt, "≤": operator.le, "<": operator.lt}

Row = Sequence[str]


def figure(value: float) -> str:
    """About three significant digits, and never an exponent."""
    return f"{value:,.{0 if abs(value) >= 100 else 1 if abs(value) >= 10 else 2}f}"


def median(values: Iterable[float]) -> str:
    return figure(statistics.median(values))


def median_and_range(values: Sequence[float]) -> str:
    if len(values) == 1:
        return figure(values[0])
    return f"{median(values)} ({figure(min(values))}-{figure(max(values))})"


def verdict(what: str, value: float, bound: str, limit: float, unit: str = "x") -> Row:
    met = "yes" if _BOUNDS[bound](value, limit) else "**no**"
    return [what, f"{figure(value)}{unit}", f"{bound} {limit:.3g}{unit}", met]


def table(header: Row, rows: Iterable[Row]) -> str:
    rule = ["---", *["--:"] * (len(header) - 1)]
    lines = [f"| {' | '.join(row)} |" for row in rows]
    if not lines:
        return ""
    return "\n".join([f"| {' | '.join(header)} |", f"|{'|'.join(rule)}|", *lines])


def targets(verdicts: Iterable[Row]) -> str:
    return table(["comparison", "measured", "target", "met"], verdicts)


def section(title: str, *blocks: str) -> str:
    return "\n\n".join([f"### {title}", *filter(None, blocks)])


def machine() -> str:
    described = Path("/proc/cpuinfo").read_text().splitlines() if psutil.LINUX else []
    models = [line.partition(": ")[2] for line in described if line.startswith("model name")]
    return (
        f"Measured on {datetime.date.today()}: {os.cpu_count()} cores"
        f" ({models[0] if models else platform.machine()}),"
        f" {psutil.virtual_memory().total / 2**30:.0f} GiB, {platform.system()},"
        f" Python {platform.python_version()}, Perdure {version('perdure')}."
    )
