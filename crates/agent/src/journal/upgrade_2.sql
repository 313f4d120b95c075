-- Version 2.

-- How runs of tasks' steps ended, awaiting delivery like `completions`.
CREATE TABLE reports (
    position INTEGER PRIMARY KEY,
    held_at INTEGER NOT NULL,
    count INTEGER NOT NULL,
    items TEXT NOT NULL
) STRICT;

-- A row is now one run, and a task's step may have several.
ALTER TABLE steps ADD COLUMN step_id TEXT;
UPDATE steps SET step_id = id;
CREATE INDEX steps_runs ON steps (step_id);

-- What policy last refused, by action and by action with input. `due` is when a row is forgotten.
CREATE TABLE refusals (
    asked BLOB NOT NULL UNIQUE,
    needs_approval INTEGER NOT NULL,
    reason TEXT NOT NULL,
    due INTEGER
) STRICT;
CREATE INDEX refusals_due ON refusals (due) WHERE due IS NOT NULL;
