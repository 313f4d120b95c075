//! JSON that belongs to a tenant, which we carry and never rewrite.

use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;
use utoipa::ToSchema;

use crate::Invalid;
use crate::limits::{PAYLOAD_BYTES, PAYLOAD_DEPTH};

/// Any JSON value, kept as it was written, so that no number loses a digit. The default is `null`.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[schema(value_type = Value)]
pub struct Payload(Box<RawValue>);

impl Payload {
    /// Takes JSON text.
    pub fn parse(json: String) -> serde_json::Result<Self> {
        RawValue::from_string(json).map(Self)
    }

    /// The JSON text.
    pub fn as_str(&self) -> &str {
        self.0.get()
    }

    /// The text without the blanks between its tokens.
    pub fn compact(&self) -> String {
        let (mut in_string, mut is_escaped) = (false, false);
        let matters = |c: &char| {
            in_string ^= *c == '"' && !is_escaped;
            is_escaped = *c == '\\' && !is_escaped;
            in_string || !c.is_ascii_whitespace()
        };
        self.as_str().chars().filter(matters).collect()
    }

    pub fn is_null(&self) -> bool {
        self.as_str() == "null"
    }

    /// Applies the limits on size and nesting.
    pub fn check(&self, field: &'static str) -> Result<(), Invalid> {
        if self.as_str().len() > PAYLOAD_BYTES {
            return Err(Invalid::new(
                field,
                format!("must be at most {PAYLOAD_BYTES} bytes of JSON"),
            ));
        }
        if self.depth() > PAYLOAD_DEPTH {
            return Err(Invalid::new(
                field,
                format!("must be nested at most {PAYLOAD_DEPTH} levels deep"),
            ));
        }
        Ok(())
    }

    fn depth(&self) -> usize {
        let (mut depth, mut deepest, mut in_string) = (0_usize, 0, false);
        let mut bytes = self.as_str().bytes();
        while let Some(byte) = bytes.next() {
            match byte {
                b'\\' => drop(bytes.next()),
                b'"' => in_string = !in_string,
                b'[' | b'{' if !in_string => depth += 1,
                b']' | b'}' if !in_string => depth -= 1,
                _ => {}
            }
            deepest = deepest.max(depth);
        }
        deepest
    }
}

impl From<&Value> for Payload {
    fn from(value: &Value) -> Self {
        Self(serde_json::value::to_raw_value(value).expect("a JSON value is JSON"))
    }
}

impl PartialEq for Payload {
    fn eq(&self, other: &Self) -> bool {
        self.as_str() == other.as_str()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_keep_their_digits() {
        let text = r#"{"n":123456789012345678901234567890.10}"#;
        assert_eq!(
            serde_json::to_string(&serde_json::from_str::<Payload>(text).unwrap()).unwrap(),
            text
        );
    }

    #[test]
    fn compacting_leaves_strings_alone() {
        let text = "{\n \"a \\\" b\\\\\" : [1.0, \" \"] }";
        assert_eq!(Payload::parse(text.into()).unwrap().compact(), r#"{"a \" b\\":[1.0," "]}"#);
    }

    #[test]
    fn nesting_is_limited_but_brackets_in_strings_are_text() {
        let nested = |depth| Payload::parse("[".repeat(depth) + &"]".repeat(depth)).unwrap();
        assert!(nested(PAYLOAD_DEPTH).check("data").is_ok());
        assert!(nested(PAYLOAD_DEPTH + 1).check("data").is_err());
        assert!(
            Payload::parse(format!(r#""\"{}""#, "[".repeat(500))).unwrap().check("data").is_ok()
        );
    }
}
