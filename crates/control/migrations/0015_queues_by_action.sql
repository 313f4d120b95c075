-- A claim that names its actions reads only their tasks, however many of another action are ready.
--
-- Where one action is most of the table, the planner thinks the two indexes equally good. So each is
-- only for the statements that have a condition on its last column in WHERE.

DROP INDEX runtime.tasks_to_claim;
CREATE INDEX tasks_to_claim ON runtime.tasks (tenant_id, priority DESC, due_at)
    WHERE state = 'ready' AND NOT blocked AND priority IS NOT NULL;
CREATE INDEX tasks_by_action ON runtime.tasks (tenant_id, action, priority DESC, due_at)
    WHERE state = 'ready' AND NOT blocked AND action IS NOT NULL;
