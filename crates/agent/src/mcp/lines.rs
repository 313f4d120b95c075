//! Messages on a pipe, one to a line.

use std::io;

use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt};

use super::message::{Malformed, Message};

/// The next message, or `None` at the end. A line of over `most` bytes is passed over, and is malformed.
pub(super) async fn read_message(
    pipe: &mut (impl AsyncBufRead + Unpin),
    most: usize,
) -> io::Result<Option<Result<Message, Malformed>>> {
    let (mut line, mut is_too_long) = (Vec::new(), false);
    loop {
        line.clear();
        let length = (&mut *pipe).take(most as u64 + 1).read_until(b'\n', &mut line).await?;
        if length > most && !line.ends_with(b"\n") {
            is_too_long = true;
        } else if is_too_long {
            return Ok(Some(Err(Malformed::too_large(most))));
        } else if length == 0 {
            return Ok(None);
        } else if !line.trim_ascii().is_empty() {
            return Ok(Some(Message::parse(&line)));
        }
    }
}
