"""What retention removes besides runs, which go through the write path."""

from perdure.core.records import Execution
from perdure.store import catalog
from perdure.store.database import Plan, change, fetch

# One statement could not empty these in time. Each has its key, and the rows to delete at once.
BULKY_TABLES = {
    "feed_chunks": ("feed, last_position", 200),
    "feed_documents": ("feed, digest", 20),
    "feed_notes": ("feed, key", 1000),
    "feed_records": ("generation, key", 10_000),
    "feed_reviews": ("feed, id", 1000),
    "feed_terms": ("generation, term, key", 10_000),
    "feed_text_ids": ("feed, id", 10_000),
    "feed_topics": ("feed, thing, topic", 10_000),
    "feed_withheld": ("feed, topic", 10_000),
}
# Every table with rows of a namespace that belong to no workflow.
NAMESPACE_TABLES = (
    *BULKY_TABLES,
    "admissions",
    "batches",
    "departures",
    "deployments",
    "feeds",
    "feed_generations",
    "feed_reactions",
    "feed_requests",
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
    """All but the bulky tables."""
    yield from catalog.begin_change()
    for table in NAMESPACE_TABLES:
        if table not in BULKY_TABLES:
            yield from change(f"DELETE FROM {table} WHERE namespace_id = $1", namespace_id)


def bulky_tables_with_rows(namespace_id: int) -> Plan[list[str]]:
    # Unlike EXISTS, this is sure to use the index when the table holds only others' rows.
    firsts = ", ".join(
        f"(SELECT 1 FROM {table} WHERE namespace_id = $1 ORDER BY {key} LIMIT 1)"
        for table, (key, _) in BULKY_TABLES.items()
    )
    [found] = yield from fetch(f"SELECT {firsts}", namespace_id)
    return [table for table, has_rows in zip(BULKY_TABLES, found, strict=True) if has_rows]


def clear_page(namespace_id: int, table: str) -> Plan[int]:
    """Of a bulky table. Return how many rows that was."""
    key, rows = BULKY_TABLES[table]
    query = (
        f"DELETE FROM {table} WHERE (namespace_id, {key}) IN (SELECT namespace_id, {key}"
        f" FROM {table} WHERE namespace_id = $1 ORDER BY {key} LIMIT {rows})"
    )
    return (yield from change(query, namespace_id))
