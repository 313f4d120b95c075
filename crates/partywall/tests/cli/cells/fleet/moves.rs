//! A tenant moves while it works.

use std::time::{Duration, Instant};

use partywall_tenancy::{Problem, Whereabouts};
use serde_json::json;

use super::{Fleet, takes_writes};
use crate::cells::load::{Load, assert_in_order};
use crate::cells::{count, furnish, holding, offboard, printed, refused, rows_of};
use crate::control::{REQUIRE_APPROVAL, claim, complete, one_task};
use crate::support::{Agent, AgentHome, Serve, Tenant, eventually, free_port};

/// Events as the receiver would have stored them, with about 200 bytes of data each.
async fn seed(cell: &Serve, tenant: &Tenant, events: i64) {
    const SQL: &str = "
        WITH counter AS (INSERT INTO tenancy.counters VALUES ($1, 'events', $3))
        INSERT INTO runtime.events (tenant_id, event_id, sequence, business_instance_id, correlation_id, type, source, time, data, data_bytes)
        SELECT $1, (lpad(to_hex(n), 12, '0') || left(md5(n::text), 20))::uuid, n, $2, 'seed-' || n / 10, 'thing.happened', 'test', now(),
               json_build_object('n', n, 'text', repeat(md5(n::text), 6)), 200
        FROM generate_series(1, $3::bigint) n";
    let sql = cell.sql().await;
    sql.execute(SQL, &[&tenant.id, &tenant.instance, &events]).await.unwrap();
    sql.batch_execute("VACUUM ANALYZE").await.unwrap();
}

/// `PARTYWALL_MOVE_EVENTS=1000000 scripts/test moves_under_load -- --nocapture` runs it at full size, and prints the pause.
#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_tenant_moves_under_load_with_nothing_lost_or_reordered() {
    let seeded = std::env::var("PARTYWALL_MOVE_EVENTS").map_or(5000, |it| it.parse().unwrap());
    let fleet = Fleet::<2>::embedded().await;
    let [a, b] = &fleet.cells;
    let (tenant, neighbour) = (a.tenant("acme").await, a.tenant("stays").await);
    seed(a, &tenant, seeded).await;
    let digest = async |cell: &Serve| {
        let sql = "SELECT format('%s %s', count(*), sum(hashtext(e::text))) FROM runtime.events e WHERE correlation_id LIKE 'seed-%'";
        cell.sql().await.query_one_scalar::<String, _>(sql, &[]).await.unwrap()
    };
    let before = digest(a).await;
    let agent = Agent::start(&tenant.data_plane, &[]).await;
    let loads = [Load::start(&tenant, "one").await, Load::start(&tenant, "two").await];
    let neighbours_load = Load::start(&neighbour, "theirs").await;

    let (started, mut emitted, mut at) = (Instant::now(), 0, tenant.clone());
    let busy = async {
        loop {
            // Tasks are updated in place, which events never are.
            let graph = json!({"name": "n", "tasks": one_task()});
            if at.member.post("/v1/task-graphs", graph).await.status == 421 {
                (at.member, at.data_plane) = (at.member.at(b.url()), at.data_plane.at(b.url()));
            }
            at.data_plane.post("/v1/tasks/claim", json!({})).await;
            let event =
                json!({"type": "thing.happened", "correlation_id": "agent", "data": emitted});
            let key = ("Idempotency-Key", format!("event-{emitted}"));
            let request = agent
                .api
                .request(reqwest::Method::POST, "/v1/events")
                .header(key.0, key.1)
                .json(&event);
            crate::support::Reply::to(request).await.expect(202);
            emitted += 1;
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    };
    let moved = tokio::select! { moved = fleet.move_to(&tenant.id, "b") => moved, () = busy => unreachable!() };
    let took = started.elapsed();
    // The last one may have been cut off, so it is sent once more under its key.
    let event = json!({"type": "thing.happened", "correlation_id": "agent", "data": emitted});
    let request = agent
        .api
        .request(reqwest::Method::POST, "/v1/events")
        .header("Idempotency-Key", format!("event-{emitted}"));
    crate::support::Reply::to(request.json(&event)).await.expect(202);

    let (mut written, mut longest) = (0, Duration::ZERO);
    for load in loads {
        let load = load.finish().await;
        (written, longest) = (written + load.events, longest.max(load.longest_wait));
    }
    let neighbours = neighbours_load.finish().await;
    assert_eq!(neighbours.failures, [""; 0]);
    agent.drained().await;
    assert_in_order(&tenant.admin.at(b.url()), "agent", emitted + 1).await;
    assert_eq!(digest(b).await, before);
    assert_eq!(rows_of(&a.sql().await, &tenant.id).await, [].into());
    assert_eq!(
        (takes_writes(a, &tenant.id).await, takes_writes(b, &tenant.id).await),
        (false, true)
    );
    fleet.assert_nothing_is_left_of_replication().await;
    assert_eq!(b.operator.items("/v1/moves").await, std::slice::from_ref(&moved));

    let size = "SELECT pg_total_relation_size('runtime.events') / count(*) FROM runtime.events";
    let size: i64 = b.sql().await.query_one_scalar(size, &[]).await.unwrap();
    println!(
        "moved {} rows in {took:.1?}, while {written} more events were written; the fence held for {} ms; \
         the slowest write took {longest:.0?}, and the neighbour's {:.0?}; an event takes {size} bytes",
        moved["rows"], moved["pause_ms"], neighbours.longest_wait
    );
}

