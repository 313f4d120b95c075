//! When to report and to witness. An agent with nothing new to say does both less often.

use std::time::Duration;

use partywall_tenancy::LinkReport;
use tokio::time::Instant;

pub(super) const ROUND: Duration = Duration::from_secs(10);
/// After so many rounds without a change the agent is idle, and reports in only one of so many.
const IDLE_ROUNDS: u32 = LinkReport::SILENCE_SECONDS / 2 / ROUND.as_secs() as u32;
/// An answer to a report shows a trail that has grown or gone back. Only a head shows one that was rewritten.
const IDLE_WITNESS_ROUNDS: u32 = 10 * IDLE_ROUNDS;

/// What a round is to do.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Round {
    pub(super) reports: bool,
    pub(super) witnesses: bool,
}

pub(super) struct Cadence {
    next: Instant,
    last: Option<LinkReport>,
    unchanged_rounds: u32,
}

impl Cadence {
    /// Its first round is due at once.
    pub(super) fn new() -> Self {
        Self { next: Instant::now(), last: None, unchanged_rounds: 0 }
    }

    pub(super) fn is_due(&self) -> bool {
        Instant::now() >= self.next
    }

    /// The next round reports and witnesses, whatever it has to say.
    pub(super) fn note_activity(&mut self) {
        self.last = None;
    }

    pub(super) fn start_round(&mut self, report: &LinkReport) -> Round {
        let is_same = self.last.replace(report.clone()).as_ref() == Some(report);
        self.unchanged_rounds = if is_same { self.unchanged_rounds.wrapping_add(1) } else { 0 };
        self.next = Instant::now() + ROUND;
        let rounds = self.unchanged_rounds;
        Round {
            reports: rounds < IDLE_ROUNDS || rounds.is_multiple_of(IDLE_ROUNDS),
            witnesses: rounds < IDLE_ROUNDS || rounds.is_multiple_of(IDLE_WITNESS_ROUNDS),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_idle_agent_reports_twice_within_the_silence_and_a_change_at_once() {
        let (mut cadence, mut report) = (Cadence::new(), LinkReport::default());
        let rounds: Vec<_> = (0..=30).map(|_| cadence.start_round(&report)).collect();
        let when = |test: fn(&Round) -> bool| -> Vec<_> {
            (0..).step_by(10).zip(&rounds).filter(|it| test(it.1)).map(|it| it.0).collect()
        };
        assert_eq!(when(|it| it.reports)[..7], [0, 10, 20, 30, 60, 90, 120]);
        assert_eq!(when(|it| it.witnesses), [0, 10, 20, 300]);
        assert_eq!(cadence.start_round(&report), Round::default());
        report.held = 1;
        assert_eq!(cadence.start_round(&report), Round { reports: true, witnesses: true });
    }
}
