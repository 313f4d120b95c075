//! Classifies the changes between two schemas by what each role can reach.

mod access;
mod changed;
mod classify;
mod declarations;
mod formats;
mod revision;

use std::path::Path;

use anyhow::{Context, Result};
use itertools::Itertools;
use jiff::civil::Date;
use serde::Serialize;

use crate::{
    Class, Config, Finding, Location, Object, Options, Report, Rule, Severity, Sources, Witness,
    catalog::{Catalog, Schema},
    examination::examine,
    model::{self, Model},
    ordinary::Ordinary,
    report,
    source::{self, Loaded},
    threads,
};
pub(crate) use access::lost_access;
pub(crate) use changed::Changed;

/// What changed between two schemas. It serialises as the JSON output.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Diff {
    /// The version of this format.
    pub version: u32,
    /// The worst class of any change.
    pub class: Impact,
    /// The worst first.
    pub changes: Vec<Change>,
    /// What loading the new schema took for granted.
    pub assumptions: Vec<String>,
}

/// Ordered from worst to best.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Impact {
    /// It opens a leak.
    Dangerous,
    /// It was not decided.
    Review,
    /// It takes access to a tenant's own rows away.
    Breaking,
    Safe,
}

/// What the new schema does differently with one object.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Change {
    pub object: String,
    pub class: Impact,
    /// For a leak, the worst that it allows.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub severity: Option<Severity>,
    pub message: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rule: Option<Rule>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub location: Option<Location>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub witness: Option<Witness>,
}

/// The schema that a new one is compared with.
#[derive(Clone, Copy, Debug)]
pub enum Old<'a> {
    /// Any source, with the configuration that governs it.
    Source(&'a str, &'a Config),
    /// The new schema's own paths, at this git revision.
    Revision(&'a str),
}

/// Compares two schemas. A finding that `config` suppresses on `today` is not held against the new one.
pub async fn diff(
    old: Old<'_>,
    new: &(impl Sources + ?Sized),
    config: &Config,
    today: Date,
) -> Result<Diff> {
    let options = &config.options;
    let declared = declarations::added(old, config)?;
    let (old, new) = tokio::join!(load(old, new.each(), options), source::load(new, options));
    let mut new = new.context("cannot load the new schema")?;
    let mut old = old.context("cannot load the old schema")?;
    Ordinary::supply(&mut old, options).await?;
    let ordinary = Ordinary::supply(&mut new, options).await?;

    let mut diff =
        threads::on_own_thread(async || compare(&old, &new, declared, config, today).await)?;
    if let Some(ordinary) = ordinary {
        ordinary.add_to_witnesses(diff.changes.iter_mut().filter_map(|own| own.witness.as_mut()));
    }
    Ok(diff)
}

async fn compare(
    old: &Loaded,
    new: &Loaded,
    declared: Vec<Change>,
    config: &Config,
    today: Date,
) -> Result<Diff> {
    let options = &config.options;
    let (old_schema, new_schema) = (Schema::new(&old.catalog), Schema::new(&new.catalog));
    // Without a model of the old schema, every finding counts as new.
    let old_model =
        model::infer(&old_schema, &model::applicable(&old_schema, options), old.supabase).ok();
    let new_model = match &old_model {
        Some(model) => continued(&old_schema, model, &new_schema, options, new.supabase),
        None => model::infer(&new_schema, options, new.supabase),
    };
    let new_model = new_model.context("cannot check the new schema")?;
    let old = Side::check(old, old_schema, old_model, options).await?;
    let mut new = Side::check(new, new_schema, Some(new_model), options).await?;
    if let Some(report) = &mut new.report {
        report.suppress(&config.suppressions, today);
    }

    let mut changes = classify::changes(&old, &new);
    // What a new declaration covers shows as no leak, so it must not be called safe beside it.
    changes.retain(|change| declared.is_empty() || change.class != Impact::Safe);
    changes.extend(declared);
    changes.sort_by_key(|own| {
        (own.class, own.severity.is_none(), own.severity, own.rule, own.witness.is_none())
    });
    Ok(Diff {
        version: 1,
        class: changes.first().map_or(Impact::Safe, |worst| worst.class),
        changes,
        assumptions: new.loaded.assumptions.clone(),
    })
}

