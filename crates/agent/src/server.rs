//! Starting and stopping.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use axum::Router;
use globset::GlobSet;
use jiff::SignedDuration;
use nix::sys::signal::Signal;
use partywall_listener::{Connections, Listener};
use partywall_tenancy::limits::check_name;
use reqwest::Certificate;
use tokio::signal::unix::{SignalKind, signal};
use tokio::task::JoinSet;
use tokio::time::timeout;

use crate::dispatch::Reports;
use crate::edge::Edge;
use crate::gate::{self, Step};
use crate::http::{LocalAccess, bind};
use crate::journal::{Journal, Queue, Writing, Written};
use crate::link::{Enrolment, Link, Supervisor, read_token};
use crate::mask::Mask;
use crate::{Agent, Config, Parts, delivery, dispatch, edge, http, witness};

/// How long the start waits for the first answer, so that the first step is not paused for nothing.
const FIRST_CONTACT: Duration = Duration::from_secs(2);
const SWEEP_EVERY: Duration = Duration::from_secs(1);
/// Rows for each commit of housekeeping, so that no workload waits long behind it.
const SWEEP_ROWS: u32 = 500;

/// A running agent.
pub struct Server {
    agent: Agent,
    url: String,
    edge_url: Option<String>,
    listeners: JoinSet<()>,
    jobs: JoinSet<()>,
}

impl Server {
    /// Opens the journal and starts serving, whether or not the control plane answers.
    pub async fn start(config: &Config) -> Result<Self> {
        let (token, claims) = read_token(&config.token_file)?;
        let name = config.name.clone().unwrap_or_else(|| claims.sub.clone());
        check_name("--name", &name)?;
        let roots = config.ca_file.as_deref().map(read_roots).transpose()?;
        let edge =
            config.edge.as_deref().map(|path| Edge::read(path, &claims.tenant_id)).transpose()?;
        let (edge, read_only) = (edge.unwrap_or_default(), GlobSet::new(&config.read_only)?);

        // Once handled, a limit on file size pauses work as a full disk does, and does not kill.
        let _ = signal(SignalKind::from_raw(Signal::SIGXFSZ as i32))?;
        let journal = Journal::open(&config.data_dir, &claims, config.buffer_bytes)?;
        let connections = Connections::within_file_limit()?;
        let token_file = config.local_token_file.as_deref();
        let (access, socket) = LocalAccess::bind(&config.listen, token_file, &connections).await?;
        let edge_socket = if edge.receives() {
            Some(bind(&config.edge_listen, &connections).await?)
        } else {
            None
        };

        let enrolment = Enrolment::load(&journal, &config.control_plane, &token).await?;
        let link = Link::new(
            enrolment.url.clone(),
            enrolment.token(token),
            roots,
            Arc::clone(&journal.mark),
        )?;
        exhaust(&journal, Step::close_after_restart).await?;
        let mask = Mask::new(std::env::vars_os(), access.token.as_ref());
        let (reports, waiting) = Reports::new();
        let workers = Default::default();
        let agent = Arc::new(Parts { journal, link, read_only, reports, workers, edge, mask });

        let (mut jobs, (tried, first_contact)) = (JoinSet::new(), tokio::sync::oneshot::channel());
        let supervisor = Supervisor::new(agent.clone(), name, config.token_file.clone(), enrolment);
        jobs.spawn(supervisor.run(move || tried.send(()).unwrap_or_default()));
        for queue in [Queue::Events, Queue::Completions, Queue::Reports] {
            jobs.spawn(delivery::run(agent.clone(), queue));
        }
        jobs.spawn(dispatch::forward_reports(agent.clone(), waiting));
        jobs.spawn(sweep(
            agent.clone(),
            SignedDuration::from_hours(24 * i64::from(config.keep_days)),
        ));
        let _ = timeout(FIRST_CONTACT, first_contact).await;

        let mut server = Self {
            agent: agent.clone(),
            url: String::new(),
            edge_url: None,
            listeners: JoinSet::new(),
            jobs,
        };
        let workloads = http::workload_router(agent.clone(), &access);
        server.url = server.serve(socket, workloads)?;
        server.edge_url =
            edge_socket.map(|socket| server.serve(socket, edge::router(agent))).transpose()?;
        Ok(server)
    }

    /// Where workloads reach it.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// Where inbound sources deliver, if there are any.
    pub fn edge_url(&self) -> Option<&str> {
        self.edge_url.as_deref()
    }

    /// Serves until `stop`. What is still held then stays in the journal.
    pub async fn run_until(mut self, stop: impl Future<Output = ()>) -> Result<()> {
        tokio::select! {
            () = stop => {}
            // An agent that took events and delivered none would look healthy.
            ended = self.jobs.join_next() => bail!("a background job ended: {ended:?}"),
        }
        self.agent.link.stopping.cancel();
        self.jobs.shutdown().await;
        self.listeners.join_all().await;
        Ok(self.agent.journal.checkpoint().await?)
    }

    fn serve(&mut self, socket: Listener, router: Router) -> Result<String> {
        let url = format!("http://{}", socket.address()?);
        self.listeners.spawn(socket.serve(router, self.agent.link.stopping.clone()));
        Ok(url)
    }
}

fn read_roots(path: &Path) -> Result<Vec<Certificate>> {
    let pem = std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    let roots = Certificate::from_pem_bundle(&pem).unwrap_or_default();
    ensure!(!roots.is_empty(), "{} holds no PEM certificate", path.display());
    Ok(roots)
}

/// Ends overdue steps, and forgets old keys. A chore that fails is tried again in the next round.
async fn sweep(agent: Agent, keep: SignedDuration) {
    for round in 0_u64.. {
        tokio::time::sleep(SWEEP_EVERY).await;
        let _ = exhaust(&agent.journal, Step::close_overdue).await;
        // However long an outage lasts, a repeat during it is recognised.
        if agent.link.check().is_ok() {
            let _ = exhaust(&agent.journal, |writing, most| Step::forget_old(writing, most)).await;
            let _ = exhaust(&agent.journal, |writing, most| writing.forget_repeats(most)).await;
            let _ = exhaust(&agent.journal, gate::forget_refusals).await;
        }
        // An outage may end in a restore. An offboarded tenant's events are of no more use.
        if agent.link.check().is_ok() || agent.link.is_offboarded() {
            let window = (!agent.link.is_offboarded() && !keep.is_zero()).then_some(keep);
            let _ = exhaust(&agent.journal, move |writing, most| writing.forget_kept(window, most))
                .await;
        }
        if round.is_multiple_of(3600) {
            let _ = exhaust(&agent.journal, witness::thin_out).await;
        }
    }
}

async fn exhaust(
    journal: &Journal,
    chore: impl Fn(&mut Writing, u32) -> Written<usize> + Copy + Send + 'static,
) -> crate::Result<()> {
    while journal.write(move |writing| chore(writing, SWEEP_ROWS)).await? == SWEEP_ROWS as usize {}
    Ok(())
}
