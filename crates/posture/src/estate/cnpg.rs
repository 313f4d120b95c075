//! Substrates from CloudNativePG's `Cluster`, `ScheduledBackup` and `ObjectStore` manifests.

use anyhow::{Context, Result, anyhow, ensure};
use serde_json::{Value, json};

use super::file::Substrate;
use crate::yaml::Size;

/// A manifest, and the file that it is in.
pub(super) type Manifest = (String, Value);

pub(super) fn is_manifest(document: &Value) -> bool {
    document["apiVersion"].as_str().is_some_and(|version| version.contains(".cnpg.io/"))
}

/// Adds each cluster to `substrates`, or fills in what an entry of its name leaves out.
pub(super) fn apply(manifests: &[Manifest], substrates: &mut Vec<Substrate>) -> Result<()> {
    let mut seen = std::collections::HashSet::new();
    for (file, cluster) in manifests.iter().filter(|(_, it)| it["kind"] == "Cluster") {
        let name = cluster["metadata"]["name"]
            .as_str()
            .with_context(|| format!("{file}: a Cluster has no name"))?;
        ensure!(seen.insert(name), "{file}: there are two Clusters named {name}");
        if substrates.iter().all(|it| it.name.0 != name) {
            substrates.push(serde_json::from_value(json!({"name": name}))?);
        }
        for substrate in substrates.iter_mut().filter(|it| it.name.0 == name) {
            fill(substrate, cluster, manifests)
                .with_context(|| format!("{file}: the Cluster {name}"))?;
        }
    }
    Ok(())
}

fn fill(substrate: &mut Substrate, cluster: &Value, manifests: &[Manifest]) -> Result<()> {
    fn or<T>(own: &mut Option<T>, found: Option<T>) {
        *own = own.take().or(found);
    }
    let spec = &cluster["spec"];
    let text = |pointers: &[&str]| {
        let value =
            pointers.iter().find_map(|pointer| spec.pointer(pointer).filter(|it| !it.is_null()))?;
        Some(value.as_str().map_or_else(|| value.to_string(), str::to_owned))
    };
    let number = |pointer| {
        let parsed = |text: String| {
            text.parse::<u32>().map_err(|_| anyhow!("spec{pointer} is `{text}`, not a number"))
        };
        text(&[pointer]).map(parsed).transpose()
    };
    // A bare number counts bytes in Kubernetes, and pages in `shared_buffers`.
    let size = |pointers: &[&str], unit: u64| {
        let parsed = |text: String| {
            text.parse::<u64>().map(|it| Size(it.saturating_mul(unit))).or_else(|_| text.parse())
        };
        text(pointers).map(parsed).transpose().map_err(|error: String| anyhow!(error))
    };
    let volume = |of: &str| {
        size(&[&format!("/{of}/size"), &format!("/{of}/pvcTemplate/resources/requests/storage")], 1)
    };
    let cpus = text(&["/resources/limits/cpu", "/resources/requests/cpu"]).map(|text| {
        let (number, scale) =
            text.strip_suffix('m').map_or((text.as_str(), 1.0), |it| (it, 1000.0));
        number
            .parse::<f64>()
            .map(|it| it / scale)
            .map_err(|_| anyhow!("`{text}` is not a number of CPUs"))
    });
    or(&mut substrate.instances, number("/instances")?);
    or(&mut substrate.max_connections, number("/postgresql/parameters/max_connections")?);
    or(&mut substrate.cpus, cpus.transpose()?);
    or(
        &mut substrate.memory,
        size(&["/resources/limits/memory", "/resources/requests/memory"], 1)?,
    );
    or(&mut substrate.shared_buffers, size(&["/postgresql/parameters/shared_buffers"], 8192)?);
    or(&mut substrate.volume, volume("storage")?);
    or(&mut substrate.wal_volume, volume("walStorage")?);

    super::backups::fill(substrate, cluster, manifests)
}
