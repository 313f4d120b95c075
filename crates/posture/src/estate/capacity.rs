//! What the consumers of one substrate share: its connections, memory, volume, backups and restores.

use serde::Serialize;

use super::{About, Estate, Service, file::Substrate, triggers::Statistics};
use crate::{words::a_few, yaml::Size};

/// The platform's backup window, for a consumer that asks for none.
const DEFAULT_RETENTION_DAYS: u32 = 30;
/// Three for superusers, and three for an instance manager and monitoring.
const RESERVED_CONNECTIONS: u32 = 6;
/// Twelve to serve and two to migrate.
const CONSUMER_CONNECTIONS: u32 = 14;
const SHARED_BUFFERS: Size = Size(128 << 20);
const MEMORY_PER_CONNECTION: Size = Size(10 << 20);
const RESTORE_PER_SECOND: Size = Size(50 << 20);

#[derive(Serialize)]
pub(super) struct Capacity {
    pub name: String,
    pub region: Option<String>,
    pub instances: u32,
    pub consumers: Vec<String>,
    /// What the consumers may open between them.
    pub connections: u32,
    /// How many connections the consumers can have, by `max_connections` and by memory.
    pub connection_ceiling: u32,
    pub memory_ceiling: Option<u32>,
    /// How many consumers fit, if those still to come are of the usual size.
    pub consumer_ceiling: u32,
    /// What sets that: `connections`, `memory` or `max_consumers`.
    pub bound_by: &'static str,
    pub overflow: Option<String>,
    /// The longest backup window that the platform or any consumer asks for.
    pub backup_days: u32,
    pub backup_interval_days: u32,
    pub snapshot_days: Option<u32>,
    /// `None` if some backup is never removed, which `no_horizon` then explains.
    pub erasure_horizon_days: Option<u32>,
    pub no_horizon: Option<String>,
    /// The consumer that asks for that window, unless it is the platform's own.
    pub horizon_set_by: Option<String>,
    pub data_bytes: Option<Size>,
    /// The WAL of the backup window and one interval.
    pub wal_bytes: Option<Size>,
    pub volume_bytes: Option<Size>,
    /// A restore brings back the whole cluster, so this is every consumer's.
    pub restore_seconds: Option<u64>,
    /// The figures that nobody gave.
    pub assumed: Vec<String>,
    #[serde(skip)]
    pub cpus: Option<f64>,
    pub statistics: Option<Statistics>,
}

/// What a proposed consumer changes for those that are there.
#[derive(Serialize)]
pub(super) struct Arrival {
    pub service: String,
    pub substrate: String,
    pub fits: bool,
    pub overflow: Option<String>,
    pub affects: Vec<String>,
    /// Each figure is before, then after.
    pub erasure_horizon_days: [Option<u32>; 2],
    pub restore_seconds: [Option<u64>; 2],
}

impl Service {
    /// How far back it needs the substrate's backups to go.
    pub(super) fn backup_days(&self) -> u32 {
        let retention = self.declaration.retention();
        retention
            .backup_days
            .or(retention.datasets.into_values().max())
            .unwrap_or(DEFAULT_RETENTION_DAYS)
    }
}

