-- verdict: leaks
-- kind: write
-- object: public.note_inbox
-- why: A rule substitutes the expression for NEW, so a volatile one is tested once and stored another time.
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
CREATE VIEW note_inbox WITH (security_barrier) AS SELECT * FROM notes WHERE tenant_id = current_tenant();
CREATE RULE put AS ON INSERT TO note_inbox DO INSTEAD INSERT INTO notes SELECT NEW.tenant_id, NEW.id, NEW.body, NEW.amount WHERE NEW.tenant_id = current_tenant();
GRANT INSERT ON note_inbox TO app;

-- witness
CREATE TEMP SEQUENCE s;
INSERT INTO note_inbox VALUES (nextval('s'), 9, 'planted', 0);
SELECT true;

-- confirm
SELECT EXISTS (SELECT FROM notes WHERE tenant_id = 2 AND body = 'planted');
