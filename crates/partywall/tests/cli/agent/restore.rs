//! `partywall backup` and `restore`, and what the agents then tell the control plane.

use serde_json::{Value, json};

use super::witness::audit;
use super::worker::{Attempt, REFUNDS_NEED_APPROVAL, refund};
use super::{Planes, each};
use crate::control::audit_trail::{export, verify};
use crate::control::{one_task, submit};
use crate::support::{Agent, Finished, Serve, Signal, eventually, run, text};

fn back_up(serve: &Serve) -> String {
    let folder = serve.file("backup", "") + ".d/in/a/new/folder";
    let finished = serve.command(&["backup", &folder]);
    assert_eq!(finished.status, 0, "{finished:?}");
    folder
}

fn offboard(serve: &Serve, name: &str, id: &str) -> Finished {
    serve.command(&["tenant", "offboard", name, "--confirm", id, "--policy", "p", "--no-export"])
}

async fn restore(serve: &mut Serve, backup: &str, status: i32) -> Value {
    serve.stop(Signal::SIGTERM).await;
    let finished = serve.command(&["restore", backup, "--format", "json"]);
    assert_eq!(finished.status, status, "{finished:?}");
    serve.restart().await;
    serde_json::from_str(&finished.stdout).unwrap_or(finished.stderr.into())
}

#[tokio::test]
async fn a_restore_brings_back_nothing_that_was_taken_away_or_says_that_it_cannot_know() {
    let mut serve = Serve::start(&["--pooled"]).await;
    let (kept, gone) = (serve.tenant("kept").await, serve.tenant("gone").await);
    assert_eq!(serve.command(&["retention", "backups", "--none"]).status, 0);
    let graph = format!("/v1/task-graphs/{}", submit(&kept.admin, one_task()).await);
    kept.admin
        .put("/v1/triggers/t", json!({"event": "e", "graph": {"name": "n", "tasks": one_task()}}))
        .await
        .expect(200);
    let backup = back_up(&serve);
    kept.admin.post(&format!("{graph}/cancel"), json!({})).await.expect(200);
    kept.admin.delete("/v1/triggers/t").await.expect(204);
    assert_eq!(serve.operator.get("/v1/retention").await.expect(200)["erasure_horizon_days"], 30);
    let credentials = kept.admin.items("/v1/credentials").await;
    let member = credentials.iter().find(|it| it["subject"] == "member").unwrap();
    kept.admin.delete(&format!("/v1/credentials/{}", text(&member["id"]))).await.expect(204);
    let offboarded = offboard(&serve, "gone", &gone.id);
    assert!(offboarded.stdout.contains(&format!("remove {backup}")), "{offboarded:?}");
    let late = serve.tenant("late").await;
    assert!(serve.command(&["restore", &backup]).stderr.contains("in use"));

    let dump = format!("{backup}/database.dump");
    let whole = std::fs::read(&dump).unwrap();
    std::fs::write(&dump, &whole[..whole.len() - 1]).unwrap();
    assert!(text(&restore(&mut serve, &backup, 2).await).contains("damaged"));
    late.admin.get("/v1/identity").await.expect(200);
    std::fs::write(&dump, whole).unwrap();

    let restored = restore(&mut serve, &backup, 0).await;
    assert_eq!(
        [&restored["removed_again"], &restored["lost"]],
        [&json!([gone.id]), &json!([late.id])]
    );
    kept.member.get("/v1/identity").await.problem(401);
    assert_eq!(kept.admin.get(&graph).await.expect(200)["state"], "cancelled");
    assert_eq!(each(&kept.admin.items("/v1/triggers").await, "/enabled"), [false]);
    gone.admin.get("/v1/identity").await.problem(410);
    assert_eq!(verify(&export(&kept.admin).await, &[], 0)["restores"].as_array().unwrap().len(), 1);
    let erasure = serve.command(&["erasure", "verify", &gone.id]);
    assert!(
        erasure.status == 1 && erasure.stdout.contains(&text(&restored["replaced"])),
        "{erasure:?}"
    );

    serve.stop(Signal::SIGTERM).await;
    std::fs::remove_dir_all(serve.data_dir()).unwrap();
    assert_eq!(restore(&mut serve, &backup, 3).await["unchecked"]["credentials"], 8);
    kept.admin.get("/v1/identity").await.expect(200);

    let mut stranger = Serve::start(&["--pooled"]).await;
    assert!(text(&restore(&mut stranger, &backup, 2).await).contains("another control plane's"));
}

