-- So that deleting a run does not read the receipts of every other run with its workflow ID.
CREATE INDEX receipts_of_run ON receipts (run_id);

-- A batch has a due_at until it ends. Whoever works on it first replaces its version.
CREATE TABLE batches (
    namespace_id BIGINT NOT NULL,
    job_id $text NOT NULL,
    started_at BIGINT NOT NULL,
    closed_at BIGINT,
    stopped_by $text,
    due_at BIGINT,
    version BIGINT NOT NULL,
    progress BYTEA NOT NULL,
    request BYTEA NOT NULL,
    PRIMARY KEY (namespace_id, job_id)
);

CREATE INDEX batches_due ON batches (due_at) WHERE due_at IS NOT NULL;

CREATE INDEX batches_by_age ON batches (namespace_id, started_at, job_id);
