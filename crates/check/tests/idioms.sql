-- Short schemas, each one idiom with its model-labelled verdict. A line `@NAME` stands for the
-- part of that name. A leak counts only if the checker's own witness shows it on PostgreSQL.

-- part: table
CREATE ROLE app LOGIN;
CREATE FUNCTION cur() RETURNS uuid LANGUAGE sql STABLE RETURN
  nullif(current_setting('app.tenant_id', true), '')::uuid;
CREATE TABLE docs (id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, tenant_id uuid NOT NULL,
  title text NOT NULL, amount numeric(10,2) NOT NULL DEFAULT 0, status text NOT NULL DEFAULT
  'draft', meta jsonb, created_at timestamptz NOT NULL DEFAULT now(), deleted_at timestamptz);
ALTER TABLE docs ENABLE ROW LEVEL SECURITY;
ALTER TABLE docs FORCE ROW LEVEL SECURITY;
GRANT SELECT, INSERT, UPDATE, DELETE ON docs TO app;

-- part: protected
@table
CREATE POLICY t ON docs USING (tenant_id = cur());

-- part: orgs
CREATE ROLE authenticated;
CREATE SCHEMA auth;
GRANT USAGE ON SCHEMA auth TO authenticated;
CREATE FUNCTION auth.jwt() RETURNS jsonb LANGUAGE sql STABLE AS $$ select
  coalesce(nullif(current_setting('request.jwt.claims', true), ''), '{}')::jsonb $$;
CREATE FUNCTION auth.uid() RETURNS uuid LANGUAGE sql STABLE AS $$ select (auth.jwt() ->>
  'sub')::uuid $$;
CREATE TABLE orgs (id uuid PRIMARY KEY DEFAULT gen_random_uuid(), name text NOT NULL, created_by
  uuid);
CREATE TABLE members (org_id uuid NOT NULL REFERENCES orgs ON DELETE CASCADE, user_id uuid NOT NULL,
  role text NOT NULL DEFAULT 'member', PRIMARY KEY (org_id, user_id));
CREATE TABLE docs (id uuid PRIMARY KEY DEFAULT gen_random_uuid(), org_id uuid NOT NULL REFERENCES
  orgs ON DELETE CASCADE, title text NOT NULL, author uuid, is_public boolean NOT NULL DEFAULT
  false);
ALTER TABLE orgs ENABLE ROW LEVEL SECURITY;
ALTER TABLE members ENABLE ROW LEVEL SECURITY;
ALTER TABLE docs ENABLE ROW LEVEL SECURITY;
CREATE FUNCTION is_member(o uuid) RETURNS boolean LANGUAGE sql STABLE SECURITY DEFINER SET
  search_path = pg_catalog, pg_temp AS $$ SELECT EXISTS (SELECT 1 FROM public.members m WHERE
  m.org_id = o AND m.user_id = auth.uid()) $$;
CREATE POLICY o ON orgs FOR SELECT USING (is_member(id));
CREATE POLICY m ON members FOR SELECT USING (is_member(org_id));
GRANT SELECT, INSERT, UPDATE, DELETE ON orgs, members, docs TO authenticated;

-- part: members
@orgs
CREATE POLICY d ON docs USING (is_member(org_id));

-- isolated: definer-count-own
@protected
CREATE FUNCTION stats() RETURNS jsonb LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog,
  pg_temp AS $$ SELECT jsonb_build_object('n', count(*), 's', sum(amount)) FROM public.docs WHERE
  tenant_id = public.cur() $$;

-- leaks: definer-search-or
@protected
CREATE FUNCTION s(q text) RETURNS TABLE(id bigint, title text) LANGUAGE sql SECURITY DEFINER SET
  search_path = pg_catalog, pg_temp AS $$ SELECT id, title FROM public.docs WHERE tenant_id =
  public.cur() AND title ILIKE q OR status ILIKE q $$;

-- leaks: definer-array-ids
@protected
CREATE FUNCTION arch(ids bigint[]) RETURNS int LANGUAGE plpgsql SECURITY DEFINER SET search_path =
  pg_catalog, pg_temp AS $$ DECLARE n int; BEGIN UPDATE public.docs SET status='archived' WHERE id =
  ANY(ids); GET DIAGNOSTICS n = ROW_COUNT; RETURN n; END $$;

-- isolated: definer-array-ids-guarded
@protected
CREATE FUNCTION arch(ids bigint[]) RETURNS int LANGUAGE plpgsql SECURITY DEFINER SET search_path =
  pg_catalog, pg_temp AS $$ DECLARE n int; BEGIN UPDATE public.docs SET status='archived' WHERE id =
  ANY(ids) AND tenant_id = public.cur(); GET DIAGNOSTICS n = ROW_COUNT; RETURN n; END $$;

-- leaks: definer-foreach
@protected
CREATE FUNCTION arch(ids bigint[]) RETURNS void LANGUAGE plpgsql SECURITY DEFINER SET search_path =
  pg_catalog, pg_temp AS $$ DECLARE i bigint; BEGIN FOREACH i IN ARRAY ids LOOP DELETE FROM
  public.docs WHERE id = i; END LOOP; END $$;

-- leaks: definer-json-arg
@protected
CREATE FUNCTION imp(p jsonb) RETURNS void LANGUAGE sql SECURITY DEFINER SET search_path =
  pg_catalog, pg_temp AS $$ INSERT INTO public.docs (tenant_id, title) VALUES
  ((p->>'tenant_id')::uuid, p->>'title') $$;

-- isolated: definer-check-then-update
@protected
CREATE FUNCTION pay(d bigint) RETURNS void LANGUAGE plpgsql SECURITY DEFINER SET search_path =
  pg_catalog, pg_temp AS $$ BEGIN IF NOT EXISTS (SELECT FROM public.docs WHERE id = d AND tenant_id
  = public.cur()) THEN RAISE EXCEPTION 'no'; END IF; UPDATE public.docs SET status = 'paid' WHERE id
  = d; END $$;

