//! A namespace, a network policy and agents for each data plane, and a policy for the control plane.

use anyhow::{Context, Result};
use ipnet::IpNet;
use itertools::Itertools;
use partywall_tenancy::InstanceDeclaration;
use serde_json::{Value, json};

use super::Rendered;
use crate::Deployment;
use crate::file::{DataPlane, Instance, Kubernetes, merged};
use crate::values::Label;

/// On every data plane's namespace.
const DATA_PLANE: &str = "partywall/data-plane";
const AGENT_PORT: u16 = 7410;
const RECEIVER_PORT: u16 = 7411;
/// Leaves room for the suffixes that a StatefulSet's pods and revisions get.
const LONGEST_NAME: usize = 52;
/// Some network plugins match pods by address too, so "outside" must leave out where pods may be.
const INTERNAL: [&str; 5] =
    ["10.0.0.0/8", "100.64.0.0/10", "172.16.0.0/12", "192.168.0.0/16", "fc00::/7"];

pub(super) fn render(file: &Deployment) -> Result<Vec<Rendered>> {
    let control = &file.control_plane.value;
    let (cluster, url) =
        file.kubernetes.as_ref().zip(control.url.as_ref()).context("no image or no URL")?;
    let write = |path: String, objects: &[Value]| {
        anyhow::Ok(Rendered::new(path, &serde_saphyr::to_string_multiple(objects)?))
    };
    let mut files = Vec::new();
    if let Some(namespace) = &control.namespace {
        let policy = control_plane_policy(file, namespace)?;
        files.push(write("kubernetes/control-plane.yaml".into(), &[policy])?);
    }
    for plane in file.data_planes().values() {
        let mut objects = vec![namespace(plane), data_plane_policy(file, cluster, plane)];
        for instance in &plane.instances {
            objects.extend(agent(cluster, url.value.url.as_str(), plane, instance));
        }
        files.push(write(format!("kubernetes/data-planes/{}.yaml", plane.name), &objects)?);
    }
    Ok(files)
}

pub(super) fn names_collide(plane: &DataPlane) -> bool {
    !plane.instances.iter().map(|instance| agent_name(instance)).all_unique()
}

fn agent_name(instance: &Instance) -> Label {
    Label::after(&format!("partywall-agent-{}", instance.id.value), LONGEST_NAME)
}

fn namespace(plane: &DataPlane) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "Namespace",
        "metadata": {
            "name": plane.name.as_str(),
            // `baseline` forbids the host's network, to which network policies do not apply.
            "labels": {DATA_PLANE: plane.name.as_str(), "pod-security.kubernetes.io/enforce": "baseline"},
            "annotations": {"partywall/tenant-id": plane.tenant.name()},
        },
    })
}

fn in_namespace(name: &str) -> Value {
    json!({"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": name}}})
}

fn blocks(networks: Vec<IpNet>) -> impl Iterator<Item = Value> {
    networks.into_iter().map(|network| json!({"ipBlock": {"cidr": network}}))
}

fn policy(namespace: &Label, spec: &Value) -> Value {
    json!({
        "apiVersion": "networking.k8s.io/v1",
        "kind": "NetworkPolicy",
        "metadata": {"name": "partywall", "namespace": namespace.as_str()},
        "spec": spec,
    })
}

fn data_plane_policy(file: &Deployment, cluster: &Kubernetes, plane: &DataPlane) -> Value {
    let own = || std::iter::once(json!({"podSelector": {}})).chain(blocks(plane.networks()));
    let ingress = cluster.ingress_namespace.iter().map(|name| in_namespace(name.value.as_str()));
    let from = own().chain(ingress).chain(blocks(merged(file.administrators()))).collect_vec();
    let mut spec =
        json!({"podSelector": {}, "policyTypes": ["Ingress"], "ingress": [{"from": from}]});
    if plane.is_air_gapped() {
        let control = &file.control_plane.value;
        let to = own()
            .chain(control.namespace.iter().map(|name| in_namespace(name.as_str())))
            .chain(blocks(merged(&control.networks)))
            .chain(blocks(plane.allow_to()));
        let names = json!({
            "to": [in_namespace("kube-system")],
            "ports": [{"protocol": "UDP", "port": 53}, {"protocol": "TCP", "port": 53}],
        });
        spec["policyTypes"] = json!(["Ingress", "Egress"]);
        spec["egress"] = json!([{"to": to.collect_vec()}, names]);
    }
    policy(&plane.name, &spec)
}