#[tokio::test]
async fn every_row_arrives_and_the_old_key_is_trusted_for_this_tenant_alone() {
    let fleet = Fleet::<2>::start().await;
    let [a, b] = &fleet.cells;
    let (tenant, neighbour) = (a.tenant("acme").await, a.tenant("stays").await);
    furnish(a, &tenant, "mark").await;
    furnish(a, &neighbour, "theirs").await;
    printed(a.command(&["plan", "set", "gold"]), 0);
    printed(a.command(&["tenant", "set-plan", &tenant.id, "gold"]), 0);
    a.operator
        .post("/v1/definitions", json!({"definitions": {"billing": {"name": "B", "spec": 1}}}))
        .await
        .expect(200);
    tenant
        .admin
        .put("/v1/definitions/billing/settings", json!({"enabled": true}))
        .await
        .expect(200);
    let leased = claim(&tenant.data_plane, json!({"lease_seconds": 3600})).await.remove(0);
    let mut before = rows_of(&a.sql().await, &tenant.id).await;

    let moving = ["tenant", "move", &tenant.id, "--to", "b"];
    printed(b.command(&["plan", "set", "gold", "--instances", "7"]), 0);
    printed(b.command(&["retention", "set", "audit", "2"]), 0);
    printed(b.command(&["retention", "set", "events", "2"]), 0);
    printed(b.command(&["retention", "backups", "--days", "90"]), 0);
    a.operator.put("/v1/policies/rule", json!({"cedar": REQUIRE_APPROVAL})).await.expect(200);
    let stopped = fleet.run(&moving).await;
    assert!(!stopped.stderr.contains("`events`"), "the tenant sets those days itself");
    for difference in [
        "`instances` of the plan `gold` is no limit in `a` and 7 in `b`",
        "the retention of `audit` is 400 days in `a` and 2 days in `b`",
        "the erasure horizon is not declared in `a` and 90 days in `b`",
        "the platform's policy `rule` is the text",
    ] {
        assert!(stopped.status == 2 && stopped.stderr.contains(difference), "{stopped:#?}");
    }
    let theirs = rows_of(&a.sql().await, &neighbour.id).await;
    printed(fleet.run(&[&moving[..], &["--accept-terms"]].concat()).await, 0);
    for cell in [a, b] {
        assert_eq!(cell.operator.get("/v1/cell").await.expect(200)["others"][0]["tenants"], 1);
    }
    let mut after = rows_of(&b.sql().await, &tenant.id).await;
    after.get_mut("tenancy.counters").unwrap().retain(|row| !row.contains(",move,"));
    assert!(before.remove("tenancy.tenants").and(after.remove("tenancy.tenants")).is_some());
    assert_eq!(after, before);
    assert_eq!(rows_of(&a.sql().await, &neighbour.id).await, theirs);
    assert_eq!(rows_of(&b.sql().await, &neighbour.id).await, [].into());
    assert_eq!(complete(&tenant.data_plane.at(b.url()), &leased, "succeeded").await, "accepted");
    tenant.admin.at(b.url()).get("/v1/definitions/billing").await.expect(200);
    assert_eq!(fleet.move_to(&tenant.id, "b").await["phase"], "done");

    let problem: Problem =
        serde_json::from_value(tenant.admin.get("/v1/events").await.expect(421)).unwrap();
    let keys = async |cell: &Serve| cell.api.get("/.well-known/jwks.json").await.expect(200);
    let verify = |keys, tenant: &Tenant, moves| {
        Whereabouts::verify(&problem.signatures, keys, &tenant.id.parse().unwrap(), moves)
    };
    let (old, new) = (keys(a).await, keys(b).await);
    assert_eq!(
        verify(&old, &tenant, 0).map(|it| (it.url, it.keys)),
        Ok((Some(b.url().into()), new.clone()))
    );
    assert!(
        verify(&new, &tenant, 0).is_err()
            && verify(&old, &neighbour, 0).is_err()
            && verify(&old, &tenant, 1).is_err()
    );
    a.api.with_token(&problem.signatures[0]).get("/v1/events").await.problem(401);

    // The same id and credential in both cells, so that only the key can be why it is refused.
    b.operator
        .post("/v1/tenants", json!({"name": "twin", "tenant_id": neighbour.id}))
        .await
        .expect(201);
    assert!(
        neighbour
            .admin
            .at(b.url())
            .get("/v1/events")
            .await
            .problem(401)
            .contains("not signed by a trusted key")
    );
    printed(b.command(&["tenant", "drop-old-keys", &tenant.id]), 0);
    tenant.admin.at(b.url()).get("/v1/events").await.problem(401);
}

