//! A posture as text and as a page.

pub(crate) mod html;
mod text;

use crate::{
    guard::{PlaneResult, Posture, Status},
    ladder::Plane,
};

/// What every report says about the reach of its levels.
pub(crate) const SCOPE: &str = "The levels cover the primary datastore. Caches, queues, search \
    indexes and background jobs are outside them, and need an assessment of their own.";

impl PlaneResult {
    /// The status in a sentence, which names the level that still holds.
    pub(crate) fn sentence(&self, plane: Plane) -> String {
        let Self { declared, evidenced, with_review, .. } = *self;
        let before = self.previous.unwrap_or_default();
        let mut text = match self.status {
            Status::Holds => format!("{plane}{declared} holds"),
            Status::Downgrade => {
                format!("{plane}{declared} holds, a declared downgrade from {plane}{before}")
            }
            Status::Regression => format!(
                "regression: {plane}{declared} is declared, the previous revision claimed {plane}{before}, and only {plane}{evidenced} still holds"
            ),
            Status::Overclaim => format!(
                "overclaim: {plane}{declared} is declared, and only {plane}{evidenced} holds"
            ),
        };
        if with_review > evidenced {
            text += &format!("; {plane}{with_review} lacks only a person's review");
        }
        text
    }
}

impl Posture {
    fn verdict(&self) -> &'static str {
        if self.conformant { "conformant" } else { "not conformant" }
    }

    fn when_probed(&self) -> String {
        self.probed.map_or("nothing was probed".into(), |day| format!("probed on {day}"))
    }

    /// Each fact about retention that is known, as a name and a number of days.
    fn horizons(&self) -> Vec<(String, u32)> {
        let retention = &self.retention;
        let facts = [
            ("Erasure horizon, as declared", retention.declared_horizon_days),
            ("Erasure horizon, as published", retention.published_horizon_days),
            ("Erasure is promised within", retention.promised_days),
        ];
        let datasets =
            retention.datasets.iter().map(|(name, days)| (format!("Retention of {name}"), *days));
        facts
            .into_iter()
            .filter_map(|(name, days)| Some((name.to_owned(), days?)))
            .chain(datasets)
            .collect()
    }
}
