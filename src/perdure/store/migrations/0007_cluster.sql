-- Work that one process does for all. Each change of holder has a new random term, which the
-- holder's writes name. Another process may take over from expires_at on.
CREATE TABLE duties (
    name $text PRIMARY KEY,
    term BIGINT NOT NULL,
    expires_at BIGINT NOT NULL,
    host $text NOT NULL,
    pid BIGINT NOT NULL
);

INSERT INTO duties VALUES ('scheduler', 0, 0, '', 0);

-- Workers that have stopped in the last minute, for the nodes that missed the wake-up.
CREATE TABLE departures (
    left_at BIGINT NOT NULL,
    namespace_id BIGINT NOT NULL,
    worker $text NOT NULL,
    sticky_queue $text NOT NULL
);

CREATE INDEX departures_by_time ON departures (left_at);
