//! Adds to a rule's advice the test that would be right in this schema.

use itertools::Itertools;

use super::Root;
use crate::{Finding, Rule, catalog::Schema, fix::tenant_test, model::Model};

pub(super) fn add<'a>(schema: &Schema<'a>, model: &Model<'a>, findings: &mut [Finding]) {
    for finding in findings {
        if let Some(Root::Mark(mark)) = &finding.root {
            finding.help = format!(
                "keep callers from writing {mark}, directly and through functions and triggers."
            );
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
            finding.help += &format!(" Here the test is `{}`.", test.split_whitespace().join(" "));
        } else if finding.is_takeover && needs_test {
            let help = "keep callers from choosing their tenant: revoke the write on that column, or \
                test in `WITH CHECK` that they were invited.";
            help.clone_into(&mut finding.help);
        }
    }
}
