//! Decides whose each table's rows are, following references to tables with no key of their own.

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};

use indexmap::IndexMap;

use super::{Ownership, column::Col, names};
use crate::{
    catalog::{Action, ForeignKey, Name, Relation, Schema},
    sql::ident,
};

pub(super) struct Owners<'s, 'a> {
    schema: &'s Schema<'a>,
    /// The references from each table, declared or implied.
    references: HashMap<&'a Name, Vec<Reference<'a>>>,
    /// The tables that refer to each table, and whether every row of theirs must.
    referrers: HashMap<&'a Name, Vec<(&'a Relation, bool)>>,
    /// In the order of discovery, so a child stands after one of its parents. Its keys come later.
    decided: IndexMap<&'a Name, (&'a Relation, Ownership<'a>)>,
}

/// Which references make a child. Each takes in those before it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Reach {
    /// `NOT NULL` ones to tenants' tables.
    Tenants,
    /// `NOT NULL` ones to users' tables too.
    Users,
    Optional,
}

enum Reference<'a> {
    Declared(&'a ForeignKey),
    Implied(Col<'a>, Col<'a>),
}

impl<'a> Reference<'a> {
    fn parent(&self) -> &'a Name {
        match self {
            Self::Declared(key) => &key.parent,
            Self::Implied(_, parent) => &parent.table.name,
        }
    }

    fn columns(&self, table: &'a Relation) -> Vec<Col<'a>> {
        match self {
            Self::Declared(key) => {
                key.columns.iter().filter_map(|name| Col::of(table, name)).collect()
            }
            Self::Implied(child, _) => vec![*child],
        }
    }

    fn is_required(&self, table: &'a Relation) -> bool {
        self.columns(table).iter().all(|col| col.column.not_null)
    }

    fn is_attribution(&self, table: &'a Relation) -> bool {
        self.columns(table).iter().any(|col| names::is_attribution(col.name()))
    }

    fn key(&self) -> ForeignKey {
        let (child, parent) = match self {
            Self::Declared(key) => return (*key).clone(),
            Self::Implied(child, parent) => (child.name(), parent),
        };
        ForeignKey {
            name: child.to_owned(),
            columns: vec![child.to_owned()],
            parent: parent.table.name.clone(),
            parent_columns: vec![parent.name().to_owned()],
            match_full: false,
            on_delete: Action::Nothing,
            on_update: Action::Nothing,
            reset_on_delete: Vec::new(),
            deferrable: false,
            initially_deferred: false,
            validated: false,
            enforced: false,
            definition: format!(
                "FOREIGN KEY ({}) REFERENCES {}({})",
                ident(child),
                parent.table.name,
                ident(parent.name())
            ),
        }
    }
}

