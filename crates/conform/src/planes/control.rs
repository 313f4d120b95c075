//! A control plane on a [`Host`], and its tenants.

use anyhow::Result;
use partywall_harness::{Home, Serve};
use serde_json::json;

use super::{Api, Finished, Host, Lab, Wire, text};

pub struct ControlPlane {
    /// The tenants' listener, as its own network knows it.
    pub url: String,
    pub serve: Serve,
    pub(crate) home: Home,
    _tunnels: [Option<Wire>; 2],
}

/// A tenant, with clients for two of its roles.
#[derive(Clone)]
pub(crate) struct Tenant {
    pub(crate) id: String,
    pub(crate) instance: String,
    pub(crate) admin: Api,
    pub(crate) data_plane: Api,
}

impl ControlPlane {
    /// Runs `serve ARGS` on a new data folder. If it ends instead of serving, gives what it left behind.
    pub async fn start(lab: &Lab, host: &Host, args: &[String]) -> Result<Result<Self, Finished>> {
        let home = lab.home(host, args)?;
        let mut serve = match Serve::start(&home).await? {
            Ok(serve) => serve,
            Err(finished) => return Ok(Err(finished)),
        };
        let url = serve.api.url.clone();
        let tunnels =
            [host.reach(lab, &mut serve.api).await?, host.reach(lab, &mut serve.operator).await?];
        Ok(Ok(Self { url, serve, home, _tunnels: tunnels }))
    }

    /// A client with a new credential.
    pub async fn credential(&self, tenant: &str, role: &str, subject: &str) -> Result<Api> {
        self.serve.issue(tenant, json!({"role": role, "subject": subject})).await
    }

    /// Adds a tenant to a pooled control plane. Its name is its id too.
    pub(crate) async fn add_tenant(&self, name: &str) -> Result<Tenant> {
        let new = json!({"name": name, "tenant_id": name});
        let created = self.serve.operator.try_post("/v1/tenants", new).await?.success()?;
        Ok(Tenant {
            id: name.to_owned(),
            instance: text(&created["business_instance_id"]),
            admin: self.credential(name, "admin", &format!("{name}-admin")).await?,
            data_plane: self.credential(name, "data-plane", &format!("{name}-agent")).await?,
        })
    }
}
