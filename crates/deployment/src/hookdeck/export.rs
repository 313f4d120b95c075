//! Sources, connections and destinations, as the Event Gateway's API (2025-07-01) and CLI list them.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Result, anyhow, ensure};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;
use serde_json::value::RawValue;

use crate::Location;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub(super) enum Kind {
    Source,
    Connection,
    Destination,
}

pub(super) type Key = (Kind, String);

/// The objects of one or more Hookdeck projects. It may hold credentials, so it has no `Debug`.
#[derive(Default)]
pub struct HookdeckExport {
    pub(super) objects: BTreeMap<Key, Object>,
    /// For each kind, the pages that have a next one, less those that have a previous one.
    pub(super) open_ends: BTreeMap<Kind, (i64, Location)>,
}

pub(super) struct Object {
    pub(super) location: Location,
    pub(super) model: Model,
}

#[derive(Clone, Deserialize)]
#[serde(expecting = "a source, connection or destination")]
pub(super) struct Model {
    pub(super) id: String,
    pub(super) name: Option<String>,
    /// The project.
    pub(super) team_id: Option<String>,
    #[serde(rename = "type")]
    pub(super) type_name: Option<String>,
    pub(super) config: Option<Config>,
    /// Only a source has this.
    url: Option<IgnoredAny>,
    pub(super) source: Option<Box<Model>>,
    pub(super) destination: Option<Box<Model>>,
}

#[derive(Clone, Deserialize)]
pub(super) struct Config {
    pub(super) url: Option<String>,
    pub(super) auth_type: Option<String>,
    pub(super) auth: Option<Value>,
}

impl Config {
    /// The secret of its `auth`, if the export shows it unmasked.
    pub(super) fn secret(&self) -> Option<&str> {
        const FIELDS: [&str; 7] = [
            "token",
            "api_key",
            "signing_secret",
            "password",
            "client_secret",
            "secret_access_key",
            "service_account_key",
        ];
        let auth = self.auth.as_ref()?;
        let secret = FIELDS.into_iter().find_map(|field| auth[field].as_str())?;
        // An API key may be sent as a whole `Authorization` header.
        let secret = secret.trim_start_matches("Bearer ");
        (secret.contains(|c| c != '*') && !secret.contains("***")).then_some(secret)
    }
}

/// Tells the reply for one object from a page.
#[derive(Deserialize)]
struct Single {
    #[serde(rename = "id")]
    _id: String,
}

#[derive(Deserialize)]
#[serde(expecting = "a list from Hookdeck: an array, or an object with `models`")]
struct Page<'a> {
    #[serde(borrow)]
    models: Vec<&'a RawValue>,
    #[serde(default)]
    pagination: Pagination,
}

#[derive(Default, Deserialize)]
struct Pagination {
    next: Option<String>,
    prev: Option<String>,
}

impl HookdeckExport {
    /// Adds the replies in one file, which may hold several, one after another. Each is a list or one object.
    pub fn add(&mut self, file: &str, text: &str) -> Result<()> {
        let text = text.trim_start_matches('\u{feff}');
        ensure!(!text.trim().is_empty(), "{file}:1:1: the export is empty");
        let mut cursor = Cursor::new(file, text);
        for list in serde_json::Deserializer::from_str(text).into_iter::<&RawValue>() {
            let list = list.map_err(|error| {
                anyhow!("{file}:{}:{}: {}", error.line(), error.column().max(1), cause(&error))
            })?;
            let start = cursor.advance_to(list);
            let page = match list.get().starts_with('[') {
                true => serde_json::from_str(list.get())
                    .map(|models| Page { models, pagination: Pagination::default() }),
                false if serde_json::from_str::<Single>(list.get()).is_ok() => {
                    Ok(Page { models: vec![list], pagination: Pagination::default() })
                }
                false => serde_json::from_str(list.get()),
            };
            let Page { models, pagination } = page.map_err(|error| {
                anyhow!("{start}: not a list of Hookdeck's objects: {}", cause(&error))
            })?;
            let mut kind = None;
            for raw in models {
                let location = cursor.advance_to(raw);
                let model = serde_json::from_str(raw.get())
                    .map_err(|error| anyhow!("{location}: {}", cause(&error)))?;
                kind = Some(self.insert(model, location)?);
            }
            if let Some(kind) = kind {
                let has = |link: Option<String>| i64::from(link.is_some_and(|it| !it.is_empty()));
                let (open, _) = self.open_ends.entry(kind).or_insert((0, start));
                *open += has(pagination.next) - has(pagination.prev);
            }
        }
        Ok(())
    }

    pub(crate) fn count(&self) -> usize {
        self.objects.len()
    }

    fn insert(&mut self, model: Model, location: Location) -> Result<Kind> {
        let kind = match (&model.source, &model.destination) {
            (Some(source), Some(destination)) => {
                self.store(Kind::Source, (**source).clone(), location.clone())?;
                self.store(Kind::Destination, (**destination).clone(), location.clone())?;
                Kind::Connection
            }
            (None, None) if model.url.is_some() => Kind::Source,
            (None, None) => Kind::Destination,
            _ => return Err(anyhow!("{location}: a connection has a source and a destination")),
        };
        self.store(kind, model, location).map(|()| kind)
    }

    /// An object may be listed again, perhaps with more of its configuration, but not differently.
    fn store(&mut self, kind: Kind, mut model: Model, location: Location) -> Result<()> {
        let key = (kind, model.id.clone());
        let Some(first) = self.objects.get_mut(&key) else {
            self.objects.insert(key, Object { location, model });
            return Ok(());
        };
        ensure!(
            first.model.route() == model.route(),
            "{location}: this {kind} differs from the one with the same id at {}; export again",
            first.location
        );
        let (known, shown) = (first.model.secret(), model.secret());
        ensure!(
            known.zip(shown).is_none_or(|(known, shown)| known == shown),
            "{location}: this {kind} has another credential than the one with the same id at {}; export again",
            first.location
        );
        if shown.is_some() {
            first.model.config = model.config.take();
        }
        Ok(())
    }
}

impl Model {
    fn secret(&self) -> Option<&str> {
        self.config.as_ref()?.secret()
    }

    /// Where its events come from and go to.
    fn route(&self) -> [Option<&String>; 3] {
        [
            self.source.as_ref().map(|source| &source.id),
            self.destination.as_ref().map(|destination| &destination.id),
            self.config.as_ref().and_then(|config| config.url.as_ref()),
        ]
    }
}

/// An error's text without its position, which may be relative to a part of the file.
fn cause(error: &serde_json::Error) -> String {
    let text = error.to_string();
    text.rsplit_once(" at line ").map_or(&*text, |(cause, _)| cause).to_owned()
}

/// Finds the lines and columns of parts of a text, in one pass.
struct Cursor<'a> {
    rest: &'a str,
    at: Location,
}

impl<'a> Cursor<'a> {
    fn new(file: &str, text: &'a str) -> Self {
        Self { rest: text, at: Location { file: Arc::from(file), line: 1, column: 1 } }
    }

    /// `part` is borrowed from the text, and starts no earlier than the last one.
    fn advance_to(&mut self, part: &RawValue) -> Location {
        let distance = part.get().as_ptr().addr() - self.rest.as_ptr().addr();
        let (passed, rest) = self.rest.split_at(distance);
        for c in passed.chars() {
            (self.at.line, self.at.column) = match c {
                '\n' => (self.at.line + 1, 1),
                _ => (self.at.line, self.at.column + 1),
            };
        }
        self.rest = rest;
        self.at.clone()
    }
}