impl<'s, 'a> Owners<'s, 'a> {
    pub(super) fn new(schema: &'s Schema<'a>, joins: &BTreeSet<(Col<'a>, Col<'a>)>) -> Self {
        let mut by_stem: HashMap<String, Vec<Col>> = HashMap::new();
        for identity in
            schema.tables().filter(|table| table.parents.is_empty()).filter_map(Col::identity)
        {
            for stem in names::singulars(&identity.table.name.name) {
                by_stem.entry(stem).or_default().push(identity);
            }
        }
        by_stem.values_mut().for_each(|identities| identities.sort());
        let joined: BTreeMap<_, _> = joins.iter().copied().collect();
        let mut stems: HashMap<&str, Option<String>> = HashMap::new();
        let mut owners = Self {
            schema,
            references: HashMap::new(),
            referrers: HashMap::new(),
            decided: IndexMap::new(),
        };
        for table in schema.tables().filter(|table| !schema.is_supplied(table)) {
            let prefix = names::prefix(&table.name.name);
            let declared = |col: &Col| {
                table.foreign_keys.iter().any(|key| key.columns.contains(&col.column.name))
            };
            let implied = Col::all(table).filter(|col| !declared(col)).filter_map(|col| {
                let stem = stems.entry(col.name()).or_insert_with(|| names::stem(col.name()));
                let in_family = |stem| by_stem.get(&format!("{}{stem}", prefix.as_ref()?));
                let named = || {
                    let stem = stem.as_ref()?;
                    in_family(stem)
                        .into_iter()
                        .chain(by_stem.get(stem))
                        .find_map(|all| namesake(col, all))
                };
                // A join on the row's own number, beside a foreign key to that table, is a slip.
                let is_slip = |parent: &Col| {
                    col.is_identity()
                        && table.foreign_keys.iter().any(|key| key.parent == parent.table.name)
                };
                let joined = joined.get(&col).copied().filter(|parent| !is_slip(parent));
                Some(Reference::Implied(col, joined.or_else(named)?))
            });
            let mut references: Vec<_> =
                table.foreign_keys.iter().map(Reference::Declared).chain(implied).collect();
            references.retain(|own| {
                *own.parent() != table.name
                    && (own.is_required(table) || !own.is_attribution(table))
            });
            references
                .sort_by_cached_key(|own| (!own.is_required(table), own.is_attribution(table)));
            for reference in &references {
                owners
                    .referrers
                    .entry(reference.parent())
                    .or_default()
                    .push((table, reference.is_required(table)));
            }
            owners.references.insert(&table.name, references);
        }
        owners
    }

    /// Decides a table and its partitions and inheritance children, unless that was done before.
    pub(super) fn decide(&mut self, table: &'a Relation, ownership: Ownership<'a>) {
        let mut queue = vec![table];
        while let Some(table) = queue.pop() {
            if !self.decided.contains_key(&table.name) {
                self.decided.insert(&table.name, (table, ownership.clone()));
                queue.extend(self.schema.children(table));
            }
        }
    }

    pub(super) fn is_decided(&self, table: &Relation) -> bool {
        self.decided.contains_key(&table.name)
    }

    /// Makes children of the tables that refer to an owned one, as far as `reach` goes.
    pub(super) fn adopt(&mut self, reach: Reach) {
        let mut next = 0;
        while let Some((&name, (_, ownership))) = self.decided.get_index(next) {
            next += 1;
            let user = match ownership {
                Ownership::DeclaredShared | Ownership::Keyless | Ownership::Placed(_) => continue,
                Ownership::PerUser(_) if reach == Reach::Tenants => continue,
                Ownership::PerUser(column) => Some(*column),
                _ => None,
            };
            for (child, required) in self.referrers.get(name).cloned().unwrap_or_default() {
                if (required || reach == Reach::Optional) && !self.decided.contains_key(&child.name)
                {
                    let holder = user.and_then(|user| self.holder(child, name, user));
                    self.decide(
                        child,
                        holder.map_or(Ownership::Child(Vec::new()), Ownership::PerUser),
                    );
                }
            }
        }
    }

