"""One node beside two, on PostgreSQL, behind nginx sending each call to the next node."""

import statistics
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial

from bench import report, systems
from bench.contest import Contest, Result, System
from bench.drivers import wakeups
from bench.plan import Plan, progress
from bench.processes import in_fresh_process
from bench.systems import Target
from tests.harness.programs import Balancer, Redis


@contextmanager
def _nodes(count: int, *, with_redis: bool = False) -> Iterator[Target]:
    with ExitStack() as stack:
        database = stack.enter_context(systems.postgres())
        redis = stack.enter_context(Redis()) if with_redis else None
        options = ("--redis", redis.url) if redis else ()
        nodes = [stack.enter_context(systems.perdure_on(database, *options)) for _ in range(count)]
        addresses = tuple(node.address for node in nodes)
        others = [node.server_pid for node in nodes[1:]] + ([redis.process.pid] if redis else [])
        balancer = stack.enter_context(Balancer(addresses))
        yield replace(
            nodes[0], address=balancer.address, node_addresses=addresses, other_pids=tuple(others)
        )


_SDK = "bench.drivers.temporal_sdk:measure"
SYSTEMS = {
    "one-node": System("one node", partial(_nodes, 1), _SDK),
    "two-nodes": System("two nodes, NOTIFY", partial(_nodes, 2), _SDK),
    "two-nodes-redis": System("two nodes, Redis", partial(_nodes, 2, with_redis=True), _SDK),
}
WORKLOADS = ["short", "chain", "fan", "wake-up"]
EXTRAS = ["two-nodes-redis", "chain", "fan"]


def run(plan: Plan) -> str:
    loaded = replace(plan, workloads=[name for name in plan.workloads if name != "wake-up"])
    pairs = [name for name in plan.systems if name != "one-node"]
    blocks, verdicts = [], []
    if loaded.workloads:
        contest = Contest(SYSTEMS, loaded)
        contest.run()
        blocks += [contest.speed_table(), contest.table("total CPU, ms per workflow", _cpu_ms)]
        for name in pairs:
            for workload in loaded.workloads:
                if contest.measured(workload, "one-node"):
                    two, one = (contest.median(s, workload, _cpu_ms) for s in (name, "one-node"))
                    what = f"`{workload}` total CPU: {SYSTEMS[name].title} / one node"
                    verdicts.append(report.verdict(what, two / one, "≤", 1.5))
    if "wake-up" in plan.workloads:
        rows = []
        for name, samples in _wake_ups(plan, pairs).items():
            same, other = zip(*samples, strict=True)
            rows.append([SYSTEMS[name].title, *map(report.median_and_range, (same, other))])
            ratio = statistics.median(other) / statistics.median(same)
            what = f"wake-up p50, {SYSTEMS[name].title}: other node / same node"
            verdicts.append(report.verdict(what, ratio, "≤", 3))
        blocks.append(report.table(["start to poller, p50 ms", "same node", "other node"], rows))
    return report.section("As a cluster", *blocks, report.targets(verdicts))


def _cpu_ms(result: Result) -> float:
    """Of the nodes, PostgreSQL and Redis."""
    return result.server_cpu_ms


def _wake_ups(plan: Plan, names: list[str]) -> dict[str, list[tuple[float, float]]]:
    samples = defaultdict(list)
    for name in plan.turns(names):
        progress(f"wake-up on {name}")
        with SYSTEMS[name].start() as target:
            samples[name].append(in_fresh_process(wakeups.measure, target, plan.window(target)))
    return samples
