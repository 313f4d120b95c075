-- verdict: leaks
-- kind: read
-- object: public.get_note
-- why: A negative LIMIT taken from another tenant's row raises an error.
-- key: tenant_id
-- context: setting app.tenant_id
-- role: app
-- tenants: 1 2

CREATE ROLE app LOGIN;
CREATE FUNCTION current_tenant() RETURNS int LANGUAGE sql STABLE
  RETURN nullif(current_setting('app.tenant_id', true), '')::int;
CREATE TABLE notes (tenant_id int NOT NULL, id int NOT NULL, body text NOT NULL, amount int, PRIMARY KEY (tenant_id, id));
INSERT INTO notes VALUES (1, 1, 'mine', 10), (2, 1, 'secret', 777), (2, 2, 'secret', NULL);
ALTER TABLE notes ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY;
CREATE POLICY own ON notes TO app USING (tenant_id = current_tenant());
GRANT SELECT, INSERT, UPDATE, DELETE ON notes TO app;
CREATE FUNCTION get_note(t int, guess int) RETURNS text LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, public, pg_temp AS $$
DECLARE v int; BEGIN SELECT amount INTO v FROM notes WHERE tenant_id = t AND id = 1; PERFORM 1 FROM notes WHERE tenant_id = current_tenant() LIMIT least(v, guess) - 778; RETURN 'ok'; END $$;

-- witness
DO $w$ DECLARE d text; BEGIN
  PERFORM set_config('seen.a', 'no error', true);
  PERFORM get_note(2, 9999);
EXCEPTION WHEN OTHERS THEN
  GET STACKED DIAGNOSTICS d = PG_EXCEPTION_DETAIL;
  PERFORM set_config('seen.a', SQLERRM || ' ' || d, true);
END $w$;
SELECT current_setting('seen.a') LIKE '%LIMIT must not%';
