-- What an open turn needs to go on in another process. Its rows are deleted when it ends.
CREATE TABLE checkpoints (
    thread_id TEXT PRIMARY KEY,
    turn_id TEXT NOT NULL,
    server TEXT NOT NULL,
    settings BLOB NOT NULL,
    setup BLOB NOT NULL,
    fate TEXT,
    waits INTEGER NOT NULL,
    state BLOB NOT NULL
) STRICT, WITHOUT ROWID;
CREATE INDEX running_checkpoints ON checkpoints (server) WHERE waits = 0;

CREATE TABLE notes (
    thread_id TEXT NOT NULL,
    turn_id TEXT NOT NULL,
    name TEXT NOT NULL,
    body BLOB NOT NULL,
    PRIMARY KEY (thread_id, turn_id, name)
) STRICT, WITHOUT ROWID;

CREATE TABLE questions (
    id TEXT PRIMARY KEY,
    thread_id TEXT NOT NULL,
    turn_id TEXT NOT NULL,
    method TEXT NOT NULL,
    params BLOB NOT NULL,
    answer BLOB
) STRICT, WITHOUT ROWID;
CREATE INDEX questions_by_thread ON questions (thread_id);
CREATE INDEX answered_questions ON questions (thread_id) WHERE answer IS NOT NULL;