#[tokio::test]
async fn an_agent_that_was_away_follows_two_moves_and_erasure_looks_in_every_cell() {
    let mut fleet = Fleet::<3>::start().await;
    let [a, b, c] = &fleet.cells;
    let tenant = a.tenant("acme").await;
    let mut agent = AgentHome::new(&tenant.data_plane, &[]).start().await;
    agent.emit("flow", json!(0)).await;
    agent.drained().await;
    agent.stop(crate::support::Signal::SIGKILL).await;
    for cell in ["b", "a", "b", "c"] {
        fleet.move_to(&tenant.id, cell).await;
    }
    agent.restart().await;
    agent.emit("flow", json!(1)).await;
    agent.drained().await;
    assert_in_order(&tenant.admin.at(c.url()), "flow", 2).await;
    let sql = c.sql().await;
    let renewed = async || {
        (count(&sql, "audit.records WHERE action = 'credential.renew'").await > 0).then_some(())
    };
    eventually("the agent has a token of its new cell", renewed).await;
    fleet.assert_nothing_is_left_of_replication().await;

    for (cell, backups) in [(a, "--none"), (b, "--days=3"), (c, "--none")] {
        printed(cell.command(&["retention", "backups", backups]), 0);
    }
    assert_eq!(
        holding(&offboard(c, &tenant.id)).iter().filter(|it| it.contains("not examined")).count(),
        2,
        "without the fleet, a and b are not examined"
    );
    let verify = ["erasure", "verify", &tenant.id, "--scrub"];
    let deleted = printed(fleet.run(&verify).await, 1);
    assert!(
        matches!(&holding(&deleted)[..], [only] if only.starts_with("backups of the cell b")),
        "{deleted}"
    );
    printed(b.command(&["retention", "backups", "--none", "--earlier-gone"]), 0);
    assert_eq!(printed(fleet.run(&verify).await, 0)["verdict"], "erased");
    refused(
        fleet.run(&["tenant", "create", "again", "--id", &tenant.id]).await,
        "never used twice",
    );
    fleet.cells[0].stop(crate::support::Signal::SIGKILL).await;
    assert!(
        holding(&printed(fleet.run(&verify).await, 1))[0]
            .starts_with("tables of the cell a: not examined")
    );
}

