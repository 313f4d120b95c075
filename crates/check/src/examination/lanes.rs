//! Runs the witnesses of a large schema on every core.
//!
//! Whether a suspicion needs a witness depends only on earlier ones about the same object. So the
//! objects are dealt to lanes, and each lane hears its own ahead of the examiner.

use std::sync::Arc;

use anyhow::Result;
use indexmap::IndexSet;

use super::Examiner;
use crate::{progress::Progress, prove::Suspicion, threads, witness::Gate};

/// With fewer, opening the lanes' connections takes longer than it saves.
pub(super) const MIN_SUSPICIONS: usize = 200;
/// Each lane rations its witnesses, so the findings would differ if this followed the cores.
const LANES: usize = 6;

impl<'a> Examiner<'a> {
    pub(super) fn hear_ahead(
        &mut self,
        suspicions: &[(usize, &Suspicion<'a>)],
        progress: &Progress,
        new_examiner: impl Fn(Arc<Gate>) -> Self + Sync,
    ) -> Result<()> {
        let (mut objects, mut lanes) = (IndexSet::new(), vec![Vec::new(); LANES]);
        for own in suspicions {
            let (number, _) = objects.insert_full(&own.1.candidates[0].claim.object);
            lanes[number % LANES].push(own);
        }
        let gate = Arc::new(Gate::new(LANES));
        let results = threads::map(&lanes, |lane| {
            threads::on_own_thread(async || {
                let mut examiner = new_examiner(Arc::clone(&gate));
                for (place, suspicion) in lane {
                    examiner.hear(*place, suspicion).await?;
                    progress.advance();
                }
                Ok((examiner.heard, examiner.runner.spent()))
            })
        });
        for result in results {
            let (heard, spent) = result?;
            self.heard.extend(heard);
            self.runner.spend(spent);
        }
        Ok(())
    }
}
