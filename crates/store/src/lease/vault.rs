//! Takes logins from Vault, and hands them back. No message here holds a password or a token.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use parking_lot::Mutex;
use reqwest::{RequestBuilder, Response};
use serde::Deserialize;
use serde_json::json;

use super::source::{Secret, read_line};
use crate::{Error, Result};

const VAULT_TIME: Duration = Duration::from_secs(5);

/// The leases of this process, by id, since nothing can wait for Vault once `main` has returned.
static UNREVOKED: Mutex<BTreeMap<String, Arc<Vault>>> = Mutex::new(BTreeMap::new());

/// Revokes every login that this process has leased from Vault. Call it last, before the process ends.
pub async fn revoke_leases() {
    let ids: Vec<String> = UNREVOKED.lock().keys().cloned().collect();
    join_all(ids.into_iter().map(revoke)).await;
}

async fn revoke(id: String) {
    let Some(vault) = UNREVOKED.lock().get(&id).cloned() else { return };
    let mut url = vault.url.clone();
    let base = vault.url.path().split_once("/v1/").map_or("", |(base, _)| base);
    url.set_path(&format!("{base}/v1/sys/leases/revoke"));
    if let Err(error) = vault.send(vault.client.post(url).json(&json!({"lease_id": id}))).await {
        tracing::warn!("a database login stays until its lease ends: {error}");
    }
    UNREVOKED.lock().remove(&id);
}

/// One lease. Whatever uses its login holds it, and it is revoked when the last one lets go.
pub(crate) struct Grant(String);

impl Drop for Grant {
    fn drop(&mut self) {
        if let Ok(runtime) = tokio::runtime::Handle::try_current() {
            runtime.spawn(revoke(std::mem::take(&mut self.0)));
        }
    }
}

/// A role of Vault's database engine.
pub(super) struct Vault {
    client: reqwest::Client,
    url: reqwest::Url,
    /// Read for each request, so that Vault Agent can keep it fresh.
    token_file: PathBuf,
}

impl Vault {
    pub(super) fn new(url: &str, token_file: PathBuf) -> Result<Self> {
        let url = reqwest::Url::parse(url).ok().filter(|url| url.scheme().starts_with("http"));
        let url = url.ok_or_else(|| {
            Error::Url("write `vault_url` as https://HOST:8200/v1/database/creds/ROLE".into())
        })?;
        let mut client = reqwest::Client::builder()
            .timeout(VAULT_TIME)
            .redirect(reqwest::redirect::Policy::none())
            .no_proxy();
        if url.scheme() == "http" {
            client = client.tls_certs_only([]);
        }
        let client = client.build().map_err(|error| Error::Lease(error.to_string()))?;
        Ok(Self { client, url, token_file })
    }

    /// A new login, and how long it lasts.
    pub(super) async fn lease(self: &Arc<Self>) -> Result<(Secret, Duration, Grant)> {
        #[derive(Deserialize)]
        struct Answer {
            data: Secret,
            lease_id: String,
            lease_duration: u32,
        }
        match self.send(self.client.get(self.url.clone())).await?.json().await {
            Ok(Answer { data, lease_id, lease_duration: seconds @ 1.. }) => {
                UNREVOKED.lock().insert(lease_id.clone(), Arc::clone(self));
                Ok((data, Duration::from_secs(seconds.into()), Grant(lease_id)))
            }
            _ => Err(Error::Lease(format!("Vault gave no leased login for {}", self.url.path()))),
        }
    }

    async fn send(&self, request: RequestBuilder) -> Result<Response> {
        let token = read_line(&self.token_file)?;
        let response =
            request.header("X-Vault-Token", token.trim()).send().await.map_err(|_| {
                Error::Lease(format!("Vault could not be reached for {}", self.url.path()))
            })?;
        match response.status() {
            status if status.is_success() => Ok(response),
            status => {
                Err(Error::Lease(format!("Vault answered {status} for {}", response.url().path())))
            }
        }
    }
}
