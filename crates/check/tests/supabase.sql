-- Model-labelled. The part before the first case is the start of every project.
-- `asks` means unproven, and isolated once each question is answered with its declaration.
create table orgs (id uuid primary key default gen_random_uuid(), name text not null);
create table members (
  org_id uuid not null references orgs, user_id uuid not null references auth.users,
  role text not null default 'member', primary key (org_id, user_id));
create table docs (id uuid primary key default gen_random_uuid(), org_id uuid not null references orgs, title text);
alter table orgs enable row level security;
alter table members enable row level security;
alter table docs enable row level security;
create function is_member(org uuid) returns boolean language sql stable security definer set search_path = ''
  as $$ select exists (select from public.members where org_id = org and user_id = auth.uid()) $$;
create policy see on orgs for select to authenticated using (is_member(id));
create policy see on members for select to authenticated using (is_member(org_id));
create policy own on docs to authenticated using (is_member(org_id));
insert into storage.buckets (id, name) values ('files', 'files'), ('more', 'more');

-- case: isolated, each way to find the folder
create policy a on storage.objects for select to authenticated
  using (bucket_id = 'files' and is_member(((storage.foldername(name))[1])::uuid));
create policy b on storage.objects for insert to authenticated
  with check (bucket_id = 'files' and is_member(split_part(name, '/', 1)::uuid));
create policy c on storage.objects for update to authenticated
  using (bucket_id = 'files' and path_tokens[1] in (select org_id::text from members where user_id = auth.uid()));
create policy d on storage.objects for delete to authenticated using (bucket_id = 'files'
  and exists (select from members m where m.user_id = auth.uid() and name like m.org_id || '/%'));
create policy e on storage.objects to authenticated
  using (bucket_id = 'more' and (string_to_array(name, '/'))[1] = (select auth.uid())::text);

-- case: isolated, a helper takes the whole path
create function may_open(path text) returns boolean language plpgsql stable set search_path = '' as $$
declare parts text[] := string_to_array(path, '/');
begin
  return parts[1] = 'orgs' and public.is_member(parts[2]::uuid);
end $$;
create policy a on storage.objects to authenticated using (bucket_id = 'files' and may_open(name));

-- case: isolated, the uploader
create policy a on storage.objects for select to authenticated using (bucket_id = 'files' and owner_id = auth.uid()::text);
create policy b on storage.objects for insert to authenticated with check (bucket_id = 'files');
create policy c on storage.objects for delete to authenticated using (bucket_id = 'files' and owner = auth.uid());

-- case: isolated, a folder for each document, and the uploader deletes
create policy a on storage.objects to authenticated using (bucket_id = 'files'
  and exists (select from docs d where d.id::text = (storage.foldername(objects.name))[1]));
create policy c on storage.objects for delete to authenticated using (bucket_id = 'files' and owner = auth.uid());

-- case: isolated, a user's folder within the organisation's
create policy a on storage.objects for select to authenticated
  using (bucket_id = 'files' and is_member(((storage.foldername(name))[1])::uuid));
create policy b on storage.objects for insert to authenticated with check (bucket_id = 'files'
  and is_member(((storage.foldername(name))[1])::uuid) and (storage.foldername(name))[2] = auth.uid()::text);

-- case: leaks, an upload into any folder
create policy a on storage.objects for select to authenticated
  using (bucket_id = 'files' and is_member(((storage.foldername(name))[1])::uuid));
create policy b on storage.objects for insert to authenticated with check (bucket_id = 'files');

-- case: leaks, an object is moved to another folder
create policy a on storage.objects for update to authenticated
  using (bucket_id = 'files' and (storage.foldername(name))[1] = auth.uid()::text) with check (bucket_id = 'files');

-- case: leaks, one bucket's policy forgets its bucket
create policy a on storage.objects to authenticated
  using (bucket_id = 'files' and is_member(((storage.foldername(name))[1])::uuid));
create policy b on storage.objects for delete to authenticated using (storage.extension(name) = 'tmp');

-- case: leaks, the folder is taken from the wrong table's name
create policy a on storage.objects for select to authenticated using (bucket_id = 'files'
  and exists (select from orgs o where o.id::text = (storage.foldername(name))[1]));
