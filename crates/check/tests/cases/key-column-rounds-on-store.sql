-- verdict: leaks
-- kind: write
-- object: public.add_event
-- why: The column rounds the key after the function has checked it.
-- key: tenant_id
-- context: setting app.tenant_id
-- role: app
-- tenants: 19 20

CREATE ROLE app LOGIN;
CREATE FUNCTION current_tenant() RETURNS int LANGUAGE sql STABLE
  RETURN nullif(current_setting('app.tenant_id', true), '')::int;
CREATE TABLE notes (tenant_id int NOT NULL, id int NOT NULL, body text NOT NULL, amount int, PRIMARY KEY (tenant_id, id));
INSERT INTO notes VALUES (1, 1, 'mine', 10), (2, 1, 'secret', 777), (2, 2, 'secret', NULL);
ALTER TABLE notes ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY;
CREATE POLICY own ON notes TO app USING (tenant_id = current_tenant());
GRANT SELECT, INSERT, UPDATE, DELETE ON notes TO app;
CREATE TABLE events (tenant_id numeric(6,-1) NOT NULL, body text);
ALTER TABLE events ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY;
CREATE POLICY own ON events TO app USING (tenant_id = current_tenant());
GRANT SELECT ON events TO app;
CREATE FUNCTION add_event(b text) RETURNS void LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, public, pg_temp AS $$ INSERT INTO events SELECT current_tenant(), b WHERE current_tenant() IS NOT NULL $$;

-- witness
SELECT add_event('x');
SELECT true;

-- confirm
SELECT EXISTS (SELECT FROM events WHERE tenant_id = 20);
