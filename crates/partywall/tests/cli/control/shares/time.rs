//! The share of time for heavy requests.

use std::time::{Duration, Instant};

use futures_util::future::join_all;
use serde_json::json;

use crate::control::{claim, event, lease, submit};
use crate::support::{PATIENCE, Serve};

#[tokio::test]
async fn heavy_work_beside_a_neighbour_is_slowed_and_refused_only_if_it_piles_up() {
    let serve = Serve::on_scratch(&["--pooled", "--tenant-cpu", "0.01"]).await;
    let (noisy, quiet) = (serve.tenant("noisy").await, serve.tenant("quiet").await);
    let tasks: Vec<_> =
        (0..400).map(|key| json!({"key": key.to_string(), "action": "work"})).collect();
    submit(&noisy.member, tasks.into()).await;
    let deliver = async || {
        let events: Vec<_> = (0..1000).map(|_| event("flow", "a".repeat(500).into())).collect();
        noisy.data_plane.post("/v1/events", json!({"events": events})).await
    };
    let light = async {
        loop {
            quiet.member.get("/v1/identity").await.expect(200);
            noisy.member.get("/v1/identity").await.expect(200);
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    };
    let heavy = async {
        let started = Instant::now();
        for _ in 0..4 {
            deliver().await.expect(200);
        }
        // No machine is fast enough for these to fit a hundredth of a core.
        assert!(started.elapsed() > Duration::from_secs(3), "{:?}", started.elapsed());

        let late = async {
            loop {
                let reply = deliver().await;
                if reply.status != 200 {
                    return reply.problem(429);
                }
            }
        };
        let (_, refusal) = tokio::join!(join_all((0..6).map(|_| deliver())), late);
        assert!(refusal.contains("processor time"), "{refusal}");

        // Work on leases and single payloads goes on while the tenant is past its share.
        let claimed = claim(&noisy.data_plane, json!({"max_tasks": 400})).await;
        let leases: Vec<_> = claimed.iter().map(lease).collect();
        assert_eq!(leases.len(), 400);
        noisy.data_plane.post("/v1/tasks/heartbeat", json!({"leases": leases})).await.expect(200);
        let definition = json!({"name": "n", "spec": "a".repeat(200_000)});
        noisy.admin.put("/v1/definitions/single", definition).await.expect(200);
    };
    tokio::select! { () = light => {}, ended = tokio::time::timeout(PATIENCE, heavy) => ended.unwrap() }
}
