//! Hookdeck deliveries and CloudEvents in, and Outpost out.
//!
//! Neither Hookdeck nor Outpost runs here. Their side is written from their published APIs.

use std::sync::{Arc, Mutex};

use axum::Json;
use axum::http::{HeaderMap, StatusCode};
use reqwest::Method;
use serde_json::{Value, json};

use super::{Planes, each, keyed, refusal, stand_in};
use crate::support::{Reply, Serve, Signal, text};

const SOURCES: &str = r#"
[sources.shop]
kind = "hookdeck"
source = "shop-production"
signing_secret_file = "secret"

[sources.billing]
kind = "hookdeck"
token_file = "billing"

[sources.sensors]
kind = "cloudevents"
token_file = "sensors"
"#;

/// The HMAC-SHA256 of the body under the secret `key`, in Base64, as `openssl dgst` gives it.
const BODY: &str = r#"{"order": 17}"#;
const SIGNATURE: &str = "ExPOQ9ZacCNwj6W6WQsT/IQ+3vBQfLxdXsnBZ9C36L8=";

async fn with_edge(settings: &str) -> Planes {
    Planes::on(
        Serve::pooled().await,
        &["--edge", "edge.toml", "--read-only", "*"],
        |home, tenant| {
            let file = format!("\u{feff}tenant_id = \"{}\"\n{settings}", tenant.id);
            home.file("edge.toml", &file.replace('\n', "\r\n"));
            for (name, secret) in [
                ("secret", "key\n"),
                ("billing", "b-token"),
                ("sensors", "s-token"),
                ("outpost", "o-key"),
            ] {
                home.file(name, secret);
            }
        },
    )
    .await
}

async fn deliver(
    planes: &Planes,
    source: &str,
    headers: &[(&str, &str)],
    body: impl Into<reqwest::Body>,
) -> Reply {
    let request =
        planes.agent.edge.as_ref().unwrap().request(Method::POST, &format!("/v1/edge/{source}"));
    Reply::to(
        headers
            .iter()
            .fold(request, |request, (name, value)| request.header(*name, *value))
            .body(body),
    )
    .await
}

