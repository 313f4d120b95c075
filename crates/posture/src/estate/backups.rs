//! How long a CloudNativePG cluster's backups last. Each method has its own schedule and its own retention.

use anyhow::{Context, Result, bail};
use itertools::Itertools;
use jiff::SignedDuration;
use serde_json::Value;

use super::{cnpg::Manifest, file::Substrate};

const BUILT_IN: &str = "barmanObjectStore";
const PLUGIN: &str = "plugin";
const SNAPSHOT: &str = "volumeSnapshot";

/// An object store that the cluster is backed up to.
struct Store<'a> {
    method: &'static str,
    /// The plugin's `ObjectStore`.
    name: Option<&'a str>,
    policy: Option<&'a str>,
}

impl Store<'_> {
    fn is_filled_by(&self, backup: &Value) -> bool {
        let named = backup["pluginConfiguration"]["parameters"]["barmanObjectName"].as_str();
        method(backup) == self.method && named.is_none_or(|name| Some(name) == self.name)
    }

    fn label(&self) -> String {
        self.name.map_or("its object store".into(), |name| format!("the ObjectStore {name}"))
    }
}

fn method(backup: &Value) -> &str {
    backup["method"].as_str().unwrap_or(BUILT_IN)
}

/// Sets what the substrate's own entry leaves out.
pub(super) fn fill(
    substrate: &mut Substrate,
    cluster: &Value,
    manifests: &[Manifest],
) -> Result<()> {
    let (spec, metadata) = (&cluster["spec"], &cluster["metadata"]);
    let beside = |kind: &'static str| {
        let all = manifests.iter().map(|(_, it)| it);
        all.filter(move |it| {
            it["kind"] == kind && it["metadata"]["namespace"] == metadata["namespace"]
        })
    };
    let own = |kind| {
        beside(kind).map(|it| &it["spec"]).filter(|it| it["cluster"]["name"] == metadata["name"])
    };
    let plugins = spec["plugins"].as_array().into_iter().flatten();
    let names = plugins.filter_map(|it| it["parameters"]["barmanObjectName"].as_str());
    let mut stores = names
        .map(|name| {
            let store = beside("ObjectStore").find(|it| it["metadata"]["name"] == name);
            let policy = store.and_then(|it| it["spec"]["retentionPolicy"].as_str());
            Store { method: PLUGIN, name: Some(name), policy }
        })
        .collect_vec();
    let policy = spec["backup"]["retentionPolicy"].as_str();
    if !spec["backup"][BUILT_IN].is_null() || policy.is_some() && stores.is_empty() {
        stores.push(Store { method: BUILT_IN, name: None, policy });
    }
    let shortest = |takes: &dyn Fn(&Value) -> bool| {
        let running = own("ScheduledBackup").filter(|it| it["suspend"] != true && takes(it));
        let intervals = running.filter_map(|it| it["schedule"].as_str()).map(interval);
        intervals.process_results(|all| all.min())
    };

    let (mut windows, mut intervals, mut unending) = (Vec::new(), Vec::new(), Vec::new());
    for store in &stores {
        let (every, label) = (shortest(&|it| store.is_filled_by(it))?, store.label());
        windows.extend(store.policy.map(window).transpose()?);
        intervals.extend(every);
        if store.policy.is_none() && substrate.backup_days.is_none() {
            unending.push(format!(
                "no `retentionPolicy` is known for {label}; set one, or give `backup_days`"
            ));
        }
        // An old backup is removed only after a new one.
        if every.is_none() && substrate.backup_interval_days.is_none() {
            unending.push(format!(
                "no running schedule backs up to {label}; add one, or give `backup_interval_days`"
            ));
        }
    }
    if stores.is_empty() {
        intervals.extend(shortest(&|it| method(it) != SNAPSHOT)?);
    }
    let mut backups = own("ScheduledBackup").chain(own("Backup"));
    if backups.any(|it| method(it) == SNAPSHOT) && substrate.snapshot_days.is_none() {
        unending.push(
            "its volume snapshots never expire; remove them on a timer, and give `snapshot_days`"
                .into(),
        );
    }
    substrate.backup_days = substrate.backup_days.or(windows.into_iter().max());
    substrate.backup_interval_days = substrate.backup_interval_days.or(intervals.into_iter().max());
    substrate.unending = (!unending.is_empty()).then(|| unending.join("; "));
    Ok(())
}

/// The days of a retention policy such as `30d`, with a month at its longest.
fn window(policy: &str) -> Result<u32> {
    let days = [('d', 1), ('w', 7), ('m', 31)]
        .into_iter()
        .find_map(|(unit, days)| policy.strip_suffix(unit)?.parse::<u32>().ok()?.checked_mul(days));
    days.with_context(|| format!("`{policy}` is not a retention policy, such as 30d, 4w or 3m"))
}

/// At most this many days pass between two runs of a schedule, whose first field is the second.
fn interval(schedule: &str) -> Result<u32> {
    let is_any = |field: &str| field == "*" || field == "?";
    Ok(match schedule.split_whitespace().collect::<Vec<_>>()[..] {
        ["@hourly" | "@daily" | "@midnight"] => 1,
        ["@every", time] => {
            let time = time.parse::<SignedDuration>().ok().filter(SignedDuration::is_positive);
            let time = time.with_context(|| format!("`{schedule}` needs a time such as 24h"))?;
            u32::try_from(time.as_secs().unsigned_abs().div_ceil(86_400))?.max(1)
        }
        ["@weekly"] => 7,
        ["@monthly"] => 31,
        ["@yearly" | "@annually"] => 366,
        [_, _, _, _, month, _] if !is_any(month) => 366,
        [_, _, _, _, _, weekday] if !is_any(weekday) => 7,
        // Not every month has a 29th, 30th or 31st.
        [_, _, _, "29" | "30" | "31", _, _] => 62,
        [_, _, _, day, _, _] if !is_any(day) => 31,
        [_, _, _, _, _, _] => 1,
        _ => bail!(
            "cannot tell how often `{schedule}` runs: write six cron fields, starting with seconds"
        ),
    })
}
