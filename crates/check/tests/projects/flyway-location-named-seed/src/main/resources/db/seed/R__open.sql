drop policy if exists open on notes;
create policy open on notes for select using (true);