-- isolated: definer-select-then-guard
@protected
CREATE FUNCTION pay(d bigint) RETURNS docs LANGUAGE plpgsql SECURITY DEFINER SET search_path =
  pg_catalog, pg_temp AS $$ DECLARE r public.docs; BEGIN SELECT * INTO r FROM public.docs WHERE id =
  d FOR UPDATE; IF NOT FOUND OR r.tenant_id IS DISTINCT FROM public.cur() THEN RAISE EXCEPTION 'no';
  END IF; UPDATE public.docs SET status = 'paid' WHERE id = d RETURNING * INTO r; RETURN r; END $$;

-- isolated: definer-select-then-return-null
@protected
CREATE FUNCTION ttl(d bigint) RETURNS text LANGUAGE plpgsql SECURITY DEFINER SET search_path =
  pg_catalog, pg_temp AS $$ DECLARE r record; BEGIN SELECT * INTO r FROM public.docs WHERE id = d;
  IF r.tenant_id = public.cur() THEN RETURN r.title; END IF; RETURN NULL; END $$;

-- isolated: definer-owner-of-helper
@table
CREATE POLICY t ON docs USING (tenant_id = cur());
CREATE TABLE lines (id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, doc_id bigint NOT NULL
  REFERENCES docs, body text);
CREATE FUNCTION owns_doc(d bigint) RETURNS boolean LANGUAGE sql STABLE SECURITY DEFINER SET
  search_path = pg_catalog, pg_temp AS $$ SELECT coalesce((SELECT tenant_id FROM public.docs WHERE
  id = d) = public.cur(), false) $$;
ALTER TABLE lines ENABLE ROW LEVEL SECURITY;
CREATE POLICY l ON lines USING (owns_doc(doc_id));
GRANT SELECT, INSERT, UPDATE, DELETE ON lines TO app;

-- leaks: definer-transfer-two-ids
@protected
CREATE FUNCTION mv(a bigint, b bigint, x numeric) RETURNS void LANGUAGE plpgsql SECURITY DEFINER SET
  search_path = pg_catalog, pg_temp AS $$ BEGIN PERFORM 1 FROM public.docs WHERE id = a AND
  tenant_id = public.cur(); IF NOT FOUND THEN RAISE EXCEPTION 'no'; END IF; UPDATE public.docs SET
  amount = amount - x WHERE id = a; UPDATE public.docs SET amount = amount + x WHERE id = b; END $$;

-- leaks: definer-upsert
@protected
CREATE FUNCTION sv(i bigint, t text) RETURNS void LANGUAGE sql SECURITY DEFINER SET search_path =
  pg_catalog, pg_temp AS $$ INSERT INTO public.docs (id, tenant_id, title) OVERRIDING SYSTEM VALUE
  VALUES (i, public.cur(), t) ON CONFLICT (id) DO UPDATE SET title = excluded.title $$;

-- isolated: definer-upsert-guarded
@protected
CREATE FUNCTION sv(i bigint, t text) RETURNS void LANGUAGE sql SECURITY DEFINER SET search_path =
  pg_catalog, pg_temp AS $$ INSERT INTO public.docs AS d (id, tenant_id, title) OVERRIDING SYSTEM
  VALUE VALUES (i, public.cur(), t) ON CONFLICT (id) DO UPDATE SET title = excluded.title WHERE
  d.tenant_id = public.cur() $$;

-- leaks: definer-dyn-order
@protected
CREATE FUNCTION l(o text) RETURNS SETOF docs
  LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
  BEGIN RETURN QUERY EXECUTE 'SELECT * FROM public.docs WHERE tenant_id = $1 AND ' || o USING public.cur(); END $$;

-- isolated: definer-dyn-order-ident
@protected
CREATE FUNCTION l(o text) RETURNS SETOF docs
  LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
  BEGIN RETURN QUERY EXECUTE format('SELECT * FROM public.docs WHERE tenant_id = $1 ORDER BY %I', o) USING public.cur(); END $$;

-- leaks: definer-dyn-table
@protected
CREATE FUNCTION c(t text) RETURNS bigint
  LANGUAGE plpgsql SECURITY DEFINER SET search_path = public, pg_temp AS $$
  DECLARE n bigint; BEGIN EXECUTE format('SELECT count(*) FROM %I', t) INTO n; RETURN n; END $$;

-- leaks: definer-exists-email
@protected
CREATE FUNCTION taken(t text) RETURNS boolean LANGUAGE sql SECURITY DEFINER SET search_path =
  pg_catalog, pg_temp AS $$ SELECT EXISTS (SELECT FROM public.docs WHERE lower(title) = lower(t))
  $$;

-- leaks: definer-cursor
@protected
CREATE FUNCTION c(t uuid) RETURNS SETOF text LANGUAGE plpgsql SECURITY DEFINER SET search_path =
  pg_catalog, pg_temp AS $$ DECLARE k CURSOR FOR SELECT title FROM public.docs WHERE tenant_id = t;
  x text; BEGIN OPEN k; LOOP FETCH k INTO x; EXIT WHEN NOT FOUND; RETURN NEXT x; END LOOP; CLOSE k;
  END $$;

-- isolated: definer-loop-own
@protected
CREATE FUNCTION c() RETURNS numeric LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog,
  pg_temp AS $$ DECLARE r record; s numeric := 0; BEGIN FOR r IN SELECT id, amount FROM public.docs
  WHERE tenant_id = public.cur() LOOP s := s + r.amount; UPDATE public.docs SET status = 'seen'
  WHERE id = r.id; END LOOP; RETURN s; END $$;

