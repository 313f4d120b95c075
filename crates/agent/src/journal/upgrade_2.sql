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

-- The signed heads of the audit tree that the agent has witnessed. One that does not extend the one before has a `conflict`.
CREATE TABLE heads (
    position INTEGER PRIMARY KEY,
    witnessed_at INTEGER NOT NULL,
    note TEXT NOT NULL,
    conflict TEXT
) STRICT;
CREATE INDEX heads_in_conflict ON heads (position) WHERE conflict IS NOT NULL;

-- By when the rows of `events` up to `last` had been delivered.
CREATE TABLE deliveries (
    last INTEGER NOT NULL UNIQUE,
    delivered_at INTEGER PRIMARY KEY
) STRICT;
