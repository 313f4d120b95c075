//! The outbound link, its credential and its pinned key; and who may call the agent.

use std::sync::{Arc, Mutex};

use axum::http::StatusCode;
use partywall_store::KeyRing;
use partywall_tenancy::{Claims, Problem, Whereabouts};
use reqwest::Method;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, copy_bidirectional};
use tokio::net::{TcpListener, TcpStream};

use super::{Planes, each, refusal, stand_in};
use crate::support::{Agent, AgentHome, Reply, Serve, Signal, Wire, eventually, text};

async fn down_because(agent: &Agent, cause: &str) {
    let says = async || agent.status().await["reason"].as_str()?.contains(cause).then_some(());
    eventually(&format!("the link is down with `{cause}`"), says).await;
}

/// An HTTP proxy that takes every CONNECT to `target`, and records what was asked for.
async fn proxy_to(target: String) -> (String, Arc<Mutex<String>>) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (url, asked) =
        (format!("http://{}", listener.local_addr().unwrap()), Arc::<Mutex<String>>::default());
    let record = Arc::clone(&asked);
    tokio::spawn(async move {
        while let Ok((client, _)) = listener.accept().await {
            let (mut client, mut head) = (BufReader::new(client), String::new());
            while client.read_line(&mut head).await.is_ok_and(|length| length > 2) {}
            record.lock().unwrap().push_str(&head);
            let Ok(mut server) = TcpStream::connect(&target).await else { continue };
            let _ = client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await;
            tokio::spawn(async move { copy_bidirectional(&mut client, &mut server).await });
        }
    });
    (url, asked)
}

#[tokio::test]
async fn it_dials_out_over_tls_through_a_proxy() {
    let (folder, names) = (tempfile::tempdir().unwrap(), ["control.test".to_owned()]);
    let issued = rcgen::generate_simple_self_signed(names.clone()).unwrap();
    let [certificate, key] =
        ["cert.pem", "key.pem"].map(|name| folder.path().join(name).display().to_string());
    std::fs::write(&certificate, issued.cert.pem()).unwrap();
    std::fs::write(&key, issued.signing_key.serialize_pem()).unwrap();
    let serve = Serve::on_scratch(&["--tls-cert", &certificate, "--tls-key", &key]).await;
    let tenant = text(&serve.operator.items("/v1/tenants").await[0]["tenant_id"]);
    let data_plane = serve.credential(&tenant, json!({"role": "data-plane"})).await;
    let (proxy, asked) = proxy_to(serve.url().replace("https://", "")).await;

    let mut home = AgentHome::new(&data_plane.at("http://control.test"), &["--ca-file", "ca.pem"]);
    home.env = ["HTTPS_PROXY", "https_proxy", "HTTP_PROXY", "http_proxy"]
        .map(|name| (name, proxy.clone()))
        .into();
    home.env.extend(["NO_PROXY", "no_proxy"].map(|name| (name, String::new())));
    home.file("ca.pem", &rcgen::generate_simple_self_signed(names).unwrap().cert.pem());
    assert!(refusal(&home).contains("only on loopback"));

    home.control_plane = "https://control.test".into();
    let mut agent = home.start().await;
    down_because(&agent, "certificate").await;
    agent.home.file("ca.pem", &issued.cert.pem());
    agent.restart().await;
    agent.connected().await;
    agent.emit("a", json!({})).await;
    agent.drained().await;
    let asked = asked.lock().unwrap();
    assert!(asked.starts_with("CONNECT control.test:443") && !asked.contains("Bearer"), "{asked}");
}

