-- One row. Every change to the next two tables first raises it, so that a process can tell with
-- one look whether its copy of them is current.
CREATE TABLE catalog_revision (
    revision BIGINT NOT NULL
);

INSERT INTO catalog_revision VALUES (0);

CREATE TABLE deployments (
    namespace_id BIGINT NOT NULL,
    name $text NOT NULL,
    data BYTEA NOT NULL,
    PRIMARY KEY (namespace_id, name)
);

CREATE TABLE queue_settings (
    namespace_id BIGINT NOT NULL,
    queue_kind BIGINT NOT NULL,
    queue $text NOT NULL,
    data BYTEA NOT NULL,
    PRIMARY KEY (namespace_id, queue_kind, queue)
);

-- The last moment that was reserved for a task, under a queue's rate limit or one key's.
CREATE TABLE rate_budgets (
    namespace_id BIGINT NOT NULL,
    queue $text NOT NULL,
    account $text NOT NULL,
    last_at BIGINT NOT NULL,
    expires_at BIGINT NOT NULL,
    PRIMARY KEY (namespace_id, queue, account)
) $rewritten;

-- A row for each worker on each queue, from each process that it has polled lately.
CREATE TABLE pollers (
    namespace_id BIGINT NOT NULL,
    queue $text NOT NULL,
    id BIGINT NOT NULL,
    worker $text NOT NULL,
    seen_at BIGINT NOT NULL,
    data BYTEA NOT NULL,
    PRIMARY KEY (namespace_id, queue, id)
) $rewritten;

CREATE INDEX pollers_worker ON pollers (namespace_id, worker);

-- The latest heartbeat of each worker.
CREATE TABLE workers (
    namespace_id BIGINT NOT NULL,
    worker $text NOT NULL,
    seen_at BIGINT NOT NULL,
    data BYTEA NOT NULL,
    PRIMARY KEY (namespace_id, worker)
);
