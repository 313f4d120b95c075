//! `partywall deployment`. The rules themselves are tested in their own crate.

use std::path::Path;
use std::process::Command;

use partywall_conform::planes::Host;
use serde_json::{Value, json};

use super::{example, lab};
use crate::support::{Finished, Process, Serve, eventually, finish, partywall, run, text};

fn render(file: &str, out: &Path) -> Finished {
    finish(partywall().args(["deployment", "render", file, "--out"]).arg(out))
}

fn pooled_with(from: &str, to: &str) -> String {
    let text = std::fs::read_to_string(example("pooled.yaml")).unwrap();
    assert!(text.contains(from));
    text.replace(from, to)
}

#[test]
fn check_ends_with_the_status_of_its_worst_finding() {
    let (lab, export) = (lab(), example("hookdeck.json"));
    let check = |file: &str| run(&["deployment", "check", file, "--hookdeck", &export]);
    assert_eq!(check(&example("pooled.yaml")).status, 0);
    assert_eq!(run(&["deployment", "check", &example("pooled.yaml")]).status, 3);

    let shared =
        lab.write("shared.yaml", pooled_with("data_plane: globex", "data_plane: acme")).unwrap();
    let finished = check(&shared);
    assert_eq!(finished.status, 1);
    assert!(finished.stdout.starts_with(&format!("{shared}:47:21: error[shared-data-plane]")));

    let mistyped = lab.write("mistyped.yaml", pooled_with("mode: cloud", "mode: clod")).unwrap();
    let finished = check(&mistyped);
    assert_eq!((finished.status, &*finished.stdout), (2, ""));
    assert!(finished.stderr.starts_with(&format!("error: {mistyped}:23:26: ")), "{finished:#?}");
}

#[tokio::test]
async fn the_api_refuses_an_instance_in_the_same_words_as_check() {
    let (lab, serve) = (lab(), Serve::on_scratch(&[]).await);
    let admin = serve.only_tenant().await.admin;
    for (operator, endpoint) in [
        ("synedrix", "redis://redis"),
        ("customer", "rediss://eu1.cloud.example.com"),
        ("customer", "redis://:hunter2@redis"),
        ("customer", "redis"),
    ] {
        let instance = json!({"business_instance_id": "plant", "name": "Plant", "deployment_mode": 3,
                              "data_plane_operator": operator, "endpoints": {"redis": endpoint}});
        let file = json!({"allow_from": [], "control_plane": {"variant": "self-operated"},
                          "tenants": [{"tenant_id": "a", "instances": [instance]}]});
        let finished =
            run(&["deployment", "check", &lab.write("a.json", file).unwrap(), "--format=json"]);
        let report: Value = serde_json::from_str(&finished.stdout).unwrap();
        let refusal = admin.post("/v1/instances", instance).await.problem(422);
        assert!(refusal.contains(&text(&report["findings"][0]["message"])), "{refusal} {report}");
    }
}

#[tokio::test]
async fn the_rendered_files_pass_their_own_tools() {
    let host = Host::Here.new_namespace().await.unwrap();
    // YAML 1.1, which Kubernetes reads, takes the last three for a boolean and numbers.
    let awkward = pooled_with("data_plane: globex", "data_plane: \"on\"")
        .replace("tenant_id: globex", "tenant_id: \"12:30\"")
        .replace("instance_id: main", "instance_id: \"1_000\"");
    let lab = lab();
    let awkward = lab.write("awkward.yaml", awkward).unwrap();
    for (file, count) in
        [(example("pooled.yaml"), 6), (example("air-gapped.yaml"), 3), (awkward, 6)]
    {
        let out = tempfile::tempdir().unwrap();
        let finished = render(&file, out.path());
        assert_eq!((finished.status, finished.stdout.lines().count()), (0, count), "{finished:#?}");
        let (rules, manifests): (Vec<_>, Vec<_>) =
            finished.stdout.lines().partition(|path| path.ends_with(".nft"));
        for path in rules {
            host.administer(&["nft", "-c", "-f", path]).await.unwrap();
        }
        let validated = finish(Command::new("kubernetes-validate").arg("--strict").args(manifests));
        assert_eq!(validated.status, 0, "{validated:#?}");
        assert!(
            validated.stdout.lines().all(|line| line.contains(" passed for ")),
            "{validated:#?}"
        );
    }
}

