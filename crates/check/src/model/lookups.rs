//! Definer functions that may be meant for callers outside the tenant.

use itertools::Itertools;
use pg_query::NodeEnum;

use super::{Model, Ownership, names, postgraphile::Usage};
use crate::{
    Access,
    catalog::{Command, Function, Relation, RelationKind, Schema},
    program::{Body, Uses, parse},
};

const ID_TYPES: [&str; 3] = ["uuid", "integer", "bigint"];

impl<'a> Model<'a> {
    /// Whether it is worth asking if anybody may read what the function gives.
    pub(crate) fn may_publish(&self, schema: &Schema<'a>, function: &'a Function) -> bool {
        if names::is_for_everybody(&function.name.name)
            || (self.is_established && function.is_offered)
        {
            return true;
        }
        let summary = self.program.summary(schema, function);
        if summary.unknown.is_some() || summary.commands().any(|(_, own)| own != Command::Select) {
            return false;
        }
        let relations = summary.relations.values().map(|(own, _)| *own);
        let mut tables = relations.filter(|own| own.is_table() && self.is_owned(own));
        let is_on_show = |table: &Relation| !self.publications(table).is_empty();
        let mut labels = function.inputs().map(|own| &own.name).chain([&function.name.name]);
        let is_search = names::searches(&function.name.name)
            && function.returns != "boolean"
            && function.inputs().any(|own| !ID_TYPES.contains(&&*own.sql_type));
        let is_profile = (is_search || labels.any(|own| names::is_public_name(own)))
            && (self.is_established
                || tables.clone().all(|own| self.is_directory(own) || is_on_show(own)));
        let is_settings =
            |table: &Relation| table.unique_keys().any(|own| own == self.key(table).as_slice());
        let reads_settings = tables.clone().all(is_settings);
        let gives_rank = names::is_rank(&function.name.name)
            && is_one_value(schema, function)
            && tables.clone().all(|own| self.is_link(own) && self.is_owned_by_tenant(own));
        let is_about_tenant = tables.all(|own| self.is_root(own) && is_on_show(own));
        let lists_templates = function.inputs().next().is_none()
            && parse::loose_words(&function.definition).any(|word| names::is_template(&word));
        let gives_ids = gives_policies_ids(schema, function)
            || self.looks_up_ids(function)
            || is_small_helper(schema, function)
            || gives_rank
            || (self.is_established && gives_figure(function))
            || is_total(function);
        let takes_code =
            self.is_established && function.inputs().any(|own| names::is_handed_out(&own.name));
        // Where tenants are listed in public, as shops are, visitors ask about one's settings or coupons.
        let is_for_visitors = self.root.is_some_and(is_on_show)
            && function.inputs().any(|own| names::is_tenant_argument(&own.name))
            && (reads_settings || names::finds_by_code(&function.name.name))
            && !summary.builtins.contains("current_setting");
        // To say whether a secret is set gives none away.
        let words = parse::loose_words(&function.definition).chain([String::new()]);
        takes_code
            || self.is_for_back_end()
            || ((is_profile || is_about_tenant || lists_templates || gives_ids || is_for_visitors)
                && !words
                    .tuple_windows()
                    .any(|(word, next)| names::is_secret(&word) && next != "is"))
    }

    /// The same for a view.
    pub(crate) fn may_publish_view(&self, view: &Relation) -> bool {
        names::is_for_everybody(&view.name.name)
            || (self.is_for_back_end()
                && (view.kind == RelationKind::MaterializedView
                    || names::serves_sign_in(&view.name.name)))
    }

    /// Whether statements come from the application's own code, which makes a definer function in order to look past the policies.
    fn is_for_back_end(&self) -> bool {
        self.is_established && self.access == Access::Sql && self.postgraphile == Usage::None
    }

    /// Whether it is worth asking if anybody may call it, with all that it changes.
    pub(crate) fn may_offer(&self, schema: &Schema<'a>, function: &'a Function) -> bool {
        let has_input = function.inputs().next().is_some();
        self.is_established
            && (function.is_offered
                || self.is_for_back_end()
                || names::recomputes(&function.name.name)
                || (has_input && self.may_keep_house(schema, function)))
    }

    /// Whether it looks at who calls it, so that what it shows that caller may be what they are due.
    pub(crate) fn tests_caller(&self, schema: &Schema<'a>, function: &'a Function) -> bool {
        self.is_established
            && !names::speaks_of_money(&function.name.name)
            && self.program.summary(schema, function).builtins.contains("current_setting")
    }

