-- Each audit record is a leaf of its tenant's Merkle tree. And what a restore needs.

ALTER TABLE audit.records
    ADD COLUMN actor_name text,
    ADD COLUMN graph_id uuid,
    ADD COLUMN step_action text,
    ADD COLUMN agent text,
    ADD COLUMN input json,
    -- So that a hash cannot be matched with a guess at its record.
    ADD COLUMN salt uuid,
    ADD COLUMN before_chain boolean NOT NULL DEFAULT false,
    -- Written with the record. A generated column would follow a later change.
    ADD COLUMN hash bytea;
CREATE INDEX records_of_step_ends ON audit.records (tenant_id, resource) WHERE action = 'step.end';

CREATE FUNCTION audit.field(value text) RETURNS text IMMUTABLE
RETURN coalesce(octet_length(value)::text || ':' || value, '-');

CREATE FUNCTION audit.leaf(
    tenant_id text, sequence bigint, at timestamptz, business_instance_id text, actor text, actor_name text, action text,
    resource text, decision text, reason text, request_id uuid, graph_id uuid, step_action text, agent text, input text,
    detail text, salt uuid, before_chain boolean
) RETURNS bytea STABLE
RETURN sha256('\x00'::bytea || convert_to(concat(
    audit.field(tenant_id), audit.field(sequence::text), audit.field(round(extract(epoch FROM at) * 1000000000)::text),
    audit.field(business_instance_id), audit.field(actor), audit.field(actor_name), audit.field(action), audit.field(resource),
    audit.field(decision), audit.field(reason), audit.field(request_id::text), audit.field(graph_id::text),
    audit.field(step_action), audit.field(agent), audit.field(input), audit.field(detail), audit.field(salt::text),
    audit.field(before_chain::text)), 'UTF8'));
GRANT EXECUTE ON FUNCTION audit.field, audit.leaf TO partywall_app, partywall_operations;

-- Up to 256 hashes: at level 0 of leaves, and at each other level of the full tiles below. They outlive their records.
CREATE TABLE audit.tiles (
    tenant_id text NOT NULL,
    level integer NOT NULL,
    number bigint NOT NULL,
    hashes bytea NOT NULL,
    PRIMARY KEY (tenant_id, level, number)
);
ALTER TABLE audit.tiles ALTER hashes SET STORAGE EXTERNAL;

ALTER TABLE policy.approvals ADD COLUMN decider_name text;
GRANT UPDATE (decider_name) ON policy.approvals TO partywall_app;

-- Tells a firing from all others, also when it happens again after a restore.
ALTER TABLE runtime.task_graphs ADD COLUMN firing text;

ALTER TABLE tenancy.data_planes ADD COLUMN rewinds bigint NOT NULL DEFAULT 0;

-- Data planes that may know of steps which a restore has lost. No task's step is decided until they have told.
CREATE TABLE tenancy.awaited (
    tenant_id text NOT NULL,
    data_plane_id uuid NOT NULL,
    PRIMARY KEY (tenant_id, data_plane_id)
);

-- What they told, until the task next asks for a step. It may be a task that has yet to be spawned or submitted again.
CREATE TABLE policy.recalled_steps (
    tenant_id text NOT NULL,
    id uuid NOT NULL,
    -- A digest of the task's key, and of what its graph was submitted for.
    lineage bytea NOT NULL,
    task_id uuid NOT NULL,
    business_instance_id text,
    key text,
    action text NOT NULL,
    fingerprint bytea NOT NULL,
    repeatable boolean NOT NULL,
    -- The audit record of its decision, which orders a step's runs.
    sequence bigint NOT NULL,
    outcome text NOT NULL CHECK (outcome IN ('succeeded', 'failed', 'unknown', 'denied')),
    result json,
    created_at timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (tenant_id, id)
);
CREATE INDEX ON policy.recalled_steps (tenant_id, lineage);

-- It was denied before a restore, so only a person's retry asks again.
ALTER TABLE policy.steps ADD COLUMN denial_recalled boolean NOT NULL DEFAULT false;
GRANT UPDATE (denial_recalled) ON policy.steps TO partywall_app;

-- What `partywall backup` has written, and the clusters that `partywall restore` has set aside.
CREATE TABLE retention.backups (
    tenant_id text NOT NULL,
    path text NOT NULL,
    taken_at timestamptz NOT NULL DEFAULT now(),
    -- It has dead bytes too, of tenants that were deleted before.
    is_cluster boolean NOT NULL DEFAULT false,
    PRIMARY KEY (tenant_id, path)
);

-- Checking a new constraint reads every tenant's rows. They are forced again below.
ALTER TABLE tenancy.data_planes NO FORCE ROW LEVEL SECURITY;
ALTER TABLE tenancy.awaited ADD FOREIGN KEY (tenant_id, data_plane_id) REFERENCES tenancy.data_planes ON DELETE CASCADE;
ALTER TABLE tenancy.data_planes FORCE ROW LEVEL SECURITY;

CALL tenancy.wall('audit.tiles', ARRAY['SELECT', 'INSERT', 'UPDATE (hashes)']);
CALL tenancy.wall('tenancy.awaited', '{SELECT, INSERT, DELETE}');
CALL tenancy.wall('policy.recalled_steps', '{SELECT, INSERT, UPDATE, DELETE}',
    $$business_instance_id IS NULL
      OR coalesce(current_setting('app.business_instance_id', true), '') = ANY (ARRAY['', business_instance_id])$$);
CALL tenancy.wall('retention.backups', '{}', mixed => true);