    /// The column of `child` that copies the user column of `parent`.
    fn holder(&self, child: &'a Relation, parent: &Name, user: &str) -> Option<&'a str> {
        let references =
            self.references.get(&child.name)?.iter().filter(|own| own.parent() == parent);
        let mut keys = references.map(Reference::key);
        keys.find_map(|key| {
            let place = key.parent_columns.iter().position(|name| name == user)?;
            Col::of(child, key.columns.get(place)?).map(Col::name)
        })
    }

    /// Gives each child its keys. A child waits for all its parents, unless they wait for it.
    pub(super) fn finish(mut self) -> HashMap<&'a Name, Ownership<'a>> {
        let is_child = |ownership: &Ownership| matches!(ownership, Ownership::Child(_));
        let mut waiting: HashMap<&Name, usize> = HashMap::new();
        let mut order = VecDeque::new();
        for (&name, (table, _)) in self.decided.iter().filter(|(_, (_, own))| is_child(own)) {
            let parents =
                self.references_of(table).iter().filter_map(|own| self.decided.get(own.parent()));
            waiting.insert(name, parents.filter(|(_, own)| is_child(own)).count());
            order.push_back(name);
        }
        let mut ready: VecDeque<_> =
            order.iter().copied().filter(|name| waiting.get(name) == Some(&0)).collect();
        // The children whose rows are in the end a user's, not a tenant's.
        let mut personal = BTreeSet::new();
        while let Some(name) = ready.pop_front().or_else(|| order.pop_front()) {
            if waiting.remove(name).is_none() {
                continue;
            }
            let table = self.decided[name].0;
            let (mut of_tenants, mut of_users) = (Vec::new(), Vec::new());
            for reference in self.references_of(table) {
                let parent = reference.parent();
                match self
                    .decided
                    .get(parent)
                    .filter(|_| parent != name && !waiting.contains_key(parent))
                {
                    None
                    | Some((
                        _,
                        Ownership::DeclaredShared | Ownership::Keyless | Ownership::Placed(_),
                    )) => {}
                    Some((_, Ownership::PerUser(_))) => of_users.push(reference.key()),
                    Some(_) if personal.contains(parent) => of_users.push(reference.key()),
                    Some(_) => of_tenants.push(reference.key()),
                }
            }
            if of_tenants.is_empty() {
                personal.insert(name);
                of_tenants = of_users;
            }
            self.decided[name].1 = Ownership::Child(of_tenants);
            for (child, _) in self.referrers.get(name).into_iter().flatten() {
                if let Some(left) = waiting.get_mut(&child.name) {
                    *left = left.saturating_sub(1);
                    ready.extend((*left == 0).then_some(&child.name));
                }
            }
        }
        self.decided.into_iter().map(|(name, (_, ownership))| (name, ownership)).collect()
    }

    /// An inheritance child has its parent's columns, but not its foreign keys.
    fn references_of(&self, table: &'a Relation) -> &[Reference<'a>] {
        let is_child =
            |name: &&Name| matches!(self.decided.get(name), Some((_, Ownership::Child(_))));
        let parent =
            |table: &&'a Relation| self.schema.relation(table.parents.iter().find(is_child)?);
        let top = std::iter::successors(Some(table), parent).last().unwrap_or(table);
        self.references.get(&top.name).map_or(&[], Vec::as_slice)
    }
}

/// For each child that must have a parent, the place of the key that leads to a tenant key soonest.
pub(super) fn nearest_keys<'a>(
    schema: &Schema<'a>,
    ownership: &HashMap<&'a Name, Ownership<'a>>,
) -> HashMap<&'a Name, usize> {
    let mut nearest = HashMap::new();
    loop {
        let is_placed = |name: &Name| {
            nearest.contains_key(name) || matches!(ownership.get(name), Some(Ownership::Keyed(_)))
        };
        let next = schema.tables().filter(|table| !nearest.contains_key(&table.name)).filter_map(
            |table| {
                let Ownership::Child(keys) = ownership.get(&table.name)? else { return None };
                let is_required =
                    |name: &String| table.column(name).is_some_and(|own| own.not_null);
                let place = keys.iter().position(|key| {
                    is_placed(&key.parent) && key.columns.iter().all(is_required)
                })?;
                Some((&table.name, place))
            },
        );
        let next: Vec<_> = next.collect();
        if next.is_empty() {
            return nearest;
        }
        nearest.extend(next);
    }
}

/// Of `identities`, sorted by table, the one that `col` is named after: in its own schema, or the only one.
fn namesake<'a>(col: Col<'a>, identities: &[Col<'a>]) -> Option<Col<'a>> {
    let schema = &col.table.name.schema;
    let near = identities.get(identities.partition_point(|own| own.table.name.schema < *schema));
    let only = || identities.first().filter(|_| identities.len() == 1);
    let parent = near.filter(|own| own.table.name.schema == *schema).or_else(only)?;
    parent.compares_with(col).then_some(*parent)
}
