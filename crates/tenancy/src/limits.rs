//! The limits that both planes apply, so that one never accepts what the other must refuse.

/// Bytes in a request's line and headers.
pub const HEADER_BYTES: usize = 32 << 10;
/// Bytes in a request body.
pub const BODY_BYTES: usize = 4 << 20;
/// Bytes of JSON in an event's data, or in a task's or step's input or output.
pub const PAYLOAD_BYTES: usize = 256 << 10;
/// Levels of arrays and objects in such JSON.
pub const PAYLOAD_DEPTH: usize = 64;
/// Bytes in a name, action, event type, source, correlation id or idempotency key.
pub const NAME_BYTES: usize = 256;
/// Bytes in a description, comment or error message.
pub const TEXT_BYTES: usize = 4096;
/// Items in a batch or a page, and tasks in a graph.
pub const BATCH_ITEMS: usize = 1000;
/// Tasks that one completion spawns.
pub const SPAWN_TASKS: usize = 10_000;
/// Bytes of JSON that they come to, which leaves room in a body for the completion's output.
pub const SPAWN_BYTES: usize = BODY_BYTES - 2 * PAYLOAD_BYTES;
/// Seconds for which a long poll is held open.
pub const WAIT_SECONDS: u32 = 30;
/// Seconds for which a lease runs without a heartbeat.
pub const LEASE_SECONDS: u32 = 3600;

/// A value that breaks a rule. The message names the field and never repeats the value.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Invalid(String);

impl Invalid {
    /// `reason` continues a sentence that starts with the field's name.
    pub fn new(field: &'static str, reason: impl Into<String>) -> Self {
        Self(format!("`{field}` {}", reason.into()))
    }

    /// For a rule between several values. `message` may quote their names.
    pub(crate) fn stated(message: String) -> Self {
        Self(message)
    }

    /// Says which item of a list it is about.
    pub(crate) fn within(self, list: &str, position: usize) -> Self {
        Self(format!("{list}[{position}]: {self}"))
    }
}

/// A name is one line, not blank, of at most [`NAME_BYTES`].
pub fn check_name(field: &'static str, value: &str) -> Result<(), Invalid> {
    if value.trim().is_empty() {
        Err(Invalid::new(field, "must not be empty"))
    } else if value.len() > NAME_BYTES {
        Err(Invalid::new(field, format!("must be at most {NAME_BYTES} bytes long")))
    } else if value.chars().any(char::is_control) {
        Err(Invalid::new(field, "must not contain control characters"))
    } else {
        Ok(())
    }
}

/// Free text is at most [`TEXT_BYTES`], without the one character that PostgreSQL cannot store.
pub fn check_text(field: &'static str, value: &str) -> Result<(), Invalid> {
    if value.len() > TEXT_BYTES {
        Err(Invalid::new(field, format!("must be at most {TEXT_BYTES} bytes long")))
    } else if value.contains('\0') {
        Err(Invalid::new(field, "must not contain the NUL character"))
    } else {
        Ok(())
    }
}

/// A number, or the length of a list, lies within `range`.
pub fn check_range<T>(
    field: &'static str,
    value: T,
    range: std::ops::RangeInclusive<T>,
) -> Result<(), Invalid>
where
    T: PartialOrd + std::fmt::Display,
{
    if range.contains(&value) {
        Ok(())
    } else {
        Err(Invalid::new(field, format!("must be from {} to {}", range.start(), range.end())))
    }
}

/// A time lies in the years 1970 to 9998. Later ones do not survive every time zone.
pub fn check_time(field: &'static str, time: jiff::Timestamp) -> Result<(), Invalid> {
    check_range(field, time.as_second(), 0..=253_370_764_799)
        .map_err(|_| Invalid::new(field, "must be in the years 1970 to 9998"))
}

/// A batch has at most [`BATCH_ITEMS`].
pub fn check_batch<T>(field: &'static str, items: &[T]) -> Result<(), Invalid> {
    if items.len() > BATCH_ITEMS {
        return Err(Invalid::new(
            field,
            format!("must have at most {BATCH_ITEMS} items, and has {}", items.len()),
        ));
    }
    Ok(())
}
