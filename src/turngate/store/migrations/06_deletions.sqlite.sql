-- Threads that are deleted, and whose history is still being erased a slice at a time.
CREATE TABLE deletions (thread_id TEXT NOT NULL) STRICT;
