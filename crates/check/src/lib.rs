//! Proves that a PostgreSQL schema keeps tenants apart on the enforcement plane (E), or shows a leak.
//!
//! A source is loaded and its catalog read, and a model of the tenancy is inferred. Each privilege
//! of a tenant-facing role is an obligation, which is proved or else shown broken by a witness.

mod assumption;
mod catalog;
mod config;
mod diff;
mod duties;
mod examination;
mod finding;
mod fix;
mod interrupt;
mod logic;
mod model;
mod options;
mod ordinary;
mod program;
mod progress;
mod prove;
mod report;
mod rules;
mod severity;
mod source;
mod sql;
mod symbolic;
mod threads;
mod witness;

use anyhow::Result;

use ordinary::Ordinary;

pub use assumption::Assumption;
pub use config::{Config, Draft, Reply};
pub use diff::{Change, Diff, Impact, Old, diff};
pub use finding::{
    Acceptance, Class, Declaration, Finding, Location, ModelSummary, Object, Obligation, Premise,
    Question, Reason, Report, Status, Tenancy, Verdict, Witness,
};
pub use fix::{Fix, Scope, fix};
pub use interrupt::Interrupt;
pub use model::{Answer, Topic};
pub use options::{Access, Context, Options};
pub use report::{Baseline, Suppression, TextStyle, printable};
pub use rules::Rule;
pub use severity::{Severity, Threshold};
pub use source::{Sources, Written, snapshot};

/// Checks a PostgreSQL URL, a SQL file or dump, a migrations folder, a project or a snapshot.
///
/// Fails when the source cannot be loaded or holds nothing to examine.
pub async fn check(source: &(impl Sources + ?Sized), options: &Options) -> Result<Report> {
    let mut loaded = source::load(source, options).await?;
    let ordinary = Ordinary::supply(&mut loaded, options).await?;
    examine(&loaded, options, ordinary.as_ref()).await.map_err(|error| loaded.explain(error))
}

/// Checks the database behind an open connection. It only reads, so no witness is run.
pub async fn check_connection(
    client: &tokio_postgres::Client,
    options: &Options,
) -> Result<Report> {
    examine(&source::Loaded::of_catalog(catalog::read(client).await?), options, None).await
}

async fn examine(
    loaded: &source::Loaded,
    options: &Options,
    ordinary: Option<&Ordinary>,
) -> Result<Report> {
    threads::on_own_thread(async || {
        let schema = catalog::Schema::new(&loaded.catalog);
        let roles = ordinary.map_or(&options.roles[..], Ordinary::roles).to_vec();
        let mut model =
            model::infer(&schema, &Options { roles, ..options.clone() }, loaded.supabase)?;
        if ordinary.is_some() && options.roles.is_empty() {
            for reason in model.reasons.iter_mut().filter(|own| own.part == "role") {
                reason.why = "assumed: the source gives no role its tenant tables".to_owned();
            }
        }
        let mut examination = examination::examine(&schema, &model, loaded, options).await?;
        if let Some(ordinary) = ordinary {
            ordinary.account_for(&model, options, &mut examination.findings);
        }
        if !options.interrupt.is_requested() {
            examination.findings.extend(rules::conformance(&schema, &model));
        }
        report::assemble(&schema, &model, loaded, examination)
    })
}
