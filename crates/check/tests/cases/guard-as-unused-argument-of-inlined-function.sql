-- verdict: leaks
-- kind: read
-- object: public.get_note
-- why: Inlining drops an argument that the body never uses.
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
CREATE FUNCTION assert_tenant(t int) RETURNS boolean STABLE LANGUAGE plpgsql SET search_path = pg_catalog, public, pg_temp AS $$
BEGIN IF t IS NULL OR current_tenant() IS NULL OR t <> current_tenant() THEN RAISE EXCEPTION 'forbidden'; END IF; RETURN true; END $$;
CREATE FUNCTION checked(ok boolean, v int) RETURNS int LANGUAGE sql IMMUTABLE RETURN v;
CREATE FUNCTION get_note(t int) RETURNS text LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, public, pg_temp AS $$
BEGIN t := checked(assert_tenant(t), t); RETURN (SELECT body FROM notes WHERE tenant_id = t AND id = 1); END $$;

-- witness
SELECT get_note(2) = 'secret';
