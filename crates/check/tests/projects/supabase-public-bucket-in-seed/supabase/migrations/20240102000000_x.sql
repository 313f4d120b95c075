create policy d on storage.objects for all to authenticated using (bucket_id='docs' and public.is_member((storage.foldername(name))[1]::uuid));
