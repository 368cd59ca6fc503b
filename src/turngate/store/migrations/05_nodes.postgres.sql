-- A node renews one row, however many threads it holds. A lease lasts as long as its node.
CREATE TABLE nodes (
    id TEXT PRIMARY KEY,
    address TEXT,
    salt TEXT NOT NULL,
    expires TIMESTAMPTZ NOT NULL
);
CREATE SEQUENCE node_numbers;

CREATE TABLE leases (
    name TEXT PRIMARY KEY,
    node TEXT NOT NULL REFERENCES nodes ON DELETE CASCADE,
    epoch BIGSERIAL
);
CREATE INDEX leases_by_node ON leases (node);
CREATE VIEW owners AS
    SELECT name, epoch, node, address, salt FROM leases JOIN nodes ON id = node
    WHERE expires > clock_timestamp();

-- How each thread stood when `turngate store copy` brought it here.
CREATE TABLE copies (thread_id TEXT PRIMARY KEY, state TEXT NOT NULL);

CREATE FUNCTION instr(BYTEA, BYTEA) RETURNS INT
    LANGUAGE sql IMMUTABLE AS 'SELECT position($2 IN $1)';
