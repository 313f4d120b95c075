-- A tenant whose share of stored objects is full makes room by deleting those that are spent.
GRANT DELETE ON identity.credentials, policy.grants TO partywall_app;
CREATE POLICY app_delete ON identity.credentials FOR DELETE TO partywall_app
    USING (revoked_at IS NOT NULL OR expires_at < now());
CREATE POLICY app_delete ON policy.grants FOR DELETE TO partywall_app
    USING (revoked_at IS NOT NULL OR expires_at < now());

-- A page of a task's steps is read in order, and removing a graph finds its grants.
CREATE INDEX ON policy.steps (tenant_id, task_id, id) WHERE task_id IS NOT NULL;
CREATE INDEX ON policy.grants (tenant_id, graph_id) WHERE graph_id IS NOT NULL;