impl Capacity {
    pub(super) fn of(
        substrate: &Substrate,
        residents: &[&Service],
        statistics: Option<Statistics>,
    ) -> Self {
        let mut assumed = Vec::new();
        fn or<T: std::fmt::Display>(
            given: Option<T>,
            usual: T,
            key: &str,
            assumed: &mut Vec<String>,
        ) -> T {
            assumed.extend(given.is_none().then(|| format!("{key}: {usual}")));
            given.unwrap_or(usual)
        }
        let live = statistics.as_ref();
        let slots = live.map(|it| it.max_connections).or(substrate.max_connections);
        let slots = or(slots, 100, "max_connections", &mut assumed);
        let reserved = or(
            substrate.reserved_connections,
            RESERVED_CONNECTIONS,
            "reserved_connections",
            &mut assumed,
        );
        let usual = or(
            substrate.consumer_connections,
            CONSUMER_CONNECTIONS,
            "consumer_connections",
            &mut assumed,
        )
        .max(1);
        let provisions: Vec<_> = residents.iter().map(|it| it.declaration.provisioning()).collect();
        let connections = provisions
            .iter()
            .map(|it| it.connections.unwrap_or(usual))
            .fold(0, u32::saturating_add);
        let connection_ceiling = slots.saturating_sub(reserved);
        let memory_ceiling = substrate.memory.map(|memory| {
            let buffers = live.map(|it| Size(it.shared_buffers_bytes)).or(substrate.shared_buffers);
            let buffers = or(buffers, SHARED_BUFFERS, "shared_buffers", &mut assumed);
            let each = or(
                substrate.memory_per_connection,
                MEMORY_PER_CONNECTION,
                "memory_per_connection",
                &mut assumed,
            );
            u32::try_from(memory.0.saturating_sub(buffers.0) / each.0.max(1)).unwrap_or(u32::MAX)
        });
        let (room, bound_by) = match memory_ceiling {
            Some(ceiling) if ceiling < connection_ceiling => (ceiling, "memory"),
            _ => (connection_ceiling, "connections"),
        };
        let fitting = residents.len() as i64
            + (i64::from(room) - i64::from(connections)).div_euclid(usual.into());
        let fitting = u32::try_from(fitting).unwrap_or(0);
        let (consumer_ceiling, bound_by) = match substrate.max_consumers {
            Some(most) if most < fitting => (most, "max_consumers"),
            _ => (fitting, bound_by),
        };

        let own = substrate.backup_days.max(substrate.retention_floor_days);
        let longest = residents
            .iter()
            .max_by_key(|it| it.backup_days())
            .filter(|it| Some(it.backup_days()) > own);
        let backup_days =
            longest.map(|it| it.backup_days()).or(own).unwrap_or(DEFAULT_RETENTION_DAYS);
        let backup_interval_days =
            or(substrate.backup_interval_days, 1, "backup_interval_days", &mut assumed);
        let wal_days = backup_days.saturating_add(backup_interval_days);
        let erasure_horizon_days = wal_days.max(substrate.snapshot_days.unwrap_or(0));

        // Live figures cover those who are there, so only the proposed are added to them.
        let total =
            |live: Option<u64>, of: fn(&crate::declaration::Provisioning) -> Option<Size>| {
                let counted = residents
                    .iter()
                    .zip(&provisions)
                    .filter(|(it, _)| live.is_none() || it.is_proposed);
                // A declared size is that of the service's main database, not of a tenant's own cluster.
                let counted =
                    counted.filter(|(_, it)| it.substrate.as_ref() == Some(&substrate.name));
                counted
                    .filter_map(|(_, it)| of(it))
                    .map(|size| size.0)
                    .chain(live)
                    .reduce(u64::saturating_add)
            };
        let data = total(live.and_then(Statistics::bytes), |it| it.size);
        let wal = total(live.and_then(|it| it.wal_bytes_per_day), |it| it.wal_per_day);
        let restore_seconds = data.map(|bytes| {
            bytes.div_ceil(
                or(
                    substrate.restore_per_second,
                    RESTORE_PER_SECOND,
                    "restore_per_second",
                    &mut assumed,
                )
                .0
                .max(1),
            )
        });
        Self {
            name: substrate.name.to_string(),
            region: substrate.region.as_deref().map(str::to_owned),
            instances: substrate.instances.unwrap_or(1),
            consumers: residents.iter().map(|it| it.name.clone()).collect(),
            connections,
            connection_ceiling,
            memory_ceiling,
            consumer_ceiling,
            bound_by,
            overflow: substrate.overflow.as_deref().map(str::to_owned),
            backup_days,
            backup_interval_days,
            snapshot_days: substrate.snapshot_days,
            erasure_horizon_days: substrate.unending.is_none().then_some(erasure_horizon_days),
            no_horizon: substrate.unending.clone(),
            horizon_set_by: longest.map(|it| it.name.clone()),
            data_bytes: data.map(Size),
            wal_bytes: wal.map(|daily| Size(daily.saturating_mul(wal_days.into()))),
            volume_bytes: substrate.volume,
            restore_seconds,
            assumed,
            cpus: substrate.cpus,
            statistics,
        }
    }

