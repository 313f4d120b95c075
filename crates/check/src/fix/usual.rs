//! What a migration must keep: each role's usual work, and whatever is or may be meant.

use std::collections::HashSet;

use anyhow::Result;
use itertools::Itertools;
use tokio_postgres::Client;

use super::{remedy::no_longer, upserts::Upsert};
use crate::{
    Answer, Finding, Options, Topic,
    catalog::{Name, Schema},
    model::{self, published},
    prove::{self, Kept},
    source::Loaded,
    witness::{Rehearsal, Runner},
};

/// Declared or asked about, since an open question may get a yes.
#[derive(Default)]
pub(super) struct Meant {
    pub kept: Kept,
    pub settings: Vec<String>,
    /// The tables that are used before a tenant is known.
    pub before_tenant: Vec<String>,
    /// The views and functions that are meant to reach across tenants, or may be.
    pub results: HashSet<String>,
    pub upserts: Vec<Upsert>,
    /// The functions that pg_cron's jobs run, with no tenant set.
    pub scheduled: HashSet<Name>,
}

/// Something that a role did rightly on the schema as it was.
pub(super) struct Routine {
    object: String,
    role: String,
    deed: String,
    rehearsal: Rehearsal,
}

#[derive(Default)]
pub(super) struct Usual {
    pub meant: Meant,
    routines: Vec<Routine>,
}

impl Usual {
    /// Runs the work on the scratch database behind `loaded`, and keeps what succeeds.
    pub(super) async fn survey<'a>(
        schema: &Schema<'a>,
        loaded: &Loaded,
        options: &Options,
        findings: &[Finding],
    ) -> Result<Self> {
        let declared = model::infer(schema, options, loaded.supabase)?.answers;
        let subjects = |topic| {
            let asked =
                findings.iter().filter_map(|own| own.asks.as_ref()).filter(|own| own.0 == topic);
            declared
                .subjects(topic)
                .chain(asked.map(|own| &*own.1))
                .unique()
                .map(str::to_owned)
                .collect_vec()
        };
        let asked = findings.iter().filter(|own| {
            own.asks.as_ref().is_some_and(|(topic, _)| {
                ![
                    Topic::StaffRoles,
                    Topic::NoDdl,
                    Topic::GlobalValues,
                    Topic::LooseReferences,
                    Topic::PublicIds,
                ]
                .contains(topic)
            }) && schema.reported(&own.object).is_none_or(|own| !own.is_table())
        });
        let shown = declared.subjects(Topic::PublicWith).filter_map(published::with_parts);
        let shown = shown.map(|(name, ..)| name.to_owned());
        let shown = shown.filter(|name| schema.reported(name).is_none_or(|own| !own.is_table()));
        let asked = asked.map(|own| own.object.clone());
        let declared_results =
            [Topic::PublicResults, Topic::Housekeeping, Topic::PublicCalls].map(subjects).concat();
        let results = asked.chain(declared_results).chain(shown).collect();
        let settings = subjects(Topic::TrustedSettings);
        let before_tenant = [Topic::SharedQueues, Topic::TrustedTables].map(subjects).concat();

        // A proof takes these to be absent, and here they are what is to be kept.
        let mut options = options.clone();
        let absent = [Topic::TrustedSettings, Topic::Invitations, Topic::StaffMarks];
        let is_rank = |own: &Answer| own.topic == Topic::StaffMarks && own.subject.contains('=');
        options.answers.retain(|own| !own.is_meant || !absent.contains(&own.topic) || is_rank(own));
        let mut model = model::infer(schema, &options, loaded.supabase)?;
        model.splits_policies = true;
        let (work, kept) = prove::usual_work(schema, &model, &settings);
        let (mut runner, mut routines) =
            (Runner::new(schema, &model, loaded.database.as_ref()), Vec::new());
        for own in work {
            let rehearsal = runner.rehearse(&own.scenario).await?;
            tracing::debug!(own.role, own.deed, works = rehearsal.is_some(), "tried usual work");
            let (object, role, deed) = (own.object, own.role, own.deed);
            routines.extend(rehearsal.map(|rehearsal| Routine { object, role, deed, rehearsal }));
        }
        Ok(Self {
            meant: Meant { kept, settings, before_tenant, results, ..Meant::default() },
            routines,
        })
    }

    /// The routines that work in the open transaction of `client`.
    pub(super) async fn working(&self, client: &Client) -> Result<Vec<&Routine>> {
        Rehearsal::prepare(self.routines.iter().map(|own| &own.rehearsal), client).await?;
        let mut working = Vec::new();
        for routine in &self.routines {
            working.extend(routine.loss(client).await?.is_none().then_some(routine));
        }
        Ok(working)
    }
}

impl Routine {
    /// Its object and what is lost, if it no longer works.
    pub(super) async fn loss(&self, client: &Client) -> Result<Option<(String, String)>> {
        let Self { object, role, deed, rehearsal } = self;
        let is_lost = !rehearsal.works(client).await?;
        Ok(is_lost.then(|| {
            (object.clone(), format!("then {}", no_longer(&format!("{role} can {deed}"))))
        }))
    }
}
