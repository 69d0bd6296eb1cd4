"""What health and `/metrics` are made of, and how a higher layer adds to them.

A layer declares its `Metric`s, and marks a function as a `contributor`, when it is imported.
"""

from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from perdure.operator.desk import Desk
from perdure.operator.reports.health import Alert, Check, Status

STATUSES: tuple[Status, ...] = ("ok", "warning", "error")


def worst(statuses: Iterable[Status]) -> Status:
    return max(statuses, key=STATUSES.index, default="ok")


class Sample(NamedTuple):
    metric: Metric
    value: float
    labels: Mapping[str, str]


@dataclass(frozen=True, eq=False)
class Metric:
    """A Prometheus metric. Each sample also gets the label `namespace`."""

    name: str
    help: str
    kind: Literal["gauge", "counter"] = "gauge"
    # Each label's every value. None is for the few names that an operator has configured, such
    # as a feed's: never for what a caller can make up, such as a queue or a workflow ID.
    labels: Mapping[str, Collection[str] | None] = field(default_factory=dict)

    def __post_init__(self) -> None:
        METRICS[self.name] = self

    def __call__(self, value: float, /, **labels: str) -> Sample:
        assert labels.keys() == self.labels.keys(), f"{self.name} has other labels"
        for label, vocabulary in self.labels.items():
            assert vocabulary is None or labels[label] in vocabulary, f"{label} is closed"
        return Sample(self, value, labels)


class Findings(NamedTuple):
    checks: Sequence[Check] = ()
    alerts: Sequence[Alert] = ()
    samples: Sequence[Sample] = ()


type Contributor = Callable[[Desk], Awaitable[Findings]]

METRICS: dict[str, Metric] = {}
CONTRIBUTORS: list[Contributor] = []


def contributor(function: Contributor) -> Contributor:
    """It is asked about one namespace at every reading, so it must be cheap.

    Where its layer is not in use, it finds nothing. If it cannot read, it raises `Unavailable`.
    """
    CONTRIBUTORS.append(function)
    return function
