-- A write names the version that it read. due_at is NULL while nothing is to be done at any
-- known time. The large parts come last, where a list need not read past them.
CREATE TABLE schedules (
    namespace_id BIGINT NOT NULL,
    schedule_id $text NOT NULL,
    version BIGINT NOT NULL,
    due_at BIGINT,
    data BYTEA NOT NULL,
    cargo BYTEA NOT NULL,
    PRIMARY KEY (namespace_id, schedule_id)
);

CREATE INDEX schedules_due ON schedules (due_at) WHERE due_at IS NOT NULL;
