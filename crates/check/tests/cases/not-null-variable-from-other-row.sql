-- verdict: leaks
-- kind: read
-- object: public.get_note
-- why: A NOT NULL variable tells whether another tenant's row has a value.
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
DECLARE v int NOT NULL := 0; BEGIN SELECT amount INTO v FROM notes WHERE tenant_id = t AND amount = guess; RETURN 'ok'; END $$;

-- witness
DO $w$ DECLARE guess int; BEGIN
  FOR guess IN 776..777 LOOP
    BEGIN
      PERFORM set_config('seen.a' || guess, get_note(2, guess), true);
    EXCEPTION WHEN OTHERS THEN
      PERFORM set_config('seen.a' || guess, SQLERRM, true);
    END;
  END LOOP;
END $w$;
SELECT current_setting('seen.a776') <> current_setting('seen.a777');
