-- Moves each function's body into a helper without rights of its own, and leaves a call in its place.
-- A definer function's helper is for its owner alone.
SELECT concat_ws(E'\n',
  replace(regexp_replace(definition, format('\m%1$s(?=\()|(?<!\.)\m%1$s(?=\.)', proname), proname || '_body', 'g'), ' SECURITY DEFINER', '') || ';',
  CASE WHEN prosecdef THEN
    format('REVOKE EXECUTE ON FUNCTION %s FROM PUBLIC; ALTER FUNCTION %1$s OWNER TO %s;', helper, proowner::regrole)
  END,
  format('%s AS $call$ SELECT * FROM %s(%s) $call$;',
    regexp_replace(substring(definition FROM '^(.*?)\n(?:AS \$|RETURN |BEGIN ATOMIC)'), 'LANGUAGE plpgsql', 'LANGUAGE sql'),
    helper, (SELECT string_agg('$' || n, ', ') FROM generate_series(1, pronargs) n)))
FROM pg_proc p,
LATERAL (SELECT pg_get_functiondef(p.oid), format('%s.%I', pronamespace::regnamespace, proname || '_body'))
  AS made (definition, helper)
WHERE p.oid >= 16384 AND prokind = 'f' AND prorettype NOT IN ('trigger'::regtype, 'event_trigger'::regtype)
  AND prolang IN (SELECT oid FROM pg_language WHERE lanname IN ('sql', 'plpgsql'))
  AND p.oid NOT IN (SELECT objid FROM pg_depend WHERE deptype = 'e')
ORDER BY p.oid
