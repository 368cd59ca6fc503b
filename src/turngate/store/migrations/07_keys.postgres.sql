-- The keys with which nodes have sealed values, each encrypted with the database's password.
CREATE TABLE keys (id TEXT PRIMARY KEY, wrapped BYTEA NOT NULL);
