-- What is a user's own and must follow them to every node: settings, a key, MCP logins. Each value
-- is encrypted with the key that `key_id` names, which a store in memory does without.
CREATE TABLE user_values (
    owner TEXT NOT NULL,
    name TEXT NOT NULL,
    key_id TEXT,
    value TEXT NOT NULL,
    expires_seconds INTEGER,
    PRIMARY KEY (owner, name)
) STRICT;
