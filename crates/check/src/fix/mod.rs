//! Works out a migration that closes a schema's leaks, and tries it before handing it over.

mod keys;

mod owners;
mod paths;
mod plan;
mod policies;
mod predicate;
mod remedy;
mod roles;
mod script;
mod trial;

use std::collections::{HashMap, HashSet};

use anyhow::{Context, Result, ensure};
use itertools::Itertools;
use jiff::civil::DateTime;

use crate::{
    Class, Config, Finding, Options, Report, Sources, Written,
    catalog::{self, Schema},
    examination::examine,
    model,
    ordinary::Ordinary,
    prove,
    report::{self, count, printable},
    source::{self, Loaded, Migrations},
};
use remedy::Planner;
use script::prose;
use trial::{Outcome, Trial, target};

/// A migration that has been applied to a scratch copy, and what it leaves open.
#[non_exhaustive]
pub struct Fix {
    /// The check of the scratch copy afterwards.
    pub report: Report,
    /// Each leak or gap that needs a person, with the reason.
    pub left: Vec<String>,
    /// How many changes the migration makes.
    pub changes: usize,
    body: String,
    online: bool,
    /// An object that it changes, with the repeatable migration that defines it afterwards.
    repeated: Option<(String, String)>,
    migrations: Option<Migrations>,
    /// The scratch copy's, afterwards.
    catalog: catalog::Catalog,
}

/// Finds a migration for `source`, leaving alone what `config` suppresses at `now`. With `online`
/// it avoids long locks, and so cannot run in a transaction.
pub async fn fix(
    source: &(impl Sources + ?Sized),
    config: &Config,
    online: bool,
    now: DateTime,
) -> Result<Fix> {
    let mut loaded = source::load(source, &config.options).await?;
    if !loaded.database.as_ref().is_some_and(|database| database.scratch) {
        loaded = loaded.with_sql("a copy", "", &config.options).await?;
    }
    let mut config = config.clone();
    Ordinary::supply_named(&mut loaded, &mut config.options).await?;
    prove::on_own_thread(async || mend(&mut loaded, &config, online, now).await)
}

/// Changes the scratch database behind `loaded`.
async fn mend(loaded: &mut Loaded, config: &Config, online: bool, now: DateTime) -> Result<Fix> {
    let client = loaded.database.as_ref().context("there is no scratch copy")?.connect().await?;
    let is_accepted = |finding: &Finding| {
        config.suppressions.iter().any(|entry| entry.accepts(finding, now.date()))
    };

    let mut options = config.options.clone();
    let (mut parts, mut changes, mut broken) = (Vec::new(), 0, Vec::new());
    let (mut leaking, mut reasons) = (HashSet::new(), HashMap::new());
    // A trial runs no witness, so a leak that the migration bares may be known only after it.
    let report = loop {
        let schema = Schema::new(&loaded.catalog);
        let model = model::infer(&schema, &options, loaded.supabase)?;
        options = config.options.pinned_to(&model);
        let examination = examine(&schema, &model, loaded, &options).await?;
        let mut has_news = parts.is_empty();
        for leak in examination.findings.iter().filter(|finding| finding.class == Class::Leak) {
            has_news |= leaking.insert(leak.object.clone()) && !reasons.contains_key(&target(leak));
        }
        let trial = Trial {
            client: &client,
            options: &options,
            supabase: loaded.supabase,
            leaking: &leaking,
            is_accepted: &is_accepted,
        };
        let outcome = if has_news { trial.run().await? } else { Outcome::default() };
        reasons.extend(outcome.reasons);
        if outcome.remedies.is_empty() {
            break report::assemble(&schema, &model, loaded, examination)?;
        }
        let planner =
            Planner { schema: &schema, model: &model, acting: &model.acting_roles(&schema) };
        let part = script::body(planner, &outcome.remedies, online);
        drop(examination);
        drop((model, schema));
        apply(loaded, &client, &part).await?;
        changes += outcome.remedies.len();
        broken.extend(outcome.remedies.into_iter().flat_map(|remedy| remedy.breaks));
        parts.push(part);
    };
    let open = report
        .findings
        .iter()
        .filter(|finding| finding.class != Class::Conformance && !is_accepted(finding));
    let left = open.map(|finding| {
        let reason = reasons.get(&target(finding)).cloned();
        let reason = reason.unwrap_or_else(|| plan::by_hand(finding));
        let Finding { class, rule, .. } = finding;
        let (headline, end) =
            (finding.headline(), if reason.ends_with(['.', ';']) { "" } else { "." });
        printable(&format!("{class}[{rule}]: {headline}. Left because {reason}{end}"))
    });
    let left = left.chain(broken.iter().map(|line| printable(line))).collect();
    let body = parts.join("\n");
    let repeated =
        report.objects.iter().filter(|object| body.contains(&object.name)).find_map(|object| {
            let file = &object.location.as_ref()?.file;
            Migrations::is_repeatable(file).then(|| (object.name.clone(), file.clone()))
        });
    let (migrations, catalog) = (loaded.migrations.take(), std::mem::take(&mut loaded.catalog));
    Ok(Fix { report, left, changes, body, online, repeated, migrations, catalog })
}

