"""Every limit on what a caller may send or a run may hold. docs/limits.md states them."""

from perdure.core.time import MILLISECOND, SECOND

MIB = 1024 * 1024

ID_BYTES = 1000
PAYLOAD_BYTES = 2 * MIB
REQUEST_BYTES = 4 * MIB
# Protobuf parses 100 levels, which must also hold the event and the reply around a failure.
FAILURE_DEPTH = 64

HISTORY_EVENTS = 51_200
HISTORY_BYTES = 50 * MIB
SUGGEST_CONTINUE_AS_NEW_EVENTS = 4096
SUGGEST_CONTINUE_AS_NEW_BYTES = 4 * MIB

PENDING_UPDATES = 2000
PENDING_QUERIES = 2000

BATCH_LISTED = 1000
# Every process holds every namespace in memory.
NAMESPACE_BYTES = 64 * 1024
# Receipts go with their run, and must outlast any retry of the request.
SHORTEST_RETENTION = 3600 * SECOND

ATTRIBUTES_PER_RUN = 100
ATTRIBUTES_BYTES = 40 * 1024
# Together these keep a name and a value within one entry of a PostgreSQL index.
ATTRIBUTE_NAME_BYTES = 255
ATTRIBUTE_VALUE_BYTES = 2048

FILTER_CHARACTERS = 50_000
FILTER_TESTS = 200
FILTER_VALUES = 2000
FILTER_DEPTH = 32
FILTER_KEYS = 5
PAGE_RUNS = 1000
PAGE_BYTES = 2 * MIB
COUNT_GROUPS = 1000

DEFAULT_TASK_TIMEOUT = 10 * SECOND
LONGEST_TASK_TIMEOUT = 120 * SECOND
# A lease runs from its decision, but the worker's time begins after the commit and the network,
# and its answer must travel back. A timeout should not be charged for those.
LEASE_ALLOWANCE = 250 * MILLISECOND

SCHEDULE_SPEC_ENTRIES = 500
SCHEDULE_SPEC_BYTES = 64 * 1024
# Of waiting ticks, and again of waiting triggers.
SCHEDULE_BUFFER = 1000
SCHEDULE_BACKFILLS = 1000
SCHEDULE_FOLLOWED_RUNS = 1000
SCHEDULE_MATCHING_TIMES = 1000
PAGE_SCHEDULES = 200