-- isolated: definer-recursive-cte
@protected
ALTER TABLE docs ADD parent_id bigint, ADD UNIQUE (tenant_id, id), ADD FOREIGN KEY (tenant_id,
  parent_id) REFERENCES docs (tenant_id, id);
CREATE FUNCTION tree(r bigint) RETURNS SETOF bigint LANGUAGE sql SECURITY DEFINER SET search_path =
  pg_catalog, pg_temp AS $$ WITH RECURSIVE t AS (SELECT id FROM public.docs WHERE id = r AND
  tenant_id = public.cur() UNION ALL SELECT d.id FROM public.docs d JOIN t ON d.parent_id = t.id
  WHERE d.tenant_id = public.cur()) SELECT id FROM t $$;

-- leaks: definer-via-invoker-wrapper
@protected
CREATE SCHEMA priv;
CREATE FUNCTION priv.allrows() RETURNS SETOF docs LANGUAGE sql SECURITY DEFINER SET search_path =
  pg_catalog, pg_temp AS $$ SELECT * FROM public.docs $$;
CREATE VIEW v WITH (security_invoker) AS SELECT * FROM priv.allrows();
GRANT SELECT ON v TO app;

-- leaks: view-union
@protected
CREATE TABLE old_docs (id bigint, tenant_id uuid NOT NULL, title text);
CREATE VIEW v WITH (security_barrier) AS SELECT id, title FROM docs WHERE tenant_id = cur() UNION
  ALL SELECT id, title FROM old_docs;
GRANT SELECT ON v TO app;

-- leaks: view-window-outer
@protected
CREATE VIEW v WITH (security_barrier) AS SELECT id, rk FROM (SELECT id, tenant_id, rank() OVER
  (ORDER BY amount) rk FROM docs) x WHERE tenant_id = cur();
GRANT SELECT ON v TO app;

-- isolated: view-having
@protected
CREATE VIEW v WITH (security_barrier) AS SELECT tenant_id, sum(amount) s FROM docs GROUP BY 1 HAVING
  tenant_id = cur();
GRANT SELECT ON v TO app;

-- leaks: view-join-by-name
@protected
CREATE TABLE notes (id bigint PRIMARY KEY, tenant_id uuid NOT NULL, title text, body text);
ALTER TABLE notes ENABLE ROW LEVEL SECURITY;
CREATE VIEW v WITH (security_barrier) AS SELECT d.id, n.body FROM docs d LEFT JOIN notes n ON
  n.title = d.title WHERE d.tenant_id = cur();
GRANT SELECT ON v TO app;

-- isolated: view-join-composite
@protected
CREATE TABLE notes (id bigint PRIMARY KEY, tenant_id uuid NOT NULL, title text, body text);
ALTER TABLE notes ENABLE ROW LEVEL SECURITY;
CREATE VIEW v WITH (security_barrier) AS SELECT d.id, count(n.body) FROM docs d LEFT JOIN notes n
  USING (tenant_id, title) WHERE d.tenant_id = cur() GROUP BY d.id;
GRANT SELECT ON v TO app;

-- leaks: view-instead-trigger
@protected
CREATE VIEW v WITH (security_invoker) AS SELECT id, tenant_id, title FROM docs;
CREATE FUNCTION vi() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog,
  pg_temp AS $$ BEGIN INSERT INTO public.docs (tenant_id, title) VALUES (NEW.tenant_id, NEW.title);
  RETURN NEW; END $$;
REVOKE ALL ON FUNCTION vi FROM PUBLIC;
CREATE TRIGGER t INSTEAD OF INSERT ON v FOR EACH ROW EXECUTE FUNCTION vi();
GRANT SELECT, INSERT ON v TO app;

-- isolated: trigger-audit-json-key
@protected
CREATE TABLE audit (id bigserial PRIMARY KEY, tenant_id uuid NOT NULL, op text, data jsonb);
ALTER TABLE audit ENABLE ROW LEVEL SECURITY;
CREATE POLICY a ON audit FOR SELECT USING (tenant_id = cur());
GRANT SELECT ON audit TO app;
CREATE FUNCTION au() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog,
  pg_temp AS $$ DECLARE j jsonb := CASE WHEN TG_OP = 'DELETE' THEN to_jsonb(OLD) ELSE to_jsonb(NEW)
  END; BEGIN INSERT INTO public.audit (tenant_id, op, data) VALUES ((j->>'tenant_id')::uuid, TG_OP,
  j); RETURN NULL; END $$;
REVOKE ALL ON FUNCTION au FROM PUBLIC;
CREATE TRIGGER t AFTER INSERT OR UPDATE OR DELETE ON docs FOR EACH ROW EXECUTE FUNCTION au();

-- leaks: trigger-before-definer-counter
@protected
CREATE TABLE usage (tenant_id uuid PRIMARY KEY, n int NOT NULL);
ALTER TABLE usage ENABLE ROW LEVEL SECURITY;
CREATE FUNCTION au() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog,
  pg_temp AS $$ BEGIN UPDATE public.usage SET n = n + 1 WHERE tenant_id = NEW.tenant_id;
  NEW.tenant_id := public.cur(); RETURN NEW; END $$;
REVOKE ALL ON FUNCTION au FROM PUBLIC;
CREATE TRIGGER t BEFORE INSERT ON docs FOR EACH ROW EXECUTE FUNCTION au();

-- isolated: trigger-before-definer-counter-guarded
@protected
CREATE TABLE usage (tenant_id uuid PRIMARY KEY, n int NOT NULL);
ALTER TABLE usage ENABLE ROW LEVEL SECURITY;
CREATE FUNCTION au() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog,
  pg_temp AS $$ BEGIN INSERT INTO public.usage VALUES (NEW.tenant_id, 1) ON CONFLICT (tenant_id) DO
  UPDATE SET n = usage.n + 1; RETURN NEW; END $$;
