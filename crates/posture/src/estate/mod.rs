//! Many services, and the substrates that they share.
//!
//! [`Estate::read`] collects declarations, the estate's own file and CloudNativePG manifests, and
//! [`Estate::survey`] says what follows from them together.

mod backups;
mod capacity;
mod cnpg;
mod file;
mod html;
mod metrics;
mod read;
mod requirements;
mod services;
mod text;
pub mod triggers;

use anyhow::{Context, Result};
use serde::Serialize;

use self::{
    capacity::{Arrival, Capacity},
    file::{Rules, Substrate},
    services::Consumer,
    triggers::{State, Statistics},
};
use crate::{Declaration, Record, yaml::Day};

/// What was read.
#[derive(Default)]
pub struct Estate {
    services: Vec<Service>,
    substrates: Vec<Substrate>,
    rules: Rules,
}

struct Service {
    name: String,
    declaration: Declaration,
    record: Option<Record>,
    /// It is not there yet, and the survey says what its arrival would change.
    is_proposed: bool,
}

/// What follows from an estate. It serialises as the JSON output.
#[derive(Serialize)]
pub struct Survey {
    version: u32,
    today: Day,
    services: Vec<Consumer>,
    substrates: Vec<Capacity>,
    placements: Vec<Placement>,
    arrivals: Vec<Arrival>,
    findings: Vec<Finding>,
}

/// Where some of a service's tenants are.
#[derive(Serialize)]
struct Placement {
    service: String,
    /// `*` stands for all that are not listed.
    tenant: String,
    substrate: Option<String>,
    level: u8,
}

#[derive(Serialize, PartialEq, Eq, PartialOrd, Ord)]
struct Finding {
    severity: Severity,
    subject: String,
    rule: &'static str,
    message: String,
}

/// From most to least serious.
#[derive(Clone, Copy, Debug, Serialize, PartialEq, Eq, PartialOrd, Ord, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Severity {
    /// A claim is false, or a limit is broken.
    Fails,
    /// A person has something to decide.
    Review,
}

/// Collects the findings about one subject.
struct About<'a>(&'a str, &'a mut Vec<Finding>);

impl About<'_> {
    fn add(&mut self, severity: Severity, rule: &'static str, message: String) {
        self.1.push(Finding { severity, subject: self.0.to_owned(), rule, message });
    }

    fn fails(&mut self, rule: &'static str, message: String) {
        self.add(Severity::Fails, rule, message);
    }

    fn review(&mut self, rule: &'static str, message: String) {
        self.add(Severity::Review, rule, message);
    }
}

impl Estate {
    /// With `live`, reads the statistics of each substrate that has a `statistics_url_env`.
    pub async fn survey(&self, live: bool, today: Day) -> Result<Survey> {
        let mut findings = Vec::new();
        let (mut substrates, mut arrivals) = (Vec::new(), Vec::new());
        for substrate in &self.substrates {
            let read = async || match substrate.statistics_url_env.as_ref().filter(|_| live) {
                Some(variable) => Ok(Some(
                    Statistics::read(&partywall_store::connect(&variable.read()?).await?).await?,
                )),
                None => anyhow::Ok(None),
            };
            let statistics =
                read().await.with_context(|| format!("the statistics of {}", substrate.name))?;
            let residents: Vec<_> = self
                .services
                .iter()
                .filter(|it| it.substrates().any(|name| name == substrate.name.0))
                .collect();
            let capacity = Capacity::of(substrate, &residents, statistics);
            arrivals.extend(capacity.arrivals(substrate, &residents));
            capacity.check(substrate, self, &mut About(&substrate.name, &mut findings));
            substrates.push(capacity);
        }
        let mut services = Vec::new();
        for service in &self.services {
            let about = &mut About(&service.name, &mut findings);
            let consumer = Consumer::of(service, self, &substrates, today, about);
            for trigger in consumer.triggers.iter().filter(|it| it.state == State::Fired) {
                about.review("placement-trigger", format!("{}: {}", trigger.kind, trigger.detail));
            }
            services.push(consumer);
        }
        self.rules.check_claims(&mut findings);
        findings.sort();
        findings.dedup();
        let placements = self.services.iter().flat_map(Service::placements).collect();
        Ok(Survey { version: 1, today, services, substrates, placements, arrivals, findings })
    }
}

impl Survey {
    /// The most serious finding's severity.
    pub fn worst(&self) -> Option<Severity> {
        self.findings.first().map(|finding| finding.severity)
    }
}

impl Service {
    fn substrates(&self) -> impl Iterator<Item = String> + use<> {
        itertools::Itertools::unique(self.placements().into_iter().filter_map(|it| it.substrate))
    }

    fn placements(&self) -> Vec<Placement> {
        let (declaration, provisioning) = (&self.declaration, self.declaration.provisioning());
        let default = declaration.current()[crate::ladder::Plane::P];
        let place = |tenant: &str, substrate: Option<&str>, level| Placement {
            service: self.name.clone(),
            tenant: tenant.to_owned(),
            substrate: substrate.map(str::to_owned),
            level,
        };
        let listed = provisioning.tenants.iter().map(|it| {
            let level = declaration.exception_for(&it.tenant).map_or(default, |it| it.placement);
            place(&it.tenant, Some(&it.substrate), level)
        });
        let has_rest = provisioning.substrate.is_some() || provisioning.tenants.is_empty();
        listed
            .chain(has_rest.then(|| place("*", provisioning.substrate.as_deref(), default)))
            .collect()
    }
}
