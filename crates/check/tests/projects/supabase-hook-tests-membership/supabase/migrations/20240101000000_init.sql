create table public.notes(id uuid primary key default gen_random_uuid(), org_id uuid not null, body text);
alter table public.notes enable row level security;
create policy n on public.notes for all to authenticated using (org_id=(auth.jwt()->'app_metadata'->>'org_id')::uuid);
