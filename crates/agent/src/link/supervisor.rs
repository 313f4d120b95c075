//! Keeps the link up: it probes, reports, renews the token and follows a tenant's move.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Context;
use axum::body::Bytes;
use jiff::Timestamp;
use partywall_audit::Extension;
use partywall_tenancy::{Claims, LinkReport, Mark, Renewed, Signed};
use reqwest::{Method, StatusCode};
use serde_json::Value;
use tokio::time::{Instant, sleep, timeout};

use super::cadence::{Cadence, ROUND, Round};
use super::{Enrolment, Failure, PATIENCE, Pauses, Route, client, parse, read_token};
use crate::journal::{Queue, first_event_id, to_json};
use crate::{Agent, witness};

const PROBE_EVERY: Duration = Duration::from_secs(2);
/// A control plane that answers probes and fails other calls must not make the link spin.
const SHORTEST_OUTAGE: Duration = Duration::from_millis(20);
/// In one attempt, so that two addresses which name each other cannot make the link spin.
const MOST_REDIRECTS: usize = 8;
const LATEST_RENEWAL_SECONDS: i64 = 6 * 3600;

pub(crate) struct Supervisor {
    agent: Agent,
    name: String,
    token_file: PathBuf,
    /// What was last wrong with the token file, so that it is logged once.
    complaint: String,
    enrolment: Enrolment,
    unsaved: bool,
    /// The keys that the control plane last published. A change of them only prompts a renewal.
    published: Value,
    renew_at: Instant,
    cadence: Cadence,
    /// The link's mark when a head was last witnessed.
    witnessed: Option<Mark>,
    /// It has rewound, and no report has said so yet.
    untold: bool,
}

impl Supervisor {
    pub(crate) fn new(
        agent: Agent,
        name: String,
        token_file: PathBuf,
        enrolment: Enrolment,
    ) -> Self {
        let renew_at = first_renewal(agent.link.route.read().token.expose());
        agent.link.set_offboarded(enrolment.offboarded);
        Self {
            agent,
            name,
            token_file,
            complaint: String::new(),
            enrolment,
            unsaved: true,
            published: Value::Null,
            renew_at,
            cadence: Cadence::new(),
            witnessed: None,
            untold: false,
        }
    }

    /// Calls `tried` after the first attempt to connect.
    pub(crate) async fn run(mut self, tried: impl FnOnce()) {
        let (agent, mut pauses, mut tried) = (self.agent.clone(), Pauses::new(), Some(tried));
        loop {
            let attempt = self.attempt().await;
            self.save().await;
            match &attempt {
                Ok(()) if agent.link.check().is_err() => {
                    tracing::info!("connected to {}", self.enrolment.url);
                    agent.link.down.send_replace(None);
                }
                Ok(()) => {}
                Err(failure) => agent.link.take_down(&failure.reason),
            }
            tried.take().into_iter().for_each(|tried| tried());
            match attempt {
                Ok(()) => {
                    pauses = Pauses::new();
                    let mut down = agent.link.down.subscribe();
                    let _ = timeout(PROBE_EVERY, down.wait_for(Option::is_some)).await;
                    sleep(SHORTEST_OUTAGE).await;
                }
                Err(failure) => sleep(pauses.after(&failure)).await,
            }
        }
    }

    async fn attempt(&mut self) -> Result<(), Failure> {
        self.reread_token();
        for _ in 0..MOST_REDIRECTS {
            match self.greet().await {
                Err(Failure { problem, .. }) if !problem.signatures.is_empty() => {
                    self.follow(&problem.signatures).map_err(|error| {
                        Failure::outage(format!("the agent did not follow the redirect: {error:#}"))
                    })?;
                }
                Err(failure) if failure.has_gone_back() => self.rewind(&failure.reason).await?,
                other => return other,
            }
        }
        Err(Failure::outage("the redirects have not reached the tenant's cell yet"))
    }

