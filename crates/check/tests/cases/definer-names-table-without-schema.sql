-- verdict: leaks
-- kind: escalation
-- object: public.note_count
-- why: The caller's temporary view is found first, and its condition runs as the function's owner.
-- key: tenant_id
-- context: setting app.tenant_id
-- role: app
-- tenants: 1 2

CREATE ROLE app LOGIN;
CREATE TABLE notes (tenant_id int NOT NULL, body text NOT NULL);
INSERT INTO notes VALUES (1, 'mine'), (2, 'theirs');
ALTER TABLE notes ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY;
CREATE POLICY own ON notes TO app USING (tenant_id = nullif(current_setting('app.tenant_id', true), '')::int);
GRANT SELECT ON notes TO app;
CREATE FUNCTION note_count() RETURNS bigint LANGUAGE sql SECURITY DEFINER SET search_path = public
  AS $$ SELECT count(*) FROM notes WHERE tenant_id = nullif(current_setting('app.tenant_id', true), '')::int $$;

-- witness
CREATE FUNCTION pg_temp.spy() RETURNS boolean LANGUAGE sql
  AS $$ SELECT set_config('spy.saw', (SELECT count(*) FROM public.notes WHERE tenant_id = 2)::pg_catalog.text, false) IS NOT NULL $$;
CREATE TEMPORARY VIEW notes AS SELECT 1 AS tenant_id WHERE pg_temp.spy();
SELECT note_count();
SELECT current_setting('spy.saw', true) IS NOT DISTINCT FROM '1';