#[tokio::test]
async fn a_hookdeck_delivery_is_verified_stamped_and_taken_once() {
    let mut planes = with_edge(SOURCES).await;
    let signed = ("x-hookdeck-signature", SIGNATURE);
    let (shop, first) =
        (("x-hookdeck-source-name", "shop-production"), ("x-hookdeck-eventid", "evt_1"));
    planes.outage().await;
    let provider = [("x-shopify-topic", "orders/paid"), ("x-api-key", "hidden")];
    let taken = deliver(&planes, "shop", &[signed, shop, first, provider[0], provider[1]], BODY)
        .await
        .expect(202);
    planes.agent.restart().await;
    let rotating =
        [("x-hookdeck-signature", "b3RoZXI="), ("x-hookdeck-signature-2", SIGNATURE), shop, first];
    assert_eq!(deliver(&planes, "shop/a/path", &rotating, BODY).await.expect(202), taken);

    let (billing, token) =
        (("x-hookdeck-source-name", "billing"), ("authorization", "Bearer b-token"));
    deliver(&planes, "shop", &[signed, shop, first], r#"{"order": 18}"#).await.problem(401);
    deliver(&planes, "shop", &[token, shop, first], BODY).await.problem(401);
    deliver(&planes, "billing", &[signed, billing, first], BODY).await.problem(401);
    deliver(&planes, "unknown", &[signed, shop, first], BODY).await.problem(401);
    deliver(&planes, "shop", &[signed, billing, first], BODY).await.problem(403);
    deliver(&planes, "shop", &[signed, shop], BODY).await.problem(422);
    deliver(&planes, "billing", &[token, billing, first], vec![b'x'; 300_000]).await.problem(422);
    deliver(&planes, "billing", &[token, billing, first], "a=1").await.expect(202);
    planes.agent.edge.as_ref().unwrap().post("/v1/steps", json!({})).await.problem(404);

    planes.reconnect().await;
    let events = planes.flow("shop").await;
    assert_eq!(json!(each(&events, "/event_id")), taken["event_ids"]);
    assert_eq!(
        (&events[0]["tenant_id"], &events[0]["source"]),
        (&json!(planes.tenant.id), &json!("edge/shop"))
    );
    let data = json!({"id": "evt_1", "source": "shop-production", "headers": {"x-shopify-topic": "orders/paid"}, "data": {"order": 17}});
    assert_eq!(events[0]["data"], data);
    assert_eq!(each(&planes.flow("billing").await, "/data/data_base64"), ["YT0x"]);
}

#[tokio::test]
async fn cloudevents_arrive_in_all_three_modes() {
    let planes = with_edge(SOURCES).await;
    let token = ("authorization", "Bearer s-token");
    let event = |id: &str| json!({"specversion": "1.0", "id": id, "source": "/plant", "type": "door.opened", "subject": "a", "time": null, "data": id});
    let send = async |body: Value| {
        let kind = if body.is_array() {
            "application/cloudevents-batch+json"
        } else {
            "Application/CloudEvents+json; charset=utf-8"
        };
        deliver(&planes, "sensors", &[token, ("content-type", kind)], body.to_string()).await
    };
    let first = send(event("1")).await.expect(202);
    let mut elsewhere = event("1");
    elsewhere["source"] = json!("/office");
    let batch = send(json!([event("1"), event("2"), event("2"), elsewhere])).await.expect(202);
    assert_eq!(
        (&batch["event_ids"][0], &batch["event_ids"][1]),
        (&first["event_ids"][0], &batch["event_ids"][2])
    );
    send(json!([])).await.expect(202);
    let binary = [
        token,
        ("ce-specversion", "1.0"),
        ("ce-id", "3"),
        ("ce-source", "/plant"),
        ("ce-type", "t%C3%BCr+1"),
        ("ce-correlationid", "a"),
        ("ce-time", "2026-01-02T04:04:05+01:00"),
    ];
    let taken = deliver(&planes, "sensors", &binary, r#""3""#).await.expect(202);
    let mut quoted = binary;
    (quoted[1].1, quoted[2].1, quoted[3].1) = (r#""1.0""#, r#""\3""#, r#""%2Fplant""#);
    assert_eq!(deliver(&planes, "sensors", &quoted, r#""3""#).await.expect(202), taken);
    (quoted[2].1, quoted[4].1, quoted[5].1) = ("%223%22", r#""a \"b\\%2541""#, r#""q" "r""#);
    deliver(&planes, "sensors", &quoted, "").await.expect(202);
    let odd = planes.flow("%22q%22%20%22r%22").await;
    assert_eq!((&odd[0]["data"]["id"], &odd[0]["type"]), (&json!("\"3\""), &json!("a \"b\\%41")));

    for (member, value, status) in [
        ("tenantid", json!("other"), 403),
        ("type", json!("step.succeeded"), 422),
        ("specversion", json!("0.3"), 422),
        ("id", Value::Null, 422),
        ("data_base64", json!("eA=="), 422),
    ] {
        let mut bad = event("4");
        bad[member] = value;
        send(json!([event("5"), bad])).await.problem(status);
    }
    deliver(&planes, "sensors", &[token], "{}").await.problem(415);
    deliver(&planes, "sensors", &binary[1..], "").await.problem(401);

    let events = planes.flow("a").await;
    assert_eq!(each(&events, "/data/data"), ["1", "2", "1", "3"]);
    assert_eq!(
        (&events[3]["type"], &events[3]["time"]),
        (&json!("tür+1"), &json!("2026-01-02T03:04:05Z"))
    );
}

#[tokio::test]
async fn a_bad_edge_file_stops_the_start() {
    let mut planes = with_edge("").await;
    assert!(planes.agent.edge.is_none());
    planes
        .agent
        .api
        .post("/v1/publish", json!({"correlation_id": "a", "data": {}}))
        .await
        .problem(404);
    planes.agent.stop(Signal::SIGTERM).await;
    let own = format!("tenant_id = \"{}\"\n{SOURCES}", planes.tenant.id);
    for (settings, cause) in [
        (own.replace(&planes.tenant.id, "other"), "for the tenant other"),
        (own.replace("\"sensors\"", "\"billing\""), "share a credential"),
        (own.replace("\"sensors\"", "\"absent\""), "cannot read absent"),
        (own.replace("token_file = \"sensors\"", ""), "sources.sensors: give `token_file`"),
        (
            own.replace("token_file = \"billing\"", "token = \"pasted\""),
            "line 10: unknown field `token`",
        ),
    ] {
        planes.agent.home.file("edge.toml", &settings);
        let said = refusal(&planes.agent.home);
        assert!(
            said.contains("edge.toml") && said.contains(cause) && !said.contains("pasted"),
            "{said}"
        );
    }
}

/// Outpost's `POST /publish`. It queues the first message for the topic `flaky`, and answers 500.
async fn outpost() -> (String, Arc<Mutex<Vec<Value>>>) {
    let queued = Arc::<Mutex<Vec<Value>>>::default();
    let queue = Arc::clone(&queued);
    let publish = async move |headers: HeaderMap, Json(message): Json<Value>| {
        if headers["authorization"] != "Bearer o-key" {
            return Err(StatusCode::UNAUTHORIZED);
        } else if message["topic"] == "unknown"
            || !message["data"].is_object()
            || !message["tenant_id"].is_string()
        {
            return Err(StatusCode::UNPROCESSABLE_ENTITY);
        }
        let mut queue = queue.lock().unwrap();
        let duplicate = queue.iter().any(|earlier| earlier["id"] == message["id"]);
        if !duplicate {
            queue.push(message.clone());
            if message["topic"] == "flaky" {
                return Err(StatusCode::INTERNAL_SERVER_ERROR);
            }
        }
        Ok((
            StatusCode::ACCEPTED,
            Json(
                json!({"id": message["id"], "duplicate": duplicate, "destination_ids": ["des_1"]}),
            ),
        ))
    };
    (
        stand_in(axum::Router::new().route("/api/v1/publish", axum::routing::post(publish))).await,
        queued,
    )
}

#[tokio::test]
async fn publishing_passes_the_gate() {
    let (url, queued) = outpost().await;
    let planes =
        with_edge(&format!("[outpost]\nurl = \"{url}/api/v1\"\nkey_file = \"outpost\"")).await;
    let publish = async |topic| {
        let message = json!({"correlation_id": "a", "topic": topic, "data": {"order": 17}, "tenant_id": "other"});
        keyed(&planes.agent.api, "/v1/publish", topic, &message).await
    };
    planes
        .forbid(r#"context.action == "outpost.publish" && context.input has topic && context.input.topic == "secret""#)
        .await;
    let chosen = json!({"correlation_id": "a", "data": {}, "id": "mine"});
    assert!(planes.agent.api.post("/v1/publish", chosen).await.problem(422).contains("`id`"));
    let paid = publish("paid").await.expect(200);
    assert_eq!(publish("paid").await.expect(200), paid);
    publish("secret").await.problem(403);
    publish("unknown").await.problem(502);
    publish("flaky").await.problem(503);

    planes.outage().await;
    publish("flaky").await.problem(503);
    publish("shipped").await.problem(503);
    planes.reconnect().await;
    let flaky = publish("flaky").await.expect(200);
    assert_eq!(flaky["detail"], json!({"destinations": 1, "duplicate": true}));

    let queued = queued.lock().unwrap().clone();
    assert_eq!(each(&queued, "/id"), [text(&paid["step_id"]), text(&flaky["step_id"])]);
    assert_eq!(each(&queued, "/tenant_id"), [&*planes.tenant.id; 2]);
    assert_eq!(
        each(&planes.flow("a").await, "/type"),
        ["step.succeeded", "step.rejected", "step.failed", "step.succeeded"]
    );
}
