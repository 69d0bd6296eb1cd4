"""The console's pages for a long run and for ten times the `--stored-runs`, beside small ones."""

from collections.abc import Iterator
from contextlib import ExitStack

from bench import report, systems
from bench.drivers import pages, search
from bench.plan import Plan, progress
from bench.processes import in_fresh_process
from bench.systems import Start

SYSTEMS = {"perdure": systems.sqlite, "perdure-postgres": systems.postgres}
WORKLOADS = ["pages"]
EXTRAS = ["perdure-postgres"]

FEW_RUNS = 1000
MOST_EVENTS = 50_000
_TITLES = {"perdure": "SQLite", "perdure-postgres": "PostgreSQL"}


def run(plan: Plan) -> str:
    runs = plan.stored_runs * 10 // search.BLOCKS * search.BLOCKS
    events = min(MOST_EVENTS, plan.stored_runs // 2)
    return "\n\n".join(
        report.section(
            f"The console, with much data / with little, on {_TITLES[name]}",
            report.targets(_verdicts(SYSTEMS[name], runs, events)),
        )
        for name in plan.systems
    )


def _verdicts(start: Start, runs: int, events: int) -> Iterator[report.Row]:
    of_run = f"of a run of {events:,} / {pages.SMALL_RUN_EVENTS} events"
    of_list = f"of {runs:,} / {FEW_RUNS:,} runs"
    wanted = {}
    with ExitStack() as stack:
        for size, stored, length in (
            ("much", runs, events),
            ("little", FEW_RUNS, pages.SMALL_RUN_EVENTS),
        ):
            database = stack.enter_context(start())
            progress(f"storing {stored:,} runs, and one of {length:,} events")
            run_id = in_fresh_process(pages.make_run, database, length)
            in_fresh_process(search.fill, database, stored)
            server = stack.enter_context(systems.perdure_on(database))
            for title, (path, shown) in {
                f"timeline {of_run}": (f"workflow?id={run_id}", ".steps .good"),
                f"history {of_run}": (f"history?id={run_id}&order=desc", f"#e{length}"),
                f"list {of_list}": ("workflows", "tbody tr:nth-child(20)"),
                f"failed {of_list}": ("workflows?view=failed", "tbody .badge.bad"),
                f"running {of_list}": ("workflows?view=running", "tbody .badge.busy"),
                f"sorted {of_list}": ("workflows?sort=-duration", "tbody tr:nth-child(20)"),
                f"overview {of_list}": ("", "#tiles"),
            }.items():
                wanted[title, size] = f"http://{server.address}/waterline/{path}", shown
        opened = in_fresh_process(pages.open_in_turns, wanted)
    for title in dict.fromkeys(title for title, _ in wanted):
        much, little = opened[title, "much"], opened[title, "little"]
        for part, more, less in zip(("loaded", "served"), much, little, strict=True):
            times = f"{report.figure(more)} / {report.figure(less)} ms"
            yield report.verdict(f"{title}, {part} ({times})", more / less, "≤", 3)
