//! The event receiver, and the usage that it counts.

use futures_util::future::join_all;
use serde_json::{Value, json};

use super::{deliver, each, event};
use crate::support::Serve;

#[tokio::test]
async fn events_are_stamped_kept_in_order_and_counted_once() {
    let serve = Serve::pooled().await;
    let (a, b) = (serve.tenant("a").await, serve.tenant("b").await);
    let mut events: Vec<Value> =
        (0..6).map(|n| event(["even", "odd"][n % 2], json!({"n": n, "nul": "\0"}))).collect();
    events[0]["tenant_id"] = b.id.clone().into();
    events[0]["business_instance_id"] = b.instance.clone().into();

    let receipts = join_all((0..6).map(|_| deliver(&a.data_plane, &events))).await.concat();
    assert_eq!(receipts.iter().filter(|status| **status == "accepted").count(), 6);
    let mixed =
        [events[1].clone(), event("", json!(1)), json!("nonsense"), event("odd", json!({"n": 7}))];
    assert_eq!(
        deliver(&a.data_plane, &mixed).await,
        ["duplicate", "rejected", "rejected", "accepted"]
    );

    let stored = a.member.items("/v1/events?correlation_id=odd&limit=3").await;
    assert_eq!(each(&each(&stored, "data"), "n"), [1, 3, 5, 7]);
    let first = &a.member.items("/v1/events").await[0];
    assert_eq!(
        (&first["tenant_id"], &first["business_instance_id"]),
        (&json!(a.id), &json!(a.instance))
    );
    assert_eq!(first["data"], events[0]["data"]);
    assert_eq!(each(&a.member.items("/v1/usage").await, "quantity"), [7]);

    assert!(b.member.items("/v1/events").await.is_empty());
    assert_eq!(
        deliver(&b.data_plane, &events[..1]).await,
        ["accepted"],
        "another tenant's id is no duplicate"
    );
}

#[tokio::test]
async fn a_reader_that_follows_the_cursor_misses_nothing_under_concurrent_writers() {
    let serve = Serve::pooled().await;
    let tenant = serve.tenant("a").await;
    let writers = join_all((0..6).map(async |writer| {
        for n in 0..25 {
            deliver(&tenant.data_plane, &[event(&writer.to_string(), json!(n))]).await;
        }
    }));
    let reader = async {
        let mut seen = Vec::<Value>::new();
        let mut after = json!(0);
        crate::support::eventually("every event is read", async || {
            let page = tenant.member.get(&format!("/v1/events?after={after}")).await.expect(200);
            seen.extend(page["items"].as_array().unwrap().iter().cloned());
            after = seen.last().map_or(json!(0), |last| last["sequence"].clone());
            (seen.len() == 150).then_some(())
        })
        .await;
    };
    tokio::join!(writers, reader);
}
