-- How often a thing happened on a queue in the step of time that begins at `at`, with the sum and
-- the largest of its spans in microseconds. Every process adds its own share.
CREATE TABLE tallies (
    step BIGINT NOT NULL,
    at BIGINT NOT NULL,
    namespace_id BIGINT NOT NULL,
    queue $text NOT NULL,
    mark BIGINT NOT NULL,
    times BIGINT NOT NULL,
    total BIGINT NOT NULL,
    peak BIGINT NOT NULL,
    PRIMARY KEY (step, at, namespace_id, queue, mark)
) $churned;

-- The processes that have the database open. Each rewrites its row twice a minute.
CREATE TABLE nodes (
    id BIGINT NOT NULL PRIMARY KEY,
    seen_at BIGINT NOT NULL,
    data BYTEA NOT NULL
);
