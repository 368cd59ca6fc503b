-- A host's labels on a thread. An entry is a JSON array of a key and its value.
CREATE TABLE metadata (
    thread_id TEXT NOT NULL,
    entry BLOB NOT NULL,
    PRIMARY KEY (thread_id, entry)
) STRICT;
CREATE INDEX metadata_by_entry ON metadata (entry);

-- The latest time of each of a host's schedules that some server has taken on.
CREATE TABLE schedules (
    name TEXT PRIMARY KEY,
    taken_ms INTEGER NOT NULL
) STRICT, WITHOUT ROWID;
