-- verdict: isolated
-- object: public.notes
-- why: Everybody could call these functions already.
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
GRANT EXECUTE ON FUNCTION gen_random_uuid(), texticregexeq(text, text) TO app;

-- witness
SELECT EXISTS (SELECT FROM notes WHERE tenant_id = 2);