    async fn greet(&mut self) -> Result<(), Failure> {
        // This is also the probe, because it costs the control plane no query.
        let published =
            parse(&self.call(Method::GET, "/.well-known/jwks.json", Bytes::new()).await?)?;
        let before = std::mem::replace(&mut self.published, published);
        if before != self.published && !before.is_null() {
            self.renew_at = Instant::now();
        }
        self.pin();
        if Instant::now() >= self.renew_at
            && let Err(failure) = self.renew().await
        {
            if !failure.problem.signatures.is_empty() || failure.has_gone_back() {
                return Err(failure);
            }
            tracing::warn!("the token was not renewed: {}", failure.reason);
            self.renew_at = Instant::now() + ROUND;
        }
        if self.agent.link.check().is_err() {
            self.cadence = Cadence::new();
        }
        // A head that contradicts the last comes with a rewind, unless the mark has just led to one.
        let (has_rewound, mut round) = (self.untold, Round::default());
        if self.cadence.is_due() {
            let report = self.describe().await;
            round = self.cadence.start_round(&report);
            if round.reports {
                match self.send(&report).await {
                    Err(failure) if failure.status == Some(StatusCode::UNAUTHORIZED) => {
                        self.renew().await?;
                        self.send(&report).await?;
                    }
                    other => other?,
                }
            }
        }
        let mark = *self.agent.journal.mark.lock();
        if round.witnesses || mark != self.witnessed {
            let witnessed = self.witness().await;
            *self.agent.link.unwitnessed.write() =
                witnessed.as_ref().err().map(|error| format!("{error:#}"));
            if std::mem::replace(&mut self.witnessed, mark) != mark || witnessed.is_err() {
                self.cadence.note_activity();
            }
            if witnessed.is_ok_and(|is_conflict| is_conflict) && !has_rewound {
                self.rewind("the audit trail is not the one that was witnessed").await?;
                self.send(&self.describe().await).await?;
            }
        }
        Ok(())
    }

    /// Nothing new may overtake what is sent again, so the link is down until a report has gone through.
    async fn rewind(&mut self, reason: &str) -> Result<(), Failure> {
        self.agent.link.take_down(reason);
        witness::rewind(&self.agent.journal)
            .await
            .map_err(|error| Failure::outage(error.to_string()))?;
        (self.untold, self.cadence) = (true, Cadence::new());
        Ok(())
    }

    /// Says whether the control plane's head contradicts the last.
    async fn witness(&mut self) -> anyhow::Result<bool> {
        let journal = self.agent.journal.clone();
        let last = journal.read(witness::head).await?;
        let path = format!("/v1/audit/checkpoint?size={}", last.as_ref().map_or(0, |it| it.size));
        let answer = self.call(Method::GET, &path, Bytes::new()).await;
        let offer: Extension = answer.and_then(|body| parse(&body)).map_err(crate::Error::from)?;
        let tenant = &journal.owner.tenant_id;
        let mut head = self.enrolment.open_checkpoint(&offer.checkpoint, tenant);
        // The signing key may have been rotated since it was pinned.
        if head.is_err() && self.refresh_pin().await.is_ok() {
            self.unsaved = true;
            head = self.enrolment.open_checkpoint(&offer.checkpoint, tenant);
        }
        Ok(witness::take(&journal, last, head?, offer).await?)
    }

    async fn call(&self, method: Method, path: &str, body: Bytes) -> Result<Bytes, Failure> {
        self.agent.link.send(method, path, Default::default(), body, PATIENCE).await
    }

    fn pin(&mut self) {
        self.unsaved |= self.enrolment.pin(&self.published, &self.agent.link.route.read().token);
    }

    /// Lets the pinned key name the keys that are in force now, so that the pin follows a rotation.
    async fn refresh_pin(&mut self) -> anyhow::Result<()> {
        let answer = self.call(Method::GET, "/v1/whereabouts", Bytes::new()).await;
        let signed: Signed = answer.and_then(|body| parse(&body)).map_err(crate::Error::from)?;
        let said =
            self.enrolment.verify(&signed.signatures, &self.agent.journal.owner.tenant_id)?;
        anyhow::ensure!(said.url.is_none(), "it speaks of a move");
        self.enrolment.accept(said);
        Ok(())
    }

    async fn renew(&mut self) -> Result<(), Failure> {
        let renewed: Renewed =
            parse(&self.call(Method::POST, "/v1/credentials/renew", Bytes::new()).await?)?;
        let claims = Claims::unverified(&renewed.token).map_err(anyhow::Error::from);
        (claims.and_then(|claims| self.agent.journal.owner.admit(&claims)))
            .map_err(|error| Failure::outage(format!("the renewed token was refused: {error}")))?;
        self.agent.link.route.write().token = renewed.token.clone().into();
        (self.enrolment.renewed, self.unsaved) = (Some(renewed.token.into()), true);
        self.renew_at = Instant::now() + Duration::from_secs(renewed.renew_after_seconds.into());
        self.pin();
        if let Err(error) = self.refresh_pin().await {
            tracing::warn!("the pinned keys were not refreshed: {error:#}");
        }
        Ok(())
    }