    /// Whether it is named for tidying up, and goes by the clock and not by who calls it.
    pub(crate) fn may_keep_house(&self, schema: &Schema<'a>, function: &'a Function) -> bool {
        let is_clock =
            |word: &str| ["now", "current_date"].contains(&word) || word.ends_with("_timestamp");
        names::is_housekeeping(&function.name.name)
            && parse::loose_words(&function.definition).any(|word| is_clock(&word))
            && !self.program.uses(schema, function).builtins.contains("current_setting")
    }

    /// Whether it is given an identifier, and gives nothing but another.
    fn looks_up_ids(&self, function: &'a Function) -> bool {
        let Body::Sql { statements, .. } = self.program.body(function) else { return false };
        let [NodeEnum::SelectStmt(select)] = &statements[..] else { return false };
        let [target] = &select.target_list[..] else { return false };
        let Some(NodeEnum::ResTarget(target)) = &target.node else { return false };
        let Some(NodeEnum::ColumnRef(column)) = parse::kind(&target.val) else { return false };
        let is_id = |name: &str| name == "id" || name.ends_with("_id");
        parse::names(&column.fields).last().is_some_and(|own| is_id(own))
            && !function.returns_set
            && ID_TYPES.contains(&&*function.returns)
            && function.inputs().any(|own| ID_TYPES.contains(&&*own.sql_type))
    }

    /// Whether it has one row for each tenant or user, or holds their pictures.
    fn is_directory(&self, table: &Relation) -> bool {
        match self.ownership(table) {
            Ownership::PerUser(user) => table.unique_keys().any(|key| key == [*user]),
            Ownership::Placed(places) => places.iter().any(|own| own.bucket.is_some()),
            _ => self.is_root(table),
        }
    }
}

/// A yes or no tells too little to ask about.
fn is_one_value(schema: &Schema, function: &Function) -> bool {
    !function.returns_set
        && !["boolean", "json", "jsonb", "record"].contains(&&*function.returns)
        && schema.reported(&function.returns).is_none()
}

/// Whether it gives one count, the same to every caller.
fn is_total(function: &Function) -> bool {
    ["integer", "bigint"].contains(&&*function.returns)
        && !function.returns_set
        && function.inputs().next().is_none()
        && names::gives_standing(&function.name.name)
}

/// Whether it gives nothing but identifiers, flags and counts, none of them of money.
fn gives_figure(function: &Function) -> bool {
    let outputs = function.arguments.iter().filter(|own| !own.input).map(|own| &*own.sql_type);
    let mut types =
        outputs.chain((function.returns != "record").then_some(&*function.returns)).peekable();
    let mut words = parse::loose_words(&function.definition);
    function.returns == "uuid"
        || (types.peek().is_some()
            && function.returns != "boolean"
            && types.all(|own| own == "boolean" || ID_TYPES.contains(&own))
            && !names::lists_staff(&function.name.name)
            && !words.any(|word| names::speaks_of_money(&word)))
}

/// Whether the schema calls it for one number or rank, which it finds by identifiers.
fn is_small_helper(schema: &Schema, function: &Function) -> bool {
    let name = function.name.name.to_lowercase();
    let policies = schema.tables().flat_map(|own| &own.policies);
    let others = schema.catalog.functions.iter().filter(|own| own.name != function.name);
    let tests = policies.flat_map(|own| own.using.iter().chain(&own.check));
    let mut texts = tests.chain(others.map(|own| &own.definition));
    names::gives_standing(&name)
        && is_one_value(schema, function)
        && function.inputs().any(|own| ID_TYPES.contains(&&*own.sql_type))
        && texts.any(|sql| parse::loose_words(sql).any(|word| word == name))
}

/// Whether policies call it for a list of identifiers, so that their roles must be able to.
fn gives_policies_ids(schema: &Schema, function: &Function) -> bool {
    let calls_it = |sql: &String| {
        sql.contains(&function.name.name)
            && Uses::of_expression(schema, sql)
                .functions
                .iter()
                .any(|own| own.name == function.name)
    };
    let policies = schema.tables().flat_map(|own| &own.policies);
    let mut tests = policies.flat_map(|own| own.using.iter().chain(&own.check));
    let element = function.returns.strip_suffix("[]");
    let element = element.or(function.returns_set.then_some(&*function.returns));
    element.is_some_and(|own| ID_TYPES.contains(&own)) && tests.any(calls_it)
}
