//! What one obligation's proof learns about a table, and others need to know.

use std::collections::{HashMap, HashSet};

use itertools::Itertools;

use super::statement::Entry;
use crate::{
    catalog::{Name, Relation},
    duties::Actor,
    symbolic::Breach,
};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Fact {
    /// A tenant sees rows of this keyless table.
    Read,
    /// A policy looks rows up in this keyless table.
    Consulted,
    /// A tenant puts data of its own into this keyless table.
    Filled,
    /// Tenants see the rows that have no tenant.
    UnassignedRead,
    /// Tenants see the rows whose key is the empty string.
    BlankRead,
    /// A user reads rows of it that are a colleague's.
    ColleagueRead,
    Breached(Breach),
}

type Key<'a> = (Fact, &'a Name);
/// Who makes a fact true, and with which statement.
pub(super) type Source<'a> = (Actor<'a>, Entry<'a>);

#[derive(Default)]
pub(super) struct Knowledge<'a>(HashMap<Key<'a>, Vec<Source<'a>>>);

/// One proof's dealings with what is known.
#[derive(Default)]
pub(super) struct Notes<'a> {
    asked: Vec<Key<'a>>,
    learned: Vec<(Key<'a>, Source<'a>)>,
}

impl<'a> Knowledge<'a> {
    /// Takes in what the proofs learned, and gives what was new.
    pub(super) fn learn<'n>(
        &mut self,
        notes: impl Iterator<Item = &'n Notes<'a>>,
    ) -> HashSet<Key<'a>>
    where
        'a: 'n,
    {
        let mut news = HashSet::new();
        for (key, source) in notes.flat_map(|notes| &notes.learned) {
            let known = self.0.entry(*key).or_default();
            if !known.contains(source) {
                known.push(*source);
                news.insert(*key);
            }
        }
        news
    }
}

impl<'a> Notes<'a> {
    pub(super) fn ask<'k>(
        &mut self,
        knowledge: &'k Knowledge<'a>,
        fact: Fact,
        table: &'a Relation,
    ) -> &'k [Source<'a>] {
        self.asked.push((fact, &table.name));
        knowledge.0.get(&(fact, &table.name)).map_or(&[], Vec::as_slice)
    }

    pub(super) fn tell(&mut self, fact: Fact, table: &'a Relation, source: Source<'a>) {
        self.learned.push(((fact, &table.name), source));
    }

    /// What was asked, once each, without what was learned.
    pub(super) fn questions(&self) -> Self {
        Self { asked: self.asked.iter().copied().unique().collect(), learned: Vec::new() }
    }

    pub(super) fn tells_more_than(&self, other: &Self) -> bool {
        self.learned.iter().any(|(key, _)| other.learned.iter().all(|(known, _)| known != key))
    }

    pub(super) fn asked_any(&self, news: &HashSet<Key<'a>>) -> bool {
        self.asked.iter().any(|key| news.contains(key))
    }

    pub(super) fn extend(&mut self, other: Self) {
        self.asked.extend(other.asked);
        self.learned.extend(other.learned);
    }
}
