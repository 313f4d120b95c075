//! What one piece of SQL names, without following the names.

use std::collections::BTreeSet;

use indexmap::IndexMap;
use pg_query::NodeEnum;
use serde_json::Value;

use super::{
    Body, builtins,
    parse::{self, Parsed},
    plpgsql::{self, Query},
};
use crate::catalog::{Command, Function, Name, Relation, Schema, UserTypeKind};

/// The statements whose whole effect shows in the names that they hold.
const PLAIN_STATEMENTS: [&str; 12] = [
    "CallStmt",
    "ConstraintsSetStmt",
    "DeleteStmt",
    "InsertStmt",
    "LockStmt",
    "MergeStmt",
    "NotifyStmt",
    "ReturnStmt",
    "RuleStmt",
    "SelectStmt",
    "UpdateStmt",
    "VariableSetStmt",
];

/// A name without a schema counts for every object that has it.
#[derive(Clone, Default)]
pub(crate) struct Uses<'a> {
    pub relations: IndexMap<&'a Name, (&'a Relation, BTreeSet<Command>)>,
    pub functions: Vec<&'a Function>,
    /// The called names that are not the schema's own.
    pub builtins: BTreeSet<String>,
    /// The settings that it changes.
    pub sets: BTreeSet<String>,
    /// Something in it that could do more than is listed here.
    pub unknown: Option<String>,
}

impl<'a> Uses<'a> {
    pub(crate) fn calling(functions: impl IntoIterator<Item = &'a Function>) -> Self {
        Self { functions: functions.into_iter().collect(), ..Self::default() }
    }

    pub(crate) fn writing(relation: &'a Relation, command: Command) -> Self {
        let mut uses = Self::default();
        uses.add(relation, [command]);
        uses
    }

    pub(crate) fn of_statements(schema: &Schema<'a>, sql: &str) -> Self {
        let mut uses = Self::default();
        uses.read(schema, sql, &parse::statements(sql));
        uses
    }

    pub(crate) fn of_expression(schema: &Schema<'a>, sql: &str) -> Self {
        Self::of_statements(schema, &format!("SELECT {sql}"))
    }

    pub(super) fn of_function(schema: &Schema<'a>, function: &Function, body: &Body) -> Self {
        let mut uses = Self::default();
        uses.sets.extend(function.settings.keys().filter(|name| name.contains('.')).cloned());
        uses.functions.extend(function.steps.iter().flat_map(|step| schema.functions(step)));
        for default in function.inputs().filter_map(|input| input.default.as_deref()) {
            uses.merge(&Self::of_expression(schema, default));
        }
        match body {
            Body::Sql { statements, .. } => {
                statements.iter().for_each(|own| uses.walk(schema, own))
            }
            Body::Plpgsql(block) => uses.read_block(schema, function, block),
            Body::Unreadable(_) if !function.steps.is_empty() => {}
            Body::Unreadable(_) if function.extension => uses.builtin(&function.name.name),
            Body::Unreadable(why) => uses.give_up(schema, &function.definition, why),
        }
        uses
    }

    pub(crate) fn add(
        &mut self,
        relation: &'a Relation,
        commands: impl IntoIterator<Item = Command>,
    ) {
        let entry = self.relations.entry(&relation.name);
        entry.or_insert((relation, BTreeSet::new())).1.extend(commands);
    }

    pub(crate) fn merge(&mut self, other: &Self) {
        for (relation, commands) in other.relations.values() {
            self.add(relation, commands.iter().copied());
        }
        self.functions.extend(&other.functions);
        self.builtins.extend(other.builtins.iter().cloned());
        self.sets.extend(other.sets.iter().cloned());
        self.unknown = self.unknown.take().or_else(|| other.unknown.clone());
    }

    pub(crate) fn commands(&self) -> impl Iterator<Item = (&'a Relation, Command)> {
        let all = self.relations.values();
        all.flat_map(|(relation, commands)| commands.iter().map(|command| (*relation, *command)))
    }

    pub(crate) fn writes(&self, table: &Relation) -> bool {
        let commands = self.relations.get(&table.name).into_iter().flat_map(|(_, all)| all);
        commands.into_iter().any(|command| *command != Command::Select)
    }

    fn read(&mut self, schema: &Schema<'a>, text: &str, parsed: &Parsed) {
        match parsed {
            Ok(statements) => statements.iter().for_each(|own| self.walk(schema, own)),
            Err(why) => self.give_up(schema, text, why),
        }
    }

    fn read_block(&mut self, schema: &Schema<'a>, function: &Function, block: &plpgsql::Block) {
        for sql in block.all_sql() {
            self.read(schema, &sql.text, sql.parsed());
        }
        for sql_type in block.all_types() {
            self.read_type(schema, None, Name::split(sql_type.trim()).1.trim_matches('"'));
        }
        if block.all_queries().iter().any(|query| matches!(query, Query::Dynamic { .. })) {
            self.give_up(schema, &function.definition, "SQL built at run time");
        }
    }

