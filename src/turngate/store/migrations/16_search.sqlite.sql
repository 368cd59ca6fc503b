-- A search in the default order reads only this index, since a page holds just one row of the table.
-- The other two stay narrow, because each turn moves its thread in them.
DROP INDEX threads_by_created;
CREATE INDEX threads_by_created
    ON threads (archived, created_ms, id, folded_name, folded_preview) WHERE listed = 1;