async fn load(old: Old<'_>, new: Vec<&str>, options: &Options) -> Result<Loaded> {
    let revision = match old {
        Old::Source(source, _) => return source::load(source, options).await,
        Old::Revision(revision) => revision,
    };
    let folder = tempfile::tempdir()?;
    let mut old = Vec::new();
    for (place, source) in new.iter().enumerate() {
        let copy = folder.path().join(place.to_string());
        std::fs::create_dir(&copy)?;
        let path = revision::export(revision, Path::new(source), &copy, options.migrate.is_some())?;
        old.extend(path.map(|path| path.to_string_lossy().into_owned()));
    }
    match old.is_empty() {
        true => Ok(Loaded::of_catalog(Catalog::default())),
        false => source::load(&old, options).await,
    }
}

/// The new schema's model, held to the old one. Inferred afresh, a policy that trusts the wrong
/// setting would make that setting the context, and a role that escapes the policies would look
/// like staff.
fn continued<'a>(
    old_schema: &Schema,
    old: &Model,
    schema: &Schema<'a>,
    options: &Options,
    supabase: bool,
) -> Result<Model<'a>> {
    // A schema that binds no tenant has only a guess for a context.
    let has_policies = old_schema.tables().any(|table| !table.policies.is_empty());
    let is_first_binding = !has_policies && schema.tables().any(|table| !table.policies.is_empty());
    let mut options = if is_first_binding { options.clone() } else { options.pinned_to(old) };
    let mut model = model::infer(schema, &options, supabase);

    let main_key = model.as_ref().ok().and_then(|model| model.tenant_keys.first());
    if options.tenant_keys.is_empty() && main_key != old.tenant_keys.first() {
        let keys = Options { tenant_keys: old.tenant_keys.clone(), ..Options::default() };
        options.tenant_keys = model::applicable(schema, &keys).tenant_keys;
        model = model::infer(schema, &options, supabase);
    }
    let model = model?;
    let roles = old.roles.iter().filter(|role| schema.role(role).is_some());
    if roles.clone().all(|role| model.roles.contains(role)) {
        return Ok(model);
    }
    // Once the tenants' roles reach nothing, inference falls back on staff that it had left out.
    let is_fallback = roles.clone().all(|role| !model.roles.contains(role));
    let was_staff = |name: &str| {
        old_schema.role(name).is_some_and(|role| role.powers().next().is_some())
            || old_schema.tables().any(|table| table.owner == name)
    };
    let inferred = model.roles.iter().filter(|role| !(is_fallback && was_staff(role)));
    options.roles = inferred.chain(roles).unique().map(ToString::to_string).collect();
    model::infer(schema, &options, supabase)
}

/// One of the two schemas, checked.
struct Side<'a> {
    loaded: &'a Loaded,
    schema: Schema<'a>,
    model: Option<Model<'a>>,
    report: Option<Report>,
}

impl<'a> Side<'a> {
    async fn check(
        loaded: &'a Loaded,
        schema: Schema<'a>,
        model: Option<Model<'a>>,
        options: &Options,
    ) -> Result<Self> {
        let mut report = None;
        if let Some(model) = &model {
            let examination = examine(&schema, model, loaded, options).await?;
            report = Some(report::assemble_in_full(&schema, model, loaded, examination)?);
        }
        Ok(Self { loaded, schema, model, report })
    }

    fn findings(&self) -> impl Iterator<Item = &Finding> {
        let all = self.report.iter().flat_map(Report::open_findings);
        all.filter(|finding| finding.class != Class::Conformance)
    }

    fn objects(&self) -> impl Iterator<Item = &Object> {
        self.report.iter().flat_map(|report| &report.objects)
    }
}
