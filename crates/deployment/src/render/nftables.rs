//! Firewall rules for plain hosts. Either side's file alone keeps the control plane out of a data plane.

use ipnet::IpNet;
use itertools::Itertools;

use super::Rendered;
use crate::Deployment;
use crate::file::{DataPlane, merged};

/// Not `established`, which would spare every connection that was opened the wrong way before the rules.
const ANSWERS: &str = "ct direction reply accept";
/// Connection tracking does not see these, and IPv6 does not work without them.
const NEIGHBOURS: &str = "icmpv6 type { nd-neighbor-solicit, nd-neighbor-advert, \
                          nd-router-solicit, nd-router-advert } accept";
const REJECT: &str = "counter reject with icmpx admin-prohibited";

pub(super) fn render(file: &Deployment) -> Vec<Rendered> {
    let planes = file.data_planes();
    let data_planes = planes.values().map(|plane| {
        Rendered::new(format!("nftables/data-planes/{}.nft", plane.name), &data_plane(file, plane))
    });
    let control = Rendered::new("nftables/control-plane.nft".into(), &control_plane(file));
    std::iter::once(control).chain(data_planes).collect()
}

fn control_plane(file: &Deployment) -> String {
    let tenants = merged(file.instances().flat_map(|(_, instance)| &instance.networks));
    let wall = [ANSWERS, NEIGHBOURS].map(str::to_owned).into_iter();
    let chains = [
        chain("wall", wall.chain(matching("daddr", &tenants, REJECT))),
        hook("output", &["oifname \"lo\" accept", "jump wall"]),
        // Containers' traffic is forwarded.
        hook("forward", &["jump wall"]),
    ];
    let about =
        "For each host of the control plane: it opens no connection into a tenant's network.";
    table("partywall_control_plane", about, &chains)
}

fn data_plane(file: &Deployment, plane: &DataPlane) -> String {
    let only = |field: &str, networks: Vec<Vec<IpNet>>| {
        let allowed = matching(field, &IpNet::aggregate(&networks.concat()), "accept");
        [ANSWERS, NEIGHBOURS].map(str::to_owned).into_iter().chain(allowed).chain([REJECT.into()])
    };
    let mut chains = vec![
        chain("inbound", only("saddr", vec![plane.networks(), merged(file.administrators())])),
        hook("input", &["iifname \"lo\" accept", "jump inbound"]),
    ];
    // A container's published port is forwarded after its address is translated.
    let mut forward = vec!["ct status dnat jump inbound"];
    let mut about = format!(
        "For each host of the data plane {}, of the tenant {}: only its own networks and\n\
         # those of `allow_from` may open a connection into it.",
        plane.name,
        plane.tenant.name()
    );
    if plane.is_air_gapped() {
        let control = merged(&file.control_plane.value.networks);
        chains.push(chain(
            "outbound",
            only("daddr", vec![plane.networks(), control, plane.allow_to()]),
        ));
        chains.push(hook("output", &["oifname \"lo\" accept", "jump outbound"]));
        forward.push("jump outbound");
        about.push_str(" It opens none that leaves the air gap.");
    }
    chains.push(hook("forward", &forward));
    table("partywall_data_plane", &about, &chains)
}

/// One rule for each family that `networks` has.
fn matching(field: &str, networks: &[IpNet], verdict: &str) -> Vec<String> {
    let (v4, v6): (Vec<&IpNet>, _) = networks.iter().partition(|it| it.addr().is_ipv4());
    let rule = |(family, networks): (&str, Vec<&IpNet>)| {
        let lines = networks.chunks(4).map(|line| line.iter().join(", ")).join(",\n\t\t\t");
        (!lines.is_empty()).then(|| format!("{family} {field} {{ {lines} }} {verdict}"))
    };
    [("ip", v4), ("ip6", v6)].into_iter().filter_map(rule).collect()
}

fn chain(name: &str, rules: impl Iterator<Item = String>) -> String {
    format!("\tchain {name} {{\n{}\t}}\n", rules.map(|rule| format!("\t\t{rule}\n")).join(""))
}

fn hook(name: &str, rules: &[&str]) -> String {
    let head = format!("type filter hook {name} priority filter; policy accept;");
    chain(name, std::iter::once(head).chain(rules.iter().map(ToString::to_string)))
}

/// Replaces our table in one transaction, and leaves every other table alone.
fn table(name: &str, about: &str, chains: &[String]) -> String {
    format!(
        "# {about}\n\ntable inet {name}\ndelete table inet {name}\n\ntable inet {name} {{\n{}}}\n",
        chains.join("\n")
    )
}
