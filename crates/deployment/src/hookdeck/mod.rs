//! The Hookdeck Event Gateway cannot be deployed per tenant, so each of its objects must be one tenant's.

mod export;

use std::collections::{BTreeMap, BTreeSet, HashMap};

use itertools::Itertools;
use partywall_tenancy::{Address, InstanceDeclaration};
use serde_saphyr::Spanned;

pub use self::export::HookdeckExport;
use self::export::{Key, Kind, Model};
use crate::{Deployment, Finding, Rule};

/// How many tenants are kept for an object. Two are already too many.
const MOST_OWNERS: usize = 4;

pub(crate) fn check(file: &Deployment, export: Option<&HookdeckExport>, found: &mut Vec<Finding>) {
    let mut first = HashMap::new();
    for (tenant, kind, claim) in claims(file) {
        let other = *first.entry((kind, &claim.value)).or_insert(tenant);
        if other != tenant {
            let text =
                format!("the {kind} `{}` is declared for `{other}` and `{tenant}`", claim.value);
            found.push(file.finding(claim, shared(kind), text));
        }
    }
    match (export, claims(file).next()) {
        (Some(export), _) => Audit { file, export, owners: BTreeMap::new(), found }.run(),
        (None, Some((.., claim))) => found.push(file.finding(
            claim,
            Rule::HookdeckNotExamined,
            "only an export shows where Hookdeck delivers; give one with --hookdeck",
        )),
        (None, None) => {}
    }
}

/// Each id or name that a tenant declares as its own.
fn claims(file: &Deployment) -> impl Iterator<Item = (&str, Kind, &Spanned<String>)> {
    file.tenants.value.iter().flat_map(|tenant| {
        let lists = [
            (Kind::Source, &tenant.hookdeck.sources),
            (Kind::Connection, &tenant.hookdeck.connections),
            (Kind::Destination, &tenant.hookdeck.destinations),
        ];
        lists.into_iter().flat_map(move |(kind, list)| {
            list.iter().map(move |claim| (tenant.name(), kind, claim))
        })
    })
}

fn shared(kind: Kind) -> Rule {
    match kind {
        Kind::Source => Rule::SharedSource,
        Kind::Connection => Rule::SharedConnection,
        Kind::Destination => Rule::SharedDestination,
    }
}

struct Audit<'a> {
    file: &'a Deployment,
    export: &'a HookdeckExport,
    /// The tenants that each object is declared for or delivers to.
    owners: BTreeMap<Key, BTreeSet<&'a str>>,
    found: &'a mut Vec<Finding>,
}

impl<'a> Audit<'a> {
    fn run(mut self) {
        self.resolve_claims();
        self.resolve_receivers();
        for (key, _) in self.of_kind(Kind::Source) {
            if !self.owners.contains_key(key) {
                let text = "belongs to no tenant; list it under one tenant's `hookdeck.sources`";
                self.report(key, Rule::HookdeckUnresolved, text);
            }
        }
        self.credentials();
        self.follow_connections();
        for (key, owners) in std::mem::take(&mut self.owners) {
            if owners.len() > 1 {
                let tenants = owners.iter().map(|name| format!("`{name}`")).join(" and ");
                self.report(&key, shared(key.0), &format!("serves {tenants}"));
            }
        }
        if let (None, Some((.., claim))) =
            (self.of_kind(Kind::Connection).next(), claims(self.file).next())
        {
            let text = "the export has no connection, so it does not show where a source delivers; add the reply to GET /connections";
            self.found.push(self.file.finding(claim, Rule::HookdeckNotExamined, text));
        }
        for (kind, (open, location)) in &self.export.open_ends {
            if *open != 0 {
                let text = format!("the list of {kind}s has pages that are not in the export");
                self.found.push(Finding::new(location.clone(), Rule::HookdeckNotExamined, text));
            }
        }
    }

