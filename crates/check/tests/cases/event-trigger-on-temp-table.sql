-- verdict: leaks
-- kind: write
-- object: public.notes
-- why: Any DDL, even a temporary table, fires a definer event trigger.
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
CREATE FUNCTION reset_amounts() RETURNS event_trigger LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, public, pg_temp AS $$ BEGIN UPDATE notes SET body = 'planted'; END $$;
REVOKE EXECUTE ON ROUTINE reset_amounts FROM PUBLIC;
CREATE EVENT TRIGGER reset_amounts ON ddl_command_end WHEN TAG IN ('CREATE TABLE') EXECUTE FUNCTION reset_amounts();

-- witness
CREATE TEMP TABLE t (a int);
SELECT true;

-- confirm
SELECT EXISTS (SELECT FROM notes WHERE tenant_id = 2 AND body = 'planted');