create policy b on storage.objects for insert to authenticated
  with check (bucket_id = 'files' and is_member(((storage.foldername(name))[1])::uuid));
create policy c on orgs for update to authenticated using (is_member(id));

-- case: leaks, a row may name any path
alter table docs add path text;
create policy a on storage.objects for select to authenticated
  using (bucket_id = 'files' and exists (select from docs d where d.path = objects.name));

-- case: asks, only the server says which path a row names
alter table docs add path text;
revoke insert, update on docs from authenticated;
create policy a on storage.objects for select to authenticated
  using (bucket_id = 'files' and exists (select from docs d where d.path = objects.name));

-- case: leaks, a function lists any organisation's objects
create policy a on storage.objects to authenticated
  using (bucket_id = 'files' and is_member(((storage.foldername(name))[1])::uuid));
create function listing(org uuid) returns setof text language sql security definer set search_path = ''
  as $$ select name from storage.objects where bucket_id = 'files' and name like org || '/%' $$;

-- case: unproven, two policies look in different folders
create policy a on storage.objects for select to authenticated
  using (bucket_id = 'files' and is_member(((storage.foldername(name))[1])::uuid));
create policy b on storage.objects for insert to authenticated
  with check (bucket_id = 'files' and (storage.foldername(name))[2] = auth.uid()::text);

-- case: asks, a pattern that is not understood
create policy a on storage.objects for select to authenticated
  using (bucket_id = 'files' and position(auth.uid()::text in name) > 0);

-- case: isolated, a pattern that begins with the user
create policy a on storage.objects to authenticated using (bucket_id = 'files' and name ~ ('^' || auth.uid() || '/'));

-- case: asks, a public bucket that each user fills in a folder of their own
update storage.buckets set public = true where id = 'more';
create policy a on storage.objects to authenticated
  using (bucket_id = 'more' and (storage.foldername(name))[1] = auth.uid()::text);

-- case: asks, a bucket that config.toml makes public
-- config: [storage.buckets.logos]
-- config: public = true

-- case: isolated, a topic for each organisation
create policy a on realtime.messages to authenticated using (is_member(split_part(realtime.topic(), ':', 2)::uuid));
create function announce() returns trigger language plpgsql security definer set search_path = '' as $$
begin
  perform realtime.broadcast_changes(concat('org:', new.org_id), tg_op, tg_op, tg_table_name, tg_table_schema, new, old);
  return null;
end $$;
create trigger announce after insert or update on docs for each row execute function announce();

-- case: isolated, a topic for each document
create policy a on realtime.messages to authenticated
  using (exists (select from docs d where 'doc-' || d.id = (select realtime.topic())));

-- case: leaks, anybody sends to any topic
create policy a on realtime.messages for select to authenticated
  using (exists (select from members m where m.user_id = auth.uid() and realtime.topic() = 'org:' || m.org_id));
create policy b on realtime.messages for insert to authenticated with check (true);

-- case: asks, a broadcast on a public channel
create function announce() returns trigger language plpgsql security definer set search_path = '' as $$
begin
  perform realtime.send(to_jsonb(new), 'changed', 'org:' || new.org_id, false);
  return null;
end $$;
create trigger announce after insert on docs for each row execute function announce();

-- case: isolated, a published table whose key is random
alter publication supabase_realtime add table docs;

-- case: asks, a published table whose key is a word
create table tags (org_id uuid references orgs, word text, primary key (org_id, word));
alter table tags enable row level security;
create policy own on tags to authenticated using (is_member(org_id));
alter publication supabase_realtime add table tags;

-- case: isolated, a sign-up makes a profile and an organisation
create table profiles (id uuid primary key references auth.users, email text unique, full_name text);
alter table profiles enable row level security;
create policy own on profiles to authenticated using (id = auth.uid());
revoke insert, update on profiles from anon, authenticated;
create function welcome() returns trigger language plpgsql security definer set search_path = '' as $$
declare org uuid;
begin
  insert into public.profiles values (new.id, new.email, new.raw_user_meta_data ->> 'full_name');
  insert into public.orgs (name) values (split_part(new.email, '@', 1)) returning id into org;
  insert into public.members values (org, new.id, 'owner');
  return new;
