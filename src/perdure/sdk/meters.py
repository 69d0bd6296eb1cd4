"""A worker's own metrics. It only adds to plain numbers, until someone reads them."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sized

from google.protobuf.timestamp_pb2 import Timestamp
lazy from prometheus_client import Metric
lazy from prometheus_client import metrics_core as families

from perdure.core.histograms import Histogram
from perdure.core.time import SECOND
from perdure.sdk.connection import Connection

KINDS = ("workflow", "activity")
OUTCOMES = ("task", "empty", "error")


class Meters:
    def __init__(self, connection: Connection, queue: str) -> None:
        self.connection = connection
        self.queue = queue
        self.waits = {kind: Histogram() for kind in KINDS}
        self.polls = {kind: dict.fromkeys(OUTCOMES, 0) for kind in KINDS}
        # Tasks that came in the reply to a completion, with no poll.
        self.eager = dict.fromkeys(KINDS, 0)
        self.cache_hits = self.cache_misses = self.cache_evictions = 0
        self.cached_runs: Sized = ()
        self.running_activities: Sized = ()

    def note_wait(self, kind: str, scheduled: Timestamp, started: Timestamp) -> None:
        wait = (started.seconds - scheduled.seconds) * SECOND + started.nanos - scheduled.nanos
        self.waits[kind].observe(max(0, wait))


RUNNING: set[Meters] = set()

# Each reading, by its values of the labels that follow `namespace` and `queue`.
type Reading = Callable[[Meters], dict[tuple[str, ...], int]]
_PLAIN: list[tuple[str, str, tuple[str, ...], Reading]] = [
    (
        "polls_total",
        "Polls, by how they ended.",
        ("kind", "outcome"),
        lambda m: {(kind, end): m.polls[kind][end] for kind in KINDS for end in OUTCOMES},
    ),
    (
        "eager_tasks_total",
        "Tasks that came in the reply to a completion, with no poll.",
        ("kind",),
        lambda m: {(kind,): m.eager[kind] for kind in KINDS},
    ),
    (
        "running_activities",
        "Activities running now.",
        (),
        lambda m: {(): len(m.running_activities)},
    ),
    ("sticky_cache_size", "Runs held in memory.", (), lambda m: {(): len(m.cached_runs)}),
    ("sticky_cache_hits_total", "Tasks whose run was in memory.", (), lambda m: {(): m.cache_hits}),
    (
        "sticky_cache_misses_total",
        "Tasks whose run had to be replayed.",
        (),
        lambda m: {(): m.cache_misses},
    ),
    (
        "sticky_cache_evictions_total",
        "Open runs dropped because the cache was full.",
        (),
        lambda m: {(): m.cache_evictions},
    ),
]


class WorkerCollector:
    """The metrics of this process's running workers, for `prometheus_client.REGISTRY.register`."""

    def __init__(self, wanted: Callable[[Connection], bool] = lambda _: True) -> None:
        self._wanted = wanted

    def collect(self) -> Iterator[Metric]:
        # A scraper's thread may be here while workers start and stop, hence the copy.
        workers = [
            ((meters.connection.namespace, meters.queue), meters)
            for meters in RUNNING.copy()
            if self._wanted(meters.connection)
        ]
        for name, about, labels, read in _PLAIN:
            sums = Counter[tuple[str, ...]]()
            for place, meters in workers:
                sums.update({(*place, *key): value for key, value in read(meters).items()})
            counts = name.endswith("_total")
            make = families.CounterMetricFamily if counts else families.GaugeMetricFamily
            family = make(f"perdure_worker_{name}", about, labels=("namespace", "queue", *labels))
            for key, value in sums.items():
                family.add_metric(key, value)
            yield family

        waits = defaultdict[tuple[str, ...], Histogram](Histogram)
        for place, meters in workers:
            for kind in KINDS:
                waits[*place, kind].add(meters.waits[kind])
        histogram = families.HistogramMetricFamily(
            "perdure_worker_schedule_to_start_seconds",
            "How long this worker's tasks had waited in their queue.",
            labels=("namespace", "queue", "kind"),
        )
        for key, each in waits.items():
            histogram.add_metric(key, each.buckets(), each.total / SECOND)
        yield histogram
