//! Finds the columns that hold users, and those in which a session's user or credential is looked up.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;

use super::{Link, column::Col, context::canonical, evidence::Evidence, names};
use crate::{
    Context,
    catalog::{Relation, Schema},
};

#[derive(Default)]
pub(super) struct Users<'a> {
    is_context: bool,
    /// The identity of the table that lists the users.
    pub identity: Option<Col<'a>>,
    /// The columns compared with the user or credential, each with the one that it yields.
    compared: BTreeMap<Col<'a>, Option<Col<'a>>>,
    /// The user columns that their own table's policy compares.
    guarded: BTreeSet<Col<'a>>,
}

impl<'a> Users<'a> {
    pub(super) fn new(schema: &Schema<'a>, evidence: &Evidence<'a>, contexts: &[Context]) -> Self {
        let mut users = Self::default();
        let mut holders = BTreeSet::new();
        for context in contexts.iter().filter(|context| context.indirect) {
            let usage = evidence.uses.get(&canonical(&context.input));
            users.is_context |= usage.is_none() || names::is_user_input(&context.input);
            let Some(usage) = usage else { continue };
            for &col in usage.compared.iter().chain(&usage.users) {
                let yields = usage.yields.get(&col).copied();
                let entry = users.compared.entry(col).or_default();
                *entry = entry.or(yields);
                // A credential that leads straight to a tenant stands for no user.
                let is_user = yields.is_some()
                    || usage.users.contains(&col)
                    || col.names_users(schema)
                    || !col.is_unique()
                    || names::is_user_input(&context.input);
                if is_user {
                    holders.insert(yields.unwrap_or(col));
                }
                if is_user && (yields.is_some() || usage.guarded.contains(&col)) {
                    users.guarded.insert(yields.unwrap_or(col));
                }
            }
        }
        users.is_context |= !holders.is_empty();
        users.identity = listing(schema, &holders);
        users
    }

    /// Whether sessions act for users.
    pub(super) fn is_context(&self) -> bool {
        self.is_context
    }

    /// Whether the table has one row for each user.
    pub(super) fn is_table(&self, table: &'a Relation) -> bool {
        let identity = Col::identity(table);
        self.is_context
            && identity.is_some_and(|own| self.identity == Some(own) || self.is_guarded(own))
    }

    /// Whether its table's policy compares the column with the user.
    pub(super) fn is_guarded(&self, col: Col<'a>) -> bool {
        self.guarded.contains(&col)
    }

    /// Whether a context is compared with the column, or it refers to the users.
    pub(super) fn holds(&self, col: Col<'a>) -> bool {
        self.is_context
            && (self.compared.contains_key(&col)
                || self.guarded.contains(&col)
                || names::is_user_column(col.name()))
    }

    /// The user column that makes the table of the tenant column `key` a list of members.
    pub(super) fn member_column(&self, schema: &Schema<'a>, key: Col<'a>) -> Option<Col<'a>> {
        let lists_members = |col: &Col<'a>| {
            *col != key
                && !names::is_attribution(col.name())
                && (col.is_unique_with(key)
                    || col.is_unique()
                    || names::is_membership_table(&key.table.name.name))
                && (col.names_users(schema)
                    || col.references(schema).any(|parent| Some(parent) == self.identity))
                && !names::fold(col.name()).contains("email")
        };
        Col::all(key.table).filter(lists_members).min_by_key(|col| col.is_identity())
    }

    /// The columns that make a keyless table a user's, in the order in which they count.
    pub(super) fn owners(&self, schema: &Schema<'a>) -> Vec<Col<'a>> {
        let refers =
            |col: &Col<'a>| col.references(schema).any(|parent| Some(parent) == self.identity);
        let guarded = self.guarded.iter().copied();
        let guarded = guarded.sorted_by_key(|col| {
            (
                !col.is_identity(),
                !col.column.not_null,
                names::is_attribution(col.name()),
                !refers(col),
                names::fold(col.name()) != "userid",
            )
        });
        guarded.chain(self.identity.filter(|_| self.is_context)).collect()
    }

    /// Where no tenant key exists, the other columns that tie rows to users.
    pub(super) fn unguarded(&self, schema: &Schema<'a>, given: &[&str]) -> Vec<Col<'a>> {
        let compared = self.compared.iter().map(|(col, yields)| yields.unwrap_or(*col));
        let names = compared.filter(|col| !col.is_identity()).map(|col| names::fold(col.name()));
        let names: BTreeSet<_> = names.chain(["userid".to_owned()]).collect();
        let columns = schema.tables().filter(|table| !schema.is_supplied(table)).flat_map(Col::all);
        let named = columns
            .filter(|col| given.contains(&col.name()) || names.contains(&names::fold(col.name())));
        let referring = self.identity.into_iter().flat_map(|identity| identity.referrers(schema));
        let owns = |col: &Col| col.column.not_null || !names::is_attribution(col.name());
        named.chain(referring).filter(owns).sorted_by_key(|col| !col.column.not_null).collect()
    }

    pub(super) fn links(&self, schema: &Schema<'a>, keys: &[Vec<Col<'a>>]) -> Vec<Link<'a>> {
        let mut columns = self.compared.clone();
        let all_keys = keys.iter().flatten();
        let keys = all_keys.clone().filter(|key| self.is_context && !key.is_identity());
        let linked: BTreeSet<_> = columns.keys().map(|col| &col.table.name).collect();
        let members = keys
            .filter(|key| !linked.contains(&key.table.name))
            .filter_map(|key| self.member_column(schema, *key));
        // Without a policy to say so, only a reference to the users or the table's name shows membership.
        let evident = |col: &Col<'a>| {
            self.compared.is_empty()
                || names::is_membership_table(&col.table.name.name)
                    && col.references(schema).any(|parent| Some(parent) == self.identity)
        };
        columns.extend(members.filter(evident).map(|col| (col, None)));
        // A user has one row for each tenant, or just one, or is named by the tenant's own row.
        let lists_members = |col: Col<'a>| {
            let mut beside = all_keys.clone().filter(|key| key.shares_table_with(col));
            !names::lists_requests(&col.table.name.name)
                && (col.is_unique()
                    || beside.any(|key| key.is_identity() || col.is_unique_with(*key)))
        };
        let is_keyed = |col: &Col<'a>| all_keys.clone().any(|key| key.shares_table_with(*col));
        let has_members = columns.keys().any(|col| is_keyed(col) && lists_members(*col));
        let link = |(col, yields): (Col<'a>, Option<Col<'a>>)| Link {
            table: col.table,
            column: col.name(),
            yields: yields.map(Col::name),
            is_share: (has_members || (is_keyed(&col) && names::is_attribution(col.name())))
                && yields.is_none()
                && !lists_members(col),
        };
        columns.into_iter().map(link).collect()
    }
}

/// The identity that user columns most often refer to, or else that of a table named for users.
fn listing<'a>(schema: &Schema<'a>, holders: &BTreeSet<Col<'a>>) -> Option<Col<'a>> {
    let parents =
        holders.iter().flat_map(|col| col.references(schema)).filter(|col| col.is_unique());
    let most = parents.sorted().dedup_with_count().max().map(|(_, col)| col);
    let named = || {
        let tables = schema.tables().filter(|table| names::is_users_table(&table.name.name));
        let identities = tables.filter_map(Col::identity);
        identities.max_by_key(|col| {
            (
                holders.contains(col),
                schema.referrers(col.table).len(),
                std::cmp::Reverse(col.table.name.name.len()),
            )
        })
    };
    most.or_else(named)
}
