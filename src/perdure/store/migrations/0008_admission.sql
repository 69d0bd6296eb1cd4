-- A row with a stage is a task that operators count. Its home is its queue, even while it is in
-- none or waits in a worker's sticky one.
ALTER TABLE pending ADD COLUMN stage BIGINT;

ALTER TABLE pending ADD COLUMN home $text;

ALTER TABLE pending ADD COLUMN since BIGINT;

CREATE INDEX pending_tasks ON pending (namespace_id, stage, queue_kind, home, pin, since, due_at)
    WHERE stage IS NOT NULL;

-- A row for each queue that has a cap or a breaker, and one with an empty name for a namespace
-- that has a cap. A transaction that leases under a cap first locks its row.
CREATE TABLE admissions (
    namespace_id BIGINT NOT NULL,
    queue_kind BIGINT NOT NULL,
    queue $text NOT NULL,
    data BYTEA,
    PRIMARY KEY (namespace_id, queue_kind, queue)
) $rewritten;
