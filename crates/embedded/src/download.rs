//! Installing conda-forge's build of PostgreSQL into the cache. Every file is pinned by its hash.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use aws_lc_rs::digest::{SHA256, digest};
use backon::{ExponentialBuilder, Retryable};
use futures_util::{StreamExt, stream};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use rattler_conda_types::{Channel, ChannelConfig, Subdir};
use url::Url;
use walkdir::WalkDir;

use crate::error::{Error, OnPath, Result};
use crate::{blocking, cache, cluster, package};

const PINS: &str = include_str!("pins.txt");
/// Written last, so that an install that was cut short is done again.
const COMPLETE: &str = "complete";
const SILENCE: Duration = Duration::from_secs(60);
const AT_ONCE: usize = 6;
pub(crate) const ADVICE: &str = "install it, or name its folder in PARTYWALL_POSTGRES_DIR";

/// One line of `pins.txt`.
#[derive(Clone, Copy)]
struct Pin {
    /// Within the channel, such as `linux-64/zlib-1.3-h1_0.conda`.
    file: &'static str,
    bytes: u64,
    sha256: &'static str,
}

pub(crate) fn installed(cache: &Path, major: u32) -> Option<PathBuf> {
    Some(cache.join(entry(major))).filter(|prefix| prefix.join(COMPLETE).exists())
}

pub(crate) async fn install(major: u32) -> Result<PathBuf> {
    let (pins, channel) = (pins(Subdir::current().map_or("", Subdir::as_str), major), channel()?);
    if pins.is_empty() {
        return Err(Error::Unavailable(format!(
            "PostgreSQL {major} is not installed, and there is no download for this platform; {ADVICE}"
        )));
    }
    let cache = cache::folder()?;
    let folder = cache.clone();
    let _lock = blocking(move || cache::lock(&folder, &entry(major))).await?;
    if let Some(prefix) = installed(&cache, major) {
        return Ok(prefix);
    }

    // The programs hold their own path, so they are installed in place and not moved there.
    let prefix = cache.join(entry(major));
    cluster::remove_tree(&prefix)?;
    fs::create_dir(&prefix).on("create", &prefix)?;
    let bytes = pins.iter().map(|pin| pin.bytes).sum::<u64>();
    tracing::info!(
        "downloading PostgreSQL {major} ({} MB) to {}",
        bytes / 1_000_000,
        prefix.display()
    );
    let failed = |cause: &dyn std::error::Error| {
        let causes = std::iter::successors(Some(cause), |cause| cause.source());
        let cause = causes.map(ToString::to_string).collect::<Vec<_>>().join(": ");
        Error::Unavailable(format!(
            "cannot download PostgreSQL {major} ({cause}); try again, {ADVICE}"
        ))
    };
    let client = reqwest::Client::builder().connect_timeout(SILENCE).read_timeout(SILENCE);
    let (client, bar) = (client.build().map_err(|error| failed(&error))?, progress_bar(bytes));
    let install = async |pin: Pin| {
        let content = fetch(&client, &channel, pin, &bar).await.map_err(|error| failed(&error))?;
        if hex::encode(digest(&SHA256, &content)) != pin.sha256 {
            return Err(failed(&std::io::Error::other(format!("hash mismatch in {}", pin.file))));
        }
        Ok((pin, content))
    };
    let downloads: Vec<_> = pins.into_iter().map(install).collect();
    let mut downloads = stream::iter(downloads).buffer_unordered(AT_ONCE);
    while let Some((pin, content)) = downloads.next().await.transpose()? {
        let (stem, prefix) = (Path::new(pin.file).file_stem().unwrap_or_default(), prefix.clone());
        let unpack = move || {
            package::unpack(&content, &stem.to_string_lossy(), &prefix).on("unpack into", &prefix)
        };
        blocking(unpack).await?;
    }
    blocking(move || seal(&prefix).map(|()| prefix)).await
}

/// Reads no more than the pinned size needs.
async fn fetch(
    client: &reqwest::Client,
    channel: &Url,
    pin: Pin,
    bar: &ProgressBar,
) -> reqwest::Result<Vec<u8>> {
    let attempt = || async move {
        let response = client.get(format!("{channel}{}", pin.file)).send().await?;
        let (mut response, mut content) = (response.error_for_status()?, Vec::new());
        while content.len() as u64 <= pin.bytes
            && let Some(chunk) = response.chunk().await?
        {
            bar.inc(chunk.len() as u64);
            content.extend_from_slice(&chunk);
        }
        Ok(content)
    };
    let may_pass = |error: &reqwest::Error| error.status().is_none_or(|it| it.is_server_error());
    let fetched = attempt.retry(ExponentialBuilder::new().with_max_times(2)).when(may_pass).await;
    // A mirror's address may hold its credential.
    fetched.map_err(reqwest::Error::without_url)
}

/// It is drawn only on a terminal.
fn progress_bar(bytes: u64) -> ProgressBar {
    let style =
        ProgressStyle::with_template("{bar:30} {decimal_bytes}/{decimal_total_bytes}, {eta} left");
    ProgressBar::new(bytes)
        .with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()))
        .with_finish(ProgressFinish::AndClear)
}

fn entry(major: u32) -> String {
    format!("postgresql-{major}")
}

/// conda-forge, or a mirror of it. The hashes make it unnecessary to trust either.
fn channel() -> Result<Url> {
    let mirror = std::env::var("PARTYWALL_CONDA_MIRROR").ok().filter(|url| !url.trim().is_empty());
    let channel = match mirror {
        None => {
            Channel::from_name("conda-forge", &ChannelConfig::default_with_root_dir("/".into()))
        }
        Some(url) => Channel::from_url(Url::parse(url.trim()).map_err(|error| {
            Error::Unavailable(format!("PARTYWALL_CONDA_MIRROR is not a URL: {error}"))
        })?),
    };
    Ok(channel.base_url.into())
}

fn pins(platform: &str, major: u32) -> Vec<Pin> {
    let major = major.to_string();
    let wanted = |line: &'static str| match line.split(' ').collect::<Vec<_>>()[..] {
        [pinned, majors, file, bytes, sha256]
            if pinned == platform && majors.split(',').any(|it| it == major) =>
        {
            Some(Pin { file, bytes: bytes.parse().ok()?, sha256 })
        }
        _ => None,
    };
    PINS.lines().filter_map(wanted).collect()
}

/// Whatever the umask, the server's account has to read it all, and nobody else may write it.
fn seal(prefix: &Path) -> Result<()> {
    for entry in WalkDir::new(prefix) {
        let entry = entry.on("read", prefix)?;
        if !entry.path_is_symlink() {
            let runs = entry.metadata().on("read", entry.path())?.permissions().mode() & 0o100 != 0;
            let mode = Permissions::from_mode(if runs { 0o755 } else { 0o644 });
            fs::set_permissions(entry.path(), mode).on("change the mode of", entry.path())?;
        }
    }
    fs::write(prefix.join(COMPLETE), "").on("write", prefix)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_pin_is_read_and_every_major_has_its_server() {
        for major in crate::MAJORS {
            let pins = pins("linux-64", major);
            let lines = PINS.lines().filter(|line| {
                line.starts_with("linux-64 ")
                    && line.split(' ').nth(1).unwrap().contains(&major.to_string())
            });
            assert_eq!(pins.len(), lines.count());
            assert!(pins.iter().all(|pin| pin.file.ends_with(".conda")));
            let server = format!("linux-64/postgresql-{major}.");
            assert!(pins.iter().any(|pin| pin.file.starts_with(&server)));
        }
    }
}
