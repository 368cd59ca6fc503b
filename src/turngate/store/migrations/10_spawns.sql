-- Which thread spawned which. A row outlives both, so that a tree's cost stays whole.
CREATE TABLE spawns (
    thread_id TEXT PRIMARY KEY,
    parent_id TEXT NOT NULL,
    root_id TEXT NOT NULL,
    depth INTEGER NOT NULL,
    turn_id TEXT NOT NULL,
    call_id TEXT NOT NULL,
    role TEXT NOT NULL,
    nickname TEXT NOT NULL
) STRICT, WITHOUT ROWID;
CREATE UNIQUE INDEX spawns_by_parent ON spawns (parent_id, turn_id, call_id);