#[tokio::test]
async fn cells_that_share_a_key_are_told_apart_and_a_wrong_redirect_is_corrected() {
    let folder = tempfile::tempdir().unwrap();
    let key = folder.path().join("shared.key");
    let fleet = Fleet::<2>::serving(&["--signing-key", key.to_str().unwrap()]).await;
    let [a, b] = &fleet.cells;
    let tenant = a.tenant("acme").await;
    let right = std::fs::read_to_string(&fleet.file).unwrap();
    let dead = format!("http://127.0.0.1:{}", free_port());
    for (url, why) in [(a.url(), "is that of the cell `a`"), (&dead, "cannot reach `b`")] {
        std::fs::write(
            &fleet.file,
            right.replace(a.url(), "OTHER").replace(b.url(), url).replace("OTHER", b.url()),
        )
        .unwrap();
        refused(fleet.run(&["tenant", "move", &tenant.id, "--to", "b"]).await, why);
        assert!(
            printed(fleet.run(&["fleet", "status"]).await, 1)["problems"].to_string().contains(why)
        );
    }
    std::fs::write(&fleet.file, right).unwrap();

    let mut agent = AgentHome::new(&tenant.data_plane, &[]).start().await;
    agent.emit("flow", json!(0)).await;
    agent.drained().await;
    agent.stop(crate::support::Signal::SIGKILL).await;
    fleet.move_to(&tenant.id, "b").await;
    a.sql().await.execute("UPDATE tenancy.absences SET url = $1", &[&a.url()]).await.unwrap();
    agent.restart().await;
    agent.emit("flow", json!(1)).await;
    let stranded =
        async || agent.status().await.to_string().contains("already followed").then_some(());
    eventually("the agent is stranded", stranded).await;
    printed(fleet.run(&["fleet", "apply"]).await, 0);
    agent.drained().await;
    assert_in_order(&tenant.admin.at(b.url()), "flow", 2).await;
}

#[tokio::test]
async fn a_pinned_key_still_speaks_during_a_rotation_and_a_suspension_moves_along() {
    let fleet = Fleet::<2>::start().await;
    let [a, b] = &fleet.cells;
    let tenant = a.tenant("acme").await;
    let pinned = a.api.get("/.well-known/jwks.json").await.expect(200);
    let both =
        a.operator.post("/v1/keys/rotate", json!({"overlap_seconds": 3600})).await.expect(200);
    let follow = |answer: serde_json::Value, pinned| {
        let signatures: Vec<String> = serde_json::from_value(answer["signatures"].clone()).unwrap();
        Whereabouts::verify(&signatures, &pinned, &tenant.id.parse().unwrap(), 0).unwrap()
    };
    let said = follow(tenant.data_plane.get("/v1/whereabouts").await.expect(200), pinned.clone());
    assert_eq!((said.url, said.keys), (None, both));

    printed(a.command(&["tenant", "suspend", &tenant.id]), 0);
    printed(a.command(&["plan", "set", "gold", "--instances", "7"]), 0);
    printed(a.command(&["tenant", "set-plan", &tenant.id, "gold"]), 0);
    fleet.move_to(&tenant.id, "b").await;
    assert_eq!(b.operator.items("/v1/plans").await[0]["limits"]["instances"], 7);
    let said = follow(tenant.data_plane.get("/v1/whereabouts").await.expect(421), pinned);
    assert_eq!(said.url.as_deref(), Some(b.url()));
    assert!(tenant.admin.at(b.url()).get("/v1/events").await.problem(403).contains("suspended"));
}
