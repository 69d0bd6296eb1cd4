-- Apart from the namespace's own row, so that neither kind of change can overwrite the other.
CREATE TABLE search_attributes (
    namespace_id BIGINT NOT NULL,
    name $text NOT NULL,
    type BIGINT NOT NULL,
    PRIMARY KEY (namespace_id, name)
) $keyed;

-- A projection of runs, in the order in which they are listed. Each index slows every start and
-- close, and ends in that same order so that a page needs no sorting.
CREATE TABLE summaries (
    namespace_id BIGINT NOT NULL,
    started_at BIGINT NOT NULL,
    run_id $text NOT NULL,
    workflow_id $text NOT NULL,
    type $text NOT NULL,
    queue $text NOT NULL,
    executes_at BIGINT NOT NULL,
    parent_id $text,
    parent_run_id $text,
    root_id $text,
    root_run_id $text,
    status BIGINT NOT NULL,
    closed_at BIGINT,
    duration BIGINT,
    history_length BIGINT,
    history_bytes BIGINT,
    transitions BIGINT,
    PRIMARY KEY (namespace_id, started_at, run_id)
) $keyed;

CREATE INDEX summaries_by_id ON summaries (namespace_id, workflow_id, started_at, run_id);

CREATE INDEX summaries_by_status ON summaries (namespace_id, status, started_at, run_id);

CREATE INDEX summaries_by_type ON summaries (namespace_id, type, status, started_at, run_id);

CREATE INDEX summaries_by_close ON summaries (namespace_id, closed_at, started_at, run_id)
    WHERE closed_at IS NOT NULL;

CREATE INDEX summaries_by_parent ON summaries (namespace_id, parent_id, started_at, run_id)
    WHERE parent_id IS NOT NULL;

CREATE INDEX summaries_by_root ON summaries (namespace_id, root_id, started_at, run_id)
    WHERE root_id IS NOT NULL;

-- A projection of run_details: one row for each value, list member or word of a search attribute.
CREATE TABLE terms (
    run_id $text NOT NULL,
    term BYTEA NOT NULL,
    namespace_id BIGINT NOT NULL,
    started_at BIGINT NOT NULL,
    PRIMARY KEY (run_id, term)
) $keyed;

CREATE INDEX terms_by_value ON terms (namespace_id, term, started_at, run_id);
