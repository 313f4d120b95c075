//! JSON as a policy may see it: every member has one value, and no number is rounded.

use std::fmt;

use serde::de::{Error as _, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;
use serde_json::{Error, Map, Number, Value};

use crate::{Invalid, Payload};

/// The largest whole number below which a double holds every other.
const LARGEST_SAFE: u64 = 1 << 53;

/// A payload that has been read without loss. Its objects are sorted by key.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Exact {
    /// A number that would lose a digit is a string here, so comparing it with a number fails.
    pub value: Value,
    /// Whether a reader that keeps all numbers as doubles would round one.
    pub beyond_doubles: bool,
}

impl Exact {
    /// Refuses a repeated key, since whoever acts on the payload might take the other value.
    pub fn read(payload: &Payload, field: &'static str) -> Result<Self, Invalid> {
        payload.check(field)?;
        let mut beyond_doubles = false;
        let value = read(payload.as_str(), &mut beyond_doubles)
            .map_err(|error| Invalid::new(field, format!("cannot be put to a policy: {error}")))?;
        Ok(Self { value, beyond_doubles })
    }
}

fn read(text: &str, beyond_doubles: &mut bool) -> Result<Value, Error> {
    match text.bytes().next() {
        Some(b'{') => {
            let mut object = Map::new();
            for (key, value) in serde_json::from_str::<Members>(text)?.0 {
                if object.contains_key(&key) {
                    let key = &key[..key.floor_char_boundary(100)];
                    return Err(Error::custom(format!("it has the key {key:?} twice")));
                }
                object.insert(key, read(value.get(), beyond_doubles)?);
            }
            object.sort_keys();
            Ok(object.into())
        }
        Some(b'[') => {
            let items: Vec<&RawValue> = serde_json::from_str(text)?;
            items.iter().map(|item| read(item.get(), beyond_doubles)).collect()
        }
        Some(b'-' | b'0'..=b'9') => {
            let number: Number = serde_json::from_str(text)?;
            let is_exact = digits(text).is_some_and(|it| Some(it) == digits(&number.to_string()));
            let whole = number.as_i128().map_or(0, i128::unsigned_abs);
            *beyond_doubles |= !is_exact || whole > LARGEST_SAFE.into();
            Ok(if is_exact { number.into() } else { text.into() })
        }
        _ => serde_json::from_str(text),
    }
}

/// A number's significant digits, and the power of ten of the last.
fn digits(number: &str) -> Option<(String, i64)> {
    let (mantissa, exponent) = number.split_once(['e', 'E']).unwrap_or((number, "0"));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let all = format!("{whole}{fraction}");
    let from_first = all.trim_start_matches(['-', '0']);
    let significant = from_first.trim_end_matches('0');
    if significant.is_empty() {
        return Some((String::new(), 0));
    }
    let shift = (from_first.len() - significant.len()) as i64 - fraction.len() as i64;
    Some((significant.to_owned(), exponent.parse::<i64>().ok()?.checked_add(shift)?))
}

/// An object's members as written, repeats included.
struct Members<'a>(Vec<(String, &'a RawValue)>);

impl<'de> Deserialize<'de> for Members<'de> {
    fn deserialize<D: Deserializer<'de>>(object: D) -> Result<Self, D::Error> {
        object.deserialize_map(Self(Vec::new()))
    }
}

impl<'de> Visitor<'de> for Members<'de> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut object: A) -> Result<Self, A::Error> {
        while let Some(member) = object.next_entry()? {
            self.0.push(member);
        }
        Ok(self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn exact(text: &str) -> Result<Exact, Invalid> {
        Exact::read(&Payload::parse(text.to_owned()).unwrap(), "input")
    }

    #[test]
    fn a_repeated_key_is_refused_at_any_depth_and_in_any_spelling() {
        for text in [r#"{"a":1,"a":1}"#, r#"[{"b": {"a":1,"\u0061":2}}]"#] {
            assert!(exact(text).unwrap_err().to_string().contains("\"a\" twice"), "{text}");
        }
        assert!(exact(r#" {"a": {"a": 1}, "b": [ {"a": 1}, {"a": 1} ]}"#).is_ok());
    }

    #[test]
    fn a_number_is_kept_or_becomes_its_own_text() {
        for kept in ["0", "-0.0", "10000.0", "1e4", "0.1", "-12.50", "1.5E-7", "9007199254740993"] {
            assert!(exact(kept).unwrap().value.is_number(), "{kept}");
        }
        for text in
            ["10000.0000000000000001", "1e-400", "9007199254740993.0", "18446744073709551617"]
        {
            let read = exact(text).unwrap();
            assert_eq!((read.value, read.beyond_doubles), (text.into(), true));
        }
        assert!(exact("9007199254740993").unwrap().beyond_doubles);
        assert!(!exact("[0.1, 9007199254740992]").unwrap().beyond_doubles);
        assert!(exact("1e400").is_err());
    }
}