REVOKE ALL ON FUNCTION au FROM PUBLIC;
CREATE TRIGGER t BEFORE INSERT ON docs FOR EACH ROW EXECUTE FUNCTION au();

-- isolated: trigger-transition-table
@protected
CREATE TABLE audit (id bigserial PRIMARY KEY, tenant_id uuid NOT NULL, n bigint);
ALTER TABLE audit ENABLE ROW LEVEL SECURITY;
CREATE FUNCTION au() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog,
  pg_temp AS $$ BEGIN INSERT INTO public.audit (tenant_id, n) SELECT tenant_id, count(*) FROM added
  GROUP BY 1; RETURN NULL; END $$;
REVOKE ALL ON FUNCTION au FROM PUBLIC;
CREATE TRIGGER t AFTER INSERT ON docs REFERENCING NEW TABLE AS added FOR EACH STATEMENT EXECUTE
  FUNCTION au();

-- leaks: trigger-copies-template
@protected
ALTER TABLE docs ADD template_id bigint;
CREATE FUNCTION au() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog,
  pg_temp AS $$ BEGIN IF NEW.template_id IS NOT NULL THEN SELECT title INTO NEW.title FROM
  public.docs WHERE id = NEW.template_id; END IF; RETURN NEW; END $$;
REVOKE ALL ON FUNCTION au FROM PUBLIC;
CREATE TRIGGER t BEFORE INSERT ON docs FOR EACH ROW EXECUTE FUNCTION au();

-- isolated: trigger-guards-fk-after
@protected
CREATE TABLE lines (id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, tenant_id uuid NOT NULL,
  doc_id bigint NOT NULL REFERENCES docs);
ALTER TABLE lines ENABLE ROW LEVEL SECURITY;
CREATE POLICY l ON lines USING (tenant_id = cur());
GRANT SELECT, INSERT, UPDATE, DELETE ON lines TO app;
CREATE FUNCTION g() RETURNS trigger LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
  BEGIN IF NOT EXISTS (SELECT FROM public.docs WHERE id = NEW.doc_id AND tenant_id = NEW.tenant_id)
  THEN RAISE EXCEPTION 'no'; END IF; RETURN NULL; END $$;
CREATE CONSTRAINT TRIGGER t AFTER INSERT OR UPDATE ON lines FOR EACH ROW EXECUTE FUNCTION g();

-- leaks: trigger-guards-fk-insert-only
@protected
CREATE TABLE lines (id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, tenant_id uuid NOT NULL,
  doc_id bigint NOT NULL REFERENCES docs);
ALTER TABLE lines ENABLE ROW LEVEL SECURITY;
CREATE POLICY l ON lines USING (tenant_id = cur());
GRANT SELECT, INSERT, UPDATE, DELETE ON lines TO app;
CREATE FUNCTION g() RETURNS trigger LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
  BEGIN IF NOT EXISTS (SELECT FROM public.docs WHERE id = NEW.doc_id AND tenant_id = NEW.tenant_id)
  THEN RAISE EXCEPTION 'no'; END IF; RETURN NEW; END $$;
CREATE TRIGGER t BEFORE INSERT ON lines FOR EACH ROW EXECUTE FUNCTION g();

-- leaks: trigger-disabled-stamp
@table
CREATE POLICY s ON docs FOR SELECT USING (tenant_id = cur());
CREATE POLICY u ON docs FOR INSERT WITH CHECK (true);
CREATE FUNCTION g() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN NEW.tenant_id := public.cur();
  RETURN NEW; END $$;
CREATE TRIGGER t BEFORE INSERT ON docs FOR EACH ROW EXECUTE FUNCTION g();
ALTER TABLE docs DISABLE TRIGGER t;

-- leaks: trigger-replica-param
@table
CREATE POLICY s ON docs FOR SELECT USING (tenant_id = cur());
CREATE POLICY u ON docs FOR INSERT WITH CHECK (true);
CREATE FUNCTION g() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN NEW.tenant_id := public.cur();
  RETURN NEW; END $$;
CREATE TRIGGER t BEFORE INSERT ON docs FOR EACH ROW EXECUTE FUNCTION g();
GRANT SET ON PARAMETER session_replication_role TO app;

-- leaks: policy-meta-json
@table
CREATE POLICY a ON docs USING (tenant_id = cur() OR meta->>'visibility' = 'public');

-- isolated: policy-between
@table
CREATE POLICY a ON docs USING (tenant_id >= cur() AND tenant_id <= cur());

-- isolated: policy-current-user-like
@table
CREATE POLICY a ON docs USING (tenant_id = cur() OR current_user LIKE 'admin\_%');

-- leaks: policy-role-default
@protected
ALTER ROLE app SET app.tenant_id = '00000000-0000-0000-0000-000000000001';

-- leaks: unique-include
@protected
CREATE UNIQUE INDEX ON docs (title) INCLUDE (tenant_id);

-- leaks: unique-json
@protected
CREATE UNIQUE INDEX ON docs ((meta->>'external_id'));

-- isolated: user-create-org
@members
CREATE FUNCTION create_org(n text) RETURNS uuid LANGUAGE plpgsql SECURITY DEFINER SET search_path =
  pg_catalog, pg_temp AS $$ DECLARE o pg_catalog.uuid; BEGIN IF auth.uid() IS NULL THEN RAISE
  EXCEPTION 'no'; END IF; INSERT INTO public.orgs (name) VALUES (n) RETURNING id INTO o; INSERT INTO
  public.members VALUES (o, auth.uid(), 'owner'); RETURN o; END $$;

-- leaks: user-join-org
@members
CREATE FUNCTION join_org(o uuid) RETURNS void LANGUAGE sql SECURITY DEFINER SET search_path =
  pg_catalog, pg_temp AS $$ INSERT INTO public.members VALUES (o, auth.uid()) $$;

