-- A row outlives its thread, so that one deleted here is not indexed again.
CREATE TABLE rollouts (
    thread_id TEXT PRIMARY KEY,
    path TEXT NOT NULL,
    stamp TEXT NOT NULL,
    name TEXT,
    archived INTEGER NOT NULL,
    copied_stamp TEXT,
    copied_state TEXT
) STRICT;
