-- Moves the first write of each trigger function into a helper, which is given the rows.
SELECT DISTINCT ON (p.oid) concat_ws(E'\n',
  format('CREATE FUNCTION %s(new %s, old %2$s) RETURNS void LANGUAGE plpgsql %s AS $body$ BEGIN %s END $body$;',
    helper, tgrelid::regclass, substring(definition FROM 'SET search_path[^\n]*'), statement),
  CASE WHEN prosecdef THEN
    format('REVOKE EXECUTE ON FUNCTION %s FROM PUBLIC; ALTER FUNCTION %1$s OWNER TO %s;', helper, proowner::regrole)
  END,
  replace(definition, statement, format('PERFORM %s(NEW, OLD);', helper)) || ';')
FROM pg_trigger JOIN pg_proc p ON p.oid = tgfoid,
LATERAL (
  SELECT pg_get_functiondef(p.oid), format('%s.%I', pronamespace::regnamespace, proname || '_write'),
    substring(prosrc FROM '(?:INSERT INTO|UPDATE|DELETE FROM) [^;]*;')
) AS made (definition, helper, statement)
WHERE NOT tgisinternal AND statement IS NOT NULL
ORDER BY p.oid
