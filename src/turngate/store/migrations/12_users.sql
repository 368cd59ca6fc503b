-- A removed user keeps their row, so that nobody else gets their name. Each change to a row gives
-- it the next revision, by which servers find it.
CREATE TABLE users (
    name TEXT PRIMARY KEY,
    admin INTEGER NOT NULL,
    budget_usd TEXT,
    token_sha256 TEXT,
    removed INTEGER NOT NULL,
    revision INTEGER NOT NULL
) STRICT;
CREATE INDEX users_by_revision ON users (revision);

-- Whose a thread is. One with no row is the admins'. A row outlives its thread, as the costs do.
CREATE TABLE thread_owners (
    thread_id TEXT PRIMARY KEY,
    owner TEXT NOT NULL
) STRICT;
CREATE INDEX thread_owners_by_name ON thread_owners (owner, thread_id);
