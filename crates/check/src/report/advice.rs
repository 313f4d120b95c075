//! Words a rule's advice with this schema's own tests and columns.

use itertools::Itertools;

use crate::{
    Finding, Rule,
    catalog::{Relation, Schema},
    fix::tenant_test,
    model::{Model, Ownership},
    program::clauses,
    sql::ident,
};

pub(super) fn add<'a>(schema: &Schema<'a>, model: &Model<'a>, findings: &mut [Finding]) {
    for finding in findings {
        let of_root = finding.root.as_ref().and_then(|root| root.advice(false));
        if let Some(advice) = of_root.or_else(|| on_foreign_key(schema, model, finding)) {
            finding.help = advice;
            continue;
        }
        let needs_test = matches!(
            finding.rule,
            Rule::PolicyAdmitsOtherTenant | Rule::OpenWithoutContext | Rule::RowSecurityOff
        );
        let table = schema.reported(&finding.object).filter(|_| needs_test);
        // On the table that the test reads, it would call itself.
        let table = table.filter(|own| !model.is_link(own));
        if let Some(test) = table.and_then(|table| tenant_test(schema, model, table)) {
            let test = clauses::expression(&test).unwrap_or(test);
            finding.help += &format!(" Here the test is `{test}`.");
        } else if finding.is_takeover && needs_test {
            let help = "keep callers from choosing their tenant: revoke the write on that column, or \
                test in `WITH CHECK` that they were invited.";
            help.clone_into(&mut finding.help);
        }
    }
}

fn on_foreign_key<'a>(schema: &Schema<'a>, model: &Model<'a>, finding: &Finding) -> Option<String> {
    if !matches!(finding.rule, Rule::ReferenceCrossesTenants | Rule::ForeignKeyOmitsTenant) {
        return None;
    }
    let table = schema.reported(&finding.object)?;
    let key = table.foreign_keys.iter().find(|own| Some(&own.name) == finding.part.as_ref())?;
    let parent = schema.relation(&key.parent)?;
    let owner = |table: &Relation| match model.ownership(table) {
        Ownership::PerUser(user) => Some(*user),
        _ => model.key(table),
    };
    let list = |columns: &[String]| columns.iter().map(|own| ident(own)).join(", ");
    let (columns, targets, above) = (list(&key.columns), list(&key.parent_columns), &parent.name);
    let is_alike = model.is_owned_by_tenant(table) == model.is_owned_by_tenant(parent);
    let has_owner = key.parent_columns.iter().any(|own| Some(&**own) == owner(parent));
    Some(match owner(table).zip(owner(parent)) {
        _ if !key.enforced => "enforce the key.".to_owned(),
        _ if has_owner && key.columns.len() > 1 && !key.validated => "validate the key.".to_owned(),
        Some((own, _)) if has_owner && key.columns.len() > 1 => format!(
            "refer to {above} by this row's own {}, and let that be NULL only where the rest of `({columns})` is.",
            ident(own)
        ),
        // A composite key would also refuse the published rows that are meant to be referred to.
        Some((own, theirs)) if is_alike && !has_owner && model.publications(parent).is_empty() => {
            format!(
                "make the key `({}, {columns})`, against a unique `({}, {targets})` on {above}.",
                ident(own),
                ident(theirs)
            )
        }
        _ => format!(
            "add a policy `AS RESTRICTIVE` whose `WITH CHECK` looks `{columns}` up in {above}, so that it can name only a row that the caller may read."
        ),
    })
}
