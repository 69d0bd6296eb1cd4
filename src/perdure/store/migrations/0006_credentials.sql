-- A token is never deleted, so that revoking the last one cannot make a server open again.
CREATE TABLE credentials (
    id $text PRIMARY KEY,
    name $text NOT NULL,
    created_at BIGINT NOT NULL,
    revoked_at BIGINT,
    data BYTEA NOT NULL
);

CREATE UNIQUE INDEX credentials_in_use ON credentials (name) WHERE revoked_at IS NULL;

-- Denied attempts are trimmed apart from the rest, so that they cannot crowd out what was done.
CREATE TABLE audit (
    denied BIGINT NOT NULL,
    at BIGINT NOT NULL,
    id BIGINT NOT NULL,
    actor $text NOT NULL,
    action $text NOT NULL,
    namespace $text NOT NULL,
    target $text NOT NULL,
    outcome $text NOT NULL,
    details $text NOT NULL,
    PRIMARY KEY (denied, at, id)
);