    /// Whether deleted data can be recovered for longer than this.
    pub(super) fn outlasts(&self, days: u32) -> bool {
        self.erasure_horizon_days.is_none_or(|horizon| days < horizon)
    }

    fn fits(&self) -> bool {
        self.consumers.len() <= self.consumer_ceiling as usize
    }

    pub(super) fn arrivals(&self, substrate: &Substrate, residents: &[&Service]) -> Vec<Arrival> {
        let (proposed, present): (Vec<&Service>, Vec<_>) =
            residents.iter().partition(|it| it.is_proposed);
        let before = Self::of(substrate, &present, self.statistics.clone());
        let arrival = |service: &Service| Arrival {
            service: service.name.clone(),
            substrate: self.name.clone(),
            fits: self.fits(),
            overflow: self.overflow.clone(),
            affects: before.consumers.clone(),
            erasure_horizon_days: [before.erasure_horizon_days, self.erasure_horizon_days],
            restore_seconds: [before.restore_seconds, self.restore_seconds],
        };
        proposed.into_iter().map(arrival).collect()
    }

    pub(super) fn check(&self, substrate: &Substrate, estate: &Estate, about: &mut About) {
        let (count, ceiling, bound) = (self.consumers.len(), self.consumer_ceiling, self.bound_by);
        let next = self
            .overflow
            .as_ref()
            .map_or("no `overflow` is named".into(), |to| format!("the overflow is {to}"));
        if !self.fits() {
            about.fails(
                "over-capacity",
                format!("it has {count} consumers, and {bound} allows {ceiling}; {next}"),
            );
        } else if count == ceiling as usize && self.overflow.is_none() && count > 1 {
            about.review("no-overflow", format!("it is full, and {next}"));
        }
        let is_known = |name: &&String| {
            **name != self.name && estate.substrates.iter().any(|it| it.name.0 == **name)
        };
        if let Some(name) = self.overflow.as_ref().filter(|name| !is_known(name)) {
            about.review(
                "no-overflow",
                format!("its overflow {name} is not another substrate of this estate"),
            );
        }
        let (data, wal) = (self.data_bytes.unwrap_or_default(), self.wal_bytes.unwrap_or_default());
        let draws = match substrate.wal_volume {
            Some(own) => vec![("data", data, substrate.volume), ("WAL", wal, Some(own))],
            None => vec![("data and WAL", Size(data.0.saturating_add(wal.0)), substrate.volume)],
        };
        for (what, needed, volume) in draws {
            if let Some(volume) = volume.filter(|volume| *volume < needed) {
                let days = self.backup_days.saturating_add(self.backup_interval_days);
                about.fails(
                    "volume-full",
                    format!(
                        "its {what} come to {needed} over {days} days, on a volume of {volume}"
                    ),
                );
            }
        }
        if let Some(why) = &self.no_horizon {
            about.review("no-horizon", format!("deleted data stays recoverable for ever: {why}"));
        }
        if let Some(kept) = substrate.backup_days.filter(|kept| *kept < self.backup_days) {
            let (who, days) = (a_few(&self.horizon_set_by), self.backup_days);
            let message = format!(
                "backups are kept {kept} days, and {who} needs {days}, which the erasure horizon assumes"
            );
            self.horizon_set_by
                .iter()
                .for_each(|_| about.review("backups-too-short", message.clone()));
        }
    }
}
