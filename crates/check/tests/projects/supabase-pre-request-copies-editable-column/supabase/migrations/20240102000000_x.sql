create table public.profiles(id uuid primary key references auth.users, active uuid); alter table public.profiles enable row level security;
create policy p on public.profiles for all to authenticated using (id=auth.uid());
create function public.pre() returns void language plpgsql as $$ begin perform set_config('app.org',(select active::text from public.profiles where id=auth.uid()),true); end $$;
alter role authenticator set pgrst.db_pre_request='public.pre';