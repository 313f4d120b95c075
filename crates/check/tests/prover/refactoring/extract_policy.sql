-- Moves each policy's expressions into helpers, whose parameters are the columns that it reads.
SELECT format(
  E'CREATE FUNCTION public.%I(%s) RETURNS boolean LANGUAGE %s STABLE %s;\nALTER POLICY %I ON %s %s (public.%1$I(%8$s));',
  helper, parameters, :variant,
  format(CASE :variant
    WHEN 'sql' THEN 'RETURN %s'
    ELSE 'SET search_path = pg_catalog, pg_temp AS $body$ BEGIN RETURN %s; END $body$'
  END, regexp_replace(pg_get_expr(expression, polrelid), '\m' || relname || '\.', helper || '.', 'g')),
  polname, polrelid::regclass, clause, arguments)
FROM (SELECT *, row_number() OVER (ORDER BY oid) AS place FROM pg_policy) p
JOIN pg_class c ON c.oid = polrelid,
LATERAL (VALUES ('USING', polqual, 'admits_' || place), ('WITH CHECK', polwithcheck, 'accepts_' || place))
  AS part (clause, expression, helper),
LATERAL (
  SELECT string_agg(format('%I %s', attname, atttypid::regtype), ', ' ORDER BY attnum) AS parameters,
    string_agg(quote_ident(attname), ', ' ORDER BY attnum) AS arguments
  FROM pg_attribute
  WHERE attrelid = polrelid AND attnum IN (
    SELECT refobjsubid FROM pg_depend WHERE classid = 'pg_policy'::regclass AND objid = p.oid AND refobjid = polrelid)
) columns
WHERE expression IS NOT NULL
ORDER BY place, clause
