//! Runs the witnesses of a large schema on every core.
//!
//! Whether a suspicion needs a witness depends only on earlier ones about the same object. So the
//! objects are dealt to lanes, and each lane hears its own ahead of the examiner. Witnesses store
//! rows with the same keys, so each core has a database of its own.

use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::Result;
use indexmap::IndexSet;

use super::Examiner;
use crate::{progress::Progress, prove::Suspicion, source::Database, threads, witness::Runner};

/// With fewer, copying the database takes longer than it saves.
pub(super) const MIN_SUSPICIONS: usize = 200;
/// Each lane rations its witnesses, so the findings would differ if this followed the cores.
const LANES: usize = 6;

impl<'a> Examiner<'a> {
    pub(super) async fn hear_ahead(
        &mut self,
        suspicions: &[(usize, &Suspicion<'a>)],
        (database, progress): (&Database, &Progress),
        new_examiner: impl Fn(Runner<'a>) -> Self + Sync,
    ) -> Result<()> {
        let (mut objects, mut lanes) = (IndexSet::new(), vec![Vec::new(); LANES]);
        for own in suspicions {
            let (number, _) = objects.insert_full(&own.1.candidates[0].claim.object);
            lanes[number % LANES].push(own);
        }
        let mut databases = vec![database.handle()];
        for number in 1..threads::cores().min(LANES) {
            match database.twin(number).await {
                Ok(twin) => databases.push(twin),
                Err(error) => {
                    tracing::debug!("witnesses get no further database: {error:#}");
                    break;
                }
            }
        }
        let (schema, model, next) = (self.schema, self.model, AtomicUsize::new(0));
        let results = threads::map(&databases, |database| {
            threads::on_own_thread(async || {
                let mut results = Vec::new();
                while let Some(lane) = lanes.get(next.fetch_add(1, Ordering::Relaxed)) {
                    let runner = Runner::new(schema, model, Some(database));
                    let mut examiner = new_examiner(runner.one_of(LANES));
                    for (place, suspicion) in lane {
                        examiner.hear(*place, suspicion).await?;
                        progress.advance();
                    }
                    results.push((examiner.heard, examiner.runner.spent()));
                }
                Ok(results)
            })
        });
        for result in results {
            for (heard, spent) in result? {
                self.heard.extend(heard);
                self.runner.spend(spent);
            }
        }
        Ok(())
    }
}
