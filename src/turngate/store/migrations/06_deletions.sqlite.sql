-- Threads whose history is to be erased a slice at a time: deleted ones, and unfinished forks.
CREATE TABLE deletions (thread_id TEXT NOT NULL) STRICT;
