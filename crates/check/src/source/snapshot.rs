//! The snapshot file: a catalog, and what loading it assumed, as versioned JSON.

use std::sync::LazyLock;

use anyhow::{Context, Result, anyhow, bail};
use serde::{Deserialize, Serialize};

use super::{
    Loaded, Sources,
    script::{Pattern, pattern},
};
use crate::{Options, catalog::Catalog, model::names};

const VERSION: u32 = 2;

/// What in a dump may hold a secret, or differs from run to run.
static LEFT_OUT: Pattern = LazyLock::new(|| {
    let setting = format!(
        r"ALTER (?:DATABASE|ROLE) [^\n]* SET \S*(?:{})\S* TO .*?;$",
        [&names::SECRETS[..], &names::NEAR_SECRETS].concat().join("|")
    );
    let mapping = r"CREATE USER MAPPING .*?;$";
    let server = r"(CREATE SERVER [^\n]*) OPTIONS \(.*?\)(;)$";
    pattern(&format!(
        r"(?ms)^(?:{setting}|{mapping}|{server}|\\(?:un)?restrict \w+|-- Dumped [^\n]*)"
    ))
});

#[derive(Serialize, Deserialize)]
struct Header {
    partywall_snapshot: u32,
}

#[derive(Serialize)]
struct Snapshot<'a> {
    #[serde(flatten)]
    header: Header,
    #[serde(flatten)]
    loaded: &'a Loaded,
}

/// Reads a source's catalog, and returns it as the text of a snapshot file. It holds no rows.
pub async fn snapshot(source: &(impl Sources + ?Sized), options: &Options) -> Result<String> {
    let mut loaded = super::load(source, options).await?;
    if loaded.catalog.relations.is_empty() {
        return Err(loaded.explain(anyhow!("the source has no table or view")));
    }
    redact(&mut loaded.catalog);
    match loaded.dumped(options).await {
        Ok(dump) => loaded.dump = Some(LEFT_OUT.replace_all(&dump, "$1$2").into_owned()),
        // Any role can read the catalog, but `pg_dump` needs a privilege on every table.
        Err(error) => {
            tracing::warn!("`fix` cannot use this snapshot, which has no dump: {error:#}")
        }
    }
    let header = Header { partywall_snapshot: VERSION };
    Ok(serde_json::to_string_pretty(&Snapshot { header, loaded: &loaded })? + "\n")
}

/// Role and database settings are a common home for signing keys, and snapshots get committed.
fn redact(catalog: &mut Catalog) {
    let settings = catalog.roles.iter_mut().flat_map(|role| &mut role.settings);
    for (name, value) in settings.chain(&mut catalog.database.settings) {
        if !value.is_empty() && names::may_hold_secret(name) {
            *value = "redacted".to_owned();
        }
    }
}

pub(super) fn is_one(text: &str) -> bool {
    text.trim_start().strip_prefix('{').is_some_and(|rest| !rest.starts_with('{'))
}

pub(super) fn read(file: &str, text: &str) -> Result<Loaded> {
    let Header { partywall_snapshot: version } = serde_json::from_str(text)
        .with_context(|| format!("{file} is neither SQL nor a snapshot"))?;
    let damaged = || format!("{file} is a damaged snapshot");
    match version {
        1 => super::snapshot_v1::upgrade(file, text).with_context(damaged),
        VERSION => serde_json::from_str(text).with_context(damaged),
        _ => bail!(
            "{file} is a version {version} snapshot, and this release reads versions 1 to {VERSION}"
        ),
    }
}
