//! Finding PostgreSQL's programs.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::RangeInclusive;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::account::Account;
use crate::download::ADVICE;
use crate::error::{Error, OnPath, Result};
use crate::{blocking, cache, download};

/// The major versions of PostgreSQL that are supported.
pub const MAJORS: RangeInclusive<u32> = 15..=18;

/// Which PostgreSQL to look for.
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// The major version. Defaults to `PARTYWALL_POSTGRES_VERSION`, and then to the newest found.
    pub major: Option<u32>,
    /// Never download.
    pub offline: bool,
    /// The folder that holds `postgres` and `initdb`, or its parent. Defaults to `PARTYWALL_POSTGRES_DIR`.
    pub bin_dir: Option<PathBuf>,
}

/// A folder of PostgreSQL's programs.
#[derive(Clone, Debug)]
pub struct Installation {
    bin_dir: PathBuf,
    major: u32,
    is_chosen: bool,
}

impl Installation {
    /// Takes the named folder, or else looks in our cache, then on the system, and then downloads.
    pub async fn find(options: &Options) -> Result<Self> {
        let variable = |name| std::env::var(name).ok().filter(|value| !value.trim().is_empty());
        let major = match (options.major, variable("PARTYWALL_POSTGRES_VERSION")) {
            (None, Some(text)) => Some(text.trim().parse().map_err(|_| {
                Error::Unavailable(format!(
                    "PARTYWALL_POSTGRES_VERSION is `{text}`, not a major version such as 18"
                ))
            })?),
            (major, _) => major,
        };
        major.map(check_supported).transpose()?;

        if let Some(named) =
            options.bin_dir.clone().or(variable("PARTYWALL_POSTGRES_DIR").map(PathBuf::from))
        {
            return Ok(Self {
                is_chosen: true,
                ..blocking(move || Self::named(&named, major)).await?
            });
        }
        let is_chosen = major.is_some();
        if let Some(found) = blocking(move || Ok(Self::installed(major))).await? {
            return Ok(Self { is_chosen, ..found });
        }
        let major = major.unwrap_or(*MAJORS.end());
        if options.offline {
            return Err(Error::Unavailable(format!(
                "PostgreSQL {major} is not installed, and downloads are off; {ADVICE}"
            )));
        }
        Ok(Self { is_chosen, ..Self::at(&download::install(major).await?.join("bin"))? })
    }

    /// The major version.
    pub fn major(&self) -> u32 {
        self.major
    }

    /// Whether its version or folder was asked for, so that no other should take its place.
    pub fn is_chosen(&self) -> bool {
        self.is_chosen
    }

    /// The path of one of its programs, such as `pg_restore`.
    pub fn program(&self, name: &str) -> PathBuf {
        self.bin_dir.join(name)
    }

    /// Changes when the server is upgraded or moved.
    pub(crate) fn fingerprint(&self) -> Result<String> {
        let program = self.program("postgres");
        let found = program.metadata().on("read", &program)?;
        let mut hasher = DefaultHasher::new();
        (&program, found.len(), found.mtime()).hash(&mut hasher);
        Ok(format!("{}-{:016x}", self.major, hasher.finish()))
    }

    pub(crate) fn check_runnable_by(&self, account: Account) -> Result<()> {
        account.barrier(&self.bin_dir).map_or(Ok(()), |barrier| {
            Err(Error::Start(format!(
                "it cannot run as root, and its programs are below {}, which its account may not enter",
                barrier.display()
            )))
        })
    }

    fn named(folder: &Path, major: Option<u32>) -> Result<Self> {
        let nested = folder.join("bin");
        let found = Self::at(if nested.join("postgres").exists() { &nested } else { folder })?;
        match major {
            Some(major) if major != found.major => Err(Error::Unavailable(format!(
                "PostgreSQL {major} is needed, but {} holds PostgreSQL {}",
                folder.display(),
                found.major
            ))),
            _ => Ok(found),
        }
    }

    fn installed(wanted: Option<u32>) -> Option<Self> {
        let majors = || MAJORS.rev().filter(|major| wanted.is_none_or(|wanted| wanted == *major));
        let cache = cache::folder().ok();
        let cached = majors()
            .filter_map(|major| Some(download::installed(cache.as_ref()?, major)?.join("bin")));
        let packaged = majors().flat_map(|major| {
            [
                format!("/usr/lib/postgresql/{major}/bin"),
                format!("/usr/pgsql-{major}/bin"),
                format!("/usr/libexec/postgresql{major}"),
                format!("/opt/homebrew/opt/postgresql@{major}/bin"),
                format!("/usr/local/opt/postgresql@{major}/bin"),
            ]
            .map(PathBuf::from)
        });
        let on_path = which::which_all("postgres").into_iter().flatten();
        let on_path =
            on_path.filter_map(|program| Some(program.canonicalize().ok()?.parent()?.to_owned()));
        let account = Account::for_scratch();
        cached
            .chain(packaged.chain(on_path).filter(|folder| account.barrier(folder).is_none()))
            .filter_map(|folder| Self::at(&folder).ok())
            .find(|found| wanted.is_none_or(|wanted| wanted == found.major))
    }

    fn at(folder: &Path) -> Result<Self> {
        if let Some(missing) =
            ["postgres", "initdb"].into_iter().find(|name| !folder.join(name).is_file())
        {
            return Err(Error::Unavailable(format!(
                "{} has no program `{missing}`",
                folder.display()
            )));
        }
        let bin_dir = folder.canonicalize().on("open", folder)?;
        let program = bin_dir.join("postgres");
        let output =
            Account::Ours.command(&program).arg("--version").output().on("run", &program)?;
        let major = major_in(&String::from_utf8_lossy(&output.stdout)).ok_or_else(|| {
            let cause = String::from_utf8_lossy(&output.stderr);
            Error::Unavailable(format!(
                "{} does not say its version: {}",
                program.display(),
                cause.trim()
            ))
        })?;
        check_supported(major)?;
        Ok(Self { bin_dir, major, is_chosen: false })
    }
}

/// Reads `postgres (PostgreSQL) 18.1` or `… 18beta1`.
fn major_in(version: &str) -> Option<u32> {
    version.split_once(") ")?.1.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok()
}

fn check_supported(major: u32) -> Result<()> {
    let (oldest, newest) = MAJORS.into_inner();
    match MAJORS.contains(&major) {
        true => Ok(()),
        false => Err(Error::Unavailable(format!(
            "PostgreSQL {major} is not supported; use {oldest} to {newest}"
        ))),
    }
}
