//! Each address has one owner. The rendered rules tell planes apart by address, so they depend on it.

use std::collections::HashMap;
use std::fmt;

use ipnet::IpNet;
use partywall_tenancy::InstanceDeclaration;
use serde_saphyr::Spanned;

use crate::values::Network;
use crate::{Deployment, Finding, Rule};

#[derive(Clone, Copy, PartialEq)]
enum Owner<'a> {
    ControlPlane,
    Administrators,
    Tenant(&'a str),
}

impl fmt::Display for Owner<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::ControlPlane => f.write_str("the control plane"),
            Self::Administrators => f.write_str("`allow_from`"),
            Self::Tenant(name) => write!(f, "`{name}`"),
        }
    }
}

/// The first owner of each network.
struct Owners<'a>(HashMap<IpNet, Owner<'a>>);

impl<'a> Owners<'a> {
    /// Two networks overlap only if one holds the other, so looking upwards finds every overlap.
    fn above(&self, network: IpNet) -> impl Iterator<Item = (IpNet, Owner<'a>)> {
        let wider = std::iter::successors(Some(network), IpNet::supernet);
        wider.filter_map(|wider| Some((wider, *self.0.get(&wider)?)))
    }
}

pub(super) fn check(file: &Deployment, found: &mut Vec<Finding>) {
    if file.allow_from.is_none() {
        let text = "`allow_from` is missing, so the rendered rules would refuse SSH too; list the networks \
                    that you log in from, or write `allow_from: []` to let nobody in";
        found.push(file.finding(&file.control_plane, Rule::NoAllowFrom, text));
    }
    let control = &file.control_plane.value;
    let mut declared: Vec<(&Spanned<Network>, Owner)> = Vec::new();
    declared.extend(control.networks.iter().map(|network| (network, Owner::ControlPlane)));
    declared.extend(file.administrators().iter().map(|network| (network, Owner::Administrators)));
    for (tenant, instance) in file.instances() {
        let owner = Owner::Tenant(tenant.name());
        declared.extend(instance.networks.iter().map(|network| (network, owner)));
    }
    let owners = Owners(declared.iter().rev().map(|(it, owner)| (it.value.0, *owner)).collect());

    for (network, owner) in declared {
        if let Some((wider, other)) = owners.above(network.value.0).find(|it| it.1 != owner) {
            let text = format!("{} of {owner} overlaps {wider} of {other}", network.value.0);
            found.push(file.finding(network, Rule::SharedNetwork, text));
        }
    }
    for (tenant, instance) in file.instances() {
        for (component, url, address) in instance.addresses() {
            let is_foreign = |(_, owner): &(IpNet, Owner)| match owner {
                // A receiver is reached through a load balancer.
                Owner::Administrators => component != InstanceDeclaration::RECEIVER,
                _ => *owner != Owner::Tenant(tenant.name()),
            };
            let foreign = address.ip().and_then(|ip| owners.above(ip.into()).find(is_foreign));
            if let Some((network, owner)) = foreign {
                let name = tenant.name();
                let text =
                    format!("`{component}` of `{name}` is in the network {network} of {owner}");
                found.push(file.finding(url, Rule::SharedEndpoint, text));
            }
        }
    }
}
