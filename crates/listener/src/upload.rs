//! Reading a request's body: a small one at once, and a large one when there is room for it.

use std::time::Duration;

use axum::body::{Body, BodyDataStream, HttpBody};
use futures_util::TryStreamExt;
use partywall_tenancy::limits::BODY_BYTES;
use tokio::time::{Instant, timeout_at};

use crate::{Budget, Room, SMALL_BYTES};

const WHOLE_TIME: Duration = Duration::from_secs(60);
const PAUSE_TIME: Duration = Duration::from_secs(10);

/// Why a body was not read.
#[derive(Debug, thiserror::Error)]
pub enum UploadError {
    #[error("a body is at most {BODY_BYTES} bytes")]
    TooLarge,
    #[error("the body did not arrive")]
    TooSlow,
    #[error("too many large bodies are under way")]
    NoRoom,
    #[error("the body cannot be read: {0}")]
    Broken(#[from] axum::Error),
}

/// A body of which little has been read so far.
pub struct Upload {
    rest: BodyDataStream,
    bytes: Vec<u8>,
    declared: Option<usize>,
    deadline: Instant,
}

impl Upload {
    /// Reads as much as it takes to tell whether the body is large.
    pub async fn start(body: Body) -> Result<Self, UploadError> {
        let declared = body.size_hint().exact().map(|it| it.try_into().unwrap_or(usize::MAX));
        if declared > Some(BODY_BYTES) {
            return Err(UploadError::TooLarge);
        }
        let (rest, deadline) = (body.into_data_stream(), Instant::now() + WHOLE_TIME);
        let mut upload = Self { rest, bytes: Vec::new(), declared, deadline };
        while !upload.is_large() && upload.read_more().await? {}
        Ok(upload)
    }

    pub fn is_large(&self) -> bool {
        self.declared.unwrap_or(self.bytes.len()) > SMALL_BYTES
    }

    /// The most that it can turn out to be.
    pub fn most_bytes(&self) -> usize {
        self.declared.unwrap_or(BODY_BYTES)
    }

    /// The whole body. Keep the room for as long as anything that is made from it.
    pub async fn finish(
        mut self,
        budget: Option<&Budget>,
    ) -> Result<(Vec<u8>, Option<Room>), UploadError> {
        if !self.is_large() {
            return Ok((self.bytes, None));
        }
        let mut room = match budget {
            Some(budget) => {
                let room = budget.take(self.most_bytes()).await;
                Some(room.ok_or(UploadError::NoRoom)?)
            }
            None => None,
        };
        self.bytes.reserve_exact(self.declared.unwrap_or_default());
        while self.read_more().await? {}
        let needed = room.as_mut().and_then(|room| room.split(self.bytes.len()));
        Ok((self.bytes, needed.or(room)))
    }

    async fn read_more(&mut self) -> Result<bool, UploadError> {
        let until = self.deadline.min(Instant::now() + PAUSE_TIME);
        let chunk = timeout_at(until, self.rest.try_next()).await;
        let Some(chunk) = chunk.map_err(|_| UploadError::TooSlow)?? else { return Ok(false) };
        if self.bytes.len() + chunk.len() > BODY_BYTES {
            return Err(UploadError::TooLarge);
        }
        self.bytes.extend_from_slice(&chunk);
        Ok(true)
    }
}
