//! Links, cookies, and posts from other sites.

use reqwest::Method;
use serde_json::{Value, json};

use super::{cookie, link, operator_link, request, sample, set_cookie};
use crate::support::{Reply, Serve, free_port};

async fn open(url: &str) -> Reply {
    Reply::to(request(Method::GET, url)).await
}

async fn sign_in(serve: &Serve, tenant: &str, visitor: Value) -> String {
    cookie(&open(&link(serve, tenant, visitor).await).await, "session")
}

async fn get(site: &str, path: &str, cookie: &str) -> Reply {
    Reply::to(request(Method::GET, &format!("{site}{path}")).header("cookie", cookie)).await
}

async fn post(url: &str, cookie: &str, header: (&str, &str), form: &[(&str, &str)]) -> Reply {
    Reply::to(
        request(Method::POST, url).header("cookie", cookie).header(header.0, header.1).form(form),
    )
    .await
}

const FROM_OUR_PAGE: (&str, &str) = ("sec-fetch-site", "same-origin");

fn form_token(page: &Reply) -> &str {
    page.text.split(r#"name="form_token" value=""#).nth(1).unwrap().split('"').next().unwrap()
}

#[tokio::test]
async fn a_link_opens_once_in_time_and_only_for_a_person() {
    let serve = Serve::pooled().await;
    let tenant = serve.tenant("Acme").await;
    let printed = serve.command(&["console", "--role", "Approver"]).stdout;
    for url in [printed.trim(), &operator_link(&serve)] {
        for (method, header) in [
            (Method::HEAD, FROM_OUR_PAGE),
            (Method::GET, ("sec-purpose", "prefetch")),
            (Method::GET, ("sec-fetch-site", "cross-site")),
            (Method::POST, ("origin", "http://other.test")),
        ] {
            let asked = Reply::to(request(method, url).header(header.0, header.1)).await;
            assert_eq!((asked.status, asked.headers.get("set-cookie")), (200, None), "{header:?}");
        }
        assert_eq!(open(&format!("{url}0")).await.status, 410);
        let (first, second) = tokio::join!(open(url), open(url));
        assert_eq!([first.status.min(second.status), first.status.max(second.status)], [303, 410]);
    }

    let other = serve.tenant("Other").await;
    let late = [link(&serve, &tenant.id, json!({})).await, operator_link(&serve)];
    assert_eq!(open(&late[0].replace(&tenant.id, &other.id)).await.status, 410);
    let lapse = "UPDATE identity.sign_in_links SET expires_at = now(); UPDATE identity.operator_sessions SET expires_at = now()";
    serve.sql().await.batch_execute(lapse).await.unwrap();
    for url in late {
        assert_eq!(open(&url).await.status, 410);
        assert!(
            !serve.process.stderr().contains(url.rsplit('/').next().unwrap()),
            "no link is logged"
        );
    }
    let refused = serve.command(&["console", "--tenant", &tenant.id, "--role", "data-plane"]);
    assert_eq!(refused.status, 2, "{refused:?}");
}

#[tokio::test]
async fn a_cookie_is_for_the_console_alone_and_ends_on_every_replica() {
    let serve = Serve::pooled().await;
    let (tenant, replica) = tokio::join!(serve.tenant("Acme"), serve.replica());
    let opened = open(&link(&serve, &tenant.id, json!({})).await).await;
    for attribute in ["HttpOnly", "SameSite=Lax", "Path=/console"] {
        assert!(set_cookie(&opened, "session").contains(attribute));
    }
    let session = cookie(&opened, "session");
    let (name, value) = session.split_once('=').unwrap();
    let port = |serve: &Serve| serve.url().rsplit(':').next().unwrap().to_owned();
    let at_replica = format!("{}={value}", name.replace(&port(&serve), &port(&replica)));

    let page = get(serve.url(), "/console/task-graphs", &session).await;
    assert_eq!(page.status, 200);
    assert_eq!(page.headers["cache-control"], "no-store");
    let policy = page.headers["content-security-policy"].to_str().unwrap();
    assert!(policy.starts_with("default-src 'none'") && !policy.contains("unsafe"), "{policy}");
    assert_eq!(get(replica.url(), "/console/task-graphs", &at_replica).await.status, 200);

    get(serve.url(), "/v1/task-graphs", &session).await.problem(401);
    serve.api.with_token(value).get("/v1/task-graphs").await.problem(401);
    let token_as_cookie = format!("{name}={}", tenant.admin.token.as_ref().unwrap());
    assert_eq!(get(serve.url(), "/console/task-graphs", &token_as_cookie).await.status, 401);
    assert_eq!(get(&serve.operator.url, "/operator/tenants", &session).await.status, 401);

    let sign_out = format!("{}/console/sign-out", serve.url());
    let ended =
        post(&sign_out, &session, FROM_OUR_PAGE, &[("form_token", form_token(&page))]).await;
    assert!(set_cookie(&ended, "session").contains("Max-Age=0"));
    assert_eq!(get(replica.url(), "/console/task-graphs", &at_replica).await.status, 401);
}

#[tokio::test]
async fn behind_https_a_cookie_is_secure_and_no_link_is_printed_if_so_told() {
    let public = format!("https://127.0.0.1:{}", free_port());
    let mut serve = Serve::on_scratch(&["--public-url", &public, "--no-sign-in-links"]).await;
    // Starts it on the address that was given, where it speaks HTTP as it would to a proxy.
    serve.restart().await;
    assert!(!serve.process.stdout().contains("/link/"));
    let link = serve.command(&["console"]).stdout.trim().replace("https:", "http:");
    let from_afar = request(Method::GET, &operator_link(&serve)).header("host", "operator.test");
    for cookie in [
        set_cookie(&open(&link).await, "session"),
        set_cookie(&Reply::to(from_afar).await, "operator"),
    ] {
        assert!(cookie.starts_with("__Host-") && cookie.contains("Secure"), "{cookie}");
    }
}

#[tokio::test]
async fn only_our_own_form_in_the_same_session_decides() {
    let serve = Serve::pooled().await;
    let (tenant, other) = tokio::join!(serve.tenant("Acme"), serve.tenant("Other"));
    sample::hold_for_approval(&tenant, "*").await;
    let id = sample::ask(&tenant, "wire.send", "flow", json!({})).await;
    let approve = format!("{}/console/approvals/{id}/approve", serve.url());
    let mut sessions = Vec::new();
    for (tenant, role) in [(&tenant, "approver"), (&tenant, "member"), (&other, "admin")] {
        let cookie = sign_in(&serve, &tenant.id, json!({"role": role})).await;
        let token = form_token(&get(serve.url(), "/console/approvals", &cookie).await).to_owned();
        sessions.push((cookie, token));
    }
    let [approver, member, stranger] = &sessions[..] else { unreachable!() };

    for (cookie, token, header, status) in [
        (&*approver.0, &*approver.1, ("sec-fetch-site", "cross-site"), 403),
        (&approver.0, &approver.1, ("sec-fetch-site", "same-site"), 403),
        (&approver.0, &approver.1, ("origin", "http://127.0.0.1:1"), 403),
        (&approver.0, &approver.1, ("origin", "null"), 403),
        (&approver.0, "", FROM_OUR_PAGE, 403),
        (&approver.0, &member.1, FROM_OUR_PAGE, 403),
        ("", &approver.1, FROM_OUR_PAGE, 401),
        (&member.0, &member.1, FROM_OUR_PAGE, 403),
        (&stranger.0, &stranger.1, FROM_OUR_PAGE, 404),
        (&approver.0, &approver.1, ("origin", serve.url()), 303),
        (&approver.0, &approver.1, FROM_OUR_PAGE, 303),
    ] {
        let reply = post(&approve, cookie, header, &[("form_token", token)]).await;
        assert_eq!(reply.status, status, "{header:?}: {}", reply.text);
    }
    assert_eq!(get(&approve, "", &approver.0).await.status, 405);
}

#[tokio::test]
async fn roles_policies_scopes_and_suspension_hold_as_in_the_api() {
    let serve = Serve::pooled().await;
    let tenant = serve.tenant("Acme").await;
    let graph = json!({"name": "Payroll", "business_instance_id": tenant.instance, "tasks": [{"key": "k", "action": "a"}]});
    tenant.admin.post("/v1/task-graphs", graph).await.expect(201);
    let page = tenant.member.get("/console/task-graphs").await;
    assert_eq!(page.headers["content-type"], "text/html; charset=utf-8");
    assert!(page.text.contains("Payroll") && !page.text.contains("/console/audit"));
    assert_eq!(tenant.member.get("/console/audit").await.status, 403);
    assert_eq!(tenant.member.get("/console/audit/export").await.status, 403);
    assert_eq!(serve.api.get("/console/task-graphs").await.status, 401);

    let instance = json!({"business_instance_id": "second", "name": "Second", "deployment_mode": "cloud", "data_plane_operator": "provider"});
    tenant.admin.post("/v1/instances", instance).await.expect(201);
    let narrowed = sign_in(&serve, &tenant.id, json!({"business_instance_id": "second"})).await;
    assert!(
        get(serve.url(), "/console/task-graphs", &narrowed).await.text.contains("No task graphs")
    );

    let session = sign_in(&serve, &tenant.id, json!({})).await;
    let cedar = r#"forbid (principal, action == Action::"approval.read", resource);"#;
    tenant.admin.put("/v1/policies/closed", json!({"cedar": cedar})).await;
    for (page, status) in [("/console/task-graphs", 200), ("/console/approvals", 403)] {
        assert_eq!(get(serve.url(), page, &session).await.status, status);
    }
    let denials = tenant.admin.items("/v1/audit?decision=deny&action=approval.read").await;
    assert_eq!(denials.len(), 1, "the count beside a link is no attempt");

    let suspension = format!("/v1/tenants/{}/suspension", tenant.id);
    serve.operator.put(&suspension, json!({"suspended": true})).await.expect(200);
    for (page, status) in [("/console/task-graphs", 403), ("/console/usage", 200)] {
        let page = get(serve.url(), page, &session).await;
        assert!(page.status == status && page.text.contains("suspended this tenant"), "{page:?}");
    }
    let offboard =
        ["tenant", "offboard", &tenant.id, "--confirm", &tenant.id, "--policy", "p", "--no-export"];
    assert_eq!(serve.command(&offboard).status, 0);
    let page = get(serve.url(), "/console/usage", &session).await;
    assert!(page.status == 410 && page.text.contains("Sign in"), "{page:?}");
}

#[tokio::test]
async fn the_operators_pages_take_only_the_operator_and_only_on_that_listener() {
    let serve = Serve::pooled().await;
    let (tenant, _) = tokio::join!(serve.tenant("Acme"), serve.tenant("Other"));
    let (site, token) = (&serve.operator.url, serve.operator.token.as_deref().unwrap());
    assert_eq!(tenant.admin.at(site).get("/operator/tenants").await.status, 401);
    assert_eq!(serve.operator.at(serve.url()).get("/operator/tenants").await.status, 404);

    let door = format!("{site}/operator/sign-in");
    let form = [("token", token), ("next", "/operator/proof")];
    assert_eq!(post(&door, "", FROM_OUR_PAGE, &[("token", "guess")]).await.status, 401);
    assert_eq!(post(&door, "", ("sec-fetch-site", "cross-site"), &form).await.status, 403);
    let entered = post(&door, "", FROM_OUR_PAGE, &form).await;
    assert_eq!(entered.headers["location"], "/operator/proof");
    let session = cookie(&entered, "operator");
    get(site, "/v1/tenants", &session).await.problem(401);
    let unopened = format!(
        "{}={}",
        session.split('=').next().unwrap(),
        operator_link(&serve).rsplit('/').next().unwrap()
    );
    assert_eq!(get(site, "/operator/tenants", &unopened).await.status, 401);

    let page = get(site, "/operator/tenants?find=+aCM+", &session).await;
    assert!(page.text.contains(&tenant.id) && !page.text.contains("Other"));
    assert_eq!(get(site, "/operator/proof/report", "").await.status, 401);
    assert!(get(site, "/operator/proof/report", &session).await.text.contains("identity.sessions"));
    let sign_out = format!("{site}/operator/sign-out");
    assert_eq!(post(&sign_out, &session, FROM_OUR_PAGE, &[]).await.status, 403);
    post(&sign_out, &session, FROM_OUR_PAGE, &[("form_token", form_token(&page))]).await;
    assert_eq!(get(site, "/operator/tenants", &session).await.status, 401);
}
