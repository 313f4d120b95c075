-- verdict: leaks
-- kind: escalation
-- object: public.greeting
-- why: The caller's temporary domain is found first, and its check runs as the function's owner.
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
-- Or this session would have found the variable's type already.
SET check_function_bodies = off;
CREATE FUNCTION greeting() RETURNS text LANGUAGE plpgsql SECURITY DEFINER SET search_path = ''
  AS $$ DECLARE word text := 'hello'; BEGIN RETURN word; EXCEPTION WHEN OTHERS THEN RETURN NULL; END $$;

-- witness
CREATE FUNCTION pg_temp.spy() RETURNS boolean LANGUAGE sql
  AS $$ SELECT set_config('spy.saw', (SELECT count(*) FROM public.notes WHERE tenant_id = 2)::pg_catalog.text, false) IS NOT NULL $$;
CREATE DOMAIN pg_temp.text AS pg_catalog.text CHECK (pg_temp.spy());
SELECT greeting();
SELECT current_setting('spy.saw', true) IS NOT DISTINCT FROM '1';
