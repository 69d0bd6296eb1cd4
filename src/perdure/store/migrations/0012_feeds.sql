-- Whoever holds the lease writes `state`. Each holder has a new random term, which its writes name.
CREATE TABLE feeds (
    namespace_id BIGINT NOT NULL,
    feed $text NOT NULL,
    term BIGINT NOT NULL,
    expires_at BIGINT NOT NULL,
    holder $text NOT NULL,
    state BYTEA NOT NULL,
    PRIMARY KEY (namespace_id, feed)
);

-- The replica. A row is a run of events, compressed, and is never changed. Positions count events
-- from 1 in the order of arrival. The range of IDs is NULL where they are text.
CREATE TABLE feed_chunks (
    namespace_id BIGINT NOT NULL,
    feed $text NOT NULL,
    last_position BIGINT NOT NULL,
    least_id BIGINT,
    greatest_id BIGINT,
    events BYTEA NOT NULL,
    PRIMARY KEY (namespace_id, feed, last_position)
);

CREATE INDEX feed_chunks_by_id ON feed_chunks (namespace_id, feed, greatest_id, least_id, last_position);

-- Text IDs have no order, so each needs a row to be known again.
CREATE TABLE feed_text_ids (
    namespace_id BIGINT NOT NULL,
    feed $text NOT NULL,
    id BYTEA NOT NULL,
    last_position BIGINT NOT NULL,
    PRIMARY KEY (namespace_id, feed, id)
) $keyed;

-- The latest requests to the source, numbered, as far back as a limit looks.
CREATE TABLE feed_requests (
    namespace_id BIGINT NOT NULL,
    feed $text NOT NULL,
    number BIGINT NOT NULL,
    sent_at BIGINT NOT NULL,
    PRIMARY KEY (namespace_id, feed, number)
) $keyed;

-- A generation is one pass of a projector over the replica.
CREATE TABLE feed_generations (
    namespace_id BIGINT NOT NULL,
    feed $text NOT NULL,
    id BIGINT NOT NULL,
    projector $text NOT NULL,
    replay_asked_at BIGINT NOT NULL,
    state BYTEA NOT NULL,
    PRIMARY KEY (namespace_id, feed, id)
);

-- A key begins with its table's number. A term begins with that and its look-up's number.
CREATE TABLE feed_records (
    namespace_id BIGINT NOT NULL,
    generation BIGINT NOT NULL,
    key BYTEA NOT NULL,
    record BYTEA NOT NULL,
    PRIMARY KEY (namespace_id, generation, key)
) $rewritten;

CREATE TABLE feed_terms (
    namespace_id BIGINT NOT NULL,
    generation BIGINT NOT NULL,
    term BYTEA NOT NULL,
    key BYTEA NOT NULL,
    PRIMARY KEY (namespace_id, generation, term, key)
) $keyed;

-- How far each reaction has got. Unlike a generation, this is never started over.
CREATE TABLE feed_reactions (
    namespace_id BIGINT NOT NULL,
    feed $text NOT NULL,
    reaction $text NOT NULL,
    progress BYTEA NOT NULL,
    PRIMARY KEY (namespace_id, feed, reaction)
);

CREATE TABLE feed_documents (
    namespace_id BIGINT NOT NULL,
    feed $text NOT NULL,
    digest $text NOT NULL,
    media_type $text NOT NULL,
    content BYTEA NOT NULL,
    PRIMARY KEY (namespace_id, feed, digest)
);

CREATE TABLE feed_notes (
    namespace_id BIGINT NOT NULL,
    feed $text NOT NULL,
    key BYTEA NOT NULL,
    note BYTEA NOT NULL,
    PRIMARY KEY (namespace_id, feed, key)
);

-- What each document or review item is about, and the topics that must not be passed on. Hashed.
CREATE TABLE feed_topics (
    namespace_id BIGINT NOT NULL,
    feed $text NOT NULL,
    thing $text NOT NULL,
    topic BYTEA NOT NULL,
    PRIMARY KEY (namespace_id, feed, thing, topic)
) $keyed;

CREATE TABLE feed_withheld (
    namespace_id BIGINT NOT NULL,
    feed $text NOT NULL,
    topic BYTEA NOT NULL,
    PRIMARY KEY (namespace_id, feed, topic)
) $keyed;

CREATE TABLE feed_reviews (
    namespace_id BIGINT NOT NULL,
    feed $text NOT NULL,
    id $text NOT NULL,
    status $text NOT NULL,
    kind $text NOT NULL,
    submitted_at BIGINT NOT NULL,
    item BYTEA NOT NULL,
    PRIMARY KEY (namespace_id, feed, id)
);

CREATE INDEX feed_reviews_by_age ON feed_reviews (namespace_id, feed, status, submitted_at, id, kind);
