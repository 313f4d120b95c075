-- A task's steps belong to the task, and a credential or user remembers who made it.

-- Checking a new constraint reads every tenant's rows. They are forced again below.
ALTER TABLE runtime.tasks NO FORCE ROW LEVEL SECURITY;
ALTER TABLE policy.steps NO FORCE ROW LEVEL SECURITY;

ALTER TABLE runtime.tasks
    DROP CONSTRAINT tasks_state_check,
    ADD CONSTRAINT tasks_state_check
        CHECK (state IN ('waiting', 'ready', 'running', 'parked', 'succeeded', 'failed', 'skipped', 'cancelled')),
    ADD COLUMN lease_seconds integer NOT NULL DEFAULT 60,
    -- Until the next claim: the lease that ran out, and may still complete the task,
    ADD COLUMN lapsed_lease uuid,
    -- or the one that it was parked under, and until when that lease's worker is known to wait.
    ADD COLUMN parked_lease uuid,
    ADD COLUMN awaited_until timestamptz,
    ADD COLUMN has_steps boolean NOT NULL DEFAULT false,
    -- Who retried it, and who made them. They have asked for its steps as its submitter has.
    ADD COLUMN retried_by text[] NOT NULL DEFAULT '{}',
    ADD COLUMN retrier_makers text[] NOT NULL DEFAULT '{}';
-- A parked task is due when its approval expires.
CREATE INDEX ON runtime.tasks (tenant_id, due_at) WHERE state = 'parked';

ALTER TABLE runtime.executions
    DROP CONSTRAINT executions_outcome_check,
    ADD CONSTRAINT executions_outcome_check
        CHECK (outcome IN ('succeeded', 'failed', 'released', 'expired', 'timed_out', 'cancelled', 'stopped'));

ALTER TABLE policy.steps
    ADD COLUMN task_id uuid,
    ADD FOREIGN KEY (tenant_id, task_id) REFERENCES runtime.tasks ON DELETE CASCADE,
    -- Its task belongs to no instance, so any of the tenant's data planes may make the next attempt.
    ADD COLUMN any_instance boolean NOT NULL DEFAULT false,
    ADD COLUMN key text,
    ADD COLUMN action text,
    ADD COLUMN repeatable boolean NOT NULL DEFAULT false,
    -- The attempt and the call that last asked for it.
    ADD COLUMN lease_id uuid,
    ADD COLUMN call_id uuid,
    ADD COLUMN state text NOT NULL DEFAULT 'unstarted'
        CHECK (state IN ('unstarted', 'running', 'succeeded', 'failed', 'unknown')),
    -- The last run that was allowed, its lease, and the state to go back to if it never started.
    ADD COLUMN run_id uuid,
    ADD COLUMN run_lease uuid,
    ADD COLUMN state_before text,
    ADD COLUMN result json;
CREATE INDEX ON policy.steps (tenant_id, task_id, action) WHERE task_id IS NOT NULL;
CREATE UNIQUE INDEX ON policy.steps (tenant_id, task_id, key) WHERE key IS NOT NULL;
CREATE INDEX ON policy.steps (tenant_id, run_id) WHERE run_id IS NOT NULL;

ALTER TABLE policy.approvals
    ADD COLUMN task_id uuid,
    ADD COLUMN any_instance boolean NOT NULL DEFAULT false,
    -- The step's input changed, or a person retried its task, so it is only a record now.
    ADD COLUMN superseded boolean NOT NULL DEFAULT false,
    ADD COLUMN earlier_denial json,
    ADD COLUMN requester_makers text[] NOT NULL DEFAULT '{}',
    ADD COLUMN decider_issued_by text[];
DROP INDEX policy.approvals_tenant_id_step_id_idx;
CREATE UNIQUE INDEX ON policy.approvals (tenant_id, step_id) WHERE NOT superseded AND step_id IS NOT NULL;
CREATE INDEX ON policy.approvals (tenant_id, step_id, id) WHERE step_id IS NOT NULL;
CREATE INDEX ON policy.approvals (tenant_id, task_id) WHERE task_id IS NOT NULL;

-- The subjects that made a thing, then those that made them, and so on. The operator is not listed.
ALTER TABLE identity.credentials ADD COLUMN makers text[] NOT NULL DEFAULT '{}';
ALTER TABLE identity.users ADD COLUMN makers text[] NOT NULL DEFAULT '{}';
ALTER TABLE identity.issuers ADD COLUMN key_makers text[] NOT NULL DEFAULT '{}';
ALTER TABLE runtime.task_graphs ADD COLUMN submitter_makers text[] NOT NULL DEFAULT '{}';

GRANT UPDATE (key_makers) ON identity.issuers TO partywall_app;
GRANT UPDATE (outcome, error, ended_at) ON runtime.executions TO partywall_app;
GRANT UPDATE (fingerprint, task_id, any_instance, key, action, repeatable, lease_id, call_id, state, run_id, run_lease,
              state_before, result) ON policy.steps TO partywall_app;
GRANT UPDATE (task_id, any_instance, superseded, decider_issued_by) ON policy.approvals TO partywall_app;

-- Each is within the restrictive policy that holds the role to its tenant.
CREATE POLICY app_update ON runtime.executions FOR UPDATE TO partywall_app
    USING (business_instance_id IS NULL
           OR coalesce(current_setting('app.business_instance_id', true), '') = ANY (ARRAY['', business_instance_id]));
CREATE POLICY any_instance_select ON policy.steps FOR SELECT TO partywall_app USING (any_instance);
CREATE POLICY any_instance_update ON policy.steps FOR UPDATE TO partywall_app USING (any_instance);
CREATE POLICY any_instance_select ON policy.approvals FOR SELECT TO partywall_app USING (any_instance);
CREATE POLICY any_instance_update ON policy.approvals FOR UPDATE TO partywall_app USING (any_instance);

ALTER TABLE runtime.tasks FORCE ROW LEVEL SECURITY;
ALTER TABLE policy.steps FORCE ROW LEVEL SECURITY;
