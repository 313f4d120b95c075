//! Signing in at an OpenID Connect provider that somebody else wrote.

use std::collections::BTreeMap;
use std::process::Command;

use fantoccini::key::Key;
use reqwest::Method;
use serde_json::json;

use super::browser::Browser;
use super::{cookie, request};
use crate::support::{Process, Reply, Serve, Tenant, eventually, node_modules, text};

/// Whom the provider signs everybody in as.
const SUBJECT: &str = "johndoe";

/// Starts the provider, and gives its `iss`.
async fn provider() -> (Process, String) {
    started(Command::new("oauth2-mock-server").args(["-a", "127.0.0.1", "-p", "0"])).await
}

async fn started(command: &mut Command) -> (Process, String) {
    let mut process = Process::spawn(command);
    let issuer = eventually("the provider starts", async || {
        assert!(process.finished().is_none(), "the provider ended");
        Some(process.stdout().split("issuer is ").nth(1)?.split_once('\n')?.0.trim().to_owned())
    })
    .await;
    (process, issuer)
}

/// Gives the redirect URI.
fn connect(serve: &Serve, tenant: &Tenant, issuer: &str, more: &[&str]) -> String {
    let keys = format!("{issuer}/jwks");
    let own = ["Company SSO", "--tenant", &tenant.id];
    let bind = ["--issuer", issuer, "--audience", "api", "--jwks-url", &keys];
    assert_eq!(serve.command(&[&["issuer", "bind"], &own[..], &bind].concat()).status, 0);
    let connected =
        serve.command(&[&["issuer", "sign-in", "--client-id", "console"], &own[..], more].concat());
    assert_eq!(connected.status, 0, "{connected:?}");
    connected.stdout.trim().to_owned()
}

async fn add_user(tenant: &Tenant, role: &str) -> String {
    let user = json!({"issuer_name": "Company SSO", "subject": SUBJECT, "role": role});
    format!("/v1/users/{}", text(&tenant.admin.post("/v1/users", user).await.expect(201)["id"]))
}

#[tokio::test]
async fn a_user_signs_in_at_the_provider_and_keeps_only_the_role_that_the_tenant_gives() {
    let (serve, browser, (_provider, issuer)) =
        tokio::join!(Serve::pooled(), Browser::start(), provider());
    let tenant = serve.tenant("Acme").await;
    connect(&serve, &tenant, &issuer, &[]);
    let audit = format!("{}/console/audit?actor={SUBJECT}", serve.url());
    browser.open(&audit).await;
    browser.tab_to("Tenant ID").await;
    browser.press(&format!("{}{}", tenant.id, &*Key::Enter)).await;
    browser.shows("Continue with").await;
    browser.click("Continue with Company SSO").await;
    browser.shows("has no role in this tenant").await;

    let user = add_user(&tenant, "admin").await;
    browser.open(&audit).await;
    browser.shows("Continue with").await;
    browser.click("Continue with").await;
    browser.shows("session.start").await;
    assert_eq!(browser.client.current_url().await.unwrap().as_str(), audit);
    assert_eq!(browser.run("return document.cookie").await, "");

    browser.click("Sign out").await;
    browser.shows("Continue with").await;
    browser.click("Continue with").await;
    browser.shows("Task graphs").await;
    tenant.admin.put(&user, json!({"role": "member"})).await.expect(200);
    browser.open(&audit).await;
    browser.shows("does not include").await;
    tenant.admin.delete(&user).await.expect(204);
    add_user(&tenant, "admin").await;
    browser.open(&audit).await;
    browser.shows("no longer valid").await;
    assert_eq!(browser.complaints().await, [""; 0]);
}

