CREATE TABLE threads (
    id TEXT PRIMARY KEY,
    created_ms INTEGER NOT NULL,
    updated_ms INTEGER NOT NULL,
    recency_ms INTEGER NOT NULL,
    cwd TEXT NOT NULL,
    model TEXT NOT NULL,
    provider TEXT NOT NULL,
    effort TEXT,
    source TEXT NOT NULL,
    thread_source TEXT,
    originator TEXT,
    history_mode TEXT NOT NULL,
    forked_from_id TEXT,
    name TEXT,
    preview TEXT NOT NULL,
    listed INTEGER NOT NULL,
    archived INTEGER NOT NULL,
    reverts INTEGER NOT NULL,
    git_info BLOB NOT NULL,
    read_state BLOB NOT NULL,
    usage BLOB NOT NULL,
    settings BLOB NOT NULL,
    folded_name BLOB NOT NULL,
    folded_preview BLOB NOT NULL
) STRICT;
CREATE INDEX threads_by_created ON threads (archived, created_ms, id) WHERE listed = 1;
CREATE INDEX threads_by_updated ON threads (archived, updated_ms, id) WHERE listed = 1;
CREATE INDEX threads_by_recency ON threads (archived, recency_ms, id) WHERE listed = 1;

CREATE TABLE turns (
    thread_id TEXT NOT NULL,
    seq INTEGER NOT NULL,
    id TEXT NOT NULL,
    status TEXT NOT NULL,
    started_ms INTEGER NOT NULL,
    completed_ms INTEGER,
    error BLOB,
    PRIMARY KEY (thread_id, seq)
) STRICT, WITHOUT ROWID;
CREATE INDEX turns_by_id ON turns (thread_id, id);
CREATE INDEX open_turns ON turns (thread_id) WHERE status = 'inProgress';

CREATE TABLE items (
    thread_id TEXT NOT NULL,
    seq INTEGER NOT NULL,
    id TEXT NOT NULL,
    turn_id TEXT NOT NULL,
    kind TEXT NOT NULL,
    started_ms INTEGER NOT NULL,
    completed_ms INTEGER,
    body BLOB NOT NULL,
    PRIMARY KEY (thread_id, seq)
) STRICT;
CREATE INDEX open_items ON items (thread_id) WHERE completed_ms IS NULL;

CREATE TABLE context (
    thread_id TEXT NOT NULL,
    seq INTEGER NOT NULL,
    body BLOB,
    PRIMARY KEY (thread_id, seq)
) STRICT;
CREATE INDEX context_restarts ON context (thread_id, seq) WHERE body IS NULL;
