//! A changelog as one tree, whether it was written in XML, YAML or JSON.

use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use indexmap::IndexMap;
use quick_xml::events::{BytesStart, Event};
use serde_json::Value;

use crate::source::files::paths::has_extension;

const MAX_DEPTH: usize = 64;

#[derive(Clone, Default)]
pub(super) struct Node {
    pub name: String,
    pub attributes: IndexMap<String, String>,
    pub children: Vec<Node>,
    pub text: String,
    pub line: usize,
}

impl Node {
    /// The root of the changelog in `file`.
    pub(super) fn parse(file: &Path, text: &str) -> Result<Self> {
        if has_extension(file, &["sql"]) {
            return Ok(super::formatted::parse(text));
        }
        let document = if has_extension(file, &["xml"]) {
            from_xml(file, text)?
        } else {
            let value: Value = match has_extension(file, &["json"]) {
                true => serde_json::from_str(text).map_err(anyhow::Error::from),
                false => {
                    let options = serde_saphyr::options! { strict_booleans: true };
                    serde_saphyr::from_str_with_options(text, options)
                        .map_err(|error| anyhow!("{error}"))
                }
            }
            .with_context(|| file.display().to_string())?;
            from_value("", &value, &mut Cursor { rest: text, line: 1 })
        };
        let root = document.children.into_iter().find(|own| own.name == "databaseChangeLog");
        root.with_context(|| format!("{} has no databaseChangeLog", file.display()))
    }

    pub(super) fn get(&self, key: &str) -> Option<&str> {
        self.attributes.get(key).map(String::as_str)
    }

    pub(super) fn is(&self, key: &str, value: &str) -> bool {
        self.get(key).is_some_and(|own| own.eq_ignore_ascii_case(value))
    }

    pub(super) fn all<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a Self> {
        self.children.iter().filter(move |child| child.name == name)
    }

    /// What XML has as an element's text, and the other formats under `key`.
    pub(super) fn body(&self, key: &str) -> &str {
        self.get(key).unwrap_or(&self.text)
    }

    /// Whether its `dbms` admits PostgreSQL.
    pub(super) fn is_for_us(&self) -> bool {
        self.get("dbms").is_none_or(admits_postgresql)
    }

    pub(super) fn fill(&mut self, fill: &impl Fn(&str) -> String) {
        self.text = fill(&self.text);
        self.attributes.values_mut().for_each(|value| *value = fill(value));
        self.children.iter_mut().for_each(|child| child.fill(fill));
    }
}

pub(super) fn admits_postgresql(list: &str) -> bool {
    let list = list.to_lowercase();
    let names: Vec<_> = list.split(',').map(str::trim).filter(|name| !name.is_empty()).collect();
    !names.contains(&"!postgresql")
        && (names.iter().all(|name| name.starts_with('!'))
            || names.contains(&"postgresql")
            || names.contains(&"all"))
}

fn from_xml(file: &Path, text: &str) -> Result<Node> {
    let mut reader = quick_xml::Reader::from_str(text);
    reader.config_mut().expand_empty_elements = true;
    let (mut open, mut current) = (Vec::new(), Node::default());
    let (mut line, mut counted) = (1, 0);
    loop {
        let event = reader.read_event();
        let position = usize::try_from(reader.buffer_position())?;
        line += text.get(counted..position).unwrap_or_default().matches('\n').count();
        counted = position;
        let place = || format!("{}:{line}", file.display());
        match event.with_context(place)? {
            Event::Start(tag) => {
                ensure!(open.len() < MAX_DEPTH, "{}: elements go over {MAX_DEPTH} deep", place());
                open.push(std::mem::replace(
                    &mut current,
                    element(&tag, line).with_context(place)?,
                ));
            }
            Event::End(_) => {
                let done = std::mem::replace(&mut current, open.pop().with_context(place)?);
                current.children.push(done);
            }
            Event::Text(text) => current.text += &text,
            Event::CData(text) => current.text += &text,
            Event::GeneralRef(name) => {
                let reference = format!("&{};", &*name);
                current.text += &quick_xml::escape::unescape(&reference).with_context(place)?;
            }
            Event::Eof => {
                ensure!(open.is_empty(), "{}: <{}> is not closed", place(), current.name);
                return Ok(current);
            }
            _ => {}
        }
    }
}

fn element(tag: &BytesStart, line: usize) -> Result<Node> {
    let whole: &str = tag;
    let name = whole.split_whitespace().next().unwrap_or_default();
    let name = name.rsplit(':').next().unwrap_or(name).to_owned();
    let mut node = Node { name, line, ..Node::default() };
    for attribute in tag.attributes() {
        let attribute = attribute?;
        let value = attribute.normalized_value(quick_xml::XmlVersion::Explicit1_0)?;
        node.attributes.insert(attribute.key.0.to_owned(), value.into_owned());
    }
    Ok(node)
}

/// Follows the keys through the text, since parsed values have no lines.
struct Cursor<'a> {
    rest: &'a str,
    line: usize,
}

impl Cursor<'_> {
    fn advance_to(&mut self, key: &str) -> usize {
        let is_key = |(at, _): &(usize, &str)| {
            !self.rest[..*at].ends_with(char::is_alphanumeric)
                && self.rest[at + key.len()..].trim_start_matches(['"', '\'', ' ']).starts_with(':')
        };
        if let Some((at, _)) = self.rest.match_indices(key).find(is_key) {
            self.line += self.rest[..at].matches('\n').count();
            self.rest = &self.rest[at + key.len()..];
        }
        self.line
    }
}

fn from_value(name: &str, value: &Value, cursor: &mut Cursor) -> Node {
    let mut node = Node { name: name.to_owned(), line: cursor.line, ..Node::default() };
    let scalar = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    let is_list = value.is_array();
    let maps = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
    for (key, value) in maps.iter().filter_map(Value::as_object).flatten() {
        let line = cursor.advance_to(key);
        match value {
            Value::Null => {}
            // XML has no element for these lists.
            Value::Array(_) | Value::Object(_) if matches!(key.as_str(), "changes" | "columns") => {
                node.children.extend(from_value(key, value, cursor).children);
            }
            Value::Array(_) | Value::Object(_) => {
                node.children.push(from_value(key, value, cursor))
            }
            _ => {
                node.attributes.insert(key.clone(), scalar(value));
                // As in `- sql: SELECT 1`.
                if is_list || name == "changes" {
                    node.children.push(Node {
                        name: key.clone(),
                        text: scalar(value),
                        line,
                        ..Node::default()
                    });
                }
            }
        }
    }
    node
}