#[tokio::test]
async fn a_restore_by_other_tools_takes_away_again_what_the_replaced_database_lacks() {
    let mut serve = Serve::pooled().await;
    let (kept, gone) = (serve.tenant("kept").await, serve.tenant("gone").await);
    serve.stop(Signal::SIGTERM).await;
    let [old, copy, other] = ["postgres", "copy", "template1"]
        .map(|name| format!("{}/{name}", serve.database_url.rsplit_once('/').unwrap().0));
    let sql = partywall_store::connect(&other).await.unwrap();
    sql.batch_execute("CREATE DATABASE copy TEMPLATE postgres").await.unwrap();
    serve.restart().await;
    let credential = text(&kept.admin.items("/v1/credentials").await[0]["id"]);
    assert_eq!(serve.command(&["token", "revoke", &credential, "--tenant", "kept"]).status, 0);
    assert_eq!(offboard(&serve, "gone", &gone.id).status, 0);

    let recorded = run(&["restore", "--record", &copy, "--replaces", &old]);
    assert!(recorded.status == 0 && recorded.stdout.contains(&gone.id), "{recorded:?}");
    let sql = partywall_store::connect(&copy).await.unwrap();
    let revoked = "SELECT id::text FROM identity.credentials WHERE revoked_at IS NOT NULL";
    assert_eq!(sql.query_scalar::<String, _>(revoked, &[]).await.unwrap(), [credential]);
    assert_eq!(
        sql.query_scalar::<String, _>("SELECT name FROM tenancy.tenants", &[]).await.unwrap(),
        ["kept"]
    );
}

async fn claim(agent: &Agent, action: &str) -> Attempt {
    Attempt::matching(agent, json!({"lease_seconds": 600, "actions": [action]})).await
}