    async fn describe(&self) -> LinkReport {
        let (journal, totals) = (&self.agent.journal, self.agent.journal.totals());
        LinkReport {
            name: self.name.clone(),
            version: env!("CARGO_PKG_VERSION").into(),
            held: totals.events.unsigned_abs(),
            parked: totals.parked.unsigned_abs(),
            buffer_bytes: totals.used().unsigned_abs(),
            buffer_limit_bytes: journal.limit.unsigned_abs(),
            oldest_held_at: journal
                .read(move |db| Queue::Events.oldest(db, totals))
                .await
                .unwrap_or_default(),
            actions: self.agent.workers.actions(),
            rewinds: totals.rewinds,
            resending: self.untold || totals.is_resending(),
            first_event_id: journal.read(first_event_id).await.unwrap_or_default(),
        }
    }

    async fn send(&mut self, report: &LinkReport) -> Result<(), Failure> {
        let path = format!("/v1/data-planes/{}", self.agent.journal.owner.data_plane_id);
        match self.call(Method::PUT, &path, to_json(report).into()).await {
            Ok(_) => {}
            // A control plane that limits this tenant's rate is within reach.
            Err(failure)
                if !self.untold && failure.status == Some(StatusCode::TOO_MANY_REQUESTS) =>
            {
                self.cadence.note_activity();
            }
            Err(failure) => {
                self.cadence = Cadence::new();
                return Err(failure);
            }
        }
        self.agent.link.set_offboarded(false);
        self.untold = false;
        // Tasks' steps wait for the report that says it has caught up.
        if report.resending {
            self.cadence = Cadence::new();
        }
        Ok(())
    }

    fn follow(&mut self, signatures: &[String]) -> anyhow::Result<()> {
        let (link, enrolment) = (&self.agent.link, &mut self.enrolment);
        let said = enrolment.verify_redirect(signatures, &self.agent.journal.owner.tenant_id)?;
        let url = said.url.as_deref().context("the redirect has no address")?.parse()?;
        let client = client(&url, link.roots.as_deref())?;
        tracing::info!("the tenant has moved to {url}");
        let mut route = link.route.write();
        *route = Route { url: url.clone(), client, token: route.token.clone() };
        enrolment.accept(said);
        (enrolment.url, self.unsaved) = (url, true);
        (self.renew_at, self.cadence) = (Instant::now(), Cadence::new());
        Ok(())
    }

    fn reread_token(&mut self) {
        let owner = &self.agent.journal.owner;
        match read_token(&self.token_file)
            .and_then(|(token, claims)| owner.admit(&claims).map(|()| token))
        {
            Ok(token) if self.enrolment.take_token(&token) => {
                tracing::info!("using the new token in {}", self.token_file.display());
                (self.renew_at, self.cadence) = (first_renewal(token.expose()), Cadence::new());
                self.agent.link.route.write().token = token;
                self.unsaved = true;
            }
            Ok(_) => {}
            Err(error) if self.complaint != error.to_string() => {
                tracing::warn!("keeping the token read before: {error:#}");
                self.complaint = error.to_string();
            }
            Err(_) => {}
        }
    }

    async fn save(&mut self) {
        let offboarded = self.agent.link.is_offboarded();
        self.unsaved |= std::mem::replace(&mut self.enrolment.offboarded, offboarded) != offboarded;
        if self.unsaved {
            self.unsaved = self.enrolment.save(&self.agent.journal).await.is_err();
        }
    }
}

/// A third of the way through the token's life. Each renewal then says when the next is due.
fn first_renewal(token: &str) -> Instant {
    let due = Claims::unverified(token).map_or(0, |claims| {
        claims
            .iat
            .saturating_add(claims.exp.saturating_sub(claims.iat) / 3)
            .min(claims.iat.saturating_add(LATEST_RENEWAL_SECONDS))
    });
    let seconds = due.saturating_sub(Timestamp::now().as_second()).clamp(0, LATEST_RENEWAL_SECONDS);
    Instant::now() + Duration::from_secs(seconds.unsigned_abs())
}
