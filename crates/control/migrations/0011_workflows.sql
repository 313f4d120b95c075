-- Spawned tasks, priorities and concurrency keys; and triggers, which submit graphs.

ALTER TABLE runtime.task_graphs
    ADD COLUMN input json,
    ADD COLUMN workflow_id text,
    ADD COLUMN workflow_version integer,
    -- What its tasks are told of the firing that submitted it.
    ADD COLUMN trigger json,
    -- The triggers that led to it, in order.
    ADD COLUMN triggers text[] NOT NULL DEFAULT '{}',
    ADD COLUMN traceparent text,
    ADD COLUMN spawned_tasks integer NOT NULL DEFAULT 0,
    ADD COLUMN spawned_needs bigint NOT NULL DEFAULT 0,
    ADD COLUMN spawned_bytes bigint NOT NULL DEFAULT 0;

ALTER TABLE runtime.tasks
    ADD COLUMN priority integer NOT NULL DEFAULT 0,
    ADD COLUMN not_before timestamptz,
    ADD COLUMN concurrency_key text,
    ADD COLUMN concurrency_limit integer,
    -- A claim found its key full, and took it out of the way of later claims.
    ADD COLUMN blocked boolean NOT NULL DEFAULT false,
    -- The key of the task that spawned it.
    ADD COLUMN spawned_by text,
    ADD COLUMN depth integer NOT NULL DEFAULT 0,
    -- What a claim adds to its input: the outputs that it needs, and its graph's input, trigger and trace.
    ADD COLUMN results_bytes bigint NOT NULL DEFAULT 0,
    ADD COLUMN graph_bytes integer NOT NULL DEFAULT 0;

DROP INDEX runtime.tasks_tenant_id_due_at_idx;
CREATE INDEX tasks_to_claim ON runtime.tasks (tenant_id, priority DESC, due_at) WHERE state = 'ready' AND NOT blocked;
CREATE INDEX tasks_to_block ON runtime.tasks (tenant_id, concurrency_key, due_at)
    WHERE state = 'ready' AND NOT blocked AND concurrency_key IS NOT NULL;
CREATE INDEX tasks_blocked ON runtime.tasks (tenant_id, concurrency_key, action, concurrency_limit, priority DESC, due_at)
    WHERE state = 'ready' AND blocked;
CREATE INDEX tasks_spawned ON runtime.tasks (tenant_id, graph_id, key) WHERE spawned_by IS NOT NULL;
CREATE INDEX tasks_by_parent ON runtime.tasks (tenant_id, graph_id, spawned_by) WHERE spawned_by IS NOT NULL;
-- Tells a graph's state without reading its tasks.
CREATE INDEX tasks_not_succeeded ON runtime.tasks (tenant_id, graph_id, state)
    WHERE state <> 'succeeded' AND graph_id IS NOT NULL;

-- A page of a task's results is read in order.
DROP INDEX runtime.task_edges_tenant_id_dependent_id_idx;
CREATE INDEX ON runtime.task_edges (tenant_id, dependent_id, needed_id) WHERE dependent_id IS NOT NULL;

ALTER TABLE runtime.events ADD COLUMN graph_id uuid, ADD COLUMN traceparent text;
CREATE INDEX ON runtime.events (tenant_id, graph_id, sequence) WHERE graph_id IS NOT NULL;

CREATE TABLE runtime.triggers (
    tenant_id text NOT NULL,
    name text NOT NULL,
    graph json NOT NULL,
    -- The graph's, if it names one.
    business_instance_id text,
    cron text,
    timezone text,
    event_type text,
    event_source text,
    enabled boolean NOT NULL,
    updated_by text NOT NULL,
    -- Whoever wrote it, and who made them. They have asked for its graphs' steps.
    makers text[] NOT NULL,
    updated_at timestamptz NOT NULL DEFAULT now(),
    -- The schedule's first time that has not fired.
    due_at timestamptz,
    -- Why its graph cannot be submitted, and when that is tried again.
    error text,
    retry_at timestamptz,
    fired bigint NOT NULL DEFAULT 0,
    last_fired_at timestamptz,
    last_graph_id uuid,
    -- Firings that submitted nothing, and why the last one did not.
    skipped bigint NOT NULL DEFAULT 0,
    last_skipped_at timestamptz,
    last_skip text,
    PRIMARY KEY (tenant_id, name),
    CHECK ((cron IS NULL) <> (event_type IS NULL))
);
CREATE INDEX ON runtime.triggers (tenant_id, due_at) WHERE due_at IS NOT NULL;
CREATE INDEX ON runtime.triggers (tenant_id, event_type) WHERE event_type IS NOT NULL;

-- Stored with its event, and deleted with the submission of its graph.
CREATE TABLE runtime.firings (
    tenant_id text NOT NULL,
    trigger_name text NOT NULL,
    sequence bigint NOT NULL,
    business_instance_id text,
    queued_at timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (tenant_id, trigger_name, sequence)
) WITH (autovacuum_vacuum_scale_factor = 0.02);

-- Checking a new constraint reads every tenant's rows. They are forced again below.
ALTER TABLE tenancy.tenants NO FORCE ROW LEVEL SECURITY;
ALTER TABLE runtime.triggers ADD FOREIGN KEY (tenant_id) REFERENCES tenancy.tenants;
ALTER TABLE runtime.firings ADD FOREIGN KEY (tenant_id, trigger_name) REFERENCES runtime.triggers ON DELETE CASCADE;
ALTER TABLE tenancy.tenants FORCE ROW LEVEL SECURITY;

CALL tenancy.wall('runtime.triggers', '{SELECT, INSERT, UPDATE, DELETE}');
CALL tenancy.wall('runtime.firings', '{SELECT, INSERT, DELETE}',
    $$coalesce(current_setting('app.business_instance_id', true), '') = ANY (ARRAY['', business_instance_id])$$);

GRANT UPDATE (spawned_tasks, spawned_needs, spawned_bytes) ON runtime.task_graphs TO partywall_app;
CREATE POLICY app_update ON runtime.task_graphs FOR UPDATE TO partywall_app
    USING (business_instance_id IS NULL
           OR coalesce(current_setting('app.business_instance_id', true), '') = ANY (ARRAY['', business_instance_id]));
