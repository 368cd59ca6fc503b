-- The results of an import, added as they come. `number` counts the results before these.
CREATE TABLE import_parts (
    number INTEGER NOT NULL,
    id TEXT NOT NULL,
    history BLOB NOT NULL,
    PRIMARY KEY (number, id)
) STRICT;
CREATE INDEX import_parts_by_import ON import_parts (id);
