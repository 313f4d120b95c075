//! One service among the others: what it holds, its real horizon, and what it must not claim.

use itertools::Itertools;
use serde::Serialize;

use super::{
    About, Estate, Service,
    capacity::Capacity,
    triggers::{Facts, Trigger},
};
use crate::{
    Posture, Record,
    declaration::Credentials,
    evidence::Unfit,
    ladder::{Levels, Plane},
    words::a_few,
    yaml::Day,
};

#[derive(Serialize)]
pub(super) struct Consumer {
    pub name: String,
    pub proposed: bool,
    pub declared: Levels,
    /// `None` without an evidence record of its own from the last 30 days.
    pub evidenced: Option<Levels>,
    pub target: Option<Levels>,
    pub reviewed: Option<Day>,
    pub probed: Option<Day>,
    pub backup_days: u32,
    /// The longest of its substrates'. `None` if any of them is unknown or has none.
    pub erasure_horizon_days: Option<u32>,
    pub promised_days: Option<u32>,
    pub triggers: Vec<Trigger>,
}

impl Consumer {
    pub(super) fn of(
        service: &Service,
        estate: &Estate,
        all: &[Capacity],
        today: Day,
        about: &mut About,
    ) -> Self {
        let (declaration, tenancy) = (&service.declaration, &service.declaration.tenancy);
        let posture = result(service, today, about);
        let own = all.iter().filter(|it| it.consumers.contains(&service.name)).collect_vec();
        let current = posture.as_ref().filter(|_| service.unfit(today).is_none());
        let horizon_of = |placement: &super::Placement| {
            own.iter()
                .find(|it| Some(&it.name) == placement.substrate.as_ref())?
                .erasure_horizon_days
        };
        let horizons: Option<Vec<u32>> = service.placements().iter().map(horizon_of).collect();
        let (provisioning, retention) = (declaration.provisioning(), declaration.retention());

        placement(service, estate, &own, about);
        attestations(service, about);
        for capacity in &own {
            horizon(service, capacity, about);
        }
        let required_placement = estate.rules.check_service(service, posture.as_ref(), &own, about);

        let home = own
            .iter()
            .find(|it| provisioning.substrate.as_deref().is_none_or(|name| name == it.name));
        let facts = Facts {
            statistics: home.and_then(|it| it.statistics.clone()),
            database: provisioning.database.as_deref().map(str::to_owned),
            latency_critical: provisioning.latency_critical,
            cpus: home.and_then(|it| it.cpus),
            residency: provisioning.residency.as_deref().map(str::to_owned),
            region: home
                .and_then(|it| it.region.as_deref())
                .or(provisioning.region.as_deref())
                .map(str::to_owned),
            placement_shortfall: required_placement,
            erasure_horizon_days: horizons.into_iter().flatten().max(),
            promised_days: retention.promised_days.or(retention.erasure_horizon_days),
            granted_connections: home.map(|it| it.connections),
            connection_ceiling: home.map(|it| it.connection_ceiling),
            memory_ceiling: home.and_then(|it| it.memory_ceiling),
        };
        Self {
            name: service.name.clone(),
            proposed: service.is_proposed,
            declared: declaration.current().clone(),
            evidenced: current.map(|it| it.levels(|it| it.evidenced)),
            target: tenancy.target.as_ref().map(|it| it.0.clone()),
            reviewed: tenancy.reviewed,
            probed: current.and_then(|it| it.probed),
            backup_days: service.backup_days(),
            erasure_horizon_days: facts.erasure_horizon_days,
            promised_days: retention.promised_days,
            triggers: facts.triggers(),
        }
    }
}

impl Service {
    fn unfit(&self, today: Day) -> Option<Unfit> {
        self.record.as_ref()?.unfit_for(&self.name, today)
    }
}

/// The service's posture by its own evidence record, if it has one. What an old one found lacking still counts.
fn result(service: &Service, today: Day, about: &mut About) -> Option<Posture> {
    match service.unfit(today) {
        Some(unfit @ Unfit::Old { .. }) => about.review("old-evidence", unfit.to_string()),
        Some(unfit) => about.fails("no-evidence", unfit.to_string()),
        None => {}
    }
    let own = service.record.as_ref().filter(|it| it.service == service.name);
    let posture =
        Posture::taking(&service.declaration, own.unwrap_or(&Record::empty()), None, today);
    for problem in &posture.problems {
        about.fails("contradiction", format!("{}: {}", problem.at, problem.message));
    }
    let exceptions =
        posture.exceptions.iter().map(|it| (format!("for {}, ", it.tenants), &it.planes));
    let unheld = std::iter::once((String::new(), &posture.planes)).chain(exceptions).flat_map(
        |(whose, planes)| {
            let unheld = planes.iter().filter(|(_, it)| !it.holds());
            unheld.map(move |(plane, it)| format!("{whose}{}", it.sentence(*plane)))
        },
    );
    let unheld = unheld.collect_vec();
    if own.is_none() {
        if !unheld.is_empty() && service.record.is_none() && !service.is_proposed {
            about.review(
                "no-evidence",
                "there is no evidence record beside its declaration, so its levels are unverified"
                    .into(),
            );
        }
        return None;
    }
    unheld.into_iter().for_each(|sentence| about.fails("overclaim", sentence));
    Some(posture)
}

