//! Decides each obligation: proved, suspected with scenarios that would show it, or open with the reason.
//!
//! Nothing here touches a database, and no proof sees another. What one learns that others need
//! goes into [`Knowledge`], and those that asked are proved again.

pub(crate) mod ask;
mod knowledge;
mod proof;
pub(crate) mod reach;
mod scenario;
mod statement;
mod ways;

use std::{
    collections::HashMap,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::atomic::{AtomicUsize, Ordering},
};

use anyhow::Result;
use indicatif::{ProgressBar, ProgressStyle};
use itertools::Itertools;

use crate::{
    Rule,
    catalog::{ForeignKey, Name, Relation, Schema},
    duties::Obligation,
    model::{Model, Ownership},
};
use knowledge::Knowledge;
pub(crate) use proof::{
    Candidate, Claim, Closure, Open, Proof, Support, Suspicion, Takeover, exposure,
};
pub(crate) use statement::{Kept, usual_work};

/// The prover recurses as deeply as the SQL that it reads, within the limits in `symbolic`.
const STACK_BYTES: usize = 512 << 20;
const MAX_THREADS: usize = 8;

struct Prover<'a> {
    schema: &'a Schema<'a>,
    model: &'a Model<'a>,
    knowledge: Knowledge<'a>,
    inflows: statement::Inflows<'a>,
    context_sources: Vec<statement::ContextSource<'a>>,
    /// For a table, the tables that belong to a tenant through it with no foreign key.
    loose_children: HashMap<&'a Name, Vec<(&'a Relation, &'a ForeignKey)>>,
    /// Whether scenarios will be run, so that a positive control is worth making.
    has_database: bool,
}

/// Runs `work`, whose values cannot leave their thread, on one with room for the parser.
pub(crate) fn on_own_thread<T: Send>(work: impl AsyncFnOnce() -> Result<T> + Send) -> Result<T> {
    std::thread::scope(|scope| {
        let run =
            || tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(work());
        let thread =
            std::thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, run)?;
        thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}

/// One proof for each obligation, in their order.
pub(crate) fn all<'a>(
    schema: &'a Schema<'a>,
    model: &'a Model<'a>,
    obligations: &[Obligation<'a>],
    has_database: bool,
) -> Result<Vec<Proof<'a>>> {
    let inflows = statement::Inflows::new(schema, model);
    let owning = schema.tables().flat_map(|table| match model.ownership(table) {
        Ownership::Child(keys) => keys.iter().map(|key| (&key.parent, (table, key))).collect(),
        _ => Vec::new(),
    });
    let loose_children =
        owning.filter(|(_, (table, key))| !table.foreign_keys.contains(key)).into_group_map();
    let knowledge = Knowledge::default();
    let context_sources = statement::context_sources(schema, model);
    let mut prover =
        Prover { schema, model, knowledge, inflows, context_sources, loose_children, has_database };
    let style = ProgressStyle::with_template("proving {wide_bar} {pos}/{len} obligations")?;
    let progress = ProgressBar::new(0).with_style(style);
    let mut proofs: Vec<_> = obligations.iter().map(|_| Proof::default()).collect();
    let mut due: Vec<_> = (0..obligations.len()).collect();
    // Knowledge only grows, so this ends.
    while !due.is_empty() {
        progress.inc_length(due.len().try_into()?);
        for (place, proof) in prover.in_parallel(obligations, &due, &progress) {
            proofs[place] = proof;
        }
        let news = prover.knowledge.learn(due.iter().map(|place| &proofs[*place].notes));
        due = (0..proofs.len()).filter(|place| proofs[*place].notes.asked_any(&news)).collect();
    }
    progress.finish_and_clear();
    Ok(proofs)
}

impl<'a> Prover<'a> {
    fn in_parallel(
        &self,
        all: &[Obligation<'a>],
        due: &[usize],
        progress: &ProgressBar,
    ) -> Vec<(usize, Proof<'a>)> {
        let next = AtomicUsize::new(0);
        let work = || {
            let places = std::iter::from_fn(|| due.get(next.fetch_add(1, Ordering::Relaxed)));
            let proofs = places.map(|place| (*place, self.prove(&all[*place])));
            proofs.inspect(|_| progress.inc(1)).collect::<Vec<_>>()
        };
        let threads = std::thread::available_parallelism().map_or(1, usize::from).min(MAX_THREADS);
        std::thread::scope(|scope| {
            // A thread that cannot be had leaves its share to this one.
            let spawn = |_| {
                std::thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, work).ok()
            };
            let others: Vec<_> = (1..threads).filter_map(spawn).collect();
            let mut proofs = work();
            for thread in others {
                proofs
                    .extend(thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
            }
            proofs
        })
    }

    fn prove(&self, obligation: &Obligation<'a>) -> Proof<'a> {
        let (start, Obligation { actor, right, .. }) = (std::time::Instant::now(), obligation);
        let proof = catch_unwind(AssertUnwindSafe(|| {
            ways::ALL.iter().find_map(|way| way(self, obligation))
        }));
        tracing::debug!(%actor, %right, object = obligation.object(), took = ?start.elapsed(), "examined");
        let why = match proof {
            Ok(Some(proof)) => return proof,
            Ok(None) => "which nothing here examines",
            Err(_) => "on which the prover failed; please report this",
        };
        let deed = format!("{actor} has {right} on {}, {why}", obligation.object());
        Proof::open(Claim::new(Rule::NotUnderstood, *actor, obligation.object(), deed))
    }

    fn owned_tables(&self) -> impl Iterator<Item = &'a Relation> {
        self.schema.tables().filter(|table| self.model.is_owned(table))
    }
}
