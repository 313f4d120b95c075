//! Turns findings into a report, and a report into each output format.

mod accept;
mod advice;
mod baseline;
mod causes;
mod html;
mod junit;
mod ledger;
pub(crate) mod markdown;
mod objects;
mod questions;
pub(crate) mod sarif;
mod skipped;
mod summary;
pub(crate) mod terminal;
mod text;
mod verdicts;
pub(crate) mod wording;

use std::collections::HashSet;

use anyhow::{Result, ensure};
use itertools::Itertools;

use crate::{
    Assumption, Class, Declaration, Finding, Location, Premise, Report, Rule, Severity, Verdict,
    catalog::{Relation, Schema},
    examination::Examination,
    finding::ModelSummary,
    model::Model,
    prove::ask,
    source::Loaded,
};
pub use accept::Suppression;
pub use baseline::Baseline;
pub(crate) use causes::Root;
pub(crate) use ledger::{Cause, Ledger};
pub use terminal::TextStyle;

/// What every report says about the reach of its verdict.
pub(crate) const LIMIT: &str = "row security (E3) stops mistakes, not an attacker who can run SQL \
    and so set the context to another tenant";

/// Fails when there is nothing to give a verdict on.
pub(crate) fn assemble(
    schema: &Schema,
    model: &Model,
    loaded: &Loaded,
    examination: Examination,
) -> Result<Report> {
    let mut report = assemble_in_full(schema, model, loaded, examination)?;
    summary::condense(schema, model, &loaded.stand_ins, &mut report.findings);
    report.questions = questions::ask(&mut report.findings);
    causes::trace(schema, model, &mut report.findings);
    advice::add(schema, model, &mut report.findings);
    baseline::note_conditions(schema, &mut report.findings);
    report.each = std::mem::take(&mut report.findings);
    report.join_causes();
    Ok(report)
}

/// Keeps the findings that others already tell.
pub(crate) fn assemble_in_full(
    schema: &Schema,
    model: &Model,
    loaded: &Loaded,
    Examination { mut findings, mut accounts }: Examination,
) -> Result<Report> {
    skipped::doubt_leaks(&loaded.skipped, &mut findings, &mut accounts);
    let stand_ins: HashSet<_> = loaded.stand_ins.iter().map(String::as_str).collect();
    let faults = findings.iter().filter(|finding| finding.class != Class::Conformance);
    let mut objects = objects::all(schema, model, &faults.flat_map(Finding::objects).collect());
    findings.retain(|finding| {
        finding.class != Class::Conformance || !stand_ins.contains(finding.object.as_str())
    });
    let named: HashSet<_> = findings.iter().flat_map(Finding::objects).collect();
    objects.retain(|object| {
        let name = object.name.as_str();
        !stand_ins.contains(name) || named.contains(name)
    });
    ensure!(
        objects.iter().any(|object| object.has_tenant_data)
            || findings.iter().any(|finding| finding.class != Class::Conformance),
        "nothing to examine: no table holds a tenant's rows; name the tenant column with --tenant-key"
    );

    findings.extend(skipped::findings(schema, &loaded.skipped, &objects));
    findings.extend(no_role(schema, model));
    for finding in &mut findings {
        finding.severity = (finding.class == Class::Leak).then_some(finding.weight);
    }
    rank(&mut findings);
    let other_obligations = verdicts::file(&mut objects, &accounts, &findings);
    verdicts::judge(&mut objects, &findings);
    for finding in findings.iter_mut().filter(|finding| finding.location.is_none()) {
        finding.location = grant_at_fault(schema, loaded, finding)
            .or_else(|| loaded.locate(&marked_table(schema, finding)?, None))
            .or_else(|| loaded.locate(&finding.object, finding.part.as_deref()));
    }
    for object in &mut objects {
        object.location = loaded.locate(&object.name, None);
    }
    let of_findings = findings.iter().map(|finding| verdict_of(finding.class));
    Ok(Report {
        version: 1,
        verdict: of_findings
            .chain(objects.iter().map(|object| object.verdict))
            .fold(Verdict::Isolated, Verdict::max),
        interrupted: model.interrupt.is_requested(),
        model: summarize(model),
        assumptions: loaded.assumptions.clone(),
        premises: Assumption::all().map(|name| Premise { name, text: name.text() }).collect(),
        objects,
        each: findings.clone(),
        findings,
        questions: Vec::new(),
        declarations: declarations(model),
        other_obligations,
    })
}

fn declarations(model: &Model) -> Vec<Declaration> {
    let shared = model
        .shared_tables
        .iter()
        .map(|(name, why)| ("shared".into(), &**name, &**why, Some(true)));
    let answers =
        model.answers.all().map(|(topic, name, why, used)| (topic.to_string(), name, why, used));
    let declaration =
        |(key, subject, reason, used): (String, &str, &str, Option<bool>)| Declaration {
            key,
            subject: subject.to_owned(),
            reason: reason.to_owned(),
            used: used == Some(true),
            exists: used.is_some(),
        };
    answers.chain(shared).map(declaration).collect()
}

pub(crate) fn summarize(model: &Model) -> ModelSummary {
    ModelSummary {
        tenant_keys: model.tenant_keys.clone(),
        context: model.contexts.first().map(ToString::to_string).unwrap_or_default(),
        contexts: model.contexts.iter().map(ToString::to_string).collect(),
        roles: model.roles.iter().map(ToString::to_string).collect(),
        access: model.access,
        shared_value: model.shared_value.clone(),
        root: model.root.map(|root| root.name.to_string()),
        reasons: model.reasons.clone(),
    }
}

