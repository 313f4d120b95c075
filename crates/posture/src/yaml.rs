//! Reading YAML so that every complaint has a line and a column.

use std::{borrow::Cow, fmt, io::Read, ops::Deref, path::Path, str::FromStr};

use anyhow::{Context, Result, anyhow, ensure};
use jiff::civil::Date;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, Serialize, de::DeserializeOwned};
use serde_saphyr::{MessageFormatter, Spanned, UserMessageFormatter};

const MOST_BYTES: u64 = 16 << 20;

pub(crate) fn read_text(path: &Path) -> Result<String> {
    let (mut bytes, name) = (Vec::new(), path.display());
    std::fs::File::open(path)
        .and_then(|file| file.take(MOST_BYTES + 1).read_to_end(&mut bytes))
        .with_context(|| format!("cannot read {name}"))?;
    ensure!(bytes.len() as u64 <= MOST_BYTES, "{name} is larger than 16 MiB");
    let text = str::from_utf8(&bytes).map_err(|error| {
        let before = String::from_utf8_lossy(&bytes[..error.valid_up_to()]);
        let line = before.matches('\n').count() + 1;
        let column = before.chars().rev().take_while(|it| *it != '\n').count() + 1;
        anyhow!("{name}:{line}:{column}: this is not UTF-8; save the file in that encoding")
    })?;
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}

/// The one document of a stream. Empty ones, as after a last `---`, do not count.
pub(crate) fn parse<T: DeserializeOwned>(text: &str, file: &str) -> Result<T> {
    serde_saphyr::from_str(text).or_else(|error| {
        let documents: Vec<T> = serde_saphyr::from_multiple(text).unwrap_or_default();
        <[T; 1]>::try_from(documents).map(|[only]| only).map_err(|_| placed(&error, text, file))
    })
}

/// Every document of a stream.
pub(crate) fn parse_all<T: DeserializeOwned>(text: &str, file: &str) -> Result<Vec<T>> {
    serde_saphyr::from_multiple(text).map_err(|error| placed(&error, text, file))
}

fn placed(error: &serde_saphyr::Error, text: &str, file: &str) -> anyhow::Error {
    let message = UserMessageFormatter.format_message(error.without_snippet());
    let (line, column) = error.location().map_or((1, 1), |at| (at.line(), at.column()));
    let message =
        message.replace("invalid u32", "expected a whole number, without quotes or a unit");
    let mut near = text.lines().skip(line.saturating_sub(2) as usize).take(3);
    let hint = if near.any(|it| it.contains('\u{a0}')) {
        "; there is a no-break space near it"
    } else {
        ""
    };
    anyhow!("{file}:{line}:{column}: {}{hint}", partywall_check::printable(&message))
}

/// A value and where it was written.
#[derive(Clone, Debug, Default)]
pub(crate) struct Located<T> {
    pub value: T,
    line: u64,
    column: u64,
}

impl<T> Located<T> {
    /// `FILE:LINE:COLUMN`
    pub(crate) fn place(&self, file: &str) -> String {
        format!("{file}:{}:{}", self.line, self.column)
    }
}

impl<T> Deref for Located<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Located<T> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let Spanned { value, referenced, .. } = Spanned::deserialize(from)?;
        Ok(Self { value, line: referenced.line(), column: referenced.column() })
    }
}

impl<T: JsonSchema> JsonSchema for Located<T> {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        T::schema_name()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        generator.subschema_for::<T>()
    }
}

/// Gives a type that is written as one scalar its `Deserialize`, through `FromStr`, and its schema.
macro_rules! scalar {
    ($type:ident, $schema:tt) => {
        impl<'de> Deserialize<'de> for $type {
            fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
                String::deserialize(from)?.trim().parse().map_err(serde::de::Error::custom)
            }
        }

        impl JsonSchema for $type {
            fn schema_name() -> Cow<'static, str> {
                stringify!($type).into()
            }

            fn json_schema(_: &mut SchemaGenerator) -> Schema {
                json_schema!($schema)
            }
        }
    };
}

/// The version of a file's format.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Version;
scalar!(Version, {"const": 1});

impl FromStr for Version {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        (text == "1").then_some(Self).ok_or(format!("this partywall reads version 1, not {text}"))
    }
}

/// A date, written `YYYY-MM-DD`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Day(pub Date);
scalar!(Day, {"type": "string", "format": "date"});

