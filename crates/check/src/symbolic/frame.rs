//! Who runs the SQL at hand, and what its names mean.

use std::rc::Rc;

use pg_query::protobuf::CommonTableExpr;

use super::{
    Machine, Via,
    aggregate::Grouping,
    types::Type,
    value::{Record, Value},
};
use crate::{
    Access,
    catalog::{Function, Privilege, Relation},
    logic::Formula,
};

const TEMPORARY: &str = "pg_temp";

#[derive(Default)]
pub(super) struct Frame<'a> {
    /// `current_user`.
    pub user: &'a str,
    /// Whose privileges and policies apply to relations: in a view or rule, its owner's.
    pub rights: &'a str,
    pub via: Via<'a>,
    /// The `search_path` that an enclosing function has fixed.
    pub pinned_path: Option<&'a str>,
    /// The function whose body this is, if its names are looked up each time it runs.
    pub body_of: Option<&'a Function>,
    pub variables: Vec<Variable>,
    /// For each `$n`, its place in `variables`.
    pub parameters: Vec<usize>,
    pub variables_first: bool,
    /// The queries under evaluation, outermost first.
    pub levels: Vec<Level>,
    /// Inside a policy, or a view's own condition on a row that is written through it.
    pub in_policy: bool,
    /// The place of the outermost test by row security that this is part of.
    pub guard: Option<usize>,
    /// Filling a materialized view, at some other time and for whoever refreshed it.
    pub refreshing: bool,
    /// Carrying out a foreign key's action, which row security does not bind.
    pub unchecked: bool,
    /// Within such an action, where forced row security does not bind a table's owner.
    pub unforced: bool,
    /// The user whose statement set that action off.
    pub cascading_for: Option<&'a str>,
}

pub(super) struct Variable {
    pub name: Rc<str>,
    /// The function name or block label that may qualify it.
    pub label: Rc<str>,
    pub aliases: Vec<Rc<str>>,
    pub value: Value,
    /// How many branches deep it was declared.
    pub depth: usize,
}

/// What one query's names refer to.
#[derive(Default)]
pub(super) struct Level {
    pub sources: Vec<(Rc<str>, Record)>,
    pub ctes: Vec<Rc<CommonTableExpr>>,
    /// The transition tables that it reads.
    pub transitions: Vec<String>,
    /// A `USING` or right join has moved columns, so we cannot expand `*`.
    pub reordered: bool,
    pub grouping: Option<Grouping>,
    /// Conditions from set-returning functions in the select list.
    pub expansions: Vec<Formula>,
}

impl<'a> Frame<'a> {
    pub(super) fn of_session(role: &'a str) -> Self {
        Self { user: role, rights: role, ..Self::default() }
    }

    /// The same caller, evaluating SQL whose names were bound when it was defined.
    pub(super) fn for_catalog_sql(&self) -> Self {
        Self {
            body_of: None,
            variables: Vec::new(),
            parameters: Vec::new(),
            levels: Vec::new(),
            variables_first: false,
            unchecked: false,
            ..*self
        }
    }

    pub(super) fn with_source(mut self, name: &str, record: &Record) -> Self {
        self.levels
            .push(Level { sources: vec![(name.into(), record.clone())], ..Level::default() });
        self
    }

    /// The innermost variable that `names` start with, and the names left over, which are fields.
    pub(super) fn find_variable<'n>(&self, names: &'n [&'n str]) -> Option<(usize, &'n [&'n str])> {
        self.variables.iter().enumerate().rev().find_map(|(index, variable)| match names {
            [label, name, fields @ ..]
                if *label == &*variable.label && *name == &*variable.name =>
            {
                Some((index, fields))
            }
            [name, fields @ ..]
                if *name == &*variable.name
                    || variable.aliases.iter().any(|alias| &**alias == *name) =>
            {
                Some((index, fields))
            }
            _ => None,
        })
    }

    pub(super) fn declare(&mut self, label: &str, name: &str, value: Value, depth: usize) {
        self.variables.push(Variable {
            name: name.into(),
            label: label.into(),
            aliases: Vec::new(),
            value,
            depth,
        });
    }
}

/// What a function names without its schema.
#[derive(Clone)]
pub(crate) enum Shadowed<'a> {
    Relation(&'a Relation),
    Type(String),
}

impl Shadowed<'_> {
    fn is(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Relation(a), Self::Relation(b)) => a.name.name == b.name.name,
            (Self::Type(a), Self::Type(b)) => a == b,
            _ => false,
        }
    }
}

