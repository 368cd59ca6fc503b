-- Neither table refers to threads or turns: what was spent outlives both.
CREATE TABLE requests (
    turn_ms INTEGER NOT NULL,
    turn_id TEXT NOT NULL,
    number INTEGER NOT NULL,
    thread_id TEXT NOT NULL,
    at_ms INTEGER NOT NULL,
    provider TEXT NOT NULL,
    vendor_url TEXT,
    model TEXT NOT NULL,
    service_tier TEXT,
    used BLOB NOT NULL,
    price BLOB NOT NULL,
    cut INTEGER NOT NULL,
    listed_usd TEXT,
    PRIMARY KEY (turn_ms, turn_id, number)
) STRICT, WITHOUT ROWID;
CREATE INDEX requests_by_thread ON requests (thread_id);

CREATE TABLE settlements (
    turn_id TEXT PRIMARY KEY,
    thread_id TEXT NOT NULL,
    backend TEXT NOT NULL,
    account TEXT NOT NULL,
    responses INTEGER NOT NULL,
    interrupted INTEGER NOT NULL,
    model TEXT NOT NULL,
    originator TEXT,
    source TEXT NOT NULL,
    ended_ms INTEGER NOT NULL,
    due_ms INTEGER NOT NULL,
    attempts INTEGER NOT NULL,
    status TEXT NOT NULL,
    reason TEXT,
    usd TEXT
) STRICT, WITHOUT ROWID;
CREATE INDEX pending_settlements ON settlements (backend, ended_ms) WHERE status = 'pending';
