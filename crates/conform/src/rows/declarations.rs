//! Configuration validation, by `deployment check` and wherever else the same rule is enforced.

use anyhow::Result;
use serde_json::{Value, json};
use tokio_postgres::error::SqlState;

use crate::bench::{Bench, Pooled};
use crate::planes::{Agent, Host, literal, text};
use crate::report::Notes;

/// A valid declaration of two managed tenants, and a Hookdeck export to match.
#[derive(Clone)]
struct Files {
    declaration: Value,
    export: Value,
}

impl Files {
    /// Also notes that they are valid, without which a refusal would show nothing.
    async fn valid(bench: &Bench, notes: &mut Notes) -> Result<Self> {
        let receiver = |name: &str| format!("https://events.{name}.internal");
        let tenant = |name: &str| {
            let endpoints = json!({"redis": format!("redis://redis.{name}.internal"), "receiver": receiver(name)});
            let instance = json!({"business_instance_id": "main", "data_plane": name, "endpoints": endpoints,
                                  "deployment_mode": "cloud", "data_plane_operator": "synedrix"});
            json!({"tenant_id": name, "instances": [instance], "hookdeck": {"sources": [format!("src_{name}")]}})
        };
        let connection = |name: &str| {
            let config = json!({"url": receiver(name), "auth_type": "BEARER_TOKEN", "auth": {"token": name}});
            json!({"id": format!("web_{name}"), "source": {"id": format!("src_{name}")},
                   "destination": {"id": format!("des_{name}"), "type": "HTTP", "config": config}})
        };
        let files = Self {
            declaration: json!({"allow_from": [], "control_plane": {"variant": "pooled"}, "tenants": [tenant("a"), tenant("b")]}),
            export: json!({"models": [connection("a"), connection("b")]}),
        };
        let (status, _) = files.check(bench).await?;
        notes.require(
            status == 0,
            format!("for two separate tenants, `deployment check` exited {status}"),
        );
        Ok(files)
    }

    async fn check(&self, bench: &Bench) -> Result<(i32, Vec<String>)> {
        let lab = &bench.lab;
        let (file, export) = (
            lab.write("deployment.json", &self.declaration)?,
            lab.write("hookdeck.json", &self.export)?,
        );
        let finished = lab
            .run(&["deployment", "check", &file, "--hookdeck", &export, "--format=json"])
            .await?;
        let report: Value = serde_json::from_str(&finished.stdout).unwrap_or_default();
        let findings = report["findings"].as_array().into_iter().flatten();
        Ok((finished.status, findings.map(|finding| text(&finding["rule"])).collect()))
    }

    /// With the `fault` that `change` makes, the check must fail under `rule`.
    async fn require_refusal(
        &self,
        bench: &Bench,
        notes: &mut Notes,
        (fault, rule): (&str, &str),
        change: impl FnOnce(&mut Self),
    ) -> Result<()> {
        let mut changed = self.clone();
        change(&mut changed);
        let (status, rules) = changed.check(bench).await?;
        let found = rules.iter().any(|it| it == rule);
        let verb = if found { "reported" } else { "did not report" };
        notes.require(
            status == 1 && found,
            format!("with {fault}, it exited {status} and {verb} {rule}"),
        );
        Ok(())
    }

    fn tenant_b(&mut self) -> &mut Value {
        &mut self.declaration["tenants"][1]
    }

    fn instance_b(&mut self) -> &mut Value {
        &mut self.tenant_b()["instances"][0]
    }
}

pub(super) async fn air_gapped_managed(bench: &Bench, notes: &mut Notes) -> Result<()> {
    let fault = ("an air-gapped instance that synedrix operates", "air-gapped-managed");
    let change = |files: &mut Files| files.instance_b()["deployment_mode"] = json!("air-gapped");
    Files::valid(bench, notes).await?.require_refusal(bench, notes, fault, change).await?;

    let Pooled { a, database, .. } = bench.pooled().await?;
    let path = format!("/v1/instances/{}", a.instance);
    for (mode, expected) in [("air-gapped", 422), ("hybrid", 200)] {
        let settings =
            json!({"name": "main", "deployment_mode": mode, "data_plane_operator": "synedrix"});
        let reply = a.admin.try_put(&path, settings).await?;
        notes.require(
            reply.status == expected,
            format!("the API, for a managed {mode} instance: {reply}"),
        );
    }
    let sql = format!(
        "UPDATE tenancy.instances SET deployment_mode = 'air-gapped' WHERE tenant_id = {}",
        literal(&a.id)
    );
    let outcome = database.app().await?.attempt_for(&a.id, &sql).await?;
    notes.require(
        outcome.is(&SqlState::CHECK_VIOLATION),
        format!("the same change in SQL: {outcome}"),
    );
    Ok(())
}

pub(super) async fn shared_hookdeck(bench: &Bench, notes: &mut Notes) -> Result<()> {
    let files = Files::valid(bench, notes).await?;
    for (list, id, fault) in [
        ("sources", "src_a", ("A's source declared for B too", "shared-source")),
        ("connections", "web_a", ("A's connection declared for B", "shared-connection")),
        ("destinations", "des_a", ("A's destination declared for B", "shared-destination")),
    ] {
        let change = |files: &mut Files| files.tenant_b()["hookdeck"][list] = json!([id]);
        files.require_refusal(bench, notes, fault, change).await?;
    }
    let fault = ("a second connection from A's source to B's receiver", "shared-source");
    let change = |files: &mut Files| {
        let [a, b] = [0, 1].map(|index| files.export["models"][index].clone());
        let across =
            json!({"id": "web_across", "source": a["source"], "destination": b["destination"]});
        files.export["models"] = json!([a, b, across]);
    };
    files.require_refusal(bench, notes, fault, change).await
}

pub(super) async fn shared_data_plane(bench: &Bench, notes: &mut Notes) -> Result<()> {
    let files = Files::valid(bench, notes).await?;
    let fault = ("B's instance on A's data plane", "shared-data-plane");
    let change = |files: &mut Files| files.instance_b()["data_plane"] = json!("a");
    files.require_refusal(bench, notes, fault, change).await?;
    let fault = ("B using another database of A's Redis", "shared-endpoint");
    let change = |files: &mut Files| {
        files.instance_b()["endpoints"]["redis"] = json!("redis://redis.a.internal/2")
    };
    files.require_refusal(bench, notes, fault, change).await?;

    let (Pooled { a, b, control, .. }, lab) = (bench.pooled().await?, &bench.lab);
    let journal = Agent::start(lab, &Host::Here, &control.url, &a.data_plane, &[]).await?.kill();
    let subject = "an agent with B's token on A's journal";
    match journal.start(lab, &b.data_plane).await? {
        Ok(_) => notes.require(false, format!("{subject} started")),
        Err(finished) => {
            let complaint = finished.complaint();
            let reason = complaint.rsplit(": ").next().unwrap_or_default();
            notes.require(
                complaint.contains(&a.id),
                format!("{subject} exited {}: {reason}", finished.status),
            );
        }
    }
    Ok(())
}