impl<'a> Machine<'a> {
    pub(super) fn in_frame<T>(&mut self, frame: Frame<'a>, f: impl FnOnce(&mut Self) -> T) -> T {
        let outer = std::mem::replace(&mut self.frame, frame);
        let result = f(self);
        self.frame = outer;
        result
    }

    pub(super) fn in_level<T>(&mut self, f: impl FnOnce(&mut Self) -> T) -> T {
        self.frame.levels.push(Level::default());
        let result = f(self);
        self.frame.levels.pop();
        result
    }

    pub(super) fn level(&mut self) -> &mut Level {
        if self.frame.levels.is_empty() {
            self.frame.levels.push(Level::default());
        }
        let last = self.frame.levels.len() - 1;
        &mut self.frame.levels[last]
    }

    /// Whether the code at hand runs with other rights than the tenant's own.
    pub(super) fn is_elevated(&self) -> bool {
        self.frame.user != self.session.role || self.frame.rights != self.session.role
    }

    fn search_path(&self) -> Vec<String> {
        if self.frame.body_of.is_none() {
            return Vec::new();
        }
        let listed = self
            .frame
            .pinned_path
            .or_else(|| self.default_setting("search_path"))
            .unwrap_or("$user, public");
        let entry = |name: String| if name == "$user" { self.frame.user.to_owned() } else { name };
        crate::sql::path_names(listed).map(entry).collect()
    }

    /// The schemas in which a name is sought, in order.
    pub(super) fn namespaces(&self, given: Option<&str>) -> Vec<String> {
        let usable = |space: &String| self.schema.may_use(self.frame.user, space);
        given.map_or_else(
            || self.search_path().into_iter().filter(usable).collect(),
            |space| vec![space.to_owned()],
        )
    }

    pub(super) fn find<T>(
        &self,
        given: Option<&str>,
        lookup: impl Fn(&str) -> Option<T>,
    ) -> Option<T> {
        self.namespaces(given).iter().find_map(|space| lookup(space))
    }

    /// Whether a temporary table or type of the role's would be found before one in `namespace`.
    pub(super) fn temporary_comes_before(&self, namespace: &str) -> bool {
        let path = self.search_path();
        let place = |name: &str| path.iter().position(|entry| entry == name);
        let listed_later = self.frame.pinned_path.is_some()
            && place(TEMPORARY).is_some()
            && place(namespace) < place(TEMPORARY);
        self.frame.body_of.is_some()
            && self.schema.may_create_temporary(self.session.role)
            && !listed_later
            && self.model.may_send_ddl(self.schema, self.session.role)
    }

    fn note_shadowable(&mut self, how: String) {
        if let Some(function) = self.frame.body_of {
            self.shadowable.entry(&function.name).or_insert(how);
        }
    }

    fn note_shadowed(&mut self, name: Shadowed<'a>) {
        if let Via::Definer(definer) = self.frame.via
            && !self.shadowed.iter().any(|(own, known)| own.name == definer.name && known.is(&name))
        {
            self.shadowed.push((definer, name));
        }
    }

    /// A temporary domain runs its check as whoever casts to it, which matters in a definer function.
    pub(super) fn note_unqualified_type(&mut self, name: &str) {
        if self.frame.user != self.session.role && self.temporary_comes_before("pg_catalog") {
            self.note_shadowed(Shadowed::Type(name.to_owned()));
            self.note_shadowable(format!(
                "a temporary type named `{name}` would be found before the real one"
            ));
        }
    }

    /// A temporary view or trigger runs the role's own functions as whoever uses it.
    pub(super) fn note_unqualified_relation(&mut self, relation: &'a Relation) {
        let name = &relation.name;
        if self.frame.user != self.session.role && self.temporary_comes_before(&name.schema) {
            self.note_shadowed(Shadowed::Relation(relation));
            self.note_shadowable(format!(
                "a temporary table or view named `{}` would be found before the real one",
                name.name
            ));
        }
    }