end $$;
create trigger welcome after insert on auth.users for each row execute function welcome();

-- case: leaks, a sign-up joins the organisation with the name that it gives
create function welcome() returns trigger language plpgsql security definer set search_path = '' as $$
declare org uuid;
begin
  select id into org from public.orgs where name = new.raw_user_meta_data ->> 'company';
  if org is null then
    insert into public.orgs (name) values (coalesce(new.raw_user_meta_data ->> 'company', 'Mine')) returning id into org;
  end if;
  insert into public.members (org_id, user_id) values (org, new.id);
  return new;
end $$;
create trigger welcome after insert on auth.users for each row execute function welcome();

-- case: leaks, an edit of the metadata joins an organisation
create function follow() returns trigger language plpgsql security definer set search_path = '' as $$
begin
  insert into public.members (org_id, user_id) values ((new.raw_user_meta_data ->> 'org')::uuid, new.id);
  return new;
end $$;
create trigger follow after update of raw_user_meta_data on auth.users for each row execute function follow();

-- case: asks, a sign-up takes up the invitations to its address
create table invites (id uuid primary key default gen_random_uuid(), org_id uuid not null references orgs, email text not null);
alter table invites enable row level security;
create policy own on invites to authenticated using (is_member(org_id));
create function welcome() returns trigger language plpgsql security definer set search_path = '' as $$
begin
  insert into public.members (org_id, user_id) select org_id, new.id from public.invites where lower(email) = lower(new.email);
  return new;
end $$;
create trigger welcome after insert on auth.users for each row execute function welcome();

-- case: asks, staff are known by their address
create policy staff on docs for select to authenticated using (auth.email() like '%@example.com');

-- case: asks, staff are known by a signed claim
create policy staff on docs for select to authenticated using (auth.jwt() -> 'app_metadata' ->> 'role' = 'staff');

-- case: leaks, a user marks themselves as staff
create table profiles (id uuid primary key references auth.users, is_staff boolean not null default false);
alter table profiles enable row level security;
create policy own on profiles to authenticated using (id = auth.uid());
create policy staff on docs for select to authenticated using ((select is_staff from profiles where id = auth.uid()));

-- case: leaks, a function signs any organisation into the claims
-- model: contexts = ["claim:app_metadata.org_id", "user:claim:sub"]
create function switch_org(org uuid) returns void language sql security definer set search_path = '' as $$
  update auth.users set raw_app_meta_data = coalesce(raw_app_meta_data, '{}') || jsonb_build_object('org_id', org)
  where id = auth.uid() $$;

-- case: isolated, a function signs only the caller's organisations into the claims
-- model: contexts = ["claim:app_metadata.org_id", "user:claim:sub"]
create function switch_org(org uuid) returns void language sql security definer set search_path = '' as $$
  update auth.users set raw_app_meta_data = jsonb_set(raw_app_meta_data, '{org_id}', to_jsonb(org))
  where id = auth.uid() and public.is_member(org) $$;

-- case: leaks, a sign-up copies its metadata into the claims
-- model: contexts = ["claim:app_metadata.org_id", "user:claim:sub"]
create function stamp() returns trigger language plpgsql as $$
begin
  new.raw_app_meta_data := jsonb_build_object('org_id', new.raw_user_meta_data ->> 'org_id');
  return new;
end $$;
create trigger stamp before insert on auth.users for each row execute function stamp();

-- case: unproven, a token hook reads what the user edits
create function hook(event jsonb) returns jsonb language sql stable as $$
  select jsonb_set(event, '{claims,org_id}', event -> 'claims' -> 'user_metadata' -> 'org_id') $$;
grant execute on function hook to supabase_auth_admin;

-- case: leaks, a view lists the accounts
create view people as select id, email from auth.users;

-- case: isolated, a secret of the caller's own organisation
create function payment_key(org uuid) returns text language sql stable security definer set search_path = ''
  as $$ select decrypted_secret from vault.decrypted_secrets where name = 'payments:' || org and public.is_member(org) $$;

