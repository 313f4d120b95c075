create table public.profiles(id uuid primary key references auth.users, active uuid);
alter table public.profiles enable row level security;
create policy p on public.profiles for all to authenticated using (id=auth.uid());
create table public.members(org_id uuid not null, user_id uuid not null references auth.users, primary key (org_id, user_id));
alter table public.members enable row level security;
create function public.hook(event jsonb) returns jsonb language sql stable security definer set search_path='' as $$
  select jsonb_set(event, '{claims,app_metadata,org_id}', coalesce((select to_jsonb(p.active) from public.profiles p
    join public.members m on m.org_id = p.active and m.user_id = p.id where p.id = (event->>'user_id')::uuid), 'null')) $$;
revoke execute on function public.hook from public, anon, authenticated;
grant execute on function public.hook to supabase_auth_admin;