#[test]
fn the_manifests_are_as_reviewed_and_give_the_agent_flags_that_it_takes() {
    let (out, help) = (tempfile::tempdir().unwrap(), run(&["agent", "--help"]).stdout);
    let mut all = String::new();
    for (name, files) in [
        ("pooled.yaml", &["control-plane.yaml", "data-planes/globex.yaml"][..]),
        ("air-gapped.yaml", &["data-planes/tenant-tenant-enterprise-initech.yaml"]),
    ] {
        assert_eq!(render(&example(name), out.path()).status, 0);
        for file in files {
            all += &std::fs::read_to_string(out.path().join("kubernetes").join(file)).unwrap();
        }
    }
    let flags: Vec<_> =
        all.lines().filter_map(|line| line.split_once("--")?.1.split_once('=')).collect();
    assert_eq!(flags.len(), 13);
    assert!(flags.iter().all(|(flag, _)| help.contains(&format!("--{flag} <"))), "{flags:?}");
    insta::assert_snapshot!("manifests", all);
}

#[test]
fn render_writes_nothing_for_an_invalid_file_and_removes_only_its_own_stale_files() {
    let (lab, out) = (lab(), tempfile::tempdir().unwrap());
    let invalid = lab.write("invalid.yaml", pooled_with("10.2.0.0/16", "10.1.0.0/16")).unwrap();
    assert_eq!(render(&invalid, out.path()).status, 1);
    assert_eq!(out.path().read_dir().unwrap().count(), 0);

    assert_eq!(render(&example("pooled.yaml"), out.path()).status, 0);
    let folder = out.path().join("nftables/data-planes");
    std::fs::write(folder.join("mine.nft"), "# Written by hand.\n").unwrap();
    let renamed =
        lab.write("renamed.yaml", pooled_with("data_plane: globex", "data_plane: g2")).unwrap();
    assert_eq!(render(&renamed, out.path()).status, 0);
    let exists = ["globex.nft", "g2.nft", "mine.nft"].map(|name| folder.join(name).exists());
    assert_eq!(exists, [false, true, true]);
}

/// One data-plane host, cabled to a host in each of the other networks. Every host runs a listener.
#[tokio::test]
async fn a_data_planes_rules_admit_and_release_only_what_is_declared() {
    const PLANE: &str = "10.1.0.1";
    // Each peer's address, whether it may dial in, and whether it may be dialled.
    let peers = [
        ("10.1.0.2", true, true),
        ("10.255.0.1", true, false),
        ("10.0.0.1", false, true),
        ("10.53.0.1", false, true),
        ("10.9.0.4", false, true),
        ("10.2.0.1", false, false),
    ];
    let (lab, out) = (lab(), tempfile::tempdir().unwrap());
    let declaration = example("air-gapped.yaml");
    let written = render(&declaration, out.path()).stdout;
    let rules = written.lines().find(|path| path.contains("nftables/data-planes")).unwrap();

    let plane = Host::Here.new_namespace().await.unwrap();
    let mut hosts = Vec::new();
    for (address, ..) in peers {
        let host = plane.new_namespace().await.unwrap();
        plane.join(PLANE, &host, address).await.unwrap();
        hosts.push(host);
    }
    let _listeners: Vec<_> = hosts.iter().chain([&plane]).map(listen).collect();
    let connects = async |from: &Host, to: &str| {
        from.try_to_connect(&lab, &format!("{to}:8000")).await.unwrap().status == 0
    };
    for (host, (address, ..)) in hosts.iter().zip(peers) {
        let both =
            async || (connects(host, PLANE).await && connects(&plane, address).await).then_some(());
        eventually("both ways are open without rules", both).await;
    }
    // Twice, since loading must replace what is there.
    for _ in 0..2 {
        plane.administer(&["nft", "-f", rules]).await.unwrap();
    }
    for (host, expected @ (address, ..)) in hosts.iter().zip(peers) {
        assert_eq!(
            (address, connects(host, PLANE).await, connects(&plane, address).await),
            expected
        );
    }
}

fn listen(host: &Host) -> Process {
    const SCRIPT: &str =
        "import socket\ns = socket.create_server(('', 8000))\nwhile True: s.accept()[0].close()";
    Process::spawn(host.command("python3").args(["-c", SCRIPT]))
}
