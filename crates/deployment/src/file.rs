//! The file's format.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Result, anyhow};
use indexmap::IndexMap;
use ipnet::IpNet;
use partywall_tenancy::{
    Address, DataPlaneOperator, DeploymentMode, InstanceDeclaration, InstanceId, TenantId, Variant,
};
use serde::Deserialize;
use serde_saphyr::{MessageFormatter, Spanned, UserMessageFormatter};

use crate::values::{ControlUrl, Label, Network, Version, or_empty, variant};
use crate::{Finding, Location, Rule};

pub(crate) type Networks = Vec<Spanned<Network>>;

/// A declaration that has been read, and may still break rules.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Deployment {
    #[serde(skip)]
    file: Arc<str>,
    #[serde(rename = "version")]
    _version: Option<Version>,
    pub(crate) control_plane: Spanned<ControlPlane>,
    /// Administrators and load balancers, which may open connections into every data plane.
    pub(crate) allow_from: Option<Networks>,
    pub(crate) kubernetes: Option<Kubernetes>,
    pub(crate) tenants: Spanned<Vec<Tenant>>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct ControlPlane {
    #[serde(deserialize_with = "variant")]
    pub(crate) variant: Variant,
    pub(crate) url: Option<Spanned<ControlUrl>>,
    #[serde(default, deserialize_with = "or_empty")]
    pub(crate) networks: Networks,
    /// Its Kubernetes namespace, if it runs in the data planes' cluster.
    pub(crate) namespace: Option<Label>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Kubernetes {
    /// An image whose entry point is `partywall`.
    pub(crate) image: String,
    pub(crate) storage_class: Option<String>,
    /// Whether agents verify the control plane with certificates from their Secret.
    #[serde(default, deserialize_with = "or_empty")]
    pub(crate) private_ca: bool,
    /// The namespace of an ingress controller, which may open connections into every data plane.
    pub(crate) ingress_namespace: Option<Spanned<Label>>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Tenant {
    #[serde(rename = "tenant_id", alias = "id")]
    pub(crate) id: Spanned<TenantId>,
    /// For people.
    #[serde(rename = "name")]
    _name: Option<String>,
    #[serde(default, deserialize_with = "or_empty")]
    pub(crate) instances: Vec<Instance>,
    #[serde(default, deserialize_with = "or_empty")]
    pub(crate) hookdeck: Gateway,
}

/// A tenant's objects in the Hookdeck Event Gateway, each by its id or name.
#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Gateway {
    #[serde(deserialize_with = "or_empty")]
    pub(crate) sources: Vec<Spanned<String>>,
    #[serde(deserialize_with = "or_empty")]
    pub(crate) connections: Vec<Spanned<String>>,
    #[serde(deserialize_with = "or_empty")]
    pub(crate) destinations: Vec<Spanned<String>>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Instance {
    #[serde(rename = "business_instance_id", alias = "id")]
    pub(crate) id: Spanned<InstanceId>,
    #[serde(rename = "name")]
    _name: Option<String>,
    pub(crate) deployment_mode: Spanned<DeploymentMode>,
    pub(crate) data_plane_operator: Spanned<DataPlaneOperator>,
    /// Instances that name the same one share a namespace and a firewall.
    pub(crate) data_plane: Option<Spanned<Label>>,
    #[serde(default, deserialize_with = "or_empty")]
    pub(crate) networks: Networks,
    /// More networks inside the air gap, such as those of name servers.
    #[serde(default, deserialize_with = "or_empty")]
    pub(crate) allow_to: Networks,
    #[serde(default, deserialize_with = "or_empty")]
    pub(crate) endpoints: IndexMap<String, Spanned<String>>,
    #[serde(default, deserialize_with = "or_empty")]
    pub(crate) allowed_hosts: Vec<String>,
}

/// One deployment of the components, with the instances that run on it.
pub(crate) struct DataPlane<'a> {
    pub(crate) name: Label,
    /// The first tenant to name it. In a valid file there is no other.
    pub(crate) tenant: &'a Tenant,
    pub(crate) instances: Vec<&'a Instance>,
}

impl Deployment {
    /// Reads YAML or JSON. An error names `file`, the line and the column.
    pub fn parse(file: &str, text: &str) -> Result<Self> {
        let text = text.trim_start_matches('\u{feff}');
        let parsed = serde_saphyr::from_str::<Self>(text).map_err(|error| {
            // No snippet: a line near the fault may hold a password.
            let message = UserMessageFormatter.format_message(error.without_snippet());
            let (line, column) = error.location().map_or((1, 1), |at| (at.line(), at.column()));
            anyhow!("{file}:{line}:{column}: {message}")
        })?;
        Ok(Self { file: file.into(), ..parsed })
    }

    pub(crate) fn finding<T>(&self, at: &Spanned<T>, rule: Rule, text: impl ToString) -> Finding {
        let (line, column) = (at.referenced.line(), at.referenced.column());
        Finding::new(Location { file: Arc::clone(&self.file), line, column }, rule, text)
    }

    pub(crate) fn administrators(&self) -> &[Spanned<Network>] {
        self.allow_from.as_deref().unwrap_or_default()
    }

    pub(crate) fn instances(&self) -> impl Iterator<Item = (&Tenant, &Instance)> {
        let tenants = self.tenants.value.iter();
        tenants.flat_map(|tenant| tenant.instances.iter().map(move |instance| (tenant, instance)))
    }

    pub(crate) fn data_planes(&self) -> BTreeMap<Label, DataPlane<'_>> {
        let mut planes = BTreeMap::new();
        for (tenant, instance) in self.instances() {
            let name = instance.data_plane_of(tenant);
            let new = DataPlane { name: name.clone(), tenant, instances: Vec::new() };
            planes.entry(name).or_insert(new).instances.push(instance);
        }
        planes
    }
}

