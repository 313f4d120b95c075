//! Both planes in network namespaces of their own, joined by one cable, under the rendered rules.

use anyhow::Result;
use serde_json::json;

use crate::bench::Bench;
use crate::planes::{Agent, ControlPlane, Database, Host, Lab};
use crate::report::{NotRun, Notes};

const CONTROL: &str = "10.0.0.1";
const TENANT: &str = "10.1.0.1";

/// Uses each feature of the kernel that the rendered rules need.
const TRIAL: &str = "add table inet trial; add chain inet trial trial; \
                     add rule inet trial trial ct direction reply counter reject with icmpx admin-prohibited; \
                     delete table inet trial";

async fn network() -> Result<[Host; 2]> {
    let control = Host::Here.new_namespace().await?;
    let tenant = control.new_namespace().await?;
    control.join(CONTROL, &tenant, TENANT).await?;
    control.administer(&["nft", TRIAL]).await?;
    Ok([control, tenant])
}

/// The control plane's file and the data plane's.
async fn render(lab: &Lab) -> Result<[String; 2]> {
    let instance = json!({"business_instance_id": "main", "deployment_mode": "cloud",
                          "data_plane_operator": "synedrix", "data_plane": "a", "networks": [TENANT]});
    let declaration = json!({"allow_from": [], "control_plane": {"variant": "pooled", "networks": [CONTROL]},
                             "tenants": [{"tenant_id": "tenant-a", "instances": [instance]}]});
    let (file, out) = (lab.write("deployment.json", declaration)?, lab.path("rendered"));
    lab.run(&["deployment", "render", &file, "--out", &out]).await?.success()?;
    Ok(["control-plane", "data-planes/a"].map(|name| format!("{out}/nftables/{name}.nft")))
}

pub(super) async fn no_inbound_connection(bench: &Bench, notes: &mut Notes) -> Result<()> {
    let lab = &bench.lab;
    let hosts @ [control_host, tenant_host] = &network().await.map_err(|error| {
        NotRun(format!(
            "it needs Linux, the right to make network namespaces, `ip` and `nft`: {error:#}"
        ))
    })?;
    let rules = render(lab).await?;
    for (host, file) in hosts.iter().zip(&rules) {
        host.administer(&["nft", "-f", file]).await?;
    }

    let tls = rcgen::generate_simple_self_signed([CONTROL.to_owned()])?;
    let certificate = lab.write("certificate.pem", tls.cert.pem())?;
    let key = lab.write("key.pem", tls.signing_key.serialize_pem())?;
    let database = Database::migrated(lab, true).await?;
    let mut args = database.flags();
    args.extend([
        "--listen".to_owned(),
        format!("{CONTROL}:0"),
        format!("--tls-cert={certificate}"),
        format!("--tls-key={key}"),
    ]);
    let control = ControlPlane::start(lab, control_host, &args).await??;
    let tenant = control.add_tenant("tenant-a").await?;
    let args = ["--listen", &format!("{TENANT}:0"), "--ca-file", &certificate];
    let agent = Agent::start(lab, tenant_host, &control.url, &tenant.data_plane, &args).await?;

    agent.succeed(&agent.ask("outbound", "mail.send").await?).await?;
    agent.wait_for_delivery().await?;
    let stored = database.admin.column("SELECT type FROM runtime.events").await?;
    let text = format!(
        "under both sides' rules the agent dialled out over TLS, and delivered [{}]",
        stored.join(", ")
    );
    notes.require(stored == ["step.succeeded"], text);

    for (under, loaded) in [
        ("both sides' rules", [true, true]),
        ("the control plane's rules alone", [true, false]),
        ("the data plane's rules alone", [false, true]),
        ("no rules", [false, false]),
    ] {
        for ((host, file), is_loaded) in hosts.iter().zip(&rules).zip(loaded) {
            let words: &[&str] =
                if is_loaded { &["nft", "-f", file] } else { &["nft", "flush ruleset"] };
            host.administer(words).await?;
        }
        let attempt = control_host.try_to_connect(lab, &agent.address).await?;
        let is_connected = attempt.status == 0;
        let outcome = if is_connected { "connected".to_owned() } else { attempt.complaint() };
        let text =
            format!("from the control plane's network to the agent, under {under}: {outcome}");
        notes.require(is_connected == (loaded == [false, false]), text);
    }
    Ok(())
}
