-- The records from before the tree join it, and one more names those that had been removed by then.
-- Importing an export of that time runs it too, with `app.tenant_id` naming the one tenant.

UPDATE audit.records
SET before_chain = true,
    hash = audit.leaf(tenant_id, sequence, time, business_instance_id, actor, NULL, action, resource, decision, reason,
                      request_id, NULL, NULL, NULL, NULL, detail::text, NULL, true)
WHERE coalesce(current_setting('app.tenant_id', true), '') IN ('', tenant_id);

WITH numbers AS (
    SELECT tenant_id, sequence FROM audit.records
    UNION ALL SELECT tenant_id, value + 1 FROM tenancy.counters WHERE stream = 'audit'
), gaps AS (
    SELECT tenant_id, '{"ranges":[' || string_agg(format('[%s,%s]', first, last), ',' ORDER BY first) || ']}' AS detail
    FROM (SELECT tenant_id, lag(sequence, 1, 0::bigint) OVER (PARTITION BY tenant_id ORDER BY sequence) + 1 AS first,
                 sequence - 1 AS last
          FROM numbers WHERE coalesce(current_setting('app.tenant_id', true), '') IN ('', tenant_id)) spans
    WHERE first <= last GROUP BY 1
), counted AS (
    UPDATE tenancy.counters c SET value = value + 1 FROM gaps WHERE c.tenant_id = gaps.tenant_id AND stream = 'audit'
    RETURNING c.tenant_id, value, detail, 'they were gone when the chain began' AS reason
)
INSERT INTO audit.records (tenant_id, sequence, time, actor, action, resource, decision, reason, detail, hash)
SELECT tenant_id, value, now(), 'operator', 'audit.remove', 'audit', 'allow', reason, detail::json,
       audit.leaf(tenant_id, value, now(), NULL, 'operator', NULL, 'audit.remove', 'audit', 'allow', reason,
                  NULL, NULL, NULL, NULL, NULL, detail, NULL, false)
FROM counted;