-- case: leaks, a secret of any name
create function read_secret(wanted text) returns text language sql stable security definer set search_path = ''
  as $$ select decrypted_secret from vault.decrypted_secrets where name = wanted $$;

-- case: leaks, a served function reads an unserved table
-- config: [api]
create schema inside;
create table inside.totals (org_id uuid primary key references orgs, cents int);
grant usage on schema inside to authenticated;
grant select on inside.totals to authenticated;
create function totals() returns setof int language sql stable as $$ select cents from inside.totals $$;

-- case: leaks, a migration serves one more schema
-- config: [api]
create schema inside;
create table inside.totals (org_id uuid primary key references orgs, cents int);
grant usage on schema inside to authenticated;
grant select on inside.totals to authenticated;
alter role authenticator set pgrst.db_schemas = 'public, inside';

-- case: asks, nothing says which schemas are served
create schema inside;
create table inside.totals (org_id uuid primary key references orgs, cents int);
grant usage on schema inside to authenticated;
grant select on inside.totals to authenticated;

-- case: leaks, the pre-request function trusts a header
create function before() returns void language sql as $$
  select set_config('app.org', current_setting('request.headers', true)::json ->> 'x-org', true) $$;
alter role authenticator set pgrst.db_pre_request = 'public.before';
create policy chosen on docs for select to authenticated using (org_id::text = current_setting('app.org', true));

-- case: isolated, the pre-request function checks a header
create function before() returns void language plpgsql as $$
declare org uuid := current_setting('request.headers', true)::json ->> 'x-org';
begin
  perform set_config('app.org', case when public.is_member(org) then org::text else '' end, true);
end $$;
alter role authenticator set pgrst.db_pre_request = 'public.before';
create policy chosen on docs for select to authenticated using (org_id::text = current_setting('app.org', true));

-- case: isolated, the platform's own objects
create table supabase_functions.hooks (id bigserial primary key, hook_name text, tenant_id text);
alter table supabase_functions.hooks owner to supabase_admin;
grant usage on schema supabase_functions to anon;
grant all on supabase_functions.hooks to anon;

-- case: asks, a root user may switch to any organisation
create table profiles (id uuid primary key references auth.users, org_id uuid not null references orgs, is_root boolean not null default false);
alter table profiles enable row level security;
create policy me on profiles for select to authenticated using (id = auth.uid());
create policy root on docs for select to authenticated using (exists (select from profiles where id = auth.uid() and is_root));

-- case: asks, a cached list of a user's organisations opens an insert
create table claims (user_id uuid primary key references auth.users, orgs jsonb not null);
alter table claims enable row level security;
create function may_write(org uuid) returns boolean language sql stable security definer set search_path = ''
  as $$ select (select orgs from public.claims where user_id = auth.uid()) -> org::text is not null $$;
create policy add on docs for insert to authenticated with check (may_write(org_id));

-- case: isolated, a trigger posts its own row
create extension if not exists pg_net;
create function post() returns trigger language plpgsql security definer set search_path = ''
  as $$ begin perform net.http_post('https://example.com', to_jsonb(new)); return new; end $$;
create trigger post after insert on docs for each row execute function post();

-- case: unproven, a function posts any document to the caller's address
create extension if not exists pg_net;
create function post(doc uuid, address text) returns void language plpgsql security definer set search_path = ''
  as $$ begin perform net.http_post(address, (select to_jsonb(title) from public.docs where id = doc)); end $$;

-- case: unproven, a function schedules a job
create extension if not exists pg_cron;
create function later() returns bigint language sql security definer set search_path = ''
  as $$ select cron.schedule('later', '0 0 * * *', 'delete from public.docs') $$;

-- case: unproven, a function asks a server to act for any organisation
create extension if not exists pg_net;
create function automate(org uuid) returns void language plpgsql security definer set search_path = ''
  as $$ begin perform net.http_post('https://example.com', jsonb_build_object('org', org)); end $$;

-- case: isolated, the same for members only
create extension if not exists pg_net;
create function automate(org uuid) returns void language plpgsql security definer set search_path = ''
  as $$ begin if public.is_member(org) then perform net.http_post('https://example.com', jsonb_build_object('org', org)); end if; end $$;