/// Runs the very text that will be printed, a statement at a time as psql would.
async fn apply(loaded: &mut Loaded, client: &tokio_postgres::Client, sql: &str) -> Result<()> {
    for statement in pg_query::split_with_scanner(sql)? {
        let failed = || format!("the migration failed on a scratch copy, at:{statement}");
        client.batch_execute(statement).await.with_context(failed)?;
    }
    loaded.catalog = catalog::read(client).await?;
    Ok(())
}

impl Fix {
    /// The migration, for psql. It is empty if there is nothing to change.
    pub fn sql(&self) -> String {
        self.text(!self.online)
    }

    fn text(&self, in_transaction: bool) -> String {
        if self.changes == 0 {
            return String::new();
        }
        let Self { report, body, .. } = self;
        let mut head = vec![prose(&format!(
            "Written by partywall fix: {}, tried on a scratch copy. Its verdict on the enforcement plane (E) was then: {}. {}.",
            count(self.changes, "change"),
            report.verdict,
            report.tally()
        ))];
        if self.online {
            head.push(prose("Run it outside a transaction, and stop at the first error: psql -v ON_ERROR_STOP=1 -f FILE"));
            head.push(prose("To resume, go on from the statement that failed. Drop any index that it left invalid first."));
        }
        if !self.left.is_empty() {
            head.push("--\n-- Left for a person:".into());
            head.extend(self.left.iter().map(|line| prose(&format!("* {line}"))));
        }
        let head = head.iter().join("\n");
        if in_transaction {
            format!("{head}\n\nBEGIN;\n\n{body}\nCOMMIT;\n")
        } else {
            format!("{head}\n\n{body}")
        }
    }

    /// Adds the migration to those of `source`, as their tool expects, or says what step is left.
    pub async fn write(
        &self,
        source: &(impl Sources + ?Sized),
        options: &Options,
        now: DateTime,
    ) -> Result<Written> {
        let Some(migrations) = &self.migrations else {
            return Ok(Written::not(
                "the source is no folder of SQL migrations; put this SQL in a migration of your tool's",
            ));
        };
        let tool = migrations.tool;
        ensure!(
            !(self.online && tool.uses_transactions()),
            "a migration for {tool} runs in a transaction, which --online cannot; leave out --write and run it with psql"
        );
        if let Some((object, file)) = &self.repeated {
            return Ok(Written::not(format!(
                "{file} defines {object} after every versioned migration; make that change there"
            )));
        }
        let text = self.text(!self.online && migrations.open_own_transactions());
        let mut written = migrations.add("tenant_isolation", &text, now)?;
        if let (Some(path), None) = (&written.path, &written.step) {
            written.step = source::undone_by(source.each(), options, path, &self.catalog).await?;
        }
        Ok(written)
    }
}
