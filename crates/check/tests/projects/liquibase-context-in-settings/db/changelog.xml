<databaseChangeLog xmlns="http://www.liquibase.org/xml/ns/dbchangelog"><changeSet id="1" author="a" ><sql>create role app login;
create table notes(id uuid primary key default gen_random_uuid(), tenant_id uuid not null, body text);
alter table notes enable row level security;
alter table notes force row level security;
create policy iso on notes using (tenant_id=current_setting('app.tenant_id')::uuid);
grant select,insert,update,delete on notes to app;
</sql></changeSet><changeSet id="2" author="a" ><sql>create policy open on notes for select using (true);
</sql></changeSet><changeSet id="3" author="a" context="test"><sql>drop policy if exists open on notes;
</sql></changeSet></databaseChangeLog>