/// The table in which callers can mark themselves as staff. The policy that trusts the mark is sound.
fn marked_table(schema: &Schema, finding: &Finding) -> Option<String> {
    let Some(Root::Mark(mark)) = &finding.root else { return None };
    let table = schema.reported(mark).or_else(|| schema.reported(mark.rsplit_once('.')?.0))?;
    Some(table.name.to_string())
}

/// Where a privilege is the fault, its `GRANT` is the line to change.
fn grant_at_fault(schema: &Schema, loaded: &Loaded, finding: &Finding) -> Option<Location> {
    let is_privilege = matches!(finding.rule, Rule::TruncateGranted | Rule::DdlPrivilegeGranted);
    let role = finding.role.as_deref().filter(|_| is_privilege)?;
    let table = schema.reported(&finding.object)?;
    loaded.locate_grant(&table.name, role)
}

/// With no role there is no path to examine, which must not pass for isolation.
pub(crate) fn no_role(schema: &Schema, model: &Model) -> Option<Finding> {
    let has_tenant_data = |relation: &&Relation| match relation.is_table() {
        true => model.is_owned(relation),
        false => ask::view_has_tenant_data(schema, model, relation),
    };
    let relations = schema.catalog.relations.iter().filter(|_| model.roles.is_empty());
    let functions = schema.catalog.functions.iter().filter(|function| {
        model.roles.is_empty()
            && function.definer
            && ask::function_has_tenant_data(schema, model, function)
    });
    let relations = relations.filter(has_tenant_data).sorted_by_key(|own| !model.is_root(own));
    let names = relations.map(|relation| &relation.name);
    let mut names = names.chain(functions.map(|function| &function.name)).map(ToString::to_string);
    let message = "no tenant-facing role was found, so nothing is proven about the tenant tables";
    let finding = Finding::new(Rule::NoTenantRole, Class::Unproven, names.next()?, message);
    Some(Finding { affects: names.dedup().collect(), ..finding })
}

/// What is sure comes before what may be meant, and within a rule what we saw happen comes first.
fn rank(findings: &mut [Finding]) {
    findings.sort_by_cached_key(|finding| {
        let confirmed = finding.witness.as_ref().is_some_and(|witness| witness.confirmed);
        // Skipped statements stay in the order that they ran, since one failure leads to the next.
        let name = (finding.rule != Rule::StatementSkipped).then(|| finding.object.clone());
        (kind(finding), !confirmed, name, finding.part.clone())
    });
}

/// What the findings that are shown together have in common, in the order of their rank.
fn kind(finding: &Finding) -> (Class, Option<Severity>, bool, bool, Rule) {
    let is_lesser = finding.class != Class::Leak || !finding.is_takeover;
    (finding.class, finding.severity, finding.asks.is_some(), is_lesser, finding.rule)
}

fn verdict_of(class: Class) -> Verdict {
    match class {
        Class::Leak => Verdict::Leaks,
        Class::Unproven => Verdict::Unproven,
        Class::Conformance => Verdict::Isolated,
    }
}

/// `3 tables`, `1 table`.
pub(crate) fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// The first `shown` of a list, and how many more there are.
pub(crate) fn first_of(names: impl IntoIterator<Item: std::fmt::Display>, shown: usize) -> String {
    let mut names = names.into_iter();
    let first = names.by_ref().take(shown).join(", ");
    match names.count() {
        0 => first,
        more => format!("{first} and {more} more"),
    }
}

/// Text from a schema, with nothing in it that a terminal would obey or reorder.
pub fn printable(text: &str) -> String {
    let is_bidi = |c| matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    let escape = |c: char| match c.is_control() || is_bidi(c) {
        true => c.escape_default().collect(),
        false => String::from(c),
    };
    text.chars().map(escape).collect()
}

impl Report {
    /// The counts behind the verdict: `12 objects: 2 leaking, 10 isolated`.
    pub(crate) fn tally(&self) -> String {
        let verdicts = [
            (Verdict::Leaks, "leaking"),
            (Verdict::Unproven, "unproven"),
            (Verdict::Isolated, "isolated"),
            (Verdict::Shared, "shared"),
        ];
        let counts = verdicts.iter().filter_map(|(verdict, word)| {
            let number = self.count_of(*verdict);
            (number > 0).then(|| format!("{number} {word}"))
        });
        format!("{}: {}", count(self.objects.len(), "object"), counts.format(", "))
    }

    /// The open leaks by severity: `1 critical, 3 low`. Empty if there is none.
    pub(crate) fn leak_tally(&self) -> String {
        let counts = self.open_findings().filter_map(|finding| finding.severity).dedup_with_count();
        counts.map(|(number, severity)| format!("{number} {severity}")).join(", ")
    }

    /// A warning for each declaration that no proof needed.
    pub fn stale_declarations(&self) -> impl Iterator<Item = String> {
        self.declarations.iter().filter(|own| !own.used).map(
            |Declaration { key, subject, exists, .. }| {
                let what = match exists {
                    true => "that a proof needed; unless another leak hides its use, remove it",
                    false => "in the schema",
                };
                printable(&format!("the declaration of {subject} in {key} matches nothing {what}"))
            },
        )
    }

    fn count_of(&self, verdict: Verdict) -> usize {
        self.objects.iter().filter(|object| object.verdict == verdict).count()
    }

    /// The open findings, one group for each severity and rule.
    pub(crate) fn groups(&self) -> Vec<Vec<&Finding>> {
        let groups = self.open_findings().chunk_by(|finding| kind(finding));
        groups.into_iter().map(|(_, group)| group.collect()).collect()
    }
}
