create table public.profiles(id uuid primary key references auth.users, active uuid);
alter table public.profiles enable row level security;
create policy p on public.profiles for all to authenticated using (id=auth.uid());
create function public.hook(event jsonb) returns jsonb language plpgsql stable security definer set search_path='' as $$ begin return jsonb_set(event,'{claims,app_metadata,org_id}',(select to_jsonb(active) from public.profiles where id=(event->>'user_id')::uuid)); end $$;
revoke execute on function public.hook from public, anon, authenticated; grant execute on function public.hook to supabase_auth_admin;