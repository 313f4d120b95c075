//! The bodies of a request and of its answer, which tell their connection of each progress.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use axum::body::{Body, Bytes, HttpBody};
use axum::response::Response;
use hyper::body::{Frame, Incoming, SizeHint};

use crate::connections::{Counted, Peer};
use crate::discard::discard;

const SLICE_BYTES: usize = 64 << 10;

type Polled = Poll<Option<Result<Frame<Bytes>, axum::Error>>>;

pub(crate) struct Arriving {
    body: Body,
    has_ended: bool,
    peer: Arc<Peer>,
    awaited: Option<Counted>,
}

impl Arriving {
    pub(crate) fn new(body: Incoming, peer: Arc<Peer>) -> Self {
        Self { body: Body::new(body), has_ended: false, peer, awaited: None }
    }
}

impl HttpBody for Arriving {
    type Data = Bytes;
    type Error = axum::Error;

    fn poll_frame(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Polled {
        let polled = Pin::new(&mut self.body).poll_frame(context);
        match &polled {
            Poll::Pending if self.awaited.is_some() => {}
            Poll::Pending => self.awaited = Some(self.peer.awaiting_body()),
            Poll::Ready(frame) => {
                (self.awaited, self.has_ended) = (None, !matches!(frame, Some(Ok(_))));
            }
        }
        polled
    }

    fn is_end_stream(&self) -> bool {
        self.has_ended || self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

impl Drop for Arriving {
    fn drop(&mut self) {
        if !self.is_end_stream() {
            discard(std::mem::take(&mut self.body));
        }
    }
}

/// As an extension of a response, it is kept until the last byte has been sent.
#[derive(Clone)]
pub struct Held(pub Arc<dyn Send + Sync>);

impl Held {
    /// The same bytes, which keep this for as long as any part of them is in memory.
    pub fn by(self, bytes: Bytes) -> Bytes {
        struct Owner {
            bytes: Bytes,
            _held: Held,
        }
        impl AsRef<[u8]> for Owner {
            fn as_ref(&self) -> &[u8] {
                &self.bytes
            }
        }
        Bytes::from_owner(Owner { bytes, _held: self })
    }
}

/// Goes out in slices, so that a slow reader can be told from one that has stopped.
pub(crate) struct Leaving {
    body: Body,
    unsent: Bytes,
    held: Option<Held>,
    peer: Arc<Peer>,
}

impl Leaving {
    pub(crate) fn of(mut response: Response, peer: Arc<Peer>) -> Response<Self> {
        let held = response.extensions_mut().remove();
        response.map(|body| Self { body, unsent: Bytes::new(), held, peer })
    }
}

impl HttpBody for Leaving {
    type Data = Bytes;
    type Error = axum::Error;

    fn poll_frame(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Polled {
        if self.unsent.is_empty() {
            let Some(frame) = ready!(Pin::new(&mut self.body).poll_frame(context)?) else {
                return Poll::Ready(None);
            };
            self.unsent = match (frame.into_data(), self.held.clone()) {
                (Ok(data), Some(held)) => held.by(data),
                (Ok(data), None) => data,
                (Err(trailers), _) => return Poll::Ready(Some(Ok(trailers))),
            };
        }
        self.peer.note_progress();
        let length = self.unsent.len().min(SLICE_BYTES);
        Poll::Ready(Some(Ok(Frame::data(self.unsent.split_to(length)))))
    }

    fn is_end_stream(&self) -> bool {
        self.unsent.is_empty() && self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        let rest = self.body.size_hint().exact();
        rest.map(|rest| SizeHint::with_exact(rest + self.unsent.len() as u64)).unwrap_or_default()
    }
}
