use partywall_deployment::{Deployment, Severity, Target};

use crate::{AIR_GAPPED, EXPORT, POOLED, broken, changed, check};

#[test]
fn nothing_serves_two_tenants() {
    const REDIS: &str = "redis://redis.globex.svc";
    for (from, to, rules) in [
        ("data_plane: globex", "data_plane: acme", "shared-data-plane"),
        ("data_plane: globex", "data_plane: partywall", "shared-data-plane"),
        ("data_plane: globex", "data_plane: ingress", "shared-data-plane"),
        (REDIS, "rediss://REDIS.acme.svc.cluster.local.:6379/2", "shared-endpoint"),
        (REDIS, "redis://another.acme.svc", "shared-endpoint"),
        (REDIS, "redis://another.acme", "shared-endpoint"),
        (REDIS, "https://grafana.acme.example.com:443/org/2", "shared-endpoint"),
        (REDIS, "redis://10.1.200.1", "shared-endpoint"),
        (REDIS, "redis://[fd00:1::7]", "shared-endpoint"),
        (REDIS, "redis://10.0.0.7", "shared-endpoint"),
        (REDIS, "redis://grafana.acme.example.com", "shared-host"),
        (REDIS, "cache:6379", "bad-endpoint"),
        ("10.2.0.0/16", "10.1.0.0/16", "shared-network"),
        ("10.2.0.0/16", "10.1.7.0/24", "shared-network"),
        ("10.2.0.0/16", "\"fd00::/16\"", "shared-network"),
        ("10.2.0.0/16", "10.0.0.9", "shared-network"),
        ("10.255.0.0/24", "10.0.0.0/23", "shared-network"),
        ("ingress_namespace: ingress", "ingress_namespace: partywall", "shared-network"),
        ("operator: synedrix", "operator: customer", "wrong-operator"),
        ("variant: pooled", "variant: self-operated", "one-tenant-only wrong-operator"),
        ("mode: hybrid", "mode: air-gapped", "air-gap-breached air-gapped-managed"),
        ("allow_from: [10.255.0.0/24]", "", "no-allow-from"),
        ("allow_from: [10.255.0.0/24]", "allow_from:", "no-allow-from"),
        ("allow_from: [10.255.0.0/24]", "allow_from: []", ""),
        ("tenant_id: globex", "tenant_id: acme", "duplicate"),
        ("tenants:\n", "tenants:\n  - tenant_id: empty\n", "no-instance"),
    ] {
        assert_eq!(broken(&check(&changed(POOLED, from, to), Some(EXPORT))), rules, "{to}");
    }
}

#[test]
fn a_name_that_each_network_resolves_for_itself_is_not_shared() {
    for url in ["redis://redis", "redis://localhost", "redis://127.0.0.1"] {
        let text = POOLED.replace("redis://redis.acme.svc", url);
        assert!(check(&text.replace("redis://redis.globex.svc", url), Some(EXPORT)).valid, "{url}");
    }
}

#[test]
fn one_host_with_two_ports_is_left_to_a_person() {
    let text = changed(POOLED, "redis.globex.svc", "grafana.acme.example.com");
    assert_eq!(check(&text, Some(EXPORT)).worst(), Some(Severity::Review));
}

#[test]
fn tenants_whose_default_names_coincide_do_not_get_one_namespace() {
    let instance = "instances: [{id: main, deployment_mode: 1, data_plane_operator: provider}]";
    let text = format!(
        "allow_from: []\ncontrol_plane: {{variant: pooled}}\ntenants: [{{id: a.b, {instance}}}, {{id: A_B, {instance}}}]"
    );
    assert_eq!(broken(&check(&text, None)), "shared-data-plane");
}

#[test]
fn an_air_gap_has_no_way_out() {
    const SECOND: &str = "    instances:\n      - {id: web, deployment_mode: cloud, data_plane_operator: customer}\n";
    for (from, to, rules) in [
        ("operator: customer", "operator: synedrix", "air-gapped-managed wrong-operator"),
        ("redis://redis", "rediss://eu1.cloud.example.com", "air-gap-breached"),
        ("10.9.0.4", "203.0.113.4", "air-gap-breached"),
        ("[grafana.initech.example.com]", "[]", "air-gap-breached"),
        ("control.plant.internal", "control.example.com", "air-gap-breached"),
        ("10.53.0.0/24", "0.0.0.0/0", "air-gap-breached"),
        ("    instances:\n", SECOND, "air-gap-breached"),
        ("redis: redis://redis", "receiver: https://events.initech.example.com", ""),
    ] {
        assert_eq!(broken(&check(&changed(AIR_GAPPED, from, to), None)), rules, "{to}");
    }
}

#[test]
fn rendering_names_what_it_lacks() {
    for (text, from, target, lack) in [
        (POOLED, "        networks: [10.2.0.0/16]\n", Target::Nftables, "list its `networks`"),
        (POOLED, "  url: https://control.example.com\n", Target::Kubernetes, "`url`"),
        (AIR_GAPPED, "  networks: [10.0.0.0/24]\n", Target::Nftables, "control plane's `networks`"),
        (AIR_GAPPED, "  networks: [10.0.0.0/24]\n", Target::Kubernetes, "`namespace` or"),
    ] {
        assert_eq!(Deployment::parse("file.yaml", text).unwrap().lacks(target), []);
        let found = Deployment::parse("file.yaml", &changed(text, from, "")).unwrap().lacks(target);
        assert!(matches!(&found[..], [only] if only.message.contains(lack)), "{found:?}");
    }
}
