//! Reading a refused body and keeping nothing. A caller that is still sending would otherwise get a reset instead of its refusal.

use std::time::Duration;

use axum::body::{Body, BodyDataStream};
use futures_util::StreamExt;
use partywall_tenancy::limits::BODY_BYTES;
use tokio::sync::Mutex;
use tokio::time::{sleep, timeout};

const MOST_TIME: Duration = Duration::from_secs(30);
const MOST_BYTES: usize = 2 * BODY_BYTES;
const TURN_TIME: Duration = Duration::from_millis(2);
const TURN_BYTES: usize = 256 << 10;
const PAUSE: Duration = Duration::from_millis(1);

/// One body at a time, with a pause after each turn. Hundreds at once would keep every thread busy.
static TURN: Mutex<()> = Mutex::const_new(());

pub(crate) fn discard(body: Body) {
    let mut rest = Rest { chunks: body.into_data_stream(), bytes: 0 };
    tokio::spawn(timeout(MOST_TIME, async move {
        while rest.skip_chunk().await {
            let _turn = TURN.lock().await;
            let end = rest.bytes + TURN_BYTES;
            let turn = async { while rest.bytes < end && rest.skip_chunk().await {} };
            if timeout(TURN_TIME, turn).await.is_ok() && rest.bytes < end {
                return;
            }
            sleep(PAUSE).await;
        }
    }));
}

struct Rest {
    chunks: BodyDataStream,
    bytes: usize,
}

impl Rest {
    /// Says whether to go on.
    async fn skip_chunk(&mut self) -> bool {
        let Some(Ok(chunk)) = self.chunks.next().await else { return false };
        self.bytes += chunk.len();
        self.bytes <= MOST_BYTES
    }
}
