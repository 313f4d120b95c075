use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use nix::sys::signal::Signal;

use crate::account::Account;
use crate::durable::{self, Folder, Supervisor};
use crate::error::{OnPath, Result};
use crate::postmaster::{Launch, Postmaster};
use crate::run_folder::RunFolder;
use crate::{Installation, blocking, cluster};

const SCRATCH: &[(&str, &str)] = &[
    ("fsync", "off"),
    ("synchronous_commit", "off"),
    ("full_page_writes", "off"),
    ("autovacuum", "off"),
    ("jit", "off"),
    ("shared_buffers", "64MB"),
    ("max_wal_size", "1GB"),
    // One migration may create thousands of tables in one transaction.
    ("max_locks_per_transaction", "512"),
];
const DURABLE: &[(&str, &str)] = &[("fsync", "on"), ("wal_level", "logical")];

/// How a server differs from the defaults.
#[derive(Clone, Debug, Default)]
pub struct Settings {
    /// PostgreSQL parameters, as names and values. They override ours.
    pub parameters: Vec<(String, String)>,
    /// Also listen on this port of 127.0.0.1. There, a role needs a password, and none has one at first.
    pub tcp_port: Option<u16>,
}

impl Settings {
    fn port(&self) -> u16 {
        self.tcp_port.unwrap_or(5432)
    }

    fn over(&self, defaults: &[(&str, &str)]) -> Vec<(String, String)> {
        let port = self.port().to_string();
        let address = if self.tcp_port.is_some() { "127.0.0.1" } else { "" };
        let listening = [("port", port.as_str()), ("listen_addresses", address)];
        let ours = defaults
            .iter()
            .chain(&listening)
            .map(|&(name, value)| (name.to_owned(), value.to_owned()));
        ours.chain(self.parameters.iter().cloned()).collect()
    }
}

/// A running PostgreSQL. It stops when this is dropped, or when our process ends in any way.
///
/// Its Unix socket is in a private folder and takes any role without a password.
#[derive(Debug)]
pub struct Server {
    socket_folder: PathBuf,
    port: u16,
    major: u32,
    _process: Process,
}

#[derive(Debug)]
#[expect(dead_code, reason = "held for what dropping them does")]
enum Process {
    Scratch(Postmaster),
    Durable(Supervisor),
}

impl Server {
    /// Starts an empty cluster that is removed when it stops. It does not wait for the disk.
    pub async fn scratch(installation: &Installation) -> Result<Self> {
        Self::scratch_with(installation, &Settings::default()).await
    }

    /// Like [`Server::scratch`], with settings.
    pub async fn scratch_with(installation: &Installation, settings: &Settings) -> Result<Self> {
        let (installation, settings) = (installation.clone(), settings.clone());
        blocking(move || {
            let account = Account::for_scratch();
            installation.check_runnable_by(account)?;
            let template = cluster::template(&installation, account)?;
            let run = Arc::new(RunFolder::create(account)?);
            let (socket_folder, data) = (run.path().to_owned(), run.path().join("data"));
            cluster::copy_tree(&template, &data)?;
            let log = cluster::private_file(&run.path().join("server.log"))?;
            let opened = File::open(&data).on("open", &data)?;
            account.give(run.path())?;
            let (program, parameters) = (installation.program("postgres"), settings.over(SCRATCH));
            let launch = Launch {
                program,
                account,
                data,
                parameters,
                log,
                stop_signal: Signal::SIGQUIT,
                run,
            };
            let process = Process::Scratch(launch.start(opened)?);
            Ok(Self {
                socket_folder,
                port: settings.port(),
                major: installation.major(),
                _process: process,
            })
        })
        .await
    }

    /// Starts the cluster kept in `dir`, creating it first if there is none, and recovering it after a
    /// crash. If the server dies it is started again, at the same address.
    pub async fn open(
        installation: &Installation,
        dir: impl AsRef<Path>,
        settings: &Settings,
    ) -> Result<Self> {
        let (installation, dir, settings) =
            (installation.clone(), dir.as_ref().to_owned(), settings.clone());
        blocking(move || {
            let Folder { data, account, log, lock } = Folder::claim(&installation, &dir)?;
            let run = Arc::new(RunFolder::create(account)?);
            let socket_folder = run.path().to_owned();
            account.give(run.path())?;
            let (program, parameters) = (installation.program("postgres"), settings.over(DURABLE));
            let launch = Launch {
                program,
                account,
                data,
                parameters,
                log,
                stop_signal: Signal::SIGINT,
                run,
            };
            let process = Process::Durable(Supervisor::start(launch, lock)?);
            Ok(Self {
                socket_folder,
                port: settings.port(),
                major: installation.major(),
                _process: process,
            })
        })
        .await
    }

    /// The major version that [`Server::open`] needs for `dir`, or `None` if it holds no cluster yet.
    pub fn pinned_major(dir: impl AsRef<Path>) -> Result<Option<u32>> {
        durable::pinned_major(dir.as_ref())
    }

    /// The server's major version.
    pub fn major(&self) -> u32 {
        self.major
    }

    /// Connects as the superuser `postgres` to the database `postgres`.
    pub fn config(&self) -> tokio_postgres::Config {
        let mut config = tokio_postgres::Config::new();
        config.host_path(&self.socket_folder).port(self.port).user("postgres").dbname("postgres");
        config
    }

    /// A URL for the Unix socket that psql and `tokio-postgres` both take.
    pub fn url(&self, user: &str, database: &str) -> String {
        let encode = |text: &str| {
            url::form_urlencoded::byte_serialize(text.as_bytes())
                .collect::<String>()
                .replace('+', "%20")
        };
        let host = encode(&self.socket_folder.to_string_lossy());
        format!("postgresql://{}@{host}:{}/{}", encode(user), self.port, encode(database))
    }

    /// All that a scratch server has logged so far.
    pub fn log(&self) -> Result<String> {
        let file = self.socket_folder.join("server.log");
        Ok(String::from_utf8_lossy(&std::fs::read(&file).on("read", &file)?).into_owned())
    }

    /// Stops the server and waits for it, as dropping does, without blocking the thread.
    pub async fn stop(self) {
        let _ = tokio::task::spawn_blocking(move || drop(self)).await;
    }
}
