//! Calls to the operator's listener, as the commands make them.

use std::time::Duration;

use anyhow::{Context, Result};
use partywall_tenancy::Problem;
use reqwest::{Method, RequestBuilder, Response};
use serde::Serialize;
use serde::de::DeserializeOwned;
use url::Url;

use crate::DataDir;
use crate::http::outbound;
use crate::http::page::Page;

const ANSWER_TIME: Duration = Duration::from_secs(120);
const JOB_TIME: Duration = Duration::from_secs(24 * 3600);

/// A path is given as its segments after `/v1`, which are escaped. A refusal is an error that holds a [`Problem`].
#[derive(Clone)]
pub struct OperatorClient {
    client: reqwest::Client,
    url: Url,
    token: String,
}

impl OperatorClient {
    pub fn new(url: &str, token: &str) -> Result<Self> {
        let url = url.parse()?;
        Ok(Self { client: outbound::client(&url, ANSWER_TIME)?, url, token: token.to_owned() })
    }

    /// For the control plane that runs on a data folder.
    pub async fn of(folder: &DataDir) -> Result<Self> {
        let contact = folder.contact().await?;
        Self::new(&contact.operator_url, &contact.operator_token)
    }

    pub async fn get<T: DeserializeOwned>(&self, path: &[&str]) -> Result<T> {
        Ok(self.download(path, &[]).await?.json().await?)
    }

    /// Every item of a list.
    pub async fn list<T: DeserializeOwned>(&self, path: &[&str]) -> Result<Vec<T>> {
        let (mut items, mut after) = (Vec::new(), Some(String::new()));
        while let Some(cursor) = after {
            let page: Page<T> =
                self.download(path, &[("limit", "1000"), ("after", &cursor)]).await?.json().await?;
            items.extend(page.items);
            after = page.next;
        }
        Ok(items)
    }

    /// A successful answer whose body is still to be read.
    pub async fn download(&self, path: &[&str], query: &[(&str, &str)]) -> Result<Response> {
        send(self.request(Method::GET, path).query(query)).await
    }

    pub async fn post<T: DeserializeOwned>(
        &self,
        path: &[&str],
        body: &impl Serialize,
    ) -> Result<T> {
        Ok(send(self.request(Method::POST, path).json(body)).await?.json().await?)
    }

    /// Like [`post`](Self::post), for work that takes as long as there are rows.
    pub async fn run<T: DeserializeOwned>(
        &self,
        path: &[&str],
        body: &impl Serialize,
    ) -> Result<T> {
        let request = self.request(Method::POST, path).json(body).timeout(JOB_TIME);
        Ok(send(request).await?.json().await?)
    }

    pub async fn put<T: DeserializeOwned>(
        &self,
        path: &[&str],
        body: &impl Serialize,
    ) -> Result<T> {
        Ok(send(self.request(Method::PUT, path).json(body)).await?.json().await?)
    }

    pub async fn delete(&self, path: &[&str]) -> Result<()> {
        send(self.request(Method::DELETE, path)).await.map(drop)
    }

    fn request(&self, method: Method, path: &[&str]) -> RequestBuilder {
        let mut url = self.url.clone();
        if let Ok(mut segments) = url.path_segments_mut() {
            segments.pop_if_empty().push("v1").extend(path);
        }
        self.client.request(method, url).bearer_auth(&self.token)
    }
}

async fn send(request: RequestBuilder) -> Result<Response> {
    let response = request.send().await.context("the control plane did not answer")?;
    let status = response.status();
    if status.is_success() {
        return Ok(response);
    }
    Err(response
        .json::<Problem>()
        .await
        .with_context(|| format!("the control plane answered {status}"))?
        .into())
}