impl Day {
    /// The day in UTC.
    pub fn of(time: jiff::Timestamp) -> Self {
        Self(jiff::tz::TimeZone::UTC.to_datetime(time).date())
    }

    /// Negative if `earlier` is later.
    pub(crate) fn days_since(self, earlier: Self) -> i64 {
        self.0.duration_since(earlier.0).as_hours() / 24
    }
}

impl FromStr for Day {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        text.parse().map(Self).map_err(|_| format!("`{text}` is not a date: write YYYY-MM-DD"))
    }
}

impl fmt::Display for Day {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// Text that is not blank, with each run of white space as one space.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub(crate) struct Text(pub String);
scalar!(Text, {"type": "string", "pattern": "\\S"});

impl FromStr for Text {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text = itertools::join(text.split_whitespace(), " ");
        if text.is_empty() { Err("this cannot be blank") } else { Ok(Self(text)) }
    }
}

impl Deref for Text {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for Text {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// A tenant's identifier, in which `*` stands for any characters.
#[derive(Clone, Debug)]
pub(crate) struct Pattern {
    pub text: String,
    matcher: regex::Regex,
}
scalar!(Pattern, {"type": "string", "description": "A tenant's identifier, in which * stands for any characters"});

impl Pattern {
    pub(crate) fn matches(&self, tenant: &str) -> bool {
        self.matcher.is_match(tenant)
    }
}

impl FromStr for Pattern {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.parse::<Text>()?.0;
        let body = itertools::join(text.split('*').map(regex::escape), ".*");
        let matcher = regex::Regex::new(&format!("^{body}$")).map_err(|error| error.to_string())?;
        Ok(Self { text, matcher })
    }
}

/// The name of an environment variable, which holds what must not be in a file.
#[derive(Clone, Debug)]
pub(crate) struct Variable(pub String);
scalar!(Variable, {"type": "string", "pattern": "^[A-Za-z_][A-Za-z0-9_]*$"});

impl Variable {
    pub(crate) fn read(&self) -> Result<String> {
        std::env::var(&self.0).ok().with_context(|| format!("${} is not set", self.0))
    }
}

impl FromStr for Variable {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        // The text is not repeated, since it may be the secret itself.
        (!text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || c == '_'))
            .then(|| Self(text.to_owned()))
            .ok_or("write the name of an environment variable, not its value")
    }
}

/// A number of bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub(crate) struct Size(pub u64);
scalar!(Size, {"type": "string", "description": "A size with its unit, such as 512Mi or 20Gi"});

impl FromStr for Size {
    type Err = String;

    /// `Gi` and `GiB` are binary and `G` is decimal, as in Kubernetes; `GB` is binary, as in PostgreSQL.
    fn from_str(text: &str) -> Result<Self, String> {
        let unit = text.trim_start_matches(|c: char| c.is_ascii_digit() || c == '.');
        let number = text[..text.len() - unit.len()].parse::<f64>().ok();
        let unit = unit.trim().to_ascii_lowercase();
        let factor = match unit.as_bytes() {
            b"b" => Some(1.0),
            [prefix, rest @ ..] => {
                let power = (1..).zip(b"kmgt").find(|(_, known)| *known == prefix);
                let base = match rest {
                    b"" => Some(1000_f64),
                    b"i" | b"ib" | b"b" => Some(1024.0),
                    _ => None,
                };
                base.zip(power).map(|(base, (power, _))| base.powi(power))
            }
            [] => None,
        };
        let size = number.zip(factor).map(|(number, factor)| Self((number * factor) as u64));
        size.ok_or_else(|| format!("`{text}` is not a size: write it like 512Mi or 20Gi"))
    }
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        partywall_page::bytes(self.0).fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_size_needs_its_unit() {
        for (text, bytes) in
            [("1Gi", 1 << 30), ("128MB", 128 << 20), ("1.5 GiB", 3 << 29), ("2G", 2_000_000_000)]
        {
            assert_eq!(text.parse(), Ok(Size(bytes)), "{text}");
        }
        for text in ["20", "1,5Gi", "Gi", "-1Gi", "3 parsecs"] {
            assert!(text.parse::<Size>().is_err(), "{text}");
        }
    }

    #[test]
    fn only_the_star_is_special_in_a_pattern() {
        let pattern: Pattern = "tenant:a.b:*".parse().unwrap();
        assert!(pattern.matches("tenant:a.b:acme"));
        assert!(!pattern.matches("tenant:axb:acme"));
        assert!(!pattern.matches("x-tenant:a.b:acme"));
    }
}
