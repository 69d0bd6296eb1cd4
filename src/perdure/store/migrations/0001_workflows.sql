CREATE TABLE namespaces (
    id BIGINT NOT NULL PRIMARY KEY,
    name $text NOT NULL UNIQUE,
    data BYTEA NOT NULL
);

-- One row per workflow ID. Every write to the ID's runs, events, items and receipts first
-- replaces this row's version, so concurrent writers are put in order here.
CREATE TABLE workflows (
    namespace_id BIGINT NOT NULL,
    workflow_id $text NOT NULL,
    version BIGINT NOT NULL,
    run_id $text NOT NULL,
    PRIMARY KEY (namespace_id, workflow_id)
) $rewritten;

-- Run IDs begin with their time, so busy runs share pages however many others are stored.
CREATE TABLE runs (
    run_id $text NOT NULL PRIMARY KEY,
    namespace_id BIGINT NOT NULL,
    workflow_id $text NOT NULL,
    data BYTEA NOT NULL
) $rewritten;

CREATE TABLE run_details (
    run_id $text NOT NULL PRIMARY KEY,
    data BYTEA NOT NULL
);

-- Consecutive events of one commit, as a serialised History message.
CREATE TABLE events (
    run_id $text NOT NULL,
    last_id BIGINT NOT NULL,
    data BYTEA NOT NULL,
    PRIMARY KEY (run_id, last_id)
);

-- What workflows wait for. A row with a queue is a task that is ready, and one with due_at has
-- a deadline.
CREATE TABLE pending (
    namespace_id BIGINT NOT NULL,
    workflow_id $text NOT NULL,
    id BIGINT NOT NULL,
    due_at BIGINT,
    queue_kind BIGINT,
    queue $text,
    pin $text,
    lane $text,
    ready_at BIGINT,
    bucket BIGINT,
    weight FLOAT8,
    data BYTEA NOT NULL,
    PRIMARY KEY (namespace_id, workflow_id, id)
) $churned;

CREATE INDEX pending_due ON pending (due_at) WHERE due_at IS NOT NULL;

CREATE INDEX pending_ready ON pending (namespace_id, queue_kind, queue, pin, lane, ready_at, bucket)
    WHERE queue IS NOT NULL;

CREATE TABLE receipts (
    namespace_id BIGINT NOT NULL,
    workflow_id $text NOT NULL,
    request $text NOT NULL,
    run_id $text NOT NULL,
    data BYTEA NOT NULL,
    PRIMARY KEY (namespace_id, workflow_id, request)
) $keyed;
