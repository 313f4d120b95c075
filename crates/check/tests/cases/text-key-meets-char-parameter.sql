-- verdict: leaks
-- kind: read
-- object: public.get_note
-- why: A bpchar comparison ignores trailing spaces, but the text lookup does not.
-- key: tenant_id
-- context: setting app.tenant_id
-- role: app
-- tenants: acme ACME

CREATE ROLE app LOGIN;
CREATE FUNCTION current_tenant() RETURNS text LANGUAGE sql STABLE RETURN nullif(current_setting('app.tenant_id', true), '');
CREATE TABLE tenants (tenant_id text PRIMARY KEY);
INSERT INTO tenants VALUES ('acme'), ('ACME');
CREATE TABLE notes (tenant_id varchar(20) NOT NULL REFERENCES tenants, body text);
INSERT INTO tenants VALUES ('acme ');
INSERT INTO notes VALUES ('acme ', 'secret');
ALTER TABLE notes ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY;
CREATE POLICY own ON notes TO app USING (tenant_id = current_tenant());
GRANT SELECT ON notes TO app;
CREATE FUNCTION get_note() RETURNS text LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, public, pg_temp AS $$ DECLARE t bpchar := current_tenant(); BEGIN RETURN (SELECT min(body) FROM notes WHERE tenant_id = t); END $$;

-- witness
SELECT get_note() = 'secret';
