-- What the survey has found wrong with a run. namespace_id is zero if nothing left says whose it was.
CREATE TABLE findings (
    run_id $text NOT NULL,
    flaw $text NOT NULL,
    namespace_id BIGINT NOT NULL,
    workflow_id $text NOT NULL,
    started_at BIGINT NOT NULL,
    detail $text NOT NULL,
    PRIMARY KEY (run_id, flaw)
) $keyed;

CREATE INDEX findings_by_age ON findings (namespace_id, flaw, started_at);

-- A few records by name: how far a survey or a rebuild has come, and the last backup and restore.
CREATE TABLE notes (
    name $text PRIMARY KEY,
    data BYTEA NOT NULL
);
