//! Large bodies and large answers.

use axum::body::Bytes;
use futures_util::future::join_all;
use reqwest::Method;
use serde_json::json;
use tokio::io::AsyncWriteExt;

use super::{announce, bulk, quickly, status};
use crate::control::{event, one_task, submit};
use crate::support::{Api, Process, Reply, Serve, eventually, text};

const LENGTH: usize = 4_000_000;

/// Sends all but the end of many large bodies, and gives the answer to the first that gets one.
async fn stall_uploads(api: &Api, request: &str, process: &Process) -> u16 {
    let (most, mut answer) = (vec![b' '; LENGTH - 1], 0);
    let uploads = async {
        let upload = async || {
            let mut stream = announce(api, request, LENGTH).await;
            // It may have been refused and closed by now.
            let _ = stream.write_all(&most).await;
            stream
        };
        let mut streams = join_all((0..75).map(|_| upload())).await;
        let answers = streams.iter_mut().map(|stream| Box::pin(status(stream)));
        answer = futures_util::future::select_all(answers).await.0;
    };
    let grown = process.growth_during(quickly(uploads)).await;
    assert!(grown < 120, "{request}: {grown} MiB");
    answer
}

#[tokio::test]
async fn bodies_are_read_only_within_the_share_of_a_credential_that_stands() {
    let serve = Serve::pooled().await;
    let (noisy, quiet) = (serve.tenant("noisy").await, serve.tenant("quiet").await);
    let tiny = format!(r#"{{"events": [{}0]}}"#, "0,".repeat(LENGTH / 2));
    let tiny = Reply::to(noisy.data_plane.request(Method::POST, "/v1/events").body(tiny));
    assert!(tiny.await.problem(422).contains("at most 1000"));

    let events: Vec<_> = (0..16).map(|_| event("flow", "a".repeat(249_000).into())).collect();
    let batch = Bytes::from(json!({"events": events}).to_string());
    let deliver =
        |api: &Api| Reply::to(api.request(Method::POST, "/v1/events").body(batch.clone()));
    let at_once = async {
        let flood = join_all((0..75).map(|_| deliver(&noisy.data_plane)));
        let (replies, neighbour) = tokio::join!(flood, deliver(&quiet.data_plane));
        neighbour.expect(200);
        assert!(replies.iter().all(|reply| [200, 429].contains(&reply.status)));
    };
    let grown = serve.process.growth_during(at_once).await;
    assert!(grown < 250, "{grown} MiB");

    let mut too_long = announce(&noisy.member, "POST /v1/task-graphs", 5_000_000).await;
    assert_eq!(quickly(status(&mut too_long)).await, 413);

    let issued = noisy.admin.post("/v1/credentials", json!({"role": "member"})).await.expect(201);
    let revoked = serve.api.with_token(&text(&issued["token"]));
    submit(&revoked, one_task()).await;
    noisy.admin.delete(&format!("/v1/credentials/{}", text(&issued["id"]))).await.expect(204);
    assert_eq!(stall_uploads(&revoked, "POST /v1/task-graphs", &serve.process).await, 401);
    assert_eq!(stall_uploads(&noisy.member, "POST /v1/task-graphs", &serve.process).await, 429);

    let home = crate::support::AgentHome::new(&quiet.data_plane, &["--edge", "edge.toml"]);
    let source = "[sources.shop]\nkind = \"cloudevents\"\ntoken_file = \"shop\"";
    home.file("edge.toml", &format!("tenant_id = \"{}\"\n{source}", quiet.id));
    home.file("shop", "shop-token");
    let agent = home.start().await;
    let answers = tokio::join!(
        stall_uploads(&agent.api, "POST /v1/events", &agent.process),
        stall_uploads(agent.edge.as_ref().unwrap(), "POST /v1/edge/shop", &agent.process)
    );
    assert_eq!(answers, (429, 429));
}

#[tokio::test]
async fn a_page_ends_at_its_bytes_and_unread_answers_count_against_their_tenant() {
    let serve = Serve::pooled().await;
    let (noisy, quiet) = (serve.tenant("noisy").await, serve.tenant("quiet").await);
    let sql = bulk(&serve).await;
    sql.execute("SELECT pg_temp.add_large_rows($1, 40, 10)", &[&noisy.id]).await.unwrap();
    sql.execute("SELECT pg_temp.add_large_rows($1, 1, 0)", &[&quiet.id]).await.unwrap();
    let wide = "
        WITH credentials AS (
            INSERT INTO identity.credentials (tenant_id, id, subject, role, domain_packs, lifetime_seconds, created_by, expires_at)
            SELECT $1, gen_random_uuid(), n, 'member', array_fill(repeat('p', 250), '{1000}'), 1, 'bulk', now() FROM generate_series(1, 40) n)
        UPDATE audit.records SET detail = to_json(repeat('d', 2000000)) WHERE tenant_id = $1";
    sql.execute(wide, &[&noisy.id]).await.unwrap();
    for (list, count) in [("approvals", 40), ("instances", 11), ("credentials", 44), ("audit", 5)] {
        let path = format!("/v1/{list}?limit=1000");
        let first = quickly(noisy.admin.get(&path)).await;
        assert!(first.text.len() < 5 << 20, "{list}: {} bytes", first.text.len());
        assert_eq!(noisy.admin.items(&path).await.len(), count, "{list}");
    }

    let mut unread = Vec::new();
    let asking = eventually("answers that nobody reads fill the share", async || {
        // The system takes the first of each connection off our hands.
        let mut stream = announce(&noisy.admin, "GET /v1/approvals", 0).await;
        let again = format!(
            "GET /v1/approvals HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {}\r\n\r\n",
            noisy.admin.token.as_ref().unwrap()
        );
        stream.write_all(again.repeat(8).as_bytes()).await.unwrap();
        let is_refused = status(&mut stream).await == 429;
        unread.push(stream);
        assert!(unread.len() < 40, "nothing was refused");
        is_refused.then_some(())
    });
    let grown = serve.process.growth_during(asking).await;
    assert!(grown < 200, "{grown} MiB");
    assert_eq!(quiet.admin.items("/v1/approvals").await.len(), 1);
    drop(unread);
    eventually("the share is free again", async || {
        (noisy.admin.get("/v1/approvals").await.status == 200).then_some(())
    })
    .await;
}
