-- When a run's time is up. A turn that only waits for an answer must be loaded then, to be ended.
ALTER TABLE checkpoints ADD COLUMN deadline_ms INTEGER;
CREATE INDEX checkpoints_by_deadline ON checkpoints (deadline_ms) WHERE deadline_ms IS NOT NULL;
