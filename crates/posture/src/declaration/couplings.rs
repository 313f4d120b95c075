//! What a declaration must not say, whatever the evidence.

use serde::Serialize;

use super::Declaration;
use crate::{
    ladder::{Levels, Plane},
    words::count,
    yaml::Day,
};

/// After this many days a declaration is due to be read again.
const REREAD_DAYS: i64 = 365;

/// Something to say about a place in a declaration.
#[derive(Clone, Debug, Serialize)]
pub(crate) struct Remark {
    /// `FILE:LINE:COLUMN`, or only the file.
    pub at: String,
    pub message: String,
}

impl Declaration {
    /// Each makes the service non-conformant.
    pub(crate) fn contradictions(&self) -> Vec<Remark> {
        let (tenancy, file) = (&self.tenancy, &self.file);
        let mut found = Vec::new();
        let mut add = |at, message: String| found.push(Remark { at, message });
        let unreachable = |levels: &Levels| {
            (levels[Plane::E] == 4 && levels[Plane::P] < 3)
                .then(|| format!("E4 needs P3 or above, and this is P{}", levels[Plane::P]))
        };
        for vector in std::iter::once(&tenancy.current).chain(&tenancy.target) {
            unreachable(&vector.0).into_iter().for_each(|message| add(vector.place(file), message));
        }
        for exception in &tenancy.placement_exceptions {
            let mut levels = self.current().clone();
            levels.0.extend(exception.levels().0);
            unreachable(&levels)
                .into_iter()
                .for_each(|message| add(exception.place(file), message));
        }
        if tenancy.target.is_none() {
            add(
                tenancy.current.place(file),
                "no `target` is recorded; it may equal `current`".into(),
            );
        }
        if tenancy.reviewed.is_none() {
            add(tenancy.current.place(file), "no `reviewed` date is recorded".into());
        }
        if let Some(retention) = &tenancy.retention {
            let message = match (retention.promised_days, retention.erasure_horizon_days) {
                (Some(promise), Some(horizon)) if promise < horizon => Some(format!(
                    "erasure is promised within {}, but the erasure horizon is {horizon}",
                    count(promise, "day")
                )),
                (Some(_), None) => Some("a promise of erasure needs `erasure_horizon_days`".into()),
                _ => None,
            };
            message.into_iter().for_each(|message| add(retention.place(file), message));
            if let Some((backup, horizon)) =
                retention.backup_days.zip(retention.erasure_horizon_days)
                && horizon < backup
            {
                let message = format!(
                    "backups keep deleted data for {backup} days, so the horizon is not {horizon}"
                );
                add(retention.place(file), message);
            }
        }
        found
    }

    /// None of these makes it non-conformant.
    pub(crate) fn advice(&self, today: Day) -> Vec<Remark> {
        let tenancy = &self.tenancy;
        let mut found = Vec::new();
        if let Some(target) = &tenancy.target {
            let unexplained = Plane::ALL.into_iter().filter(|plane| {
                target.0[*plane] != self.current()[*plane] && !tenancy.gap.contains_key(plane)
            });
            let planes = itertools::join(unexplained, ", ");
            if !planes.is_empty() {
                let message =
                    format!("`gap` does not say what is missing to reach the target of {planes}");
                found.push(Remark { at: target.place(&self.file), message });
            }
        }
        let message = tenancy.reviewed.and_then(|day| match today.days_since(day) {
            ..0 => Some(format!("it is dated {day}, which is after today")),
            0..=REREAD_DAYS => None,
            _ => Some(format!("it was last reviewed on {day}, more than a year ago")),
        });
        found.extend(message.map(|message| Remark { at: self.file.clone(), message }));
        found
    }
}
