//! What stands for one user: a tenant such as a personal account, or a row that has no tenant.

use std::collections::{HashMap, HashSet};

use itertools::Itertools;

use super::{
    Col, Link, Model, Ownership, Topic, names,
    published::{is_sign_in, parts, ways_to_read},
};
use crate::{
    catalog::{ForeignKey, Name, Relation, Schema},
    finding::Reason,
    program::{clauses, parse},
    sql::ident,
};

/// Some rows of a table, and the column that names the user whom each stands for.
pub(crate) struct Personal<'a> {
    /// `TABLE.COLUMN WHERE CONDITION`
    pub subject: String,
    pub user: &'a str,
    pub condition: String,
}

pub(super) fn subject(table: &Relation, user: &str, condition: &str) -> String {
    format!("{}.{} WHERE {condition}", table.name, ident(user))
}

/// What says whose a row is if it has no tenant.
#[derive(Default)]
pub(crate) struct Holders<'a> {
    /// The columns that name its user.
    pub users: Vec<&'a str>,
    /// Lacking those, the keys to rows that may be personal.
    pub parents: Vec<&'a ForeignKey>,
}

pub(super) fn find<'a>(schema: &Schema<'a>, model: &Model<'a>) -> HashMap<&'a Name, Holders<'a>> {
    let mut found: HashMap<_, Holders> = HashMap::new();
    for link in model.links.iter().filter(|link| names_owner(model, link)) {
        found.entry(&link.table.name).or_default().users.push(link.column);
    }
    // Each round adds the children of the one before, so no table comes to be its own ancestor.
    let mut known: HashSet<_> = found.keys().copied().collect();
    loop {
        let mut children = Vec::new();
        for table in schema.tables().filter(|own| !known.contains(&own.name)) {
            let keys = table.foreign_keys.iter().filter(|key| known.contains(&key.parent));
            let parents = keys.filter(|key| leads_to_owner(model, table, key)).collect_vec();
            if !parents.is_empty() {
                children.push((table, parents));
            }
        }
        if children.is_empty() {
            return found;
        }
        for (table, parents) in children {
            known.insert(&table.name);
            if model.key(table).is_some() {
                found.insert(&table.name, Holders { users: Vec::new(), parents });
            }
        }
    }
}

/// The table's one tenant column, if that may be NULL.
fn optional_key<'a>(model: &Model<'a>, table: &'a Relation) -> Option<Col<'a>> {
    let Ownership::Keyed(keys) = model.ownership(table) else { return None };
    Col::of(table, keys.iter().exactly_one().ok()?).filter(|key| !key.column.not_null)
}

/// Whether a policy for reading tests the column.
fn decides_reads(table: &Relation, column: &str) -> bool {
    ways_to_read(table).any(|(_, sql)| parse::columns(&sql, table).contains(&column))
}

/// Whether `sql` holds only where `key` is NULL.
pub(super) fn needs_null(sql: &str, key: &str) -> bool {
    let is_null = format!("{} IS NULL", ident(key));
    clauses::operands(sql, "and").iter().any(|own| clauses::same(own, &is_null))
}

/// Whether a policy says `key IS NULL AND user = …`.
pub(super) fn is_spelt_out(user: Col, key: Col) -> bool {
    let mut ways = ways_to_read(key.table).filter(|(_, sql)| needs_null(sql, key.name()));
    ways.any(|(_, sql)| parse::columns(&sql, key.table).contains(&user.name()))
}

/// Whether a row with no tenant is the user's whom the link names, and not a built-in one that they wrote.
fn names_owner<'a>(model: &Model<'a>, link: &Link<'a>) -> bool {
    let table = link.table;
    let Some((user, key)) = Col::of(table, link.column).zip(optional_key(model, table)) else {
        return false;
    };
    // A user's one row is their own before they join a tenant, whoever can read it.
    if user.is_unique() && (link.yields.is_none() || names::is_users_table(&table.name.name)) {
        return true;
    }
    let is_membership = user.is_unique_with(key) || names::is_membership_table(&table.name.name);
    if link.yields.is_some() || is_membership {
        return false;
    }
    let opens_all = |sql: String| {
        let tests = clauses::operands(&sql, "and");
        let mut others = tests.iter().filter(|own| !needs_null(own, key.name()));
        needs_null(&sql, key.name()) && others.all(|own| is_sign_in(own, table))
    };
    is_spelt_out(user, key)
        || decides_reads(table, link.column) && !ways_to_read(table).any(|(_, sql)| opens_all(sql))
}

fn leads_to_owner<'a>(model: &Model<'a>, table: &'a Relation, key: &ForeignKey) -> bool {
    if let Ownership::Child(keys) = model.ownership(table) {
        return keys.contains(key);
    }
    let Some(tenant) = optional_key(model, table) else { return false };
    // A key with the tenant in it is switched off just where the row is personal.
    key.columns.iter().all(|name| {
        name != tenant.name()
            && (table.column(name).is_some_and(|own| own.not_null) || decides_reads(table, name))
    })
}

pub(super) fn reason(model: &Model) -> Option<Reason> {
    let tables = model.personal.keys().map(ToString::to_string).sorted().collect_vec();
    let why = "a row with a NULL key belongs to the user whom it or its parent names";
    (!tables.is_empty()).then(|| super::reason("personal", super::some_of(&tables), why))
}

impl<'a> Model<'a> {
    /// `None` if a row of `table` that has no tenant is nobody's.
    pub(crate) fn holders(&self, table: &Relation) -> Option<&Holders<'a>> {
        self.personal.get(&table.name)
    }

    /// Those that are declared, or else the one that the root's columns suggest.
    pub(crate) fn personal_rows(&self, schema: &Schema, table: &'a Relation) -> Vec<Personal<'a>> {
        let personal = |user: &'a str, condition: &str| Personal {
            subject: subject(table, user, condition),
            user,
            condition: condition.to_owned(),
        };
        let declared = self.answers.subjects(Topic::PersonalTenants).filter_map(|declared| {
            let condition = parts(declared).1?.trim();
            let mut all = table.columns.iter().map(|own| personal(&own.name, condition));
            all.find(|own| own.subject == declared)
        });
        let declared: Vec<_> = declared.collect();
        if !declared.is_empty() || !self.is_root(table) {
            return declared;
        }
        let mut flags = table.columns.iter().filter(|own| own.sql_type == "boolean");
        let flag = flags.find(|own| names::marks_personal(&own.name));
        let owner = table.foreign_keys.iter().find_map(|key| {
            let ([column], parent) = (&key.columns[..], schema.relation(&key.parent)?) else {
                return None;
            };
            let is_user = matches!(self.ownership(parent), Ownership::PerUser(_));
            (is_user && !names::is_attribution(column)).then_some(column)
        });
        Vec::from_iter(owner.zip(flag).map(|(user, flag)| personal(user, &ident(&flag.name))))
    }
}