/// A policy can only allow, so this lists all that is not a data plane.
fn control_plane_policy(file: &Deployment, namespace: &Label) -> Result<Value> {
    let mut closed = merged(file.instances().flat_map(|(_, instance)| &instance.networks));
    closed
        .extend(INTERNAL.iter().map(|network| network.parse()).try_collect::<IpNet, Vec<_>, _>()?);
    let (v4, v6): (Vec<_>, Vec<_>) =
        IpNet::aggregate(&closed).into_iter().partition(|network| network.addr().is_ipv4());
    let others = [
        json!({"namespaceSelector": {"matchExpressions": [{"key": DATA_PLANE, "operator": "DoesNotExist"}]}}),
        json!({"ipBlock": {"cidr": "0.0.0.0/0", "except": v4}}),
        json!({"ipBlock": {"cidr": "::/0", "except": v6}}),
    ];
    let to = others.into_iter().chain(blocks(merged(&file.control_plane.value.networks)));
    let egress = json!([{"to": to.collect_vec()}]);
    Ok(policy(namespace, &json!({"podSelector": {}, "policyTypes": ["Egress"], "egress": egress})))
}

/// A StatefulSet of one, because a journal belongs to one process and must outlive it.
fn agent(cluster: &Kubernetes, url: &str, plane: &DataPlane, instance: &Instance) -> [Value; 2] {
    let name = agent_name(instance).to_string();
    let labels =
        json!({"app.kubernetes.io/name": "partywall-agent", "app.kubernetes.io/instance": name});
    let metadata = json!({
        "name": name,
        "namespace": plane.name.as_str(),
        "labels": labels,
        "annotations": {"partywall/business-instance-id": instance.id.value},
    });
    let mut args = vec![
        "agent".to_owned(),
        // Kubernetes would expand `$(NAME)`.
        format!("--control-plane={}", url.replace('$', "$$")),
        "--token-file=/etc/partywall/token".into(),
        "--local-token-file=/etc/partywall/local-token".into(),
        "--data-dir=/var/lib/partywall/agent".into(),
        format!("--listen=0.0.0.0:{AGENT_PORT}"),
    ];
    if cluster.private_ca {
        args.push("--ca-file=/etc/partywall/ca.pem".into());
    }
    let mut ports = vec![("http", AGENT_PORT)];
    if instance.endpoints.contains_key(InstanceDeclaration::RECEIVER) {
        args.push("--edge=/etc/partywall/edge.toml".into());
        args.push(format!("--edge-listen=0.0.0.0:{RECEIVER_PORT}"));
        ports.push(("receiver", RECEIVER_PORT));
    }
    let ports = |field: &str| {
        ports.iter().map(|(name, port)| json!({"name": name, field: port})).collect_vec()
    };
    let container = json!({
        "name": "agent",
        "image": cluster.image,
        "args": args,
        "ports": ports("containerPort"),
        "readinessProbe": {"httpGet": {"path": "/healthz", "port": "http"}},
        "resources": {"requests": {"cpu": "50m", "memory": "64Mi"}, "limits": {"memory": "256Mi"}},
        "securityContext": {
            "allowPrivilegeEscalation": false,
            "readOnlyRootFilesystem": true,
            "capabilities": {"drop": ["ALL"]},
        },
        "volumeMounts": [
            {"name": "journal", "mountPath": "/var/lib/partywall"},
            {"name": "tokens", "mountPath": "/etc/partywall", "readOnly": true},
        ],
    });
    let pod = json!({
        "automountServiceAccountToken": false,
        // A service's variables, such as PARTYWALL_AGENT_PORT, could be taken for settings.
        "enableServiceLinks": false,
        "securityContext": {
            "runAsNonRoot": true, "runAsUser": 65532, "runAsGroup": 65532, "fsGroup": 65532,
            "seccompProfile": {"type": "RuntimeDefault"},
        },
        "containers": [container],
        "volumes": [{"name": "tokens", "secret": {"secretName": name}}],
    });
    // Twice the default limit of the journal, which leaves room for its write-ahead log.
    let mut claim =
        json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "2Gi"}}});
    if let Some(class) = &cluster.storage_class {
        claim["storageClassName"] = json!(class);
    }
    let set = json!({
        "serviceName": name,
        "replicas": 1,
        "selector": {"matchLabels": labels},
        "template": {"metadata": {"labels": labels}, "spec": pod},
        "volumeClaimTemplates": [{"metadata": {"name": "journal"}, "spec": claim}],
    });
    let ports = ports("port");
    [
        json!({"apiVersion": "apps/v1", "kind": "StatefulSet", "metadata": metadata, "spec": set}),
        json!({"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": {"selector": labels, "ports": ports}}),
    ]
}
