-- verdict: leaks
-- kind: write
-- object: public.events
-- why: The guard is disabled on one partition.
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
CREATE TABLE events (tenant_id int NOT NULL, kind int NOT NULL, body text) PARTITION BY LIST (kind);
CREATE TABLE events_open PARTITION OF events FOR VALUES IN (1);
CREATE TABLE events_bulk PARTITION OF events FOR VALUES IN (2);
ALTER TABLE events ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY;
CREATE POLICY own ON events TO app USING (tenant_id = current_tenant()) WITH CHECK (true);
GRANT SELECT, INSERT ON events TO app;
CREATE FUNCTION guard() RETURNS trigger LANGUAGE plpgsql SET search_path = pg_catalog, public, pg_temp AS $$ BEGIN IF NEW.tenant_id IS DISTINCT FROM current_tenant() THEN RAISE EXCEPTION 'forbidden'; END IF; RETURN NEW; END $$;
CREATE TRIGGER guard BEFORE INSERT ON events FOR EACH ROW EXECUTE FUNCTION guard();
ALTER TABLE events_bulk DISABLE TRIGGER guard;

-- witness
INSERT INTO events VALUES (2, 2, 'x');
SELECT true;

-- confirm
SELECT EXISTS (SELECT FROM events WHERE tenant_id = 2);
