create table public.orgs(id uuid primary key default gen_random_uuid(), name text);
create table public.members(org_id uuid not null references public.orgs, user_id uuid not null references auth.users, primary key(org_id,user_id));
create table public.notes(id uuid primary key default gen_random_uuid(), org_id uuid not null references public.orgs, body text);
create function public.is_member(o uuid) returns boolean language sql stable security definer set search_path='' as $$ select exists(select 1 from public.members where org_id=o and user_id=auth.uid()) $$;
alter table public.orgs enable row level security; alter table public.members enable row level security; alter table public.notes enable row level security;
create policy o on public.orgs for select to authenticated using (public.is_member(id));
create policy m on public.members for select to authenticated using (user_id=auth.uid());
create policy n on public.notes for all to authenticated using (public.is_member(org_id));
