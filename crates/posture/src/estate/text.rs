//! The survey as text, and the phrases that its page shares.

use super::{
    Severity, Survey,
    capacity::{Arrival, Capacity},
    services::Consumer,
    triggers::State,
};
use crate::{
    report::SCOPE,
    words::{Lines, a_few, count},
};

/// Rounded up, since a restore that is quicker than said harms nobody.
fn span(seconds: u64) -> String {
    match seconds {
        0..60 => count(seconds, "second"),
        60..7200 => count(seconds.div_ceil(60), "minute"),
        _ => count(seconds.div_ceil(3600), "hour"),
    }
}

impl Capacity {
    /// The horizon, with what it is made of.
    pub(super) fn horizon(&self) -> String {
        let Some(days) = self.erasure_horizon_days else {
            return format!("unbounded: {}", self.no_horizon.as_deref().unwrap_or_default());
        };
        let whose =
            self.horizon_set_by.as_ref().map(|name| format!(" for {name}")).unwrap_or_default();
        let snapshots =
            self.snapshot_days.map(|days| format!("; {days} of snapshots")).unwrap_or_default();
        let (backups, interval) = (self.backup_days, self.backup_interval_days);
        format!(
            "{}: {backups} of backups{whose}, and {interval} between backups{snapshots}",
            count(days, "day")
        )
    }

    /// Its figures, each with a name.
    pub(super) fn facts(&self) -> Vec<(&'static str, String)> {
        let consumers = format!(
            "{} of {}, bound by {}",
            self.consumers.len(),
            self.consumer_ceiling,
            self.bound_by
        );
        let open = self
            .statistics
            .as_ref()
            .map(|it| format!("; {} open", it.connections()))
            .unwrap_or_default();
        let volume =
            self.volume_bytes.map(|size| format!(", on a volume of {size}")).unwrap_or_default();
        let facts = [
            ("Region", self.region.clone()),
            (
                "Instances",
                Some(format!(
                    "{}{}",
                    self.instances,
                    if self.instances < 2 { ", so no failover" } else { "" }
                )),
            ),
            ("Consumers", Some(consumers)),
            (
                "Connections",
                Some(format!("{} granted of {}{open}", self.connections, self.connection_ceiling)),
            ),
            (
                "Memory",
                self.memory_ceiling.map(|it| format!("room for {}", count(it, "connection"))),
            ),
            ("Overflow", Some(self.overflow.clone().unwrap_or("none named".into()))),
            ("Erasure horizon", Some(self.horizon())),
            ("Data", self.data_bytes.map(|size| format!("{size}{volume}"))),
            ("WAL", self.wal_bytes.map(|size| format!("{size} over the horizon"))),
            ("Restore", self.restore_seconds.map(|it| format!("{}, for every consumer", span(it)))),
            ("Assumed", Some(self.assumed.join(", ")).filter(|it| !it.is_empty())),
        ];
        facts.into_iter().filter_map(|(name, fact)| Some((name, fact?))).collect()
    }
}

impl Arrival {
    pub(super) fn sentence(&self) -> String {
        let room = match (self.fits, &self.overflow) {
            (true, _) => "fits".to_owned(),
            (false, Some(overflow)) => format!("does not fit, and would overflow to {overflow}"),
            (false, None) => "does not fit, and there is no overflow".to_owned(),
        };
        let mut changes = Vec::new();
        if let [Some(before), Some(after)] = self.erasure_horizon_days
            && before != after
        {
            changes.push(format!("the erasure horizon goes from {before} to {after} days"));
        }
        if let [Some(before), Some(after)] = self.restore_seconds.map(|it| it.map(span))
            && before != after
        {
            changes.push(format!("a restore goes from {before} to {after}"));
        }
        let effect = match changes.is_empty() || self.affects.is_empty() {
            true => "It changes nobody's horizon or restore time".to_owned(),
            false => format!("For {}, {}", self.affects.join(", "), changes.join(", and ")),
        };
        format!("On {}, {} {room}. {effect}.", self.substrate, self.service)
    }
}

impl Consumer {
    /// What its evidenced levels rest on.
    pub(super) fn basis(&self) -> String {
        match (&self.evidenced, self.probed) {
            (None, _) => "no current record".into(),
            (_, None) => "nothing was probed".into(),
            (_, Some(day)) => format!("probed on {day}"),
        }
    }

    pub(super) fn horizon(&self) -> String {
        let real = self.erasure_horizon_days.map_or("not known".into(), |days| count(days, "day"));
        let promise =
            self.promised_days.map(|days| format!(", promises {days}")).unwrap_or_default();
        format!("{real} (asks for {} of backups{promise})", self.backup_days)
    }
}

impl Survey {
    pub(super) fn tally(&self) -> String {
        let fails = self.findings.iter().filter(|it| it.severity == Severity::Fails).count();
        let (services, substrates) =
            (count(self.services.len(), "service"), count(self.substrates.len(), "substrate"));
        format!(
            "{services} on {substrates}: {}, {} to review",
            count(fails, "failure"),
            self.findings.len() - fails
        )
    }

    pub fn to_text(&self) -> String {
        let mut text = Lines::default();
        text.add(self.tally());
        text.add(SCOPE);
        for substrate in &self.substrates {
            text.heading(format!("Substrate {}", substrate.name));
            substrate
                .facts()
                .iter()
                .for_each(|(name, fact)| text.add(format!("  {name:<16} {fact}")));
        }
        for service in &self.services {
            text.heading(format!(
                "Service {}{}",
                service.name,
                if service.proposed { " (proposed)" } else { "" }
            ));
            let mut add = |name: &str, fact: String| text.add(format!("  {name:<16} {fact}"));
            add("Declared", service.declared.to_string());
            let levels = service.evidenced.as_ref().map(|it| format!("{it}, ")).unwrap_or_default();
            add("Evidenced", levels + &service.basis());
            add("Target", service.target.as_ref().map_or("none".into(), ToString::to_string));
            add("Erasure horizon", service.horizon());
            for it in self.placements.iter().filter(|it| it.service == service.name) {
                let tenant = if it.tenant == "*" { "by default" } else { &it.tenant };
                add(
                    "Tenants",
                    format!(
                        "{tenant} on {} (P{})",
                        it.substrate.as_deref().unwrap_or("no named substrate"),
                        it.level
                    ),
                );
            }
            for state in [State::Fired, State::Unknown, State::Clear] {
                let kinds =
                    a_few(service.triggers.iter().filter(|it| it.state == state).map(|it| it.kind));
                if !kinds.is_empty() {
                    add(&format!("Triggers {state}"), kinds);
                }
            }
        }
        for arrival in &self.arrivals {
            text.heading(arrival.sentence());
        }
        if !self.findings.is_empty() {
            text.add("");
        }
        for it in &self.findings {
            text.add(format!("{}[{}] {}: {}", it.severity, it.rule, it.subject, it.message));
        }
        text.0
    }
}