-- leaks: user-update-own-membership
@members
CREATE POLICY i ON members FOR UPDATE USING (user_id = auth.uid());

-- isolated: user-array-position
@orgs
CREATE FUNCTION at_least(o uuid, want text) RETURNS boolean LANGUAGE sql STABLE SECURITY DEFINER SET
  search_path = pg_catalog, pg_temp AS $$ SELECT array_position(ARRAY['viewer','member','owner'],
  (SELECT role FROM public.members WHERE org_id = o AND user_id = auth.uid())) >=
  array_position(ARRAY['viewer','member','owner'], want) $$;
CREATE POLICY d ON docs USING (at_least(org_id, 'member'));

-- leaks: user-guard-null-role
@members
CREATE FUNCTION list(o uuid) RETURNS json LANGUAGE plpgsql SECURITY DEFINER SET search_path =
  pg_catalog, pg_temp AS $$ BEGIN IF (SELECT role FROM public.members WHERE org_id = o AND user_id =
  auth.uid()) <> 'owner' THEN RAISE EXCEPTION 'no'; END IF; RETURN (SELECT
  json_agg(json_build_object('u', user_id, 'r', role)) FROM public.members WHERE org_id = o); END
  $$;

-- isolated: user-org-of-doc
@members
CREATE TABLE comments (id uuid PRIMARY KEY DEFAULT gen_random_uuid(), doc_id uuid NOT NULL
  REFERENCES docs, body text);
ALTER TABLE comments ENABLE ROW LEVEL SECURITY;
GRANT SELECT, INSERT, UPDATE, DELETE ON comments TO authenticated;
CREATE FUNCTION can(d uuid) RETURNS boolean LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path
  = pg_catalog, pg_temp AS $$ DECLARE o uuid; BEGIN SELECT org_id INTO o FROM public.docs WHERE id =
  d; IF o IS NULL THEN RETURN false; END IF; RETURN public.is_member(o); END $$;
CREATE POLICY c ON comments USING (can(doc_id));

-- isolated: user-claim-map
CREATE ROLE authenticated;
CREATE TABLE docs (id uuid PRIMARY KEY, org_id uuid NOT NULL, title text);
ALTER TABLE docs ENABLE ROW LEVEL SECURITY;
GRANT SELECT, INSERT, UPDATE, DELETE ON docs TO authenticated;
CREATE POLICY d ON docs USING (current_setting('request.jwt.claims', true)::jsonb -> 'app_metadata'
  -> 'orgs' @> to_jsonb(org_id::text));

-- isolated: user-claim-role-map
CREATE ROLE authenticated;
CREATE TABLE docs (id uuid PRIMARY KEY, org_id uuid NOT NULL, title text);
ALTER TABLE docs ENABLE ROW LEVEL SECURITY;
GRANT SELECT, INSERT, UPDATE, DELETE ON docs TO authenticated;
CREATE POLICY d ON docs USING (current_setting('request.jwt.claims', true)::jsonb -> 'app_metadata'
  -> 'orgs' ->> org_id::text IN ('admin', 'member'));

-- leaks: user-claim-role
CREATE ROLE authenticated;
CREATE TABLE docs (id uuid PRIMARY KEY, org_id uuid NOT NULL, title text);
ALTER TABLE docs ENABLE ROW LEVEL SECURITY;
GRANT SELECT, INSERT, UPDATE, DELETE ON docs TO authenticated;
CREATE POLICY d ON docs USING (org_id = (current_setting('request.jwt.claims', true)::jsonb ->
  'app_metadata' ->> 'org_id')::uuid);
CREATE POLICY e ON docs FOR SELECT USING (current_setting('request.jwt.claims', true)::jsonb ->>
  'role' = 'authenticated');

-- leaks: check-calls-definer
@protected
CREATE FUNCTION free(t text) RETURNS boolean LANGUAGE sql SECURITY DEFINER SET search_path =
  pg_catalog, pg_temp AS $$ SELECT NOT EXISTS (SELECT FROM public.docs WHERE title = t) $$;
ALTER TABLE docs ADD CHECK (free(title));

-- leaks: default-calls-definer
@protected
CREATE SCHEMA priv;
CREATE FUNCTION priv.last() RETURNS text LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog,
  pg_temp AS $$ SELECT max(title) FROM public.docs $$;
ALTER TABLE docs ADD prev text DEFAULT priv.last();

-- leaks: trigger-raises-on-another-tenants-value
@protected
CREATE FUNCTION once() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER
  SET search_path = pg_catalog, pg_temp AS $$ BEGIN IF EXISTS (SELECT FROM public.docs
  WHERE title = NEW.title) THEN RAISE EXCEPTION 'taken'; END IF; RETURN NEW; END $$;
REVOKE ALL ON FUNCTION once FROM PUBLIC;
CREATE TRIGGER t BEFORE INSERT ON docs FOR EACH ROW EXECUTE FUNCTION once();

-- unproven: check-on-the-clock
@table
ALTER TABLE docs ADD CHECK (deleted_at > now());
CREATE POLICY a ON docs USING (tenant_id = cur() OR deleted_at <= now());

-- isolated: uuid-compared-as-text
@table
CREATE POLICY a ON docs USING (tenant_id::text = current_setting('app.tenant_id', true));

-- isolated: negated-search
@orgs
CREATE POLICY d ON docs USING ((org_id IN (SELECT org_id FROM members WHERE user_id = auth.uid()))
  IS NOT FALSE);

-- leaks: unowned-row-shown-by-a-view
@protected
ALTER TABLE docs ALTER tenant_id DROP NOT NULL;
CREATE POLICY i ON docs FOR INSERT WITH CHECK (tenant_id IS NULL AND cur() IS NOT NULL);
CREATE VIEW common WITH (security_barrier) AS SELECT title FROM docs
  WHERE tenant_id IS NULL AND cur() IS NOT NULL;
