create role app login;
create table notes (tenant_id text not null, body text);
grant select, insert on notes to app;