#[tokio::test]
async fn a_token_that_expires_in_an_outage_is_renewed_and_a_revoked_one_is_replaced() {
    let serve = Serve::pooled().await;
    let (tenant, wire) = (serve.tenant("acme").await, Wire::to(serve.url()).await);
    let brief =
        serve.credential(&tenant.id, json!({"role": "data-plane", "lifetime_seconds": 3})).await;
    let token = brief.token.clone().unwrap();
    wire.cut();
    let mut agent =
        AgentHome::new(&wire.carry(&brief), &["--name", "plant-7", "--log", "debug"]).start().await;
    agent.emit("a", json!(1)).await;
    eventually("the token expires", async || {
        (brief.get("/v1/identity").await.status == 401).then_some(())
    })
    .await;
    wire.mend();
    agent.drained().await;
    assert_eq!(each(&tenant.admin.items("/v1/data-planes").await, "/report/name"), ["plant-7"]);

    let credential = Claims::unverified(&token).unwrap().jti;
    tenant.admin.delete(&format!("/v1/credentials/{credential}")).await.expect(204);
    down_because(&agent, "401").await;
    agent.emit("a", json!(2)).await;
    agent.home.file("token", serve.tenant("other").await.data_plane.token.as_ref().unwrap());
    let refused = async || agent.process.stderr().contains("belongs to the tenant").then_some(());
    eventually("the other tenant's token is refused", refused).await;
    assert_eq!(agent.status().await["held"], 1);

    agent
        .home
        .file("token", &format!("\u{feff}{}\r\n\r\n", tenant.data_plane.token.as_ref().unwrap()));
    agent.drained().await;
    assert_eq!(each(&tenant.admin.items("/v1/events").await, "/data"), [1, 2]);
    assert!(!agent.stop(Signal::SIGTERM).await.stderr.contains(token.rsplit('.').next().unwrap()));
}

/// Makes the agent's control plane answer every request with the redirect that is put in the box.
async fn depart(planes: &Planes) -> Arc<Mutex<String>> {
    let redirect = Arc::<Mutex<String>>::default();
    let said = Arc::clone(&redirect);
    let gone = async move || {
        let mut problem = Problem::new(421, Problem::TENANT_MOVED, "the tenant has moved");
        problem.signatures.push(said.lock().unwrap().clone());
        (StatusCode::MISDIRECTED_REQUEST, axum::Json(problem))
    };
    planes.outage().await;
    planes.wire.point_at(&stand_in(axum::Router::new().fallback(gone)).await);
    planes.wire.mend();
    redirect
}

fn move_to(planes: &Planes, keys: &KeyRing) -> Value {
    json!({"aud": Whereabouts::AUDIENCE, "tenant_id": planes.tenant.id, "url": planes.serve.url(), "keys": keys.jwks(), "moves": 1})
}

#[tokio::test]
async fn only_a_redirect_under_the_pinned_key_is_followed() {
    let mut planes = Planes::start(&[]).await;
    let pinned = KeyRing::open(&planes.serve.data_dir().join("signing.key")).unwrap();
    let stranger = KeyRing::open_or_create(&planes.serve.data_dir().join("stranger.key")).unwrap();
    let redirect = depart(&planes).await;
    planes.agent.restart().await;
    planes.agent.emit("a", json!(1)).await;

    for (signer, member, value, cause) in [
        (&stranger, "keys", stranger.jwks().clone(), "not signed by a pinned key"),
        (&pinned, "tenant_id", json!("other"), "another tenant"),
        (&pinned, "moves", json!(0), "older"),
        (&pinned, "url", json!("ftp://127.0.0.1"), "https://"),
    ] {
        let mut said = move_to(&planes, &pinned);
        said[member] = value;
        *redirect.lock().unwrap() = signer.sign(&said).unwrap();
        down_because(&planes.agent, cause).await;
        assert_eq!(planes.agent.status().await["control_plane"], planes.wire.url);
    }
    *redirect.lock().unwrap() = pinned.sign(&move_to(&planes, &pinned)).unwrap();
    assert_eq!(planes.flow("a").await.len(), 1);

    planes.wire.cut();
    planes.agent.restart().await;
    assert_eq!(planes.agent.until("connected", true).await["control_plane"], planes.serve.url());
    let chosen = Wire::to(planes.serve.url()).await;
    planes.agent.home.control_plane.clone_from(&chosen.url);
    planes.agent.restart().await;
    assert_eq!(planes.agent.until("connected", true).await["control_plane"], chosen.url);
}

