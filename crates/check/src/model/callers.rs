//! What a caller's ranks, and the settings beside its context, may stand for.

use indexmap::IndexSet;

use super::{Model, Topic, names};
use crate::{
    Access, Context,
    catalog::{Column, Command, Function, Relation, Schema, Service},
    options::Input,
    program::parse::loose_words,
    sql::literal,
};

impl Model<'_> {
    /// Whether a rank may be the operator's: by its name, or since a helper tests it for no tenant.
    pub(crate) fn may_be_operators(&self, schema: &Schema, column: &Column, rank: &str) -> bool {
        let spelt = literal(rank);
        let helpers = || schema.catalog.functions.iter().filter(|own| own.returns == "boolean");
        let names = |helper: &Function, name: &str| {
            loose_words(&helper.definition).any(|word| word.eq_ignore_ascii_case(name))
        };
        let asks_tenant = |helper: &Function| self.tenant_keys.iter().any(|key| names(helper, key));
        let stands_alone = || {
            helpers().any(|own| {
                own.definition.contains(&spelt)
                    && !asks_tenant(own)
                    && own.inputs().all(|input| names::is_user_column(&input.name))
            })
        };
        // An author who ties other ranks to their tenant has hardly forgotten it here.
        let ties_others = || {
            let mut others = helpers().filter(|own| !own.definition.contains(&spelt));
            others.any(|own| asks_tenant(own) && names(own, &column.name))
        };
        let is_apart =
            !names::is_members_rank(rank) || (rank.eq_ignore_ascii_case("admin") && ties_others());
        names::marks_root_user(rank) || (is_apart && !names::marks_staff(rank) && stands_alone())
    }

    /// Whether the application sets it beside the context, and it is named like a tenant or a part of one.
    pub(crate) fn is_beside_context(&self, input: &Input) -> bool {
        let is_named = names::input_likeness(input) >= names::Likeness::Possible
            && names::extra_words(input) == 0
            && matches!(input, Input::Setting { name, .. } if !name.starts_with("request."));
        (is_named || self.answers.has(&(Topic::OwnSettings, input.to_string())))
            && !input.is_editable()
            && self.contexts.iter().all(|own| own.input != *input)
    }

    /// Whether the application's own code sets it beside the context, and it is named like a user.
    pub(crate) fn is_user_beside_context(&self, input: &Input) -> bool {
        names::is_user_input(input)
            && names::extra_words(input) == 0
            && self.access == Access::Sql
            && !input.is_editable()
            && self.contexts.iter().all(|own| own.input != *input)
    }

    /// The columns that say whose account, profile or membership a row is.
    pub(crate) fn member_columns<'t>(&self, table: &'t Relation) -> Vec<&'t str> {
        let (name, key) = (&table.name.name, self.key(table));
        let names_user = |column: &&str| {
            let mut keys = table.unique_keys();
            (names::lists_people(name) && names::fold(column) == "userid")
                || keys.any(|own| match own[..] {
                    [only] => only == *column && names::is_users_table(name),
                    [_, _] => {
                        own.contains(column)
                            && own.iter().any(|own| Some(*own) == key && own != column)
                    }
                    _ => false,
                })
        };
        table.columns.iter().map(|own| &*own.name).filter(names_user).collect()
    }

    /// Whether each user has one row of it from signing up, and `role` has no policy for deleting that.
    pub(crate) fn is_made_at_sign_up(&self, schema: &Schema, role: &str, table: &Relation) -> bool {
        let accounts = schema.table_of(Service::Auth).into_iter().flat_map(|own| &own.triggers);
        let mut makers = accounts
            .filter(|own| own.fires_on(Command::Insert))
            .filter_map(|own| schema.trigger_function(own));
        self.links_in(table).any(|link| table.unique_keys().any(|key| key == [link.column]))
            && schema.row_security_binds(role, table)
            && schema.policies(role, table, Command::Delete).iter().all(|own| !own.permissive)
            && makers.any(|own| self.program.summary(schema, own).writes(table))
    }

    /// Whether a function that callers may run behind the API makes the setting, or one whose name it works out.
    pub(crate) fn lets_callers_set(&self, schema: &Schema, input: &Input) -> bool {
        let Input::Setting { name, .. } = input else { return false };
        let sets_it = |function: &Function| {
            let summary = self.program.summary(schema, function);
            let texts = summary.functions.iter().copied().chain([function]);
            let mut words = texts.flat_map(|own| loose_words(&own.definition));
            summary.sets.iter().any(|own| own == name || own.is_empty())
                || (summary.unknown.is_some()
                    && words.any(|word| {
                        word == "set_config" || name.split('.').next_back() == Some(&word)
                    }))
        };
        let is_open = |own: &&Function| self.roles.iter().any(|role| schema.may_call(role, own));
        self.access == Access::Api && schema.catalog.functions.iter().filter(is_open).any(sets_it)
    }

    /// Whether the table of tenants has the column too, so that several tenants may share its value.
    pub(crate) fn is_above_tenant(&self, table: &Relation, column: &str) -> bool {
        let is_roots =
            |root: &Relation| root.column(column).is_some() && !self.is_key(root, column);
        !self.is_key(table, column)
            && names::column_likeness(column) >= names::Likeness::Likely
            && self.root.is_some_and(is_roots)
    }

    /// The column for the account above the tenant, where a declared setting names that account.
    pub(crate) fn account_column<'t>(&self, table: &'t Relation) -> Option<&'t str> {
        let settings = self.answers.subjects(Topic::OwnSettings);
        let mut inputs = settings.filter_map(|own| own.parse::<Context>().ok());
        inputs.find_map(|Context { input, .. }| {
            let mut columns = table.columns.iter().map(|own| &*own.name);
            columns
                .find(|own| names::is_named_after(own, &input) && self.is_above_tenant(table, own))
        })
    }

    /// Whether a value that the setting and the column have in common is one tenant's alone.
    /// Numbers and names recur from table to table, so there the setting must be named for it.
    pub(crate) fn may_stand_for(
        &self,
        schema: &Schema,
        setting: &Input,
        (table, column): (&Relation, &str),
    ) -> bool {
        let is_key = self.is_key(table, column);
        let mut names = names::singulars(&table.name.name).into_iter().filter(|_| column == "id");
        let is_alike = table.column(column).is_some_and(|own| own.sql_type == "uuid")
            || names::is_named_after(column, setting)
            || names.any(|own| names::is_named_after(&own, setting))
            || (is_key && names::input_likeness(setting) >= names::Likeness::Likely);
        is_alike && (is_key || self.names_part(schema, table, column))
    }

    /// Whether a value of the column picks one row among all tenants', and that row is one tenant's.
    fn names_part(&self, schema: &Schema, table: &Relation, column: &str) -> bool {
        let is_part = |table: &Relation, column: &str| {
            let mut above = self.root.iter().flat_map(|root| &root.foreign_keys);
            self.is_owned_by_tenant(table)
                && table.unique_keys().any(|key| key == [column])
                && !above.any(|key| key.parent == table.name)
        };
        // A composite key may hand the column down through several tables.
        let (mut columns, mut next) = (IndexSet::from([(&table.name, column)]), 0);
        while let Some(&(name, column)) = columns.get_index(next) {
            let Some(table) = schema.relation(name) else { return false };
            if is_part(table, column) {
                return true;
            }
            for key in &table.foreign_keys {
                let pairs = key.columns.iter().zip(&key.parent_columns);
                columns
                    .extend(pairs.filter(|own| own.0 == column).map(|own| (&key.parent, &**own.1)));
            }
            next += 1;
        }
        false
    }
}
