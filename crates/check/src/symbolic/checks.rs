//! What PostgreSQL tests on a value or a row before it stores it, and the errors that this gives.

use pg_query::protobuf::TypeName;

use super::{Change, Clause, Machine, Record, Type, Value};
use crate::{
    catalog::{Command, Generation, Relation, UserType},
    logic::Formula,
    program::parse,
};

impl<'a> Machine<'a> {
    /// Whether an expression from the catalog names a function that the schema itself defines.
    pub(crate) fn calls_own_function(&self, sql: &str) -> bool {
        let is_own =
            |name: &String| self.schema.functions_named(name).iter().any(|own| !own.extension);
        let is_operator = |word: &String| word == "operator";
        sql.contains('.') && parse::words(sql).iter().any(|word| is_own(word) || is_operator(word))
    }

    /// Until something runs with other rights, a plain constraint sees only the tenant's own values.
    fn is_worth_testing(&self, sql: &str) -> bool {
        self.history.was_elevated || self.calls_own_function(sql)
    }

    /// Runs the checks of the domains behind a catalog type.
    pub(crate) fn test_domain(&mut self, sql_type: &'a str, value: &Value) {
        let element = sql_type.strip_suffix("[]");
        let (required, checks, _) = self.algebra.domain_rules(element.unwrap_or(sql_type));
        if required && self.history.was_elevated {
            let null = self.algebra.is_null(value);
            self.signal(sql_type, null, Vec::new(), true);
        }
        for check in checks {
            if self.is_worth_testing(&check.expression) {
                let mut record = Record::default();
                match element {
                    Some(_) => record.set(
                        "value",
                        self.algebra.opaque("an element of an array", value.ty.element()),
                    ),
                    None => record.set("value", value.clone()),
                }
                let result = self.eval_on(&check.expression, "", &record);
                let broken = self.algebra.is_false(&result);
                self.signal(&check.name, broken, Vec::new(), true);
            }
        }
    }

    /// The same for a type as some SQL names it.
    pub(super) fn test_named_domain(&mut self, name: &TypeName, value: &Value) {
        let (space, bare) = parse::qualified(&name.names);
        let found: Option<&'a UserType> =
            self.find(space, |space| self.schema.type_in(space, bare));
        if let Some(domain) =
            found.and_then(|found| self.schema.spelling(found, !name.array_bounds.is_empty()))
        {
            self.test_domain(domain, value);
        }
    }

    pub(super) fn names_domain(&self, sql_type: &str) -> bool {
        let (words, mut types) = (parse::words(sql_type), self.schema.catalog.types.iter());
        types.any(|own| {
            matches!(own.kind, crate::catalog::UserTypeKind::Domain { .. })
                && words.last() == Some(&own.name.name)
        })
    }

    /// Whether a type, as a body names it, is a domain whose checks call the schema's own functions.
    pub(super) fn has_calling_domain(&self, sql_type: &str) -> bool {
        let words = parse::words(sql_type);
        let types =
            self.schema.catalog.types.iter().filter(|own| words.last() == Some(&own.name.name));
        let mut checks = types
            .filter_map(|own| self.schema.spelling(own, false))
            .flat_map(|own| self.algebra.domain_rules(own).1);
        checks.any(|check| self.calls_own_function(&check.expression))
    }

    /// Computes the generated columns, and returns when the policies and `NOT NULL`s accept the row.
    pub(super) fn complete_row(
        &mut self,
        table: &'a Relation,
        change: &Change<'_, 'a>,
        record: &mut Record,
    ) -> Formula {
        for column in &table.columns {
            if let (Some(Generation::Computed), Some(sql)) = (column.generation, &column.default) {
                let (value, ty) =
                    (self.eval_on(sql, &table.name.name, record), self.algebra.column_type(column));
                record.set(&column.name, self.algebra.assigned(&value, &ty));
            }
        }
        let mut admitted = self.admits(table, change.command, Clause::Check, record);
        if change.reads {
            let visible = self.admits(table, Command::Select, Clause::Using, record);
            admitted = self.algebra.and([admitted, visible]);
        }
        self.signal(&format!("the policies of {}", table.name.name), !admitted, Vec::new(), true);
        let valid = self.under(admitted, |machine| machine.test_constraints(table, change, record));
        self.algebra.and([admitted, valid])
    }