    /// A caller who sets the `search_path` chooses among objects of one name.
    pub(super) fn note_namesakes(&mut self, name: &str, count: usize) {
        if count > 1 && self.frame.pinned_path.is_none() && self.model.access == Access::Sql {
            self.note_shadowable(format!(
                "the caller's search_path decides which `{name}` it means"
            ));
        }
    }

    /// A schema on the search path of the body at hand in which the role can create objects.
    pub(super) fn writable_namespace(&self) -> Option<&'a str> {
        let (role, schema, path) = (self.session.role, self.schema, self.search_path());
        let searched = |name: &String| self.frame.pinned_path.is_none() || path.contains(name);
        let mut spaces = schema.catalog.namespaces.iter().filter(|_| self.frame.body_of.is_some());
        spaces
            .find(|space| {
                searched(&space.name) && schema.granted(role, &space.grants, Privilege::Create)
            })
            .filter(|_| self.model.may_send_ddl(self.schema, role))
            .map(|space| &*space.name)
    }

    /// Notes whether the role can create a function or operator that the body at hand would use.
    pub(super) fn note_writable_path(&mut self) {
        let (role, schema) = (self.session.role, self.schema);
        let is_missing = |name: &String| {
            !name.is_empty() && !name.starts_with("pg_") && schema.namespace(name).is_none()
        };
        if let Some(space) = self.writable_namespace() {
            self.note_shadowable(format!(
                "{role} can create functions and operators in schema {space}"
            ));
        } else if schema.granted(role, &schema.catalog.database.grants, Privilege::Create)
            && (self.frame.pinned_path.is_none() || self.search_path().iter().any(is_missing))
            && self.model.may_send_ddl(self.schema, role)
        {
            self.note_shadowable(format!("{role} can create a schema on its search_path"));
        }
    }

    /// The value of a column or variable reference such as `id`, `t.id` or `NEW.id`.
    pub(super) fn lookup(&mut self, names: &[&str]) -> Value {
        let found = if self.frame.variables_first {
            self.lookup_variable(names).or_else(|| self.lookup_column(names))
        } else {
            self.lookup_column(names).or_else(|| self.lookup_variable(names))
        };
        found.unwrap_or_else(|| match names {
            [name] if let Some(record) = self.source(name) => Value::record(record),
            _ => self.algebra.opaque(&format!("the name `{}`", names.join(".")), Type::unknown()),
        })
    }

    pub(super) fn source(&self, name: &str) -> Option<Record> {
        let mut sources = self.frame.levels.iter().rev().flat_map(|level| &level.sources);
        sources.find(|(alias, _)| &**alias == name).map(|(_, record)| record.clone())
    }

    fn lookup_column(&mut self, names: &[&str]) -> Option<Value> {
        let (column, qualifiers) = names.split_last()?;
        for level in self.frame.levels.iter().rev() {
            let named = level
                .sources
                .iter()
                .filter(|(alias, _)| qualifiers.last().is_none_or(|table| *table == &**alias));
            if let Some(value) = named.clone().find_map(|(_, record)| record.get(column)) {
                return Some(value.clone());
            }
            if let Some(why) = named.filter_map(|(_, record)| record.unlisted.clone()).next() {
                // PL/pgSQL refuses a name that is both a variable and a column, so a variable it is.
                let strict =
                    self.frame.body_of.is_some_and(|function| function.language == "plpgsql");
                let variable = if strict { self.lookup_variable(names) } else { None };
                return Some(
                    variable.unwrap_or_else(|| self.algebra.opaque(&why, Type::unknown())),
                );
            }
        }
        None
    }

    fn lookup_variable(&mut self, names: &[&str]) -> Option<Value> {
        let (index, fields) = self.frame.find_variable(names)?;
        let value = self.frame.variables[index].value.clone();
        Some(fields.iter().fold(value, |value, field| self.algebra.field_of(&value, field)))
    }
}
