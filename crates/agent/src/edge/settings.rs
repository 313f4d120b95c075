//! The edge file: inbound sources with their credentials, and the tenant's Outpost.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use partywall_tenancy::TenantId;
use partywall_tenancy::limits::check_name;
use serde::Deserialize;
use url::Url;

use super::outpost::Outpost;
use super::{Credential, Edge, Kind, Source};
use crate::link::outbound_client;
use crate::secret::Secret;

const FORMAT: u32 = 1;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct EdgeFile {
    version: Option<u32>,
    /// Keeps the file from being used with another tenant's token.
    tenant_id: TenantId,
    #[serde(default)]
    sources: BTreeMap<String, SourceEntry>,
    outpost: Option<OutpostEntry>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct SourceEntry {
    kind: Kind,
    token_file: Option<PathBuf>,
    signing_secret_file: Option<PathBuf>,
    signature_header: Option<String>,
    source: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct OutpostEntry {
    url: Url,
    key_file: PathBuf,
}

impl Edge {
    pub(crate) fn read(path: &Path, tenant: &TenantId) -> Result<Self> {
        let read = || {
            let text = std::fs::read_to_string(path)?;
            // The parser would quote the line, and a secret may have been pasted there.
            let file: EdgeFile = toml::from_str(&text).map_err(|error| {
                let before =
                    error.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
                anyhow::anyhow!("line {}: {}", before.matches('\n').count() + 1, error.message())
            })?;
            file.resolve(path.parent().unwrap_or(Path::new("")), tenant)
        };
        read().with_context(|| path.display().to_string())
    }
}

impl EdgeFile {
    /// The files that it names are relative to `folder`.
    fn resolve(self, folder: &Path, tenant: &TenantId) -> Result<Edge> {
        ensure!(
            self.version.is_none_or(|version| version <= FORMAT),
            "it is for a later version of partywall"
        );
        ensure!(
            self.tenant_id == *tenant,
            "it is for the tenant {}, but the token is for {tenant}",
            self.tenant_id
        );
        let mut sources = BTreeMap::<String, Source>::new();
        for (name, entry) in self.sources {
            let source = entry.resolve(&name, folder).with_context(|| format!("sources.{name}"))?;
            let secret = source.credential.secret().expose();
            if let Some(other) = sources.values().find(|other| other.credential.secret().is(secret))
            {
                bail!(
                    "the sources `{}` and `{name}` share a credential; each needs its own",
                    other.name
                );
            }
            sources.insert(name, source);
        }
        let outpost = self.outpost.map(|OutpostEntry { url, key_file }| {
            ensure!(
                ["http", "https"].contains(&url.scheme()),
                "`url` must start with https:// or http://"
            );
            Ok(Outpost {
                client: outbound_client(&url, None)?,
                key: Secret::read(&folder.join(key_file))?,
                url,
            })
        });
        Ok(Edge { sources, outpost: outpost.transpose().context("outpost")? })
    }
}

impl SourceEntry {
    fn resolve(self, name: &str, folder: &Path) -> Result<Source> {
        ensure!(
            (1..=64).contains(&name.len())
                && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte)),
            "a source's name is 1 to 64 ASCII letters, digits, `-` or `_`"
        );
        self.source.iter().try_for_each(|source| check_name("source", source))?;
        let credential = match (self.token_file, self.signing_secret_file, self.signature_header) {
            (Some(file), None, None) => Credential::Token(Secret::read(&folder.join(file))?),
            (None, Some(file), header) if self.kind == Kind::Hookdeck => Credential::Signature {
                secret: Secret::read(&folder.join(file))?,
                header: header.unwrap_or_else(|| "x-hookdeck-signature".into()),
            },
            _ => bail!(
                "give `token_file` or, for Hookdeck, `signing_secret_file` with an optional `signature_header`"
            ),
        };
        Ok(Source { name: name.to_owned(), kind: self.kind, credential, outside_name: self.source })
    }
}
