- id: partywall
  name: partywall check
  description: Fails when the schema lets one tenant reach another's rows
  entry: scripts/hook
  language: script
  files: (?i)\.sql$|(^|/)partywall\.toml$
  pass_filenames: false