impl Tenant {
    pub(crate) fn name(&self) -> &str {
        self.id.value.as_str()
    }
}

impl Instance {
    pub(crate) fn data_plane_of(&self, tenant: &Tenant) -> Label {
        let named = self.data_plane.as_ref().map(|name| name.value.clone());
        named.unwrap_or_else(|| Label::of_tenant(tenant.name()))
    }

    pub(crate) fn is_air_gapped(&self) -> bool {
        self.deployment_mode.value == DeploymentMode::AirGapped
    }

    /// What `PUT /v1/instances/{id}` would be sent.
    pub(crate) fn declaration(&self) -> InstanceDeclaration {
        let endpoints = self.endpoints.iter().map(|(name, url)| (name.clone(), url.value.clone()));
        InstanceDeclaration {
            deployment_mode: self.deployment_mode.value,
            data_plane_operator: self.data_plane_operator.value,
            endpoints: endpoints.collect(),
            allowed_hosts: self.allowed_hosts.clone(),
        }
    }

    /// Each well-formed endpoint: its component, its text and its server.
    pub(crate) fn addresses(&self) -> impl Iterator<Item = (&str, &Spanned<String>, Address)> {
        self.endpoints.iter().filter_map(|(component, url)| {
            Some((component.as_str(), url, Address::of(&url.value.parse().ok()?)?))
        })
    }
}

impl DataPlane<'_> {
    pub(crate) fn is_air_gapped(&self) -> bool {
        self.instances.iter().any(|instance| instance.is_air_gapped())
    }

    pub(crate) fn networks(&self) -> Vec<IpNet> {
        merged(self.instances.iter().flat_map(|instance| &instance.networks))
    }

    /// What it may dial besides itself and the control plane, if it is air-gapped.
    pub(crate) fn allow_to(&self) -> Vec<IpNet> {
        let listed = merged(self.instances.iter().flat_map(|instance| &instance.allow_to));
        let endpoints = self.instances.iter().flat_map(|instance| instance.addresses());
        let numeric = endpoints
            .filter(|(component, ..)| *component != InstanceDeclaration::RECEIVER)
            .filter_map(|(.., address)| address.ip().filter(|ip| !ip.is_loopback()));
        IpNet::aggregate(&listed.into_iter().chain(numeric.map(IpNet::from)).collect())
    }
}

/// The same addresses, as the fewest networks.
pub(crate) fn merged<'a>(networks: impl IntoIterator<Item = &'a Spanned<Network>>) -> Vec<IpNet> {
    IpNet::aggregate(&networks.into_iter().map(|network| network.value.0).collect())
}