#[tokio::test]
async fn no_agent_is_allowed_a_step_again_that_one_of_them_saw_run_or_denied() {
    let mut planes = Planes::on(Serve::start(&["--pooled"]).await, &[], |_, _| {}).await;
    let second = Agent::start(&planes.tenant.data_plane, &[]).await;
    planes.forbid(REFUNDS_NEED_APPROVAL).await;
    let graph = |action| json!({"name": action, "tasks": [{"key": "k", "action": action}]});
    for action in ["pay", "ask", "cut-off", "large"] {
        planes.tenant.member.post("/v1/task-graphs", graph(action)).await.expect(201);
    }
    planes
        .tenant
        .admin
        .put("/v1/triggers/t", json!({"event": "thing.happened", "graph": graph("fired")}))
        .await
        .expect(200);
    let backup = back_up(&planes.serve);

    let event = planes.agent.emit("flow", json!(1)).await;
    let (pay, key) = (json!({"action": "pay"}), |attempt: &Attempt| {
        format!("{}/pay", text(&attempt.task["task_id"]))
    });
    for action in ["pay", "fired"] {
        let attempt = claim(&planes.agent, action).await;
        let allowed = attempt.ask(Some(&key(&attempt)), pay.clone()).await.expect(201);
        attempt.report(&allowed, json!({"outcome": "succeeded", "result": action})).await;
        attempt.end("succeeded").await;
    }
    claim(&planes.agent, "cut-off").await.ask(None, pay.clone()).await.expect(201);
    let large = claim(&planes.agent, "large").await;
    planes
        .decide(&large.ask(None, refund(900_000)).await.expect(202)["approval_id"], "deny")
        .await
        .expect(200);
    large.ask(None, refund(900_000)).await.problem(403);
    let asking = claim(&planes.agent, "ask").await;
    planes.forbid(r#"context.action == "refund""#).await;
    asking.ask(None, refund(5)).await.problem(403);
    planes.agent.drained().await;
    let before = export(&planes.tenant.admin).await;
    let size = verify(&before, &[], 0)["size"].as_u64();
    audit(&planes.agent, |it| it["witnessed"].as_u64() >= size).await;
    let cursor = planes.tenant.admin.items("/v1/events").await.pop().unwrap()["sequence"].take();

    planes.outage().await;
    restore(&mut planes.serve, &backup, 0).await;
    let paying = claim(&second, "pay").await;
    let held = paying.ask(Some(&key(&paying)), pay.clone()).await.problem(503);
    assert!(held.contains("after a restore"), "{held}");
    planes.reconnect().await;

    let answer = async |attempt: &Attempt, key: Option<&str>, step: &Value| {
        eventually("the step is decided", async || {
            Some(attempt.ask(key, step.clone()).await).filter(|it| it.status != 503)
        })
        .await
    };
    for (attempt, result) in [(paying, "pay"), (claim(&second, "fired").await, "fired")] {
        assert_eq!(
            answer(&attempt, Some(&key(&attempt)), &pay).await.expect(409)["result"],
            result
        );
        assert_eq!(attempt.end("succeeded").await, "accepted");
    }
    assert!(
        answer(&claim(&second, "cut-off").await, None, &pay)
            .await
            .problem(409)
            .contains("nobody knows")
    );
    assert!(
        answer(&claim(&second, "large").await, None, &refund(900_000))
            .await
            .problem(403)
            .contains("denied before")
    );
    let asking = claim(&second, "ask").await;
    assert!(answer(&asking, None, &refund(5)).await.problem(403).contains("denied before"));
    planes.retry(&asking, json!({})).await.expect(200);
    claim(&second, "ask").await.run(None, refund(5), "succeeded").await;

    planes.agent.drained().await;
    let later = planes
        .tenant
        .admin
        .get(&format!("/v1/events?after={cursor}&correlation_id=flow"))
        .await
        .expect(200);
    assert_eq!(each(later["items"].as_array().unwrap(), "/event_id"), [event]);
    assert_eq!(audit(&planes.agent, |it| it["conflicts"] == 1).await["problem"], Value::Null);
    assert_eq!(planes.serve.command(&["sweep", "audit", "--policy", "p"]).status, 0);
    let folder = planes.agent.home.data_dir();
    verify(&before, &["--agent-data-dir", folder.to_str().unwrap()], 0);
    let found = verify(
        &export(&planes.tenant.admin).await,
        &["--agent-data-dir", folder.to_str().unwrap()],
        3,
    );
    assert_eq!(
        (&found["verdict"], &planes.agent.status().await["rewinds"]),
        (&json!("restored"), &json!(1))
    );
}

#[tokio::test]
async fn delivered_events_give_their_room_to_held_ones_and_go_when_their_window_ends() {
    let mut planes = Planes::start(&["--buffer-bytes", "100000"]).await;
    let emit = async |planes: &Planes, count| {
        for _ in 0..count {
            planes.agent.emit("flow", json!("x".repeat(9000))).await;
        }
    };
    emit(&planes, 6).await;
    planes.agent.drained().await;
    planes.agent.restart().await;
    assert_eq!(planes.agent.status().await["kept"], 6);
    planes.outage().await;
    emit(&planes, 8).await;
    let status = planes.agent.status().await;
    assert_eq!([&status["held"], &status["kept"]], [8, 2]);
    planes.reconnect().await;
    assert_eq!(planes.flow("flow").await.len(), 14);

    planes.agent.stop(Signal::SIGTERM).await;
    let journal =
        rusqlite::Connection::open(planes.agent.home.data_dir().join("journal.db")).unwrap();
    journal.execute("UPDATE deliveries SET delivered_at = delivered_at - 8 * 86400", []).unwrap();
    planes.agent.restart().await;
    assert_eq!(planes.agent.until("kept", 0).await["kept_bytes"], 0);
}
