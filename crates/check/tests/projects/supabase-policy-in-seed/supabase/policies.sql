create policy open on notes for select using (true);
