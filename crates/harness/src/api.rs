//! An HTTP client for one listener and one token.

use std::fmt;

use anyhow::{Context, Result, ensure};
use reqwest::header::HeaderMap;
use reqwest::{Method, RequestBuilder};
use serde_json::Value;

use crate::{PATIENCE, must};

#[derive(Clone, Debug)]
pub struct Api {
    client: reqwest::Client,
    /// With no slash at the end.
    pub url: String,
    pub token: Option<String>,
}

/// An answer, read to its end.
#[derive(Clone, Debug)]
pub struct Reply {
    pub status: u16,
    pub headers: HeaderMap,
    pub text: String,
    /// `null` if the text is not JSON.
    pub json: Value,
    path: String,
}

impl Api {
    pub fn new(url: &str) -> Self {
        let client = reqwest::Client::builder().no_proxy().tls_certs_only([]).timeout(PATIENCE);
        let client = client.redirect(reqwest::redirect::Policy::none()).build();
        let client = client.expect("it reads no proxy setting and no certificate");
        Self { client, url: url.to_owned(), token: None }
    }

    pub fn with_token(&self, token: &str) -> Self {
        Self { token: Some(token.to_owned()), ..self.clone() }
    }

    /// The same token, at another address.
    pub fn at(&self, url: &str) -> Self {
        Self { url: url.to_owned(), ..self.clone() }
    }

    /// For a request that needs headers or a raw body. Send it with [`Reply::to`].
    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        let request = self.client.request(method, format!("{}{path}", self.url));
        self.token.iter().fold(request, RequestBuilder::bearer_auth)
    }

    pub async fn get(&self, path: &str) -> Reply {
        must(self.try_get(path).await)
    }

    pub async fn try_get(&self, path: &str) -> Result<Reply> {
        Reply::try_to(self.request(Method::GET, path)).await
    }

    pub async fn post(&self, path: &str, body: Value) -> Reply {
        must(self.try_post(path, body).await)
    }

    pub async fn try_post(&self, path: &str, body: Value) -> Result<Reply> {
        Reply::try_to(self.request(Method::POST, path).json(&body)).await
    }

    pub async fn put(&self, path: &str, body: Value) -> Reply {
        must(self.try_put(path, body).await)
    }

    pub async fn try_put(&self, path: &str, body: Value) -> Result<Reply> {
        Reply::try_to(self.request(Method::PUT, path).json(&body)).await
    }

    pub async fn delete(&self, path: &str) -> Reply {
        Reply::to(self.request(Method::DELETE, path)).await
    }

    /// Every item of a list, over all its pages.
    pub async fn items(&self, path: &str) -> Vec<Value> {
        must(self.try_items(path).await)
    }

    pub async fn try_items(&self, path: &str) -> Result<Vec<Value>> {
        let (mut items, mut after) = (Vec::new(), Some(String::new()));
        while let Some(cursor) = after {
            let request = self.request(Method::GET, path).query(&[("after", cursor)]);
            let page = Reply::try_to(request).await?.success()?;
            items.extend_from_slice(page["items"].as_array().context("a list has no `items`")?);
            after = page["next"].as_str().map(str::to_owned);
        }
        Ok(items)
    }
}

impl Reply {
    pub async fn to(request: RequestBuilder) -> Self {
        must(Self::try_to(request).await)
    }

    pub async fn try_to(request: RequestBuilder) -> Result<Self> {
        let response = request.send().await?;
        let (status, path) = (response.status().as_u16(), response.url().path().to_owned());
        let (headers, text) = (response.headers().clone(), response.text().await?);
        Ok(Self {
            status,
            headers,
            json: serde_json::from_str(&text).unwrap_or_default(),
            text,
            path,
        })
    }

    /// The body, which must have come with a status of success.
    pub fn success(self) -> Result<Value> {
        ensure!((200..300).contains(&self.status), "{} answered {self}", self.path);
        Ok(self.json)
    }

    /// The body, which must have come with this status.
    #[track_caller]
    pub fn expect(self, status: u16) -> Value {
        assert_eq!(self.status, status, "{}", self.text);
        self.json
    }

    /// The `detail` of a problem document with this status.
    #[track_caller]
    pub fn problem(self, status: u16) -> String {
        assert_eq!(self.status, status, "{}", self.text);
        assert_eq!(self.headers["content-type"], "application/problem+json");
        assert_eq!(self.json["status"], status);
        self.json["detail"].as_str().expect("a problem has a detail").to_owned()
    }
}

impl fmt::Display for Reply {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.status)?;
        self.json["detail"].as_str().map_or(Ok(()), |detail| write!(f, " ({detail})"))
    }
}
