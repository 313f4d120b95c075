create schema api; grant usage on schema api to authenticated; create view api.all_notes as select * from public.notes; grant select on api.all_notes to authenticated;
