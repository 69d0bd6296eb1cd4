"""Instants and spans of time, as whole nanoseconds. Zero means "none"."""

lazy from google.protobuf.duration_pb2 import Duration
lazy from google.protobuf.timestamp_pb2 import Timestamp

type Instant = int
type Nanos = int

MILLISECOND = 1_000_000
SECOND = 1000 * MILLISECOND
DAY = 86_400 * SECOND
# Longer spans are cut to this, as in Temporal, so that every deadline fits in 64 bits.
LONGEST = 100 * 365 * DAY


def nanos(span: Duration) -> Nanos:
    return min(span.seconds * SECOND + span.nanos, LONGEST)


def put(field: Timestamp | Duration, value: int) -> None:
    field.seconds, field.nanos = divmod(value, SECOND)


def tightest(limit: int, other: int) -> int:
    """The smaller of two limits, either of which may be absent."""
    return limit if not other or 0 < limit < other else other