#[tokio::test]
async fn the_pin_follows_a_rotation_of_the_signing_key() {
    let planes = Planes::start(&[]).await;
    let rotation = json!({"overlap_seconds": 3600});
    planes.serve.operator.post("/v1/keys/rotate", rotation).await.expect(200);
    let keys = KeyRing::open(&planes.serve.data_dir().join("signing.key")).unwrap();
    let journal =
        rusqlite::Connection::open(planes.agent.home.data_dir().join("journal.db")).unwrap();
    eventually("the new key is pinned", async || {
        let kept: String =
            journal.query_row("SELECT enrolment FROM journal", [], |row| row.get(0)).unwrap();
        kept.contains(&text(&keys.jwks()["keys"][0]["x"])).then_some(())
    })
    .await;
    // `sign` uses the new key alone.
    *depart(&planes).await.lock().unwrap() = keys.sign(&move_to(&planes, &keys)).unwrap();
    planes.agent.until("control_plane", planes.serve.url()).await;
}

#[tokio::test]
async fn workloads_need_the_local_token_or_loopback() {
    let mut planes = Planes::start(&[]).await;
    for (name, value) in [("origin", "https://page.test"), ("host", "page.test:7410")] {
        Reply::to(planes.agent.api.request(Method::GET, "/v1/status").header(name, value))
            .await
            .problem(403);
    }
    Reply::to(planes.agent.api.request(Method::GET, "/v1/status").header("host", "localhost:7410"))
        .await
        .expect(200);

    planes.agent.stop(Signal::SIGTERM).await;
    let home = &mut planes.agent.home;
    let loopback = std::mem::replace(&mut home.listen, "0.0.0.0:0".into());
    assert!(refusal(home).contains("--local-token-file"));
    home.listen = loopback;
    home.args.extend(["--local-token-file".into(), "local".into()]);
    home.file("local", "short");
    assert!(refusal(home).contains("at least 16"));
    home.file("local", "a-local-token-for-workloads\n");
    planes.agent.restart().await;

    let api = &planes.agent.api;
    api.get("/healthz").await.expect(200);
    api.get("/metrics").await.problem(401);
    api.with_token("a-local-token").post("/v1/steps", json!({})).await.problem(401);
    api.with_token("a-local-token-for-workloads").get("/v1/status").await.expect(200);
}

#[tokio::test]
async fn an_offboarded_tenants_agent_takes_nothing_new_until_it_is_served_again() {
    let mut planes = Planes::start(&["--read-only", "look"]).await;
    planes.outage().await;
    planes.agent.emit("flow", json!(0)).await;
    let (id, export) = (&planes.tenant.id, format!("{}/export", planes.serve.data_dir().display()));
    let offboard =
        ["tenant", "offboard", id, "--confirm", id, "--policy", "p", "--export", &export];
    assert_eq!(planes.serve.command(&offboard).status, 0);
    planes.wire.mend();
    planes.agent.until("offboarded", true).await;
    let event = json!({"type": "thing.happened", "correlation_id": "flow"});
    planes.agent.api.post("/v1/events", event.clone()).await.problem(410);
    planes.agent.api.post("/v1/events/batch", json!({"events": [event]})).await.problem(410);
    planes.step("look", "flow").await.problem(410);

    let journal =
        rusqlite::Connection::open(planes.agent.home.data_dir().join("journal.db")).unwrap();
    let saved = "SELECT json_extract(enrolment, '$.offboarded') FROM journal";
    eventually("it is saved", async || {
        journal.query_row(saved, [], |row| row.get(0)).ok().filter(|it: &bool| *it)
    })
    .await;
    drop(journal);
    planes.wire.cut();
    planes.agent.restart().await;
    planes.agent.api.post("/v1/events", event).await.problem(410);

    let next = Serve::on_scratch(&[]).await;
    assert_eq!(next.command(&["tenant", "import", &export]).status, 0);
    let tenant = next.only_tenant().await;
    planes.agent.home.file("token", tenant.data_plane.token.as_ref().unwrap());
    planes.agent.home.control_plane = next.url().to_owned();
    planes.agent.restart().await;
    planes.agent.connected().await;
    planes.agent.emit("flow", json!(1)).await;
    planes.agent.drained().await;
    assert_eq!(each(&tenant.admin.items("/v1/events").await, "/data"), [0, 1]);
}
