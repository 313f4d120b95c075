//! Leaves out findings that another finding already tells.

use std::collections::HashSet;

use itertools::Itertools;

use super::count;
use crate::{Class, Finding, Rule, catalog::Schema, model::Model};

/// `findings` are ranked, and stay so.
pub(super) fn condense(
    schema: &Schema,
    model: &Model,
    stand_ins: &[String],
    findings: &mut Vec<Finding>,
) {
    let tenant_tables = schema
        .tables()
        .filter(|table| model.is_owned(table))
        .filter(|table| stand_ins.is_empty() || !stand_ins.contains(&table.name.to_string()))
        .collect_vec();
    // Behind filtering views and functions, tables without row security can still be isolated.
    let is_exposed = findings.iter().any(|finding| {
        use Rule::{
            NoRowSecurity, NoTenantRole, RoleBypassesRowSecurity, RoleOwnsObject, RowSecurityOff,
        };
        matches!(
            finding.rule,
            NoRowSecurity
                | RowSecurityOff
                | NoTenantRole
                | RoleOwnsObject
                | RoleBypassesRowSecurity
        )
    });
    if is_exposed
        && tenant_tables.len() > 1
        && tenant_tables.iter().all(|table| !table.row_security)
    {
        fold(findings, tenant_tables.len());
    }

    let told: HashSet<_> = findings
        .iter()
        .filter(|finding| finding.class != Class::Conformance)
        .filter_map(|finding| {
            let rule = restated_as(finding.rule)?;
            Some((rule, subject(rule, finding)))
        })
        .collect();
    findings.retain(|finding| !told.contains(&(finding.rule, subject(finding.rule, finding))));
}

/// Replaces all with one finding, which keeps the first one's witness.
fn fold(findings: &mut Vec<Finding>, tables: usize) {
    let (skipped, folded): (Vec<_>, Vec<_>) = findings
        .drain(..)
        .filter(|finding| finding.class != Class::Conformance)
        .partition(|finding| {
            finding.rule == Rule::StatementSkipped || finding.asks.is_some() || finding.is_takeover
        });
    if let Some(first) = folded.first() {
        let affected =
            folded.iter().flat_map(Finding::objects).filter(|name| *name != first.object);
        let message = format!(
            "none of the {} has row security; {}",
            count(tables, "tenant table"),
            first.message
        );
        findings.push(Finding {
            rule: Rule::NoRowSecurity,
            message,
            help: Rule::NoRowSecurity.help().to_owned(),
            root: None,
            actions: folded.iter().flat_map(|own| own.actions.clone()).collect(),
            tables: Default::default(),
            affects: affected.sorted().dedup().map(str::to_owned).collect(),
            ..first.clone()
        });
    }
    findings.extend(skipped);
    super::rank(findings);
}

/// The conformance rule that the same fault breaks.
fn restated_as(rule: Rule) -> Option<Rule> {
    match rule {
        Rule::RoleBypassesRowSecurity | Rule::RoleOwnsObject => Some(Rule::PrivilegedRole),
        Rule::RowSecurityOff => Some(Rule::RowSecurityNotForced),
        Rule::OpenWithoutContext => Some(Rule::EmptyContextNotDenied),
        Rule::ReferenceCrossesTenants => Some(Rule::ForeignKeyOmitsTenant),
        Rule::ConstraintRevealsValue => Some(Rule::IndexNotTenantLeading),
        _ => None,
    }
}

/// What the conformance rule `rule` would call the place of `finding`.
fn subject(rule: Rule, finding: &Finding) -> (String, Option<String>) {
    match rule {
        Rule::PrivilegedRole => (String::new(), finding.role.clone()),
        Rule::ForeignKeyOmitsTenant | Rule::IndexNotTenantLeading => {
            (finding.object.clone(), finding.part.clone())
        }
        _ => (finding.object.clone(), None),
    }
}
