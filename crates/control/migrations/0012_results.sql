-- Counts anew what each task that may still run needs. A need that was met while it was skipped had been left out.
-- Importing an export of that time runs it too, with `app.tenant_id` naming the one tenant.

UPDATE runtime.tasks t
SET unmet = needs.unmet, results_bytes = needs.bytes,
    state = CASE WHEN t.state = 'waiting' AND needs.unmet = 0 THEN 'ready' ELSE t.state END
FROM (
    SELECT d.tenant_id, d.id, count(*) FILTER (WHERE n.state <> 'succeeded') AS unmet,
           coalesce(sum(octet_length(n.key) + coalesce(octet_length(n.output::text), 4) + 4)
                    FILTER (WHERE n.state = 'succeeded'), 0) AS bytes
    FROM runtime.tasks d
    JOIN runtime.task_edges e ON (e.tenant_id, e.dependent_id) = (d.tenant_id, d.id)
    JOIN runtime.tasks n ON (n.tenant_id, n.id) = (e.tenant_id, e.needed_id)
    WHERE d.state NOT IN ('succeeded', 'cancelled') AND coalesce(current_setting('app.tenant_id', true), '') IN ('', d.tenant_id)
    GROUP BY 1, 2
) needs
WHERE (t.tenant_id, t.id) = (needs.tenant_id, needs.id);
