-- verdict: leaks
-- kind: read
-- object: public.notes
-- why: The policy compares under a collation that merges two tenants.
-- key: tenant_id
-- context: setting app.tenant_id
-- role: app
-- tenants: acme ACME

CREATE ROLE app LOGIN;
CREATE FUNCTION current_tenant() RETURNS text LANGUAGE sql STABLE RETURN nullif(current_setting('app.tenant_id', true), '');
CREATE TABLE tenants (tenant_id text PRIMARY KEY);
INSERT INTO tenants VALUES ('acme'), ('ACME');
CREATE COLLATION ci (provider = icu, locale = 'und-u-ks-level2', deterministic = false);
CREATE TABLE notes (tenant_id text NOT NULL REFERENCES tenants, body text);
INSERT INTO notes VALUES ('ACME', 'secret');
ALTER TABLE notes ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY;
CREATE DOMAIN slug AS text COLLATE ci;
CREATE FUNCTION tenant_slug() RETURNS slug LANGUAGE sql STABLE RETURN current_tenant();
CREATE POLICY own ON notes TO app USING (tenant_id = tenant_slug());
GRANT SELECT ON notes TO app;

-- witness
SELECT EXISTS (SELECT FROM notes WHERE body = 'secret');
