//! The `[[declare]]` and `[[deny]]` entries, read and written.

use std::fmt;

use itertools::Itertools;
use serde::{
    Deserialize, Deserializer,
    de::{Error, MapAccess, Visitor},
};
use strum::IntoEnumIterator;

use super::values::{Many, Text};
use crate::{Answer, Topic, model::Subject};

/// Lists of subjects by topic, and one reason for them all.
pub(super) struct Entry<const IS_MEANT: bool>(pub Vec<Answer>);

/// A topic, or with none the key of the reason.
struct Key(Option<Topic>);

impl<'de> Deserialize<'de> for Key {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let name = String::deserialize(from)?;
        match Topic::iter().find(|topic| topic.to_string() == name) {
            None if name != "reason" => {
                let known = Topic::iter().join(", ");
                Err(Error::custom(format!(
                    "unknown field `{name}`, expected reason or one of {known}"
                )))
            }
            topic => Ok(Self(topic)),
        }
    }
}

impl<'de, const IS_MEANT: bool> Deserialize<'de> for Entry<IS_MEANT> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_map(Self(Vec::new()))
    }
}

impl<'de, const IS_MEANT: bool> Visitor<'de> for Entry<IS_MEANT> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a table with lists and a reason")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self, A::Error> {
        let (mut subjects, mut reason) = (Vec::new(), (!IS_MEANT).then(String::new));
        while let Some(Key(topic)) = map.next_key()? {
            match topic {
                Some(topic) => {
                    subjects.extend(
                        map.next_value::<Many<Text>>()?.0.into_iter().map(|own| (topic, own.0)),
                    );
                }
                None => reason = Some(map.next_value::<Text>()?.0),
            }
        }
        let reason = reason.ok_or_else(|| Error::missing_field("reason"))?;
        let answer = |(topic, subject)| Answer {
            topic,
            subject,
            is_meant: IS_MEANT,
            reason: reason.clone(),
        };
        Ok(Self(subjects.into_iter().map(answer).collect()))
    }
}

/// JSON's string syntax is also TOML's, but for one control character.
pub(super) fn quoted(text: &str) -> String {
    serde_json::Value::from(text).to_string().replace('\u{7f}', "\\u007f")
}

/// An entry of `table` for `subjects`. A list that is longer than `width` has a line for each.
pub(crate) fn entry(
    table: &str,
    subjects: &[Subject],
    reason: Option<&str>,
    width: usize,
) -> String {
    let mut text = format!("[[{table}]]\n");
    for topic in subjects.iter().map(|(topic, _)| *topic).unique() {
        let names = subjects.iter().filter(|own| own.0 == topic).map(|own| quoted(&own.1));
        let line = names.clone().join(", ");
        text += &match line.len() <= width {
            true => format!("{topic} = [{line}]\n"),
            false => {
                format!("{topic} = [\n{}]\n", names.map(|own| format!("    {own},\n")).join(""))
            }
        };
    }
    let usual = subjects.first().map_or("", |(topic, _)| topic.question("").1);
    text + &format!("reason = {}\n", quoted(reason.unwrap_or(usual)))
}
