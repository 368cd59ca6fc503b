-- A thread has a row only once it has had a goal or a queue.
CREATE TABLE agendas (
    thread_id TEXT PRIMARY KEY,
    goal BLOB NOT NULL,
    paused INTEGER NOT NULL,
    server TEXT
) STRICT, WITHOUT ROWID;
CREATE INDEX due_agendas ON agendas (server) WHERE server IS NOT NULL;

-- An entry that has become a turn stays, without its params, so that its client id is known.
CREATE TABLE queue (
    thread_id TEXT NOT NULL,
    client_id TEXT NOT NULL,
    id TEXT NOT NULL,
    place INTEGER NOT NULL,
    turn_id TEXT,
    params BLOB,
    PRIMARY KEY (thread_id, client_id)
) STRICT;
CREATE INDEX waiting_entries ON queue (thread_id, id) WHERE turn_id IS NULL;
