drop policy if exists open on notes;