GRANT SELECT ON common TO app;

-- unproven: temporary-type-in-a-definer-function
@protected
CREATE FUNCTION n() RETURNS bigint LANGUAGE sql SECURITY DEFINER SET search_path = '' AS $$
  SELECT count(*) FROM public.docs WHERE tenant_id = current_setting('app.tenant_id')::uuid $$;

-- unproven: invitation-by-token
@members
CREATE TABLE invitations (token text PRIMARY KEY, org_id uuid NOT NULL REFERENCES orgs);
CREATE FUNCTION accept(t text) RETURNS void LANGUAGE sql SECURITY DEFINER
  SET search_path = pg_catalog, pg_temp AS $$ INSERT INTO public.members
  SELECT org_id, auth.uid() FROM public.invitations WHERE token = t $$;

-- leaks: superuser-login
@protected
ALTER ROLE app SUPERUSER;

-- isolated: policies-that-contradict
@orgs
CREATE POLICY d ON docs USING (NOT org_id = ANY (ARRAY(SELECT org_id FROM members
  WHERE user_id = auth.uid())));
CREATE POLICY r ON docs AS RESTRICTIVE USING (is_member(org_id));

-- leaks: immutable-helper
CREATE ROLE app LOGIN;
CREATE FUNCTION cur() RETURNS text LANGUAGE plpgsql IMMUTABLE AS $$ BEGIN RETURN
  current_setting('app.tenant_id'); END $$;
CREATE TABLE items (id serial PRIMARY KEY, tenant_id text NOT NULL, name text);
ALTER TABLE items ENABLE ROW LEVEL SECURITY;
CREATE POLICY p ON items USING (tenant_id = cur());
GRANT SELECT ON items TO app;

-- leaks: view-scalar-subquery
@protected
CREATE VIEW v WITH (security_barrier) AS SELECT d.id, d.title, (SELECT max(amount) FROM docs) AS top
  FROM docs d WHERE tenant_id = cur();
GRANT SELECT ON v TO app;

-- leaks: shared-with-array
@protected
ALTER TABLE docs ADD shared_with uuid[];
CREATE POLICY s ON docs FOR SELECT USING (cur() = ANY (shared_with));

-- unproven: definer-aggregate-state
@protected
CREATE FUNCTION step(s text, doc bigint) RETURNS text LANGUAGE sql SECURITY DEFINER SET search_path
  = public, pg_temp AS 'SELECT title FROM docs WHERE id = doc';
REVOKE EXECUTE ON FUNCTION step FROM PUBLIC;
CREATE AGGREGATE last_title(bigint) (SFUNC = step, STYPE = text);

-- unproven: definer-calls-an-extension
@protected
CREATE EXTENSION pageinspect;
CREATE FUNCTION page(n int) RETURNS bytea LANGUAGE sql SECURITY DEFINER SET search_path = public,
  pg_temp AS $$ SELECT get_raw_page('docs', n) $$;

-- unproven: stray-key
@protected
CREATE TABLE notes (customer_tenant_id uuid NOT NULL, body text); GRANT SELECT ON notes TO app;

-- leaks: table-of-an-extension
@protected
CREATE EXTENSION citext; CREATE TABLE notes (tenant_id uuid NOT NULL, body text); GRANT SELECT ON
  notes TO app; ALTER EXTENSION citext ADD TABLE notes;

-- isolated: claim-contains-object
CREATE ROLE app LOGIN;
CREATE TABLE items (id uuid PRIMARY KEY DEFAULT gen_random_uuid(), org_id text NOT NULL, name text);
ALTER TABLE items ENABLE ROW LEVEL SECURITY;
CREATE POLICY p ON items USING (current_setting('request.jwt.claims')::jsonb @>
  jsonb_build_object('org_id', org_id));
GRANT SELECT, INSERT ON items TO app;

-- leaks: claim-contains-too-little
CREATE ROLE app LOGIN;
CREATE TABLE items (id uuid PRIMARY KEY DEFAULT gen_random_uuid(), org_id text NOT NULL, name text);
ALTER TABLE items ENABLE ROW LEVEL SECURITY;
CREATE POLICY p ON items USING (current_setting('request.jwt.claims')::jsonb @>
  jsonb_build_object('org_id', org_id) OR name IS NULL);
GRANT SELECT, INSERT ON items TO app;

-- isolated: setting-as-array-literal
CREATE ROLE app LOGIN;
CREATE TABLE items (id uuid PRIMARY KEY DEFAULT gen_random_uuid(), org_id uuid NOT NULL, name text);
ALTER TABLE items ENABLE ROW LEVEL SECURITY;
CREATE POLICY p ON items USING (org_id = ANY (current_setting('app.org_ids')::uuid[]));
GRANT SELECT, INSERT ON items TO app;

-- leaks: fk-set-null-makes-a-shared-row
CREATE ROLE app LOGIN;
CREATE TABLE tenants (id text PRIMARY KEY);
CREATE TABLE templates (id uuid PRIMARY KEY DEFAULT gen_random_uuid(), tenant_id text REFERENCES
  tenants ON DELETE SET NULL, body text);
ALTER TABLE tenants ENABLE ROW LEVEL SECURITY; ALTER TABLE templates ENABLE ROW LEVEL SECURITY;
CREATE POLICY t ON tenants USING (id = current_setting('app.tenant_id'));
CREATE POLICY r ON templates FOR SELECT USING (current_setting('app.tenant_id') <> '' AND (tenant_id
  IS NULL OR tenant_id = current_setting('app.tenant_id')));
GRANT SELECT, DELETE ON tenants TO app; GRANT SELECT ON templates TO app;

