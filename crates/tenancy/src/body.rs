//! Bodies and queries, as both planes read them. A misspelt name would silently drop a restriction or a
//! payload, so an unknown one is refused.

use std::fmt;

use serde::Deserialize;
use serde::de::{DeserializeOwned, Error as _, SeqAccess, Visitor};
use serde_ignored::Path;
use serde_json::Deserializer;

use crate::limits::BATCH_ITEMS;

/// What the token decides, so that a value from the sender is neither an error nor of any effect.
const SCOPE: [&str; 2] = ["tenant_id", "business_instance_id"];
/// The same for what the receiver stamps on an event.
const STAMPED: [&str; 3] = ["event_id", "source", "time"];
const MESSAGE_BYTES: usize = 500;

/// Why a request was not taken.
#[derive(Debug, thiserror::Error)]
pub enum BodyError {
    #[error("the body is not JSON: {0}")]
    Malformed(String),
    #[error("{0}")]
    Invalid(String),
}

/// The body of a route that takes none.
#[derive(Deserialize)]
pub struct NoMembers {}

/// Reads a request of ours, of which an empty one is `{}`.
pub fn read_request<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, BodyError> {
    let text = without_mark(if bytes.is_empty() { b"{}" } else { bytes });
    let (mut json, mut unknown) = (Deserializer::from_slice(text), None);
    let read = serde_ignored::deserialize(&mut json, |path| {
        let is_ours = |key: &str| SCOPE.contains(&key) || STAMPED.contains(&key);
        if unknown.is_none() && !matches!(&path, Path::Map { key, .. } if is_ours(key)) {
            unknown = Some(spelt(&path));
        }
    });
    match (read.and_then(|value| json.end().map(|()| value)), unknown) {
        (_, Some(member)) => Err(BodyError::Invalid(cut(format!("unknown member `{member}`")))),
        (Err(error), None) => Err(explained::<T>(text, &error)),
        (Ok(value), None) => Ok(value),
    }
}

/// Refuses a query string that has a parameter besides `known`. The error is for the caller.
pub fn check_query(query: &str, known: &[impl AsRef<str>]) -> Result<(), String> {
    let known: Vec<&str> = known.iter().map(AsRef::as_ref).collect();
    let mut names = url::form_urlencoded::parse(query.as_bytes()).map(|(name, _)| name);
    match names.find(|name| !known.contains(&&**name) && !SCOPE.contains(&&**name)) {
        None => Ok(()),
        Some(name) => Err(cut(format!(
            "unknown query parameter `{name}`; this route takes {}",
            if known.is_empty() { "none".into() } else { format!("`{}`", known.join("`, `")) }
        ))),
    }
}

/// With `#[serde(default)]`, tells a member that is `null` from one that is absent.
pub fn present<'de, T: Deserialize<'de>, D: serde::Deserializer<'de>>(
    member: D,
) -> Result<Option<T>, D::Error> {
    T::deserialize(member).map(Some)
}

/// Reads a batch, and stops at the first item too many. Millions of tiny ones would take many times the body's memory.
pub(crate) fn batch<'de, T: Deserialize<'de>, D: serde::Deserializer<'de>>(
    member: D,
) -> Result<Vec<T>, D::Error> {
    struct Items<T>(Vec<T>);

    impl<'de, T: Deserialize<'de>> Visitor<'de> for Items<T> {
        type Value = Vec<T>;

        fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
            f.write_str("a sequence")
        }

        fn visit_seq<A: SeqAccess<'de>>(mut self, mut items: A) -> Result<Vec<T>, A::Error> {
            while let Some(item) = items.next_element()? {
                if self.0.len() == BATCH_ITEMS {
                    return Err(A::Error::custom(format!("must have at most {BATCH_ITEMS} items")));
                }
                self.0.push(item);
            }
            Ok(self.0)
        }
    }
    member.deserialize_seq(Items(Vec::new()))
}

fn spelt(path: &Path) -> String {
    match path {
        Path::Root => String::new(),
        Path::Seq { parent, index } => format!("{}[{index}]", spelt(parent)),
        Path::Map { parent, key } => match spelt(parent) {
            outer if outer.is_empty() => key.clone(),
            outer => format!("{outer}.{key}"),
        },
        Path::Some { parent }
        | Path::NewtypeStruct { parent }
        | Path::NewtypeVariant { parent } => spelt(parent),
    }
}

/// Reads a document in somebody else's format, whose other members are passed over.
pub fn read_document<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, BodyError> {
    let text = without_mark(bytes);
    serde_json::from_slice(text).map_err(|error| explained::<T>(text, &error))
}

fn without_mark(bytes: &[u8]) -> &[u8] {
    bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes)
}

/// Reads again only now, because keeping track of the member's name slows every request.
fn explained<T: DeserializeOwned>(text: &[u8], error: &serde_json::Error) -> BodyError {
    let named = serde_path_to_error::deserialize::<_, T>(&mut Deserializer::from_slice(text)).err();
    let message = cut(named.map_or_else(|| error.to_string(), |named| named.to_string()));
    if error.is_data() { BodyError::Invalid(message) } else { BodyError::Malformed(message) }
}

fn cut(mut message: String) -> String {
    message.truncate(message.floor_char_boundary(MESSAGE_BYTES));
    message
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Completions, StepRequest};

    #[test]
    fn an_unknown_member_is_named_at_any_depth_and_a_tenant_is_passed_over() {
        let id = uuid::Uuid::nil();
        let step = |more: &str| {
            let text =
                format!(r#"{{"step_id": "{id}", "action": "a", "correlation_id": "c", {more}}}"#);
            read_request::<StepRequest>(text.as_bytes()).map_err(|error| error.to_string())
        };
        let taken = step(r#""tenant_id": "other", "input": {"anything": 1}"#).unwrap();
        assert_eq!(taken.input.unwrap().as_str(), r#"{"anything": 1}"#);
        assert_eq!(step(r#""inputs": {}"#).unwrap_err(), "unknown member `inputs`");
        let lease = format!(r#""lease": {{"task_id": "{id}", "lease_id": "{id}", "ttl": 1}}"#);
        assert_eq!(step(&lease).unwrap_err(), "unknown member `lease.ttl`");
        assert!(
            step(r#""wait_seconds": "x""#).unwrap_err().starts_with("wait_seconds: invalid type")
        );
        let trailing = read_request::<Completions>(br#"{"completions": []} x"#);
        assert!(matches!(trailing, Err(BodyError::Malformed(_))));
    }

    #[test]
    fn no_value_hides_an_unknown_member() {
        for value in ["true", "null", "1e400", r#""\ud800""#, r#"{"a": 1e400}"#, "[1]"] {
            let text = format!(r#"{{"results": {value}, "completions": []}}"#);
            let refusal = read_request::<Completions>(text.as_bytes()).unwrap_err();
            assert_eq!(refusal.to_string(), "unknown member `results`", "{value}");
        }
    }

    #[test]
    fn an_unknown_parameter_is_named_however_it_is_spelt() {
        assert!(check_query("limit=1&&tenant_id=other", &["limit"]).is_ok());
        for query in ["state=failed", "limit=1&state", "st%61te="] {
            assert!(check_query(query, &["limit"]).unwrap_err().contains("`state`"), "{query}");
        }
    }
}
