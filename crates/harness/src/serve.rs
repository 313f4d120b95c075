//! A running `partywall serve`.

use anyhow::{Context, Result};
use serde::Deserialize;
use serde_json::Value;

use crate::{Api, Finished, Home, Process};

pub struct Serve {
    /// The tenants' listener, without a token.
    pub api: Api,
    /// The operator's listener, with its token.
    pub operator: Api,
    /// Its database, as the administrator. Empty if it was given no such login.
    pub database_url: String,
    pub process: Process,
}

/// What `serve` writes to its data folder once it is ready.
#[derive(Deserialize)]
struct Contact {
    url: String,
    operator_url: String,
    operator_token: String,
    database_url: Option<String>,
}

impl Serve {
    /// Waits until it serves. If it ends instead, gives what it left behind.
    pub async fn start(home: &Home) -> Result<Result<Self, Finished>> {
        let process = match Process::announced(&mut home.command("serve")).await? {
            Ok(process) => process,
            Err(finished) => return Ok(Err(finished)),
        };
        let contact = std::fs::read(home.data_dir().join("operator.json"))?;
        let contact: Contact = serde_json::from_slice(&contact)?;
        let api = Api::new(&contact.url);
        let operator = api.at(&contact.operator_url).with_token(&contact.operator_token);
        let database_url = contact.database_url.unwrap_or_default();
        Ok(Ok(Self { api, operator, database_url, process }))
    }

    /// The arguments for another `serve` with this one's settings, database and signing key.
    pub fn replica_args(&self, home: &Home) -> Vec<String> {
        let key = home.data_dir().join("signing.key").to_string_lossy().into_owned();
        let shared = [("--database-url", self.database_url.clone()), ("--signing-key", key)];
        let missing = shared.into_iter().filter(|(flag, _)| home.value_of(flag).is_none());
        let added = missing.flat_map(|(flag, value)| [flag.to_owned(), value]);
        home.args.iter().cloned().chain(added).collect()
    }

    /// A client for a new credential, such as `{"role": "member", "lifetime_seconds": 1}`.
    pub async fn issue(&self, tenant: &str, credential: Value) -> Result<Api> {
        let path = format!("/v1/tenants/{tenant}/credentials");
        let issued = self.operator.try_post(&path, credential).await?.success()?;
        Ok(self.api.with_token(issued["token"].as_str().context("the credential has no token")?))
    }
}