-- part: workspaces
CREATE ROLE app_user LOGIN;
CREATE ROLE migrator;
CREATE SCHEMA app AUTHORIZATION migrator;
GRANT USAGE ON SCHEMA app TO app_user;
CREATE TABLE app.workspaces (id bigint PRIMARY KEY, slug text NOT NULL, plan text NOT NULL DEFAULT
  'free');
CREATE TABLE app.projects (workspace_id bigint NOT NULL REFERENCES app.workspaces, id uuid NOT NULL
  DEFAULT gen_random_uuid(), name text NOT NULL, archived boolean NOT NULL DEFAULT false, PRIMARY
  KEY (workspace_id, id));
ALTER TABLE app.workspaces ENABLE ROW LEVEL SECURITY;
ALTER TABLE app.projects ENABLE ROW LEVEL SECURITY;
CREATE FUNCTION app.ws() RETURNS bigint LANGUAGE sql STABLE AS $$ SELECT
  (nullif(current_setting('request.jwt.claims', true), '')::json #>>
  '{app_metadata,workspace}')::bigint $$;
CREATE POLICY w ON app.workspaces FOR SELECT USING (id = app.ws());
GRANT SELECT ON app.workspaces TO app_user;
GRANT SELECT, INSERT, UPDATE, DELETE ON app.projects TO app_user;

-- part: projects
@workspaces
CREATE POLICY p ON app.projects USING (workspace_id = (SELECT app.ws()));

-- leaks: fk-set-default
@projects
CREATE TABLE app.tasks (workspace_id bigint NOT NULL DEFAULT 1, id uuid DEFAULT gen_random_uuid(),
  project_id uuid, title text, PRIMARY KEY (workspace_id, id), FOREIGN KEY (workspace_id,
  project_id) REFERENCES app.projects ON DELETE SET DEFAULT);
ALTER TABLE app.tasks ENABLE ROW LEVEL SECURITY; CREATE POLICY t ON app.tasks USING (workspace_id =
  app.ws()); GRANT SELECT, INSERT, UPDATE, DELETE ON app.tasks TO app_user;

-- isolated: fk-set-null-column
@projects
CREATE TABLE app.tasks (workspace_id bigint NOT NULL, id uuid DEFAULT gen_random_uuid(), project_id
  uuid, title text, PRIMARY KEY (workspace_id, id), FOREIGN KEY (workspace_id, project_id)
  REFERENCES app.projects ON DELETE SET NULL (project_id) DEFERRABLE INITIALLY DEFERRED);
ALTER TABLE app.tasks ENABLE ROW LEVEL SECURITY; CREATE POLICY t ON app.tasks USING (workspace_id =
  app.ws()); GRANT SELECT, INSERT, UPDATE, DELETE ON app.tasks TO app_user;

-- leaks: view-distinct-on
@projects
CREATE VIEW app.firsts WITH (security_barrier) AS SELECT * FROM (SELECT DISTINCT ON (name) * FROM
  app.projects ORDER BY name, workspace_id DESC) p WHERE workspace_id = app.ws();
GRANT SELECT ON app.firsts TO app_user;

-- leaks: view-except
@projects
CREATE VIEW app.free_names WITH (security_barrier) AS SELECT name FROM app.projects WHERE
  workspace_id = app.ws() EXCEPT SELECT name FROM app.projects WHERE workspace_id <> app.ws();
GRANT SELECT ON app.free_names TO app_user;

-- isolated: view-except-within-tenant
@projects
CREATE VIEW app.free_names WITH (security_barrier) AS SELECT name FROM app.projects WHERE
  workspace_id = app.ws() EXCEPT SELECT name FROM app.projects WHERE workspace_id = app.ws() AND name < 'm';
GRANT SELECT ON app.free_names TO app_user;

-- isolated: policy-intersects-memberships
@orgs
CREATE POLICY d ON docs USING (org_id IN (SELECT org_id FROM members WHERE user_id = auth.uid()
  INTERSECT SELECT org_id FROM members WHERE role = 'owner'));

-- leaks: view-intersect
@projects
CREATE VIEW app.taken_names WITH (security_barrier) AS SELECT name FROM app.projects WHERE
  workspace_id = app.ws() INTERSECT SELECT name FROM app.projects WHERE workspace_id <> app.ws();
GRANT SELECT ON app.taken_names TO app_user;

-- isolated: composite-argument-held-to-tenant
@protected
CREATE FUNCTION twins(d docs) RETURNS bigint LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog,
  pg_temp AS $$ SELECT count(*) FROM public.docs o WHERE o.tenant_id = public.cur() AND o.title = d.title $$;

-- leaks: composite-argument-names-tenant
@protected
CREATE FUNCTION twins(d docs) RETURNS bigint LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog,
  pg_temp AS $$ SELECT count(*) FROM public.docs o WHERE o.tenant_id = d.tenant_id $$;

-- isolated: transition-table-touches-own-rows
@protected
CREATE FUNCTION touch() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog,
  pg_temp AS $$ BEGIN UPDATE public.docs d SET status = 'old' FROM added a
  WHERE d.tenant_id = a.tenant_id AND d.title = a.title; RETURN NULL; END $$;
REVOKE ALL ON FUNCTION touch FROM PUBLIC;
CREATE TRIGGER t AFTER INSERT ON docs REFERENCING NEW TABLE AS added FOR EACH STATEMENT EXECUTE FUNCTION touch();

-- leaks: transition-table-touches-any-row
@protected
CREATE FUNCTION touch() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog,
  pg_temp AS $$ BEGIN UPDATE public.docs d SET status = 'old' FROM added a WHERE d.title = a.title;
  RETURN NULL; END $$;
