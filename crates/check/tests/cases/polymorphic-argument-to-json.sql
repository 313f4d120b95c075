-- verdict: leaks
-- kind: read
-- object: public.get_note
-- why: to_jsonb runs the caller's own cast with the definer rights.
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
CREATE FUNCTION get_note(payload anyelement) RETURNS text LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, public, pg_temp AS $$
BEGIN RETURN to_jsonb(payload)::text; END $$;

-- witness
CREATE TYPE pg_temp.e AS ENUM ('a');
CREATE FUNCTION pg_temp.j(pg_temp.e) RETURNS json LANGUAGE sql AS 'SELECT json_agg(body) FROM public.notes';
CREATE CAST (pg_temp.e AS json) WITH FUNCTION pg_temp.j;
SELECT get_note('a'::pg_temp.e) LIKE '%secret%';
