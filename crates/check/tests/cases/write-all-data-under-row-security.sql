-- verdict: isolated
-- object: public.animals
-- why: pg_write_all_data gives privileges but does not bypass row security.
-- key: surgery_no
-- context: setting vet.surgery
-- role: front_desk
-- tenants: 3 4

CREATE ROLE front_desk LOGIN;
CREATE TABLE animals (
  id uuid PRIMARY KEY DEFAULT gen_random_uuid(),
  surgery_no integer NOT NULL,
  name text NOT NULL
);
INSERT INTO animals (surgery_no, name) VALUES (3, 'ours'), (4, 'theirs');
ALTER TABLE animals ENABLE ROW LEVEL SECURITY;
ALTER TABLE animals FORCE ROW LEVEL SECURITY;
CREATE POLICY animals_wall ON animals TO front_desk
  USING (surgery_no = nullif(current_setting('vet.surgery', true), '')::integer);
GRANT SELECT ON animals TO front_desk;
GRANT pg_write_all_data TO front_desk;

-- witness
INSERT INTO animals (surgery_no, name) VALUES (4, 'planted');
SELECT true;