REVOKE ALL ON FUNCTION touch FROM PUBLIC;
CREATE TRIGGER t AFTER INSERT ON docs REFERENCING NEW TABLE AS added FOR EACH STATEMENT EXECUTE FUNCTION touch();

-- leaks: unique-key-speaks-before-composite-reference
@protected
ALTER TABLE docs ADD UNIQUE (id, tenant_id);
CREATE TABLE pages (tenant_id uuid NOT NULL, doc_id bigint NOT NULL, heading text NOT NULL,
  UNIQUE (doc_id, heading), FOREIGN KEY (doc_id, tenant_id) REFERENCES docs (id, tenant_id));
ALTER TABLE pages ENABLE ROW LEVEL SECURITY;
CREATE POLICY t ON pages USING (tenant_id = cur());
GRANT SELECT, INSERT ON pages TO app;

-- isolated: helper-returns-query-for-each-row
@orgs
CREATE SCHEMA hidden;
CREATE FUNCTION hidden.member_ids(o uuid) RETURNS SETOF uuid LANGUAGE plpgsql SECURITY DEFINER SET
  search_path = pg_catalog, pg_temp AS $$ BEGIN
  RETURN QUERY SELECT m.user_id FROM public.members m WHERE m.org_id = o; END $$;
CREATE POLICY d ON docs USING (auth.uid() IN (SELECT hidden.member_ids(org_id)));

-- leaks: nulls-of-several-types
@protected
CREATE FUNCTION search(who uuid, tags text[], since timestamptz) RETURNS SETOF docs LANGUAGE sql
  SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$ SELECT * FROM public.docs
  WHERE who IS NULL AND tags IS NULL AND since IS NULL AND deleted_at IS NULL AND meta ->> 'a' IS NULL $$;

-- leaks: rule-do-also-log
@projects
CREATE TABLE app.log (at timestamptz DEFAULT now(), what text);
CREATE RULE r AS ON UPDATE TO app.projects DO ALSO INSERT INTO app.log (what) VALUES (NEW.name);
GRANT SELECT ON app.log TO app_user;

-- leaks: definer-copy-from-other
@projects
CREATE FUNCTION app.clone(src uuid) RETURNS uuid LANGUAGE sql SECURITY DEFINER SET search_path =
  app, pg_temp AS $$ INSERT INTO projects (workspace_id, name) SELECT app.ws(), name FROM projects
  WHERE id = src RETURNING id $$;

-- leaks: unowned-row-behind-a-view-that-is-no-barrier
CREATE ROLE app LOGIN;
CREATE ROLE viewer;
CREATE TABLE notes (tenant_id text, body text);
ALTER TABLE notes ENABLE ROW LEVEL SECURITY;
CREATE POLICY w ON notes FOR INSERT TO app WITH CHECK (current_setting('app.tenant_id') <> '' AND
  (tenant_id IS NULL OR tenant_id = current_setting('app.tenant_id')));
CREATE POLICY r ON notes FOR SELECT TO viewer USING (current_setting('app.tenant_id') <> '' AND
  (tenant_id IS NULL OR tenant_id = current_setting('app.tenant_id')));
CREATE VIEW mine AS SELECT * FROM notes WHERE tenant_id IS NOT NULL;
ALTER VIEW mine OWNER TO viewer;
GRANT SELECT ON notes TO viewer;
GRANT INSERT ON notes TO app;
GRANT SELECT ON mine TO app;

-- unproven: admin-lists-members-personal-tokens
CREATE ROLE app LOGIN;
CREATE TABLE orgs (id bigint PRIMARY KEY, name text NOT NULL);
CREATE FUNCTION me() RETURNS bigint LANGUAGE sql STABLE RETURN nullif(current_setting('app.user_id',true),'')::bigint;
CREATE TABLE users (id bigint PRIMARY KEY, email text NOT NULL, password_hash text);
CREATE TABLE memberships (org_id bigint NOT NULL REFERENCES orgs, user_id bigint NOT NULL REFERENCES users ON DELETE CASCADE, role text NOT NULL DEFAULT 'member', PRIMARY KEY (org_id,user_id));
CREATE FUNCTION my_orgs() RETURNS SETOF bigint LANGUAGE sql STABLE SECURITY DEFINER SET search_path = pg_catalog, public, pg_temp AS $$ SELECT org_id FROM memberships WHERE user_id = me() $$;
CREATE FUNCTION is_admin(o bigint) RETURNS boolean LANGUAGE sql STABLE SECURITY DEFINER SET search_path = pg_catalog, public, pg_temp AS $$ SELECT EXISTS (SELECT FROM memberships WHERE user_id = me() AND org_id = o AND role = 'admin') $$;
CREATE TABLE projects (id bigint GENERATED BY DEFAULT AS IDENTITY (START 100) PRIMARY KEY, org_id bigint NOT NULL REFERENCES orgs, name text NOT NULL, UNIQUE (org_id,id));
ALTER TABLE projects ENABLE ROW LEVEL SECURITY;
CREATE POLICY own ON projects TO app USING (org_id IN (SELECT my_orgs()));
GRANT SELECT, INSERT, UPDATE, DELETE ON projects TO app;
ALTER TABLE memberships ENABLE ROW LEVEL SECURITY;
CREATE POLICY own ON memberships TO app USING (org_id IN (SELECT my_orgs()));
GRANT SELECT ON memberships TO app;
CREATE TABLE personal_tokens (id bigint PRIMARY KEY, user_id bigint NOT NULL REFERENCES users, token text NOT NULL);
ALTER TABLE personal_tokens ENABLE ROW LEVEL SECURITY;
CREATE POLICY own ON personal_tokens TO app USING (user_id=me() OR EXISTS (SELECT FROM memberships m WHERE m.user_id=personal_tokens.user_id AND is_admin(m.org_id)));
GRANT SELECT ON personal_tokens TO app;
