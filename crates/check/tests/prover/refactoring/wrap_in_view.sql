-- Puts a view in the place of each table that the witness names.
-- An invoker's view needs the grants on both. Otherwise they move to the view, whose owner is bound
-- by the role's policies, so that the view adds no plain leak of its own.
SELECT concat_ws(E'\n',
  format('ALTER TABLE %s RENAME TO %I;', c.oid::regclass, relname || '_rows'),
  format('CREATE VIEW %s WITH (%s) AS SELECT * FROM %s;', c.oid::regclass,
    CASE :variant WHEN 'owner' THEN 'security_barrier' ELSE 'security_invoker' END, stored),
  grants,
  CASE :variant WHEN 'owner' THEN format(
    'CREATE ROLE %I IN ROLE %I; ALTER VIEW %s OWNER TO %1$I; REVOKE ALL ON %4$s FROM %5$s; GRANT ALL ON %4$s TO %1$I;',
    relname || '_keeper', current_setting('subject.role'), c.oid::regclass, stored, grantees)
  END)
FROM pg_class c,
LATERAL format('%s.%I', relnamespace::regnamespace, relname || '_rows') AS stored,
LATERAL (
  SELECT string_agg(format('GRANT %s%s ON %s TO %s;', privilege_type, columns, c.oid::regclass, name), ' ') AS grants,
    string_agg(DISTINCT name, ', ') AS grantees
  FROM (
    SELECT relacl, '' UNION ALL SELECT attacl, format(' (%I)', attname) FROM pg_attribute WHERE attrelid = c.oid
  ) AS lists (list, columns),
  LATERAL aclexplode(list),
  LATERAL (SELECT CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END) AS grantees (name)
  WHERE grantee <> relowner
) granted
WHERE c.oid >= 16384 AND relkind IN ('r', 'p') AND grants IS NOT NULL
  AND current_setting('subject.witness') ~ ('\m' || relname || '\M')
ORDER BY c.oid
