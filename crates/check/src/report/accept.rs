//! Accepting one finding, with a reason.

use jiff::civil::Date;

use crate::{Acceptance, Finding, Report, Rule};

/// Accepts the findings of one rule on one object.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Suppression {
    pub rule: Rule,
    /// Named as reports name it.
    pub object: String,
    /// Only the finding on this policy, constraint, index or trigger.
    pub part: Option<String>,
    pub reason: String,
    /// The last day on which it counts.
    pub expires: Option<Date>,
}

impl Suppression {
    pub(crate) fn accepts(&self, finding: &Finding, today: Date) -> bool {
        self.covers(finding) && self.expires.is_none_or(|day| day >= today)
    }

    fn covers(&self, finding: &Finding) -> bool {
        [finding.rule, finding.cause()].contains(&self.rule)
            && self.object == finding.object
            && (self.part.is_none() || self.part == finding.part)
    }
}

impl Report {
    /// Marks what `suppressions` cover as accepted, and gives a warning for each that does nothing.
    pub fn suppress(&mut self, suppressions: &[Suppression], today: Date) -> Vec<String> {
        let mut warnings = Vec::new();
        for suppression in suppressions {
            let Suppression { rule, object, reason, expires, .. } = suppression;
            let mut covered =
                self.each.iter_mut().filter(|found| suppression.covers(found)).peekable();
            if covered.peek().is_none() {
                warnings.push(format!("the suppression of {rule} on {object} matches no finding"));
            } else if let Some(day) = expires.filter(|day| *day < today) {
                warnings.push(format!("the suppression of {rule} on {object} expired on {day}"));
            } else {
                for finding in covered {
                    finding.accepted = Some(Acceptance::Suppression { reason: reason.clone() });
                }
            }
        }
        self.join_causes();
        warnings
    }
}
