//! What stands for one user: a tenant such as a personal account, or a row that has no tenant.

use std::collections::HashMap;

use itertools::Itertools;

use super::{Col, Link, Model, Ownership, Topic, names, published};
use crate::{
    catalog::{Command, Name, Relation, Schema},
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

/// The columns that make a row with no tenant their user's, for each table that has some.
pub(super) fn find<'a>(model: &Model<'a>) -> HashMap<&'a Name, Vec<&'a str>> {
    let links = model.links.iter().filter(|link| names_owner(model, link));
    links.map(|link| (&link.table.name, link.column)).into_group_map()
}

/// Whether policies show the user such a row, and do not show it to everybody.
fn names_owner<'a>(model: &Model<'a>, link: &Link<'a>) -> bool {
    let Ownership::Keyed(keys) = model.ownership(link.table) else { return false };
    let ([key], table) = (&keys[..], link.table) else { return false };
    let Some((user, key)) = Col::of(table, link.column).zip(Col::of(table, key)) else {
        return false;
    };
    let is_membership = user.is_unique()
        || user.is_unique_with(key)
        || names::is_membership_table(&table.name.name);
    if key.column.not_null || link.yields.is_some() || is_membership {
        return false;
    }
    let reading = table.policies.iter().filter(|own| {
        own.permissive && own.command.is_none_or(|command| command == Command::Select)
    });
    let ways = reading.filter_map(|own| own.using.as_deref()).flat_map(clauses::alternatives);
    let (theirs, others): (Vec<_>, Vec<_>) =
        ways.partition(|sql| parse::columns(sql, table).contains(&link.column));
    let has_no_tenant = format!("{} IS NULL", ident(key.name()));
    !theirs.is_empty() && !others.iter().any(|sql| sql.contains(&has_no_tenant))
}

impl<'a> Model<'a> {
    /// The columns that say whose a row of `table` is if it has no tenant.
    pub(crate) fn personal_columns(&self, table: &Relation) -> &[&'a str] {
        self.personal.get(&table.name).map_or(&[], Vec::as_slice)
    }

    /// Those that are declared, or else the one that the root's columns suggest.
    pub(crate) fn personal_rows(&self, schema: &Schema, table: &'a Relation) -> Vec<Personal<'a>> {
        let personal = |user: &'a str, condition: &str| Personal {
            subject: subject(table, user, condition),
            user,
            condition: condition.to_owned(),
        };
        let declared = self.answers.subjects(Topic::PersonalTenants).filter_map(|declared| {
            let condition = published::parts(declared).1?.trim();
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
