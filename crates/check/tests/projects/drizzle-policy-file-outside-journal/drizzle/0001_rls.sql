alter table notes enable row level security;
create policy own on notes using (tenant_id = nullif(current_setting('app.tenant_id', true), ''));