/// Whether the others' declarations bear its placement out.
fn placement(service: &Service, estate: &Estate, own: &[&Capacity], about: &mut About) {
    let (placements, database) =
        (service.placements(), service.declaration.provisioning().database);
    for placement in &placements {
        let (level, tenant) = (placement.level, &placement.tenant);
        let Some(name) = &placement.substrate else {
            if level > 0 {
                about.fails(
                    "unplaced",
                    format!("it declares P{level} and names no `provisioning.substrate`"),
                );
            } else if !estate.substrates.is_empty() {
                about.review(
                    "unplaced",
                    "it names no `provisioning.substrate`, so it is left out of capacity and erasure horizons"
                        .into(),
                );
            }
            continue;
        };
        let Some(capacity) = own.iter().find(|it| it.name == *name) else {
            about.fails("unplaced", format!("its substrate {name} is not in this estate"));
            continue;
        };
        let neighbours = estate
            .services
            .iter()
            .filter(|it| it.name != service.name && capacity.consumers.contains(&it.name));
        let shares = |it: &&Service| {
            level >= 2 || database.is_some() && it.declaration.provisioning().database == database
        };
        let sharers = neighbours.filter(shares).map(|it| &it.name).collect_vec();
        if level >= 1 && !sharers.is_empty() {
            let what = if level >= 2 { "the cluster" } else { "its database on" };
            about.fails(
                "placement-shared",
                format!("it declares P{level}, but shares {what} {name} with {}", a_few(sharers)),
            );
        }
        if level >= 3
            && (tenant == "*"
                || placements.iter().filter(|it| it.substrate == placement.substrate).count() > 1)
        {
            let whose = if tenant == "*" { "its unlisted tenants" } else { tenant };
            about.fails(
                "placement-shared",
                format!(
                    "it declares P{level} for {whose}, but {name} is not dedicated to one tenant"
                ),
            );
        }
    }
    for exception in &service.declaration.tenancy.placement_exceptions {
        if !placements.iter().any(|it| it.tenant != "*" && exception.covers(&it.tenant)) {
            about.fails(
                "unplaced",
                format!("`provisioning.tenants` does not say where {} is", exception.label()),
            );
        }
    }
    for substrate in
        estate.substrates.iter().filter(|it| own.iter().any(|own| own.name == it.name.0))
    {
        let (days, name) = (service.backup_days(), &substrate.name);
        if let Some(floor) = substrate.retention_floor_days.filter(|floor| days < *floor) {
            about.fails(
                "retention-out-of-range",
                format!("it asks for {days} days of backups, and {name} keeps at least {floor}"),
            );
        }
        if let Some(ceiling) = substrate.retention_ceiling_days.filter(|ceiling| days > *ceiling) {
            about.fails(
                "retention-out-of-range",
                format!("it asks for {days} days of backups, and {name} keeps at most {ceiling}"),
            );
        }
    }
}

fn attestations(service: &Service, about: &mut About) {
    let (tenancy, current) = (&service.declaration.tenancy, service.declaration.current());
    let (enforcement, placement) = (current[Plane::E], current[Plane::P]);
    match tenancy.credentials {
        _ if enforcement == 0 => {}
        Some(Credentials::Leased) => {}
        Some(Credentials::Static) => about.fails(
            "static-credentials",
            format!("at E{enforcement} its database credential must be leased"),
        ),
        None => about.review(
            "static-credentials",
            format!("at E{enforcement} it must declare `credentials: leased`"),
        ),
    }
    let lack = match &tenancy.portability {
        _ if placement == 0 => return,
        None => "it has no `portability` attestation".to_owned(),
        Some(it) => {
            let points = [
                (it.injected_credential, "injected_credential"),
                (it.whole_database, "whole_database"),
                (it.idempotent_schema, "idempotent_schema"),
                (it.no_cross_database_joins, "no_cross_database_joins"),
            ];
            match points.iter().filter(|(holds, _)| !holds).map(|(_, name)| name).join(", ") {
                unmet if unmet.is_empty() => return,
                unmet => format!("it does not attest {unmet}"),
            }
        }
    };
    // An instance for one client need never move.
    let report = if placement >= 3 { About::review } else { About::fails };
    report(about, "portability", format!("at P{placement} {lack}"));
}

fn horizon(service: &Service, capacity: &Capacity, about: &mut About) {
    let retention = service.declaration.retention();
    let stated = [
        ("promises erasure within", retention.promised_days),
        ("declares a horizon of", retention.erasure_horizon_days),
    ];
    for (verb, days) in stated {
        if let Some(days) = days.filter(|days| capacity.outlasts(*days)) {
            about.fails(
                "horizon",
                format!(
                    "it {verb} {days} days, but on {} the horizon is {}",
                    capacity.name,
                    capacity.horizon()
                ),
            );
        }
    }
}
