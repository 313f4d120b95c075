//! Adds to a rule's advice the test that would be right in this schema.

use crate::{Finding, Rule, catalog::Schema, fix::tenant_test, model::Model, program::clauses};

pub(super) fn add<'a>(schema: &Schema<'a>, model: &Model<'a>, findings: &mut [Finding]) {
    for finding in findings {
        if let Some(advice) = finding.root.as_ref().and_then(|root| root.advice(false)) {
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
