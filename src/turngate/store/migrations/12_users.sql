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

-- What one run of a turn has taken from its user's budget in a month, as 2026-01.
CREATE TABLE charges (
    owner TEXT NOT NULL,
    month TEXT NOT NULL,
    id TEXT NOT NULL,
    turn_id TEXT NOT NULL,
    nano_usd INTEGER NOT NULL,
    PRIMARY KEY (owner, month, id)
) STRICT, WITHOUT ROWID;

CREATE TABLE audit (
    id TEXT PRIMARY KEY,
    at_us INTEGER NOT NULL,
    actor TEXT,
    action TEXT NOT NULL,
    thread_id TEXT,
    outcome TEXT NOT NULL,
    detail BLOB NOT NULL
) STRICT;
CREATE INDEX audit_by_time ON audit (at_us, id);
