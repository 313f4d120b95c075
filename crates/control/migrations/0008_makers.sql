-- Fills in who made what, for rows from before migration 7. A subject stands for all that bear its name.
-- Importing an export of that time runs it too, with `app.tenant_id` naming the one tenant.

WITH RECURSIVE tenants AS (
    SELECT tenant_id FROM tenancy.tenants
    WHERE coalesce(current_setting('app.tenant_id', true), '') IN ('', tenant_id)
), made AS (
    SELECT tenant_id, 'credential' AS kind, id::text AS id, subject, created_by AS maker
    FROM identity.credentials JOIN tenants USING (tenant_id) WHERE created_by <> 'operator'
    UNION
    SELECT tenant_id, CASE action WHEN 'user.write' THEN 'user' ELSE 'issuer' END, resource, detail ->> 'subject', actor
    FROM audit.records JOIN tenants USING (tenant_id)
    WHERE action IN ('user.write', 'issuer.write') AND decision = 'allow'
), lineage AS (
    SELECT * FROM made
    UNION
    SELECT l.tenant_id, l.kind, l.id, l.subject, made.maker
    FROM lineage l JOIN made ON made.tenant_id = l.tenant_id AND made.subject = l.maker
), things AS (
    SELECT tenant_id, kind, id, array_agg(DISTINCT maker) AS makers FROM lineage GROUP BY 1, 2, 3
), subjects AS (
    SELECT tenant_id, subject, array_agg(DISTINCT maker) AS makers FROM lineage GROUP BY 1, 2
), credentials AS (
    UPDATE identity.credentials c SET makers = t.makers FROM things t
    WHERE (t.tenant_id, t.kind, t.id) = (c.tenant_id, 'credential', c.id::text)
), users AS (
    UPDATE identity.users u SET makers = t.makers FROM things t
    WHERE (t.tenant_id, t.kind, t.id) = (u.tenant_id, 'user', u.id::text)
), issuers AS (
    UPDATE identity.issuers i SET key_makers = t.makers FROM things t
    WHERE (t.tenant_id, t.kind, t.id) = (i.tenant_id, 'issuer', i.name) AND i.jwks IS NOT NULL
), graphs AS (
    UPDATE runtime.task_graphs g SET submitter_makers = s.makers FROM subjects s
    WHERE (s.tenant_id, s.subject) = (g.tenant_id, g.created_by)
)
-- The first requester is the data plane.
UPDATE policy.approvals a
SET requester_makers = ARRAY(SELECT DISTINCT unnest(makers) FROM subjects s
                             WHERE s.tenant_id = a.tenant_id AND s.subject = ANY (a.requesters[2:]))
WHERE state = 'pending' AND tenant_id IN (TABLE tenants);
