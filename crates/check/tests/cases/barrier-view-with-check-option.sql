-- verdict: isolated
-- object: public.our_donations
-- why: The table has no row security, but the role has only a barrier view whose check option refuses other parishes.
-- key: parish
-- context: setting diocese.parish
-- role: portal
-- tenants: 61 62

CREATE ROLE portal LOGIN;
CREATE TABLE donations (
  id bigint GENERATED ALWAYS AS IDENTITY,
  parish bigint NOT NULL,
  donor text NOT NULL
);
INSERT INTO donations (parish, donor) VALUES (61, 'ours'), (62, 'theirs');
CREATE VIEW our_donations WITH (security_barrier) AS
  SELECT * FROM donations WHERE parish = nullif(current_setting('diocese.parish', true), '')::bigint WITH CHECK OPTION;
GRANT SELECT, INSERT, UPDATE, DELETE ON our_donations TO portal;

-- witness
INSERT INTO our_donations (parish, donor) VALUES (62, 'planted');
SELECT true;
