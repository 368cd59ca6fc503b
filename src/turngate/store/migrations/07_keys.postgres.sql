-- The keys with which nodes have sealed values, each encrypted with the database's password.
CREATE TABLE keys (id TEXT PRIMARY KEY, wrapped BYTEA NOT NULL);

-- A deleted thread that came from Codex keeps no name.
UPDATE rollouts SET name = NULL WHERE thread_id NOT IN (SELECT id FROM threads);
