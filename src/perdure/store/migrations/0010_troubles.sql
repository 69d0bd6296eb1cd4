-- Set while a task is failing or an operator has paused it, so that stuck runs are found without
-- reading the others.
ALTER TABLE pending ADD COLUMN troubled_at BIGINT;

CREATE INDEX pending_troubled ON pending (namespace_id, troubled_at)
    WHERE troubled_at IS NOT NULL;
