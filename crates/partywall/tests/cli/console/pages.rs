//! Every page, empty and full, wide and narrow, light and dark.
//!
//! With `PARTYWALL_SCREENSHOTS=FOLDER`, a picture of each is kept there.

use std::collections::HashSet;
use std::path::PathBuf;

use serde_json::json;

use super::browser::Browser;
use super::sample::{self, LISTS};
use super::{link, operator_link};
use crate::support::{Serve, text};

const OPERATOR_PAGES: &[&str] =
    &["tenants", "cells", "placement", "moves", "sweeps", "erasures", "proof"];
const LOOKS: [(&str, u64, &str); 3] =
    [("light", 1320, "light"), ("dark", 1320, "dark"), ("narrow", 360, "light")];

async fn inspect(browser: &Browser, name: &str, url: &str) {
    browser.open(url).await;
    let status = "return performance.getEntriesByType('navigation')[0].responseStatus";
    let expected = if name.ends_with("missing") { 404 } else { 200 };
    assert_eq!(browser.run(status).await, expected, "{url}");
    for (look, width, scheme) in LOOKS {
        browser.look((width, 800), scheme).await;
        if let Some(folder) = std::env::var_os("PARTYWALL_SCREENSHOTS").map(PathBuf::from) {
            let height = browser.run("return document.documentElement.scrollHeight").await;
            browser.look((width, height.as_u64().unwrap().min(1300)), scheme).await;
            let name = name.replace(['/', '?', '='], "-");
            browser.photograph(&folder.join(format!("{name}-{look}.png"))).await;
        }
        assert_eq!(browser.run(include_str!("faults.js")).await, json!([]), "{name}, {look}");
    }
    assert_eq!(browser.complaints().await, [""; 0], "{name}");
}

async fn inspect_lists(browser: &Browser, serve: &Serve, kind: &str) {
    for page in LISTS {
        inspect(browser, &format!("{kind}-{page}"), &format!("{}/console/{page}", serve.url()))
            .await;
    }
}

async fn inspect_operator(browser: &Browser, serve: &Serve, kind: &str) {
    browser.open(&operator_link(serve)).await;
    let listed = browser.run(
        "return [...document.querySelectorAll('.side nav a')].map((it) => it.pathname.slice(10))",
    );
    assert_eq!(listed.await, json!(OPERATOR_PAGES));
    for page in OPERATOR_PAGES {
        let url = format!("{}/operator/{page}", serve.operator.url);
        inspect(browser, &format!("{kind}-operator-{page}"), &url).await;
    }
}

/// Follows a list to its last page.
async fn count_rows(browser: &Browser, url: &str) -> usize {
    let (mut listed, mut next) = (HashSet::new(), json!(format!("{url}?limit=700")));
    while let Some(url) = next.as_str() {
        browser.open(url).await;
        let rows = browser
            .run("return [...document.querySelectorAll('tbody tr')].map((it) => it.id)")
            .await;
        assert!(
            rows.as_array().unwrap().iter().all(|id| listed.insert(text(id))),
            "no row comes twice"
        );
        next = browser.run("return document.querySelector('[rel=next]')?.href").await;
    }
    listed.len()
}

#[tokio::test]
async fn every_page_is_sound_when_empty() {
    let (serve, browser) = tokio::join!(Serve::pooled(), Browser::start());
    inspect(&browser, "sign-in", &format!("{}/console/sign-in", serve.url())).await;
    inspect(&browser, "sign-in-operator", &format!("{}/operator/sign-in", serve.operator.url))
        .await;
    inspect_operator(&browser, &serve, "empty").await;
    let tenant = serve.tenant("Acme").await;
    browser.open(&link(&serve, &tenant.id, json!({})).await).await;
    inspect_lists(&browser, &serve, "empty").await;
    inspect(&browser, "missing", &format!("{}/console/task-graphs/7", serve.url())).await;
}

#[tokio::test]
async fn every_page_is_sound_with_thousands_of_rows() {
    let (serve, browser) = tokio::join!(Serve::pooled(), Browser::start());
    let tenant = serve.tenant("Acme Finance").await;
    let details = sample::busy(&serve, &tenant).await;
    sample::crowd(&serve).await;
    sample::operated(&serve, "us-east").await;
    browser.open(&link(&serve, &tenant.id, json!({"subject": "finance-lead"})).await).await;
    inspect_lists(&browser, &serve, "full").await;
    for (name, page) in &details {
        inspect(&browser, &format!("full-{name}"), &format!("{}/console/{page}", serve.url()))
            .await;
    }
    inspect_operator(&browser, &serve, "full").await;

    assert_eq!(count_rows(&browser, &format!("{}/console/task-graphs", serve.url())).await, 2006);
    assert_eq!(count_rows(&browser, &format!("{}/operator/moves", serve.operator.url)).await, 2000);
}

#[tokio::test]
async fn hostile_names_stay_text_and_another_tenant_sees_none_of_them() {
    const HOSTILE: &str =
        "</title></pre></svg>'><img src=x onerror=alert(1)><script>alert(2)</script>&amp;";
    let (serve, browser) = tokio::join!(Serve::pooled(), Browser::start());
    // The quote ends an attribute, and the long word tries to break the layout.
    let words = format!("{HOSTILE}\" data-planted=\"{}", "W".repeat(140));
    let (own, other) = tokio::join!(serve.tenant(&words), serve.tenant("Other"));
    let details = sample::named(&own, &words).await;
    let lists = LISTS.iter().map(|page| (*page, (*page).to_owned()));
    let pages: Vec<_> = lists.chain(details.clone()).collect();
    let planted =
        "return document.querySelectorAll('img, script:not([src]), [data-planted]').length";

    browser.open(&link(&serve, &own.id, json!({"subject": words})).await).await;
    for (name, page) in &pages {
        inspect(&browser, &format!("hostile-{name}"), &format!("{}/console/{page}", serve.url()))
            .await;
        assert_eq!(browser.run(planted).await, 0, "{page}");
        let shown = text(&browser.run("return document.querySelector('main').textContent").await);
        assert!(
            shown.contains(HOSTILE) || ["usage", "retention"].contains(name),
            "{page} shows {shown}"
        );
    }
    sample::operated(&serve, &words).await;
    browser.open(&operator_link(&serve)).await;
    for page in OPERATOR_PAGES.iter().filter(|page| **page != "proof") {
        inspect(
            &browser,
            &format!("hostile-operator-{page}"),
            &format!("{}/operator/{page}", serve.operator.url),
        )
        .await;
        browser.shows(HOSTILE).await;
        assert_eq!(browser.run(planted).await, 0, "{page}");
    }

    browser.open(&link(&serve, &other.id, json!({})).await).await;
    browser.open(&format!("{}/console/task-graphs/{}", serve.url(), uuid::Uuid::nil())).await;
    let unknown = browser.shows("Not found").await;
    for (name, page) in &pages {
        browser.open(&format!("{}/console/{page}", serve.url())).await;
        let (shown, source) =
            (browser.shows("Other").await, browser.client.source().await.unwrap());
        for secret in ["onerror", &own.id, &own.instance] {
            assert!(!source.contains(secret), "{page} shows {secret} to another tenant");
        }
        assert_eq!(shown == unknown, details.iter().any(|detail| detail.0 == *name), "{page}");
    }
}
