//! The probes that send requests to a running service.

mod client;
mod crawl;
mod decision_point;
mod flip;
mod identity;
mod objects;
mod openapi;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

pub(super) use self::client::Clients;
use self::{crawl::Holdings, openapi::Api};
use super::{Service, Targets};
use crate::{
    Declaration, Record,
    declaration::{Probes, Source},
    evidence::Probe,
};

/// What every HTTP probe works from.
struct Trial<'a> {
    probes: &'a Probes,
    service: &'a Service,
    clients: Clients,
    api: Api,
    /// The identifiers of A and B.
    tenants: [String; 2],
    /// The tenant key of shared objects.
    shared: &'a str,
}

const A: usize = 0;
const B: usize = 1;

impl Trial<'_> {
    fn claim(&self) -> &str {
        self.probes.tenant_claim.as_deref().unwrap_or("tenant_id")
    }

    /// Whether a parameter or field of this name says which tenant.
    fn names_tenant(&self, name: &str) -> bool {
        const NOUNS: [&str; 4] = ["tenant", "org", "organization", "organisation"];
        let noun = |name: &str| {
            let name =
                openapi::plain(name.strip_prefix("x-").or(name.strip_prefix("X-")).unwrap_or(name));
            name.strip_suffix("id").map_or(name.clone(), str::to_owned)
        };
        NOUNS.contains(&noun(name).as_str())
            || self.claim().rsplit('.').next().map(noun) == Some(noun(name))
    }
}

pub(super) async fn run(
    declaration: &Declaration,
    targets: &Targets,
    service: &Service,
    mut clients: Clients,
    record: &mut Record,
) -> Result<()> {
    let probes = &declaration.probes;
    let shared = targets.model.options.shared_value.as_deref().unwrap_or("platform");
    let document: Value = match &service.openapi {
        Some(file) => client::read_document(file)?,
        None => {
            let usual = Source::Path("/openapi.json".into());
            let document = clients
                .document(declaration, probes.openapi.as_ref().unwrap_or(&usual), None)
                .await;
            document.context("cannot read the OpenAPI document")?
        }
    };
    let api = Api::new(&document, &probes.public)?;
    clients.carry_tokens_in(api.key_header.clone());
    let mut trial = Trial { probes, service, clients, api, tenants: Default::default(), shared };
    for (who, flag) in [(A, "--tenant-a"), (B, "--tenant-b")] {
        let named = targets.tenants[who]
            .clone()
            .or_else(|| identity::tenant_in(&service.tokens[who], trial.claim()));
        trial.tenants[who] = named.with_context(|| {
            format!(
                "the token has no claim `{}`: give {flag}, or set `probes.tenant_claim`",
                trial.claim()
            )
        })?;
    }
    ensure!(
        trial.tenants[A] != trial.tenants[B],
        "both tokens belong to the same tenant; give tokens of two tenants"
    );

    let holdings = [Holdings::crawl(&trial, A).await?, Holdings::crawl(&trial, B).await?];
    let at = trial.clients.name(&Source::Path(String::new()));
    record.add(Probe::MalformedTenant, &at, identity::malformed(&trial, &holdings).await);
    record.add(Probe::ForgedTenant, &at, identity::forged(&trial, &holdings).await);
    record.add(Probe::UnboundRequest, &at, identity::unbound(&trial, &holdings).await);
    record.add(Probe::CrossTenant, &at, objects::cross_tenant(&trial, &holdings).await);
    record.add(
        Probe::LiveRequery,
        &at,
        flip::run(&trial, probes.live_requery.as_ref(), "live_requery").await,
    );
    record.add(
        Probe::EndpointDenial,
        &at,
        flip::run(&trial, probes.denial.as_ref(), "denial").await,
    );
    let second = service.second_url.as_ref().map_or(at, client::shown);
    record.add(Probe::SecondDecisionPoint, second, decision_point::run(&trial).await);
    Ok(())
}
