"""What retention removes besides runs, which go through the write path."""

from perdure.core.records import Execution
from perdure.store import catalog
from perdure.store.database import Plan, change, fetch

# Every table with rows of a namespace that belong to no workflow.
NAMESPACE_TABLES = (
    "admissions",
    "batches",
    "departures",
    "deployments",
    "feeds",
    "feed_chunks",
    "feed_documents",
    "feed_generations",
    "feed_notes",
    "feed_reactions",
    "feed_records",
    "feed_requests",
    "feed_reviews",
    "feed_terms",
    "feed_text_ids",
    "feed_topics",
    "feed_withheld",
    "findings",
    "pollers",
    "queue_settings",
    "rate_budgets",
    "schedules",
    "search_attributes",
    "tallies",
    "workers",
)


def any_runs(namespace_id: int, limit: int) -> Plan[list[Execution]]:
    rows = yield from fetch(
        "SELECT workflow_id, run_id FROM summaries WHERE namespace_id = $1 LIMIT $2",
        *(namespace_id, limit),
    )
    return [Execution(*row) for row in rows]


def clear_namespace(namespace_id: int) -> Plan[None]:
    yield from catalog.begin_change()
    for table in NAMESPACE_TABLES:
        yield from change(f"DELETE FROM {table} WHERE namespace_id = $1", namespace_id)
