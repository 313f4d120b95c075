//! What the operator's commands share: the way to a running control plane, and how to read their arguments.

mod format;

use std::path::Path;

use anyhow::{Context, Result, bail};
use partywall_control::{DataDir, OperatorClient};
use partywall_tenancy::TenantId;
use serde_json::Value;

pub(crate) use self::format::{Format, cell};

#[derive(clap::Args)]
pub(crate) struct Target {
    #[command(flatten)]
    pub(crate) folder: DataDir,
    /// How to print the result
    #[arg(long, value_name = "FORMAT", default_value = "text")]
    pub(crate) format: Format,
}

impl Target {
    pub(crate) async fn client(&self) -> Result<OperatorClient> {
        OperatorClient::of(&self.folder).await
    }

    /// A client, and the tenant that has this id or name.
    pub(crate) async fn about(&self, tenant: &str) -> Result<(OperatorClient, TenantId)> {
        let client = self.client().await?;
        let id = client.tenant(tenant).await?;
        Ok((client, id))
    }
}

#[derive(clap::Args)]
pub(crate) struct ForTenant {
    /// The tenant's id or name. It can be left out while there is only one
    #[arg(long, value_name = "TENANT")]
    tenant: Option<String>,
}

impl ForTenant {
    pub(crate) async fn id(&self, client: &OperatorClient) -> Result<String> {
        if let Some(tenant) = &self.tenant {
            return Ok(client.tenant(tenant).await?.to_string());
        }
        let page: Value = client.get(&["tenants"]).await?;
        match (page["items"][0]["tenant_id"].as_str(), page["items"].get(1)) {
            (Some(only), None) => Ok(only.to_owned()),
            (Some(_), Some(_)) => bail!("there are several tenants; name one with --tenant"),
            (None, _) => bail!("there is no tenant yet; add one with `partywall tenant create`"),
        }
    }
}

/// A length of time such as `90s`, `12h` or `30d`, in seconds.
pub(crate) fn seconds(text: &str) -> Result<i32, String> {
    let span = text.parse::<jiff::Span>().ok();
    let length =
        span.and_then(|span| span.to_duration(jiff::SpanRelativeTo::days_are_24_hours()).ok());
    let seconds = length
        .and_then(|length| i32::try_from(length.as_secs()).ok())
        .filter(|seconds| *seconds >= 0);
    seconds.ok_or_else(|| "write a length of time such as 90s, 12h or 30d".into())
}

pub(crate) fn read_text(path: &Path) -> Result<String> {
    let text =
        std::fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))?;
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}

pub(crate) fn read_json<T: serde::de::DeserializeOwned>(path: &Path) -> Result<T> {
    serde_json::from_str(&read_text(path)?)
        .with_context(|| format!("{} is not JSON", path.display()))
}
