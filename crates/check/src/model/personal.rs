//! Tenants that stand for one user, such as a personal account. Colleagues may be meant to see those.

use super::{Model, Ownership, Topic, names, published};
use crate::{
    catalog::{Relation, Schema},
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

impl<'a> Model<'a> {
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