    /// Where row security does not bind the user, an error prints the whole row.
    pub(super) fn detail(&self, table: &Relation, record: &Record) -> Vec<Value> {
        let is_hidden = self.schema.row_security_binds(self.frame.user, table);
        if is_hidden { Vec::new() } else { record.values() }
    }

    fn test_constraints(
        &mut self,
        table: &'a Relation,
        change: &Change<'_, 'a>,
        record: &Record,
    ) -> Formula {
        let mut conditions = Vec::new();
        for column in &table.columns {
            let value = self.algebra.column(record, &column.name);
            let valid = if self.algebra.is_required(column) {
                self.algebra.is_present(&value)
            } else {
                !self.algebra.fails(&value)
            };
            if self.history.was_elevated {
                self.signal(&column.name, !valid, self.detail(table, record), true);
            }
            // Whether a value that we cannot follow is NULL decides nothing about tenants.
            if !self.algebra.terms_of([valid]).iter().any(|term| self.algebra.is_gap(*term)) {
                conditions.push(valid);
            }
        }
        let holders = [table].into_iter().chain(self.schema.descendants(table));
        let checks =
            holders.flat_map(|holder| &holder.checks).map(|check| (&check.name, &check.expression));
        for (name, sql) in itertools::Itertools::unique(checks) {
            if self.is_worth_testing(sql) {
                let result = self.eval_on(sql, &table.name.name, record);
                let broken = self.algebra.is_false(&result);
                let changed = self.changes_any(change, record, &parse::columns(sql, table));
                let changed = if self.calls_own_function(sql) { Formula::TRUE } else { changed };
                let broken = self.algebra.and([broken, changed]);
                self.signal(name, broken, self.detail(table, record), true);
            }
        }
        let indexed = table
            .indexes
            .iter()
            .flat_map(|index| index.keys.iter().map(|key| &key.expression).chain(&index.predicate));
        for sql in indexed {
            if self.calls_own_function(sql) {
                self.eval_on(sql, &table.name.name, record);
            }
        }
        self.algebra.and(conditions)
    }

    /// When `record` is a new row, or differs from the old one in one of `columns`.
    pub(super) fn changes_any(
        &mut self,
        change: &Change<'_, 'a>,
        record: &Record,
        columns: &[&str],
    ) -> Formula {
        let Some(old) = change.old else { return Formula::TRUE };
        let mut changed = Vec::new();
        for column in columns {
            let (before, after) =
                (self.algebra.column(&old.record, column), self.algebra.column(record, column));
            changed.push(!self.algebra.same_value(&before, &after));
        }
        self.algebra.or(changed)
    }

    /// A cast that the SQL asks for, and that may fail.
    pub(super) fn convert(&mut self, value: &Value, to: &Type) -> Value {
        if self.algebra.has_custom_cast(&value.ty, to) {
            self.unknown_call(&format!("the user-defined cast to {}", to.sql));
        }
        let result =
            self.algebra.cast(value, &to.clone().folded_if(value.ty.has_loose_collation()));
        self.conversion_may_fail(value, &result);
        result
    }

    /// The same on assignment.
    pub(super) fn store_as(&mut self, value: &Value, to: &Type) -> Value {
        if self.algebra.has_custom_cast(&value.ty, to) {
            self.unknown_call(&format!("the user-defined cast to {}", to.sql));
        }
        let result = self.algebra.assigned(value, to);
        self.conversion_may_fail(value, &result);
        let fits = value.ty == *to
            || value.terms().all(|(_, term)| self.algebra.types.get(&term) == Some(to));
        if self.history.was_elevated && !to.modifiers.is_empty() && !fits {
            self.may_fail("a value that is too long", std::slice::from_ref(value));
        }
        result
    }
}