#[tokio::test]
async fn an_answer_counts_only_for_the_browser_tenant_and_sign_in_that_asked() {
    let (serve, (_provider, issuer)) = tokio::join!(Serve::pooled(), provider());
    let (tenant, other) = tokio::join!(serve.tenant("Acme"), serve.tenant("Other"));
    let secret = serve.file("secret", "\u{feff}the-clients-secret\r\n");
    let callback = connect(&serve, &tenant, &issuer, &["--client-secret-file", &secret]);
    connect(&serve, &other, &issuer, &[]);
    tokio::join!(add_user(&tenant, "member"), add_user(&other, "admin"));
    let get = async |url: &str, cookie: &str| {
        Reply::to(request(Method::GET, url).header("cookie", cookie)).await
    };
    let location = |reply: &Reply| reply.headers["location"].to_str().unwrap().to_owned();
    // Gives the browser's cookie, and the address that the provider sends it back to.
    let begin = async |change: (&str, &str)| {
        let begun = get(&callback.replace("/callback", "?next=//other.test"), "").await;
        let answer = get(&location(&begun).replace(change.0, change.1), "").await;
        (cookie(&begun, "flow"), location(&answer))
    };
    let unchanged = ("nonce=", "nonce=");

    let ((own, answer), (strangers, _)) = (begin(unchanged).await, begin(unchanged).await);
    for (url, cookie) in [
        (&answer, ""),
        (&answer, &strangers),
        (&answer.replace(&tenant.id, &other.id), &own),
        (&answer.replace("code=", "error="), &own),
    ] {
        assert_eq!(get(url, cookie).await.status, 403, "{url}");
    }
    for (change, words) in [
        (("nonce=", "nonce=0"), "another sign-in"),
        (("code_challenge=", "code_challenge=0"), "no ID token"),
    ] {
        let (cookie, answer) = begin(change).await;
        let refused = get(&answer, &cookie).await;
        assert!(refused.text.contains(words), "{refused:?}");
    }
    let entered = get(&answer, &own).await;
    assert_eq!(location(&entered), "/console");

    let (page, session) = (format!("{}/console/usage", serve.url()), cookie(&entered, "session"));
    assert!(get(&page, &session).await.text.contains("Acme"));
    assert_eq!(
        serve
            .command(&["issuer", "sign-in", "Company SSO", "--off", "--tenant", &tenant.id])
            .status,
        0
    );
    assert_eq!(get(&page, &session).await.status, 401);
    let told = [
        tenant.admin.get("/v1/audit").await.text,
        tenant.admin.get("/v1/issuers").await.text,
        serve.process.stderr(),
    ];
    assert!(told.iter().all(|text| !text.contains("the-clients-secret")));
}

/// Follows redirects with cookies, and fills in the provider's forms. Gives the page that it ends on.
async fn walk(start: &str) -> Reply {
    let (mut url, mut jar, mut form) = (reqwest::Url::parse(start).unwrap(), BTreeMap::new(), None);
    for _ in 0..20 {
        let sent = match form.take() {
            Some(prompt) => {
                request(Method::POST, url.as_str()).form(&[("prompt", prompt), ("login", SUBJECT)])
            }
            None => request(Method::GET, url.as_str()),
        };
        let cookies: Vec<_> = jar.iter().map(|(name, value)| format!("{name}={value}")).collect();
        let reply = Reply::to(sent.header("cookie", cookies.join("; "))).await;
        for set in reply.headers.get_all("set-cookie") {
            let pair = set.to_str().unwrap().split(';').next().unwrap().split_once('=').unwrap();
            jar.insert(pair.0.to_owned(), pair.1.to_owned());
        }
        let asks =
            |prompt: &&str| reply.text.contains(&format!(r#"name="prompt" value="{prompt}""#));
        match (reply.headers.get("location"), ["login", "consent"].into_iter().find(asks)) {
            (Some(next), _) => url = url.join(next.to_str().unwrap()).unwrap(),
            (None, None) => return reply,
            (None, prompt) => form = prompt,
        }
    }
    panic!("the sign-in goes in circles at {url}");
}

#[tokio::test]
async fn a_certified_provider_signs_users_in_for_a_client_with_a_secret_and_for_one_without() {
    const SECRET: &str = "a secret: with+odd/characters%";
    let serve = Serve::pooled().await;
    let (tenant, other) = tokio::join!(serve.tenant("Acme"), serve.tenant("Other"));
    let start =
        |tenant: &Tenant| format!("{}/console/oidc/{}/Company%20SSO", serve.url(), tenant.id);
    let back = |tenant| [format!("{}/callback", start(tenant))];
    let clients = json!([
        {"client_id": "console", "client_secret": SECRET, "redirect_uris": back(&tenant)},
        {"client_id": "public", "token_endpoint_auth_method": "none", "redirect_uris": back(&other)},
    ]);
    let package = node_modules("oidc-provider").join("oidc-provider");
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cli/console/provider.mjs");
    let (_provider, issuer) =
        started(Command::new("node").arg(script).arg(package).arg(clients.to_string())).await;

    let wrong = serve.file("wrong", "another secret");
    connect(&serve, &tenant, &issuer, &["--client-secret-file", &wrong]);
    assert_eq!(walk(&start(&tenant)).await.status, 502);
    connect(&serve, &tenant, &issuer, &["--client-secret-file", &serve.file("secret", SECRET)]);
    connect(&serve, &other, &issuer, &[]);
    let public =
        ["issuer", "sign-in", "Company SSO", "--client-id", "public", "--tenant", &other.id];
    assert_eq!(serve.command(&public).status, 0);
    for (tenant, name) in [(&tenant, "Acme"), (&other, "Other")] {
        let stranger = walk(&start(tenant)).await;
        assert!(stranger.text.contains("has no role in this tenant"), "{stranger:?}");
        add_user(tenant, "member").await;
        let home = walk(&start(tenant)).await;
        assert!(
            home.status == 200 && home.text.contains(name) && home.text.contains(SUBJECT),
            "{home:?}"
        );
    }
}