    fn of_kind(&self, kind: Kind) -> impl Iterator<Item = (&'a Key, &'a Model)> + use<'a> {
        let objects = self.export.objects.iter().map(|(key, object)| (key, &object.model));
        objects.filter(move |(key, _)| key.0 == kind)
    }

    fn own(&mut self, key: &Key, tenants: impl IntoIterator<Item = &'a str>) {
        for tenant in tenants {
            let owners = self.owners.entry(key.clone()).or_default();
            if owners.len() < MOST_OWNERS {
                owners.insert(tenant);
            }
        }
    }

    fn report(&mut self, key: &Key, rule: Rule, fault: &str) {
        let (object, (kind, id)) = (&self.export.objects[key], key);
        let text = match &object.model.name {
            Some(name) => format!("the {kind} `{name}` ({id}) {fault}"),
            None => format!("the {kind} {id} {fault}"),
        };
        self.found.push(Finding::new(object.location.clone(), rule, text));
    }

    fn resolve_claims(&mut self) {
        let known = self.export.objects.iter().flat_map(|(key, object)| {
            let names = [Some(&key.1), object.model.name.as_ref()].into_iter().flatten().dedup();
            names.map(move |name| ((key.0, name), key))
        });
        let known = known.into_group_map();
        for (tenant, kind, claim) in claims(self.file) {
            let fault = match known.get(&(kind, &claim.value)).map(Vec::as_slice) {
                Some([key]) => {
                    self.own(key, [tenant]);
                    continue;
                }
                Some(_) => format!("several {kind}s have the name `{}`; write an id", claim.value),
                None => format!("the export has no {kind} `{}`", claim.value),
            };
            self.found.push(self.file.finding(claim, Rule::HookdeckUnresolved, fault));
        }
    }

    /// A destination is the tenant's whose receiver it posts to.
    fn resolve_receivers(&mut self) {
        let receivers = self.file.instances().flat_map(|(tenant, instance)| {
            let own = instance.addresses().filter(|it| it.0 == InstanceDeclaration::RECEIVER);
            own.map(|(.., address)| (address, tenant.name()))
        });
        let receivers = receivers.unique().into_group_map();
        for (key, destination) in self.of_kind(Kind::Destination) {
            let is_http = destination.type_name.as_ref().is_none_or(|name| name == "HTTP");
            let url = destination.config.as_ref().and_then(|config| config.url.as_ref());
            let address = url.filter(|_| is_http).and_then(|url| Address::of(&url.parse().ok()?));
            let fault = match &address {
                Some(address) if let Some(tenants) = receivers.get(address) => {
                    self.own(key, tenants.iter().copied().take(MOST_OWNERS));
                    continue;
                }
                Some(address) => format!("delivers to {address}, which is no tenant's `receiver`"),
                None => {
                    "has no HTTP address, so it does not deliver to a tenant's `receiver`".into()
                }
            };
            self.report(key, Rule::HookdeckUnresolved, &fault);
        }
    }

    /// No header of a delivery is signed, so only its credential tells a receiver whose it is.
    fn credentials(&mut self) {
        let owner = |key: &Key| self.owners.get(key)?.first().copied();
        let owned = |(key, model): (&'a Key, &'a Model)| Some((key, model, owner(key)?));
        let destinations = self.of_kind(Kind::Destination).filter_map(owned).collect_vec();
        let projects = destinations.iter().map(|(_, model, tenant)| (&model.team_id, *tenant));
        let projects = projects.unique().counts_by(|(project, _)| project);
        let is_alone = destinations.iter().map(|(.., tenant)| tenant).all_equal();
        let mut holders = HashMap::new();
        for (key, destination, tenant) in destinations {
            let Some(config) = &destination.config else { continue };
            if config.auth_type.as_ref().is_none_or(|name| name == "HOOKDECK_SIGNATURE") {
                if projects[&destination.team_id] > 1 {
                    let text = "relies on the project's signing secret, which other tenants' \
                                deliveries carry too; give it a credential of its own";
                    self.report(key, Rule::SharedCredential, text);
                }
            } else if let Some(secret) = config.secret() {
                let holder = *holders.entry(secret).or_insert(tenant);
                if holder != tenant {
                    let text =
                        format!("of `{tenant}` has the same credential as one of `{holder}`");
                    self.report(key, Rule::SharedCredential, &text);
                }
            } else if !is_alone {
                let text = format!(
                    "may share its credential, which the export does not show; add the reply to \
                     GET /destinations/{}?include=config.auth",
                    key.1
                );
                self.report(key, Rule::HookdeckNotExamined, &text);
            }
        }
    }

    /// A connection serves the tenants of both its ends, and each end then serves the connection's.
    fn follow_connections(&mut self) {
        let direct = self.owners.clone();
        for (key, connection) in self.of_kind(Kind::Connection) {
            let ends =
                [(Kind::Source, &connection.source), (Kind::Destination, &connection.destination)];
            let ends =
                ends.iter().filter_map(|(kind, end)| Some((*kind, end.as_ref()?.id.clone())));
            let parts = ends.chain([key.clone()]).collect_vec();
            let tenants = parts.iter().filter_map(|part| direct.get(part)).flatten().collect_vec();
            for part in &parts {
                self.own(part, tenants.iter().map(|tenant| **tenant));
            }
        }
    }
}
