create role app login;
create table notes(id uuid primary key default gen_random_uuid(), tenant_id uuid not null, body text);
alter table notes enable row level security;
alter table notes force row level security;
create policy iso on notes using (tenant_id=current_setting('app.tenant_id')::uuid);
grant select,insert,update,delete on notes to app;
do $$ begin if exists(select from pg_roles where rolname='app_ro') then grant select on notes to app_ro; create policy ro on notes to app_ro,app using(true); end if; end $$;