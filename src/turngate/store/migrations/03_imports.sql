CREATE TABLE imports (
    id TEXT PRIMARY KEY,
    saved_ms INTEGER NOT NULL,
    finished INTEGER NOT NULL,
    history BLOB NOT NULL,
    number INTEGER NOT NULL
) STRICT;
CREATE INDEX imports_by_time ON imports (saved_ms);

CREATE TABLE imported_sessions (
    path TEXT PRIMARY KEY,
    thread_id TEXT NOT NULL,
    stamp TEXT,
    bookmark BLOB NOT NULL
) STRICT;
CREATE INDEX imported_sessions_by_thread ON imported_sessions (thread_id);
