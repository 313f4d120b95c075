//! The console, in headless Chromium and over plain HTTP.

mod browser;
mod journeys;
mod oidc;
mod pages;
mod placement;
mod sample;
mod sessions;
mod tools;
mod work;

use reqwest::{Method, RequestBuilder};
use serde_json::Value;

use crate::support::{Api, Reply, Serve, text};

/// A one-time link for `visitor`, such as `{"role": "approver"}`.
async fn link(serve: &Serve, tenant: &str, visitor: Value) -> String {
    let path = format!("/v1/tenants/{tenant}/console-links");
    text(&serve.operator.post(&path, visitor).await.expect(201)["url"])
}

fn operator_link(serve: &Serve) -> String {
    serve.command(&["console", "--operator"]).stdout.trim().to_owned()
}

/// A request for a whole address.
fn request(method: Method, url: &str) -> RequestBuilder {
    Api::new(url).request(method, "")
}

/// The `Set-Cookie` header whose name contains `name`.
#[track_caller]
fn set_cookie(reply: &Reply, name: &str) -> String {
    let mut cookies = reply.headers.get_all("set-cookie").iter().map(|it| it.to_str().unwrap());
    let found = cookies.find(|cookie| cookie.split('=').next().unwrap().contains(name));
    found.unwrap_or_else(|| panic!("no {name} cookie in {reply:#?}")).to_owned()
}

/// As a browser sends it back.
#[track_caller]
fn cookie(reply: &Reply, name: &str) -> String {
    set_cookie(reply, name).split(';').next().unwrap().to_owned()
}
