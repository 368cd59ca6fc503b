-- Threads whose history is to be erased a slice at a time: deleted ones, and unfinished forks.
CREATE TABLE deletions (thread_id TEXT NOT NULL) STRICT;

-- A deleted thread that came from Codex keeps no name.
UPDATE rollouts SET name = NULL WHERE thread_id NOT IN (SELECT id FROM threads);