    /// What cannot be parsed may use any object whose name is among its words.
    fn give_up(&mut self, schema: &Schema<'a>, text: &str, why: &str) {
        self.unknown.get_or_insert_with(|| why.to_owned());
        let quoted = text.split('"').skip(1).step_by(2).map(str::to_owned);
        for word in parse::loose_words(text).chain(quoted).collect::<BTreeSet<_>>() {
            schema.relations_named(&word).iter().for_each(|own| self.add(own, Command::ALL));
            self.functions.extend(schema.functions_named(&word));
            self.builtins.extend(builtins::acts_outside(&word).then_some(word));
        }
    }

    fn builtin(&mut self, name: &str) {
        if !builtins::is_effect_free(name) {
            self.unknown.get_or_insert_with(|| format!("the function `{name}`"));
        }
        self.builtins.insert(name.to_owned());
    }

    /// The serialised tree has every node, also of kinds that a later parser adds.
    fn walk(&mut self, schema: &Schema<'a>, statement: &NodeEnum) {
        let tree = serde_json::to_value(statement).unwrap_or_default();
        let mut queue = vec![&tree];
        while let Some(value) = queue.pop() {
            match value {
                Value::Array(items) => queue.extend(items),
                Value::Object(members) => {
                    members.iter().for_each(|(kind, node)| self.visit(schema, kind, node));
                    queue.extend(members.values());
                }
                _ => {}
            }
        }
    }

    fn visit(&mut self, schema: &Schema<'a>, kind: &str, node: &Value) {
        use Command::{Delete, Insert, Select, Update};
        let target = &node["relation"];
        match kind {
            _ if node.is_null() => {}
            "RangeVar" => self.relation(schema, node, &[Select]),
            "InsertStmt" if !node["on_conflict_clause"].is_null() => {
                self.relation(schema, target, &[Select, Insert, Update]);
            }
            "InsertStmt" if node["returning_list"][0].is_null() => {
                self.relation(schema, target, &[Insert]);
            }
            "InsertStmt" => self.relation(schema, target, &[Select, Insert]),
            "UpdateStmt" => self.relation(schema, target, &[Select, Update]),
            "DeleteStmt" => self.relation(schema, target, &[Select, Delete]),
            "MergeStmt" => self.relation(schema, target, &Command::ALL),
            "FuncCall" | "funccall" => self.call(schema, node),
            "AExpr" => {
                let name = qualified(&node["name"]).1;
                let operators = schema.catalog.operators.iter();
                let own = operators.filter(|own| !own.extension && own.name.name == name);
                self.functions.extend(own.flat_map(|own| schema.functions(&own.function)));
            }
            "type_name" => {
                let (space, name) = qualified(&node["names"]);
                self.read_type(schema, space, name);
            }
            "VariableSetStmt" => {
                self.sets.insert(node["name"].as_str().unwrap_or_default().to_lowercase());
            }
            "CopyStmt" if node["is_program"] == true || node["is_from"] != true => {
                self.builtin("pg_file_copy")
            }
            _ if kind == "into_clause"
                || (kind.ends_with("Stmt") && !PLAIN_STATEMENTS.contains(&kind)) =>
            {
                self.unknown.get_or_insert_with(|| format!("a statement of the kind {kind}"));
            }
            _ => {}
        }
    }

    fn relation(&mut self, schema: &Schema<'a>, range: &Value, commands: &[Command]) {
        let [space, name] =
            ["schemaname", "relname"].map(|part| range[part].as_str().unwrap_or(""));
        let named = schema.relations_named(name).iter();
        for relation in named.filter(|own| space.is_empty() || own.name.schema == space) {
            self.add(relation, commands.iter().copied());
        }
    }

    fn call(&mut self, schema: &Schema<'a>, call: &Value) {
        let (space, name) = qualified(&call["funcname"]);
        let named = schema.functions_named(name).iter();
        let known = self.functions.len();
        self.functions
            .extend(named.filter(|own| space.is_none_or(|space| own.name.schema == space)));
        if self.functions.len() == known || builtins::is_effect_free(name) {
            self.builtin(name);
        }
        if name == "set_config" {
            let first = &call["args"][0]["node"];
            let first = first.pointer("/TypeCast/arg/node").unwrap_or(first);
            let setting = first.pointer("/AConst/val/Sval/sval").and_then(Value::as_str);
            self.sets.insert(setting.unwrap_or_default().to_lowercase());
        }
    }

    /// A conversion runs the checks of a domain, or the function of a cast.
    fn read_type(&mut self, schema: &Schema<'a>, space: Option<&str>, name: &str) {
        let casts = schema.catalog.casts.iter().filter(|cast| Name::split(&cast.to).1 == name);
        self.functions.extend(casts.flat_map(|cast| schema.functions(&cast.function)));
        let types = schema.catalog.types.iter().filter(|own| own.name.name == name);
        for own in types.filter(|own| space.is_none_or(|space| own.name.schema == space)) {
            let UserTypeKind::Domain { checks, .. } = &own.kind else { continue };
            // A check may cast to its own domain, so only its calls are followed.
            let words = checks.iter().flat_map(|check| parse::words(&check.expression).to_vec());
            self.functions.extend(words.flat_map(|word| schema.functions_named(&word)));
        }
    }
}

fn qualified(list: &Value) -> (Option<&str>, &str) {
    let parts = list.as_array().into_iter().flatten();
    let mut parts = parts.filter_map(|part| part.pointer("/node/String/sval")?.as_str()).rev();
    let name = parts.next().unwrap_or_default();
    (parts.next(), name)
}
