//! Calls, with the function's body run in place.

use pg_query::{NodeEnum, protobuf::FuncCall};

use super::{
    Kind, Machine, Record, Type, Value, Via, aggregate, builtins, frame::Frame, parse, query::Rows,
    value::Datum,
};
use crate::{
    catalog::{Column, Function, FunctionKind, Operator, Privilege, Volatility},
    logic::Formula,
    program::{self, Body},
    sql::ident,
};

/// What a function gives back. Unless it returns a set, there is one row.
pub(crate) struct Returned {
    pub rows: Rows,
    pub fails: Formula,
}

impl<'a> Machine<'a> {
    pub(super) fn call_in_expression(&mut self, call: &FuncCall) -> Value {
        let (returned, is_set, is_record) = self.call(call);
        if is_set {
            self.level().expansions.push(returned.rows.when);
        }
        let record = returned.rows.record;
        let value = if is_record { Value::record(record) } else { self.first_column(&record) };
        self.algebra.either(returned.fails, &Value::error(), &value)
    }

    /// The schema's own operators that a name could mean.
    pub(super) fn own_operators(
        &self,
        (namespace, name): (Option<&str>, &str),
    ) -> Vec<&'a Operator> {
        let named = self
            .schema
            .catalog
            .operators
            .iter()
            .filter(|own| !own.extension && own.name.name == name);
        named.filter(|own| self.namespaces(namespace).contains(&own.name.schema)).collect()
    }

    /// With its schema given, an operator is a call. A bare one may be PostgreSQL's own as well.
    pub(super) fn own_operator(
        &mut self,
        operator: (Option<&str>, &str),
        operands: &[Value],
    ) -> Value {
        let candidates = self.own_operators(operator);
        let functions = candidates.iter().flat_map(|own| self.schema.functions(&own.function));
        let functions: Vec<_> =
            functions.filter(|own| own.inputs().count() == operands.len()).collect();
        if let ([function], Some(_)) = (&functions[..], operator.0) {
            let inputs: Vec<_> = operands.iter().cloned().map(Some).collect();
            let returned = self.run_function(function, &inputs, Vec::new());
            let value = self.first_column(&returned.rows.record);
            return self.algebra.either(returned.fails, &Value::error(), &value);
        }
        let what = format!("the operator {} of schema {}", operator.1, candidates[0].name.schema);
        self.note_elevated_unknown(&functions, &what);
        self.not_understood(&what)
    }

    pub(super) fn call_in_from(&mut self, call: &FuncCall) -> Rows {
        let Returned { rows, fails } = self.call(call).0;
        let failed = self.algebra.and([self.path, fails]);
        self.fail_if_evaluated(failed);
        Rows { when: self.algebra.and([rows.when, !fails]), ..rows }
    }

    /// Also whether the result is a set, and whether it is a record.
    fn call(&mut self, call: &FuncCall) -> (Returned, bool, bool) {
        let (namespace, name) = parse::qualified(&call.funcname);
        let plain = |value| {
            (Returned { rows: Rows::one(name, value), fails: Formula::FALSE }, false, false)
        };
        let visible = self.visible_functions(namespace, name);
        let is_aggregate = if visible.is_empty() {
            aggregate::is_aggregate(name, call)
        } else {
            call.over.is_some()
                || visible.iter().any(|function| function.kind == FunctionKind::Aggregate)
        };
        if is_aggregate {
            if visible.iter().any(|function| !function.extension)
                || !program::builtins::is_effect_free(name)
            {
                let what = format!("the aggregate `{name}`");
                let steps = visible.iter().flat_map(|function| &function.steps);
                let steps: Vec<_> = steps.flat_map(|step| self.schema.functions(step)).collect();
                self.note_elevated_unknown(&steps, &what);
                self.unknown_call(&what);
            }
            return plain(self.aggregate(name, call));
        }
        let given: Vec<_> =
            call.args.iter().map(|node| (argument_name(node), self.eval(node))).collect();
        let fitting = self.fitting(&visible, &given, call.func_variadic);
        let values: Vec<_> = given.into_iter().map(|(_, value)| value).collect();
        if namespace.is_none() {
            self.note_impostor(name, fitting.first().map(|(function, _)| *function), values.len());
        }
        match &fitting[..] {
            [(function, arguments)]
                if let ([Some(path)], true) = (
                    &arguments[..],
                    self.schema.is_supabase && function.name.to_string() == "storage.foldername",
                ) =>
            {
                plain(self.algebra.folders(path))
            }
            [(function, arguments)]
                if is_followed(function) && (namespace.is_some() || !builtins::is_known(name)) =>
            {
                if !self.schema.granted(self.frame.user, &function.grants, Privilege::Execute) {
                    self.signal(
                        &format!("no right to call {name}"),
                        Formula::TRUE,
                        Vec::new(),
                        true,
                    );
                    return (Returned { rows: Rows::none(), fails: Formula::TRUE }, false, false);
                }
                let (is_record, read) =
                    (self.result_columns(function).is_some(), self.history.settings_read);
                let returned = self.run_function(function, arguments, Vec::new());
                if self.history.settings_read > read && self.is_folded(function, &values) {
                    self.frozen.push(function);
                }
                (returned, function.returns_set, is_record)
            }

            _ if visible.iter().any(|function| !function.extension || function.definer) => {
                let what = format!("a call of `{name}` that several functions could answer");
                self.note_elevated_unknown(&visible, &what);
                (Returned { rows: self.unknown_rows(&what), fails: Formula::FALSE }, false, false)
            }
            _ => match self.builtin_rows(name, &values).inspect(|_| {
                if name != "unnest" {
                    self.may_fail(name, &values);
                }
            }) {
                Some(rows) => (Returned { rows, fails: Formula::FALSE }, true, false),
                None => {
                    let callee = visible.first().map_or_else(
                        || format!("pg_catalog.{}", ident(name)),
                        |f| f.name.to_string(),
                    );
                    let value = self.builtin(name, &callee, &values);
                    let mut result = plain(value);
                    if !builtins::is_known(name) {
                        result.0.rows.record.unlisted =
                            Some(format!("the function `{name}`").into());
                    }
                    result
                }
            },
        }
    }

    /// Whether the planner may replace the call with its result.
    fn is_folded(&self, function: &Function, arguments: &[Value]) -> bool {
        let is_constant =
            |value: &Value| value.terms().all(|(_, term)| self.algebra.is_constant(term));
        function.volatility == Volatility::Immutable
            && !function.returns_set
            && arguments.iter().all(is_constant)
    }

    fn note_elevated_unknown(&mut self, candidates: &[&'a Function], what: &str) {
        if let Some(function) = candidates.iter().find(|function| function.definer) {
            self.in_frame(self.function_frame(function), |machine| machine.unknown_effect(what));
        }
    }

    fn function_frame(&self, function: &'a Function) -> Frame<'a> {
        let user = if function.definer { function.owner.as_str() } else { self.frame.user };
        Frame {
            user,
            rights: user,
            via: if function.definer { Via::Definer(function) } else { self.frame.via },
            pinned_path: function
                .settings
                .get("search_path")
                .map(String::as_str)
                .or(self.frame.pinned_path),
            ..self.frame.for_catalog_sql()
        }
    }

    /// The names and types of the result's columns, if it is a record whose columns are known.
    pub(super) fn result_columns(
        &mut self,
        function: &'a Function,
    ) -> Option<Vec<(&'a str, Type)>> {
        let outputs: Vec<_> =
            function.arguments.iter().filter(|argument| argument.output).collect();
        if outputs.len() > 1 {
            return Some(
                outputs
                    .iter()
                    .map(|output| (&*output.name, self.algebra.catalog_type(&output.sql_type)))
                    .collect(),
            );
        }
        let columns = self.fields_of(&function.returns)?;
        Some(
            columns
                .iter()
                .map(|column| (&*column.name, self.algebra.column_type(column)))
                .collect(),
        )
    }

    /// The fields of a row type or composite type, as the catalog spells it.
    pub(crate) fn fields_of(&mut self, sql_type: &str) -> Option<&'a [Column]> {
        self.in_frame(self.frame.for_catalog_sql(), |machine| machine.composite(sql_type))
    }

    /// Runs `function`. A missing input takes its default; `context` holds a trigger's variables.
    pub(crate) fn run_function(
        &mut self,
        function: &'a Function,
        inputs: &[Option<Value>],
        context: Vec<(&str, Value)>,
    ) -> Returned {
        self.called.insert(std::ptr::from_ref(function), function);
        let (mut frame, mut nulls, mut errors) =
            (self.function_frame(function), Vec::new(), Vec::new());
        let is_loose = inputs.iter().flatten().any(|value| value.ty.has_loose_collation());
        let mut inputs = inputs.iter();
        for argument in &function.arguments {
            let value = match (argument.input.then(|| inputs.next()).flatten(), &argument.default) {
                (Some(Some(value)), _) => value.clone(),
                (_, Some(default)) => self.eval_on(default, "", &Record::default()),
                _ => Value::null(),
            };
            let ty = self.algebra.catalog_type(&argument.sql_type).folded_if(is_loose);
            let value =
                if ty.sql.starts_with("any") { value } else { self.algebra.assigned(&value, &ty) };
            if argument.input {
                self.test_domain(&argument.sql_type, &value);
                nulls.push(self.algebra.is_null(&value));
                // Inlining drops an argument that the body does not use.
                let is_evaluated =
                    if is_inlined(function) { self.algebra.flag() } else { Formula::TRUE };
                let fails = self.algebra.fails(&value);
                errors.push(self.algebra.and([is_evaluated, fails]));
            }
            if argument.input || function.language == "plpgsql" {
                frame.parameters.push(frame.variables.len());
                frame.declare(&function.name.name, &argument.name, value, 0);
            }
        }
        context
            .into_iter()
            .for_each(|(name, value)| frame.declare(&function.name.name, name, value, 0));
        let given: Vec<_> = frame.variables.iter().map(|variable| variable.value.clone()).collect();
        let skipped = if function.strict { self.algebra.or(nulls) } else { Formula::FALSE };
        let (mark, failures) = (self.mark(), std::mem::take(&mut self.history.failures));
        let returned = self.under(!skipped, |machine| {
            machine.note_outward_call(function, &given);
            if let Some(returned) = machine.call_proved(function, &given) {
                return returned;
            }
            machine.in_frame(frame, |machine| {
                let body = |machine: &mut Self| {
                    machine.with_settings(&function.settings, |machine| machine.body(function))
                };
                machine.nested("call", function, body).unwrap_or_else(|| {
                    machine.unreadable(&format!(
                        "the recursive or deeply nested function {}",
                        function.name
                    ))
                })
            })
        });
        self.history.failures = failures;
        self.attribute_signals(mark, &given);
        if !is_inlined(function) {
            self.add_planner_barrier(mark);
        }
        let mut shaped = self.shaped(function, returned.rows.record);
        for (_, value) in &mut shaped.fields {
            value.ty = value.ty.clone().folded_if(is_loose);
        }
        let rows = match function.returns_set {
            true => Rows { when: self.algebra.and([!skipped, returned.rows.when]), record: shaped },
            false => Rows { when: Formula::TRUE, record: self.algebra.or_nulls(!skipped, &shaped) },
        };
        errors.push(self.algebra.and([!skipped, returned.fails]));
        Returned { rows, fails: self.algebra.or(errors) }
    }

    pub(super) fn unreadable(&mut self, what: &str) -> Returned {
        Returned { rows: self.unknown_rows(what), fails: Formula::FALSE }
    }

    /// Gives a body's result the names and types that the function declares.
    pub(super) fn shaped(&mut self, function: &'a Function, mut record: Record) -> Record {
        let Some(columns) = self.result_columns(function) else {
            let ty = self.algebra.catalog_type(&function.returns);
            let output = function
                .arguments
                .iter()
                .find(|argument| argument.output && !argument.name.is_empty());
            let name = output.map_or(&function.name.name, |output| &output.name);
            let value = self.first_column(&record);
            // The type may be a record whose fields we do not know.
            let open = ty.kind == Kind::Other
                && (ty.sql.contains('.') || ty.sql.starts_with("any") || &*ty.sql == "record");
            if open {
                let what = format!("the result of {}", function.name);
                let value = self.algebra.opaque(&what, Type::unknown());
                return Record { unlisted: Some(what.into()), ..Rows::one(name, value).record };
            }
            let keeps = matches!(&*ty.sql, "trigger" | "void");
            return Rows::one(name, if keeps { value } else { self.store_as(&value, &ty) }).record;
        };
        if let [(_, whole)] = &record.fields[..]
            && whole.cases.iter().any(|(_, datum)| matches!(datum, Datum::Record(_)))
        {
            let whole = whole.clone();
            let fields =
                (0..columns.len()).map(|place| ("".into(), self.algebra.field_at(&whole, place)));
            record = Record { fields: fields.collect(), unlisted: None };
        }
        let mut shaped = Record::default();
        for (place, (name, ty)) in columns.into_iter().enumerate() {
            let value = self.algebra.column_at(&record, place);
            shaped.fields.push((name.into(), self.store_as(&value, &ty)));
        }
        shaped
    }

    fn body(&mut self, function: &'a Function) -> Returned {
        let body = self.program.body(function);
        if matches!(body, Body::Plpgsql(_) | Body::Sql { bound: false, .. }) {
            self.frame.body_of = Some(function);
            self.note_writable_path();
        }
        match body {
            Body::Sql { statements, .. } => self.sql_body(function, statements),
            Body::Plpgsql(block) => self.run_block(function, block),
            Body::Unreadable(why) => self.unreadable(why),
        }
    }

    fn sql_body(&mut self, function: &'a Function, statements: &[NodeEnum]) -> Returned {
        let (start, entry, mut failures) = (self.mark(), self.path, Vec::new());
        let mut result = Rows::one("", Value::null());
        for (place, statement) in statements.iter().enumerate() {
            let mark = self.mark();
            result = self.statement(statement);
            let is_last = place + 1 == statements.len();
            if !(is_last && function.returns_set) {
                let found = self.found_value(mark, result.when);
                result = Rows { when: found, record: self.algebra.or_nulls(found, &result.record) };
            }
            failures.push(self.statement_fails(&result));
            self.path = self.algebra.and([self.path, !failures[place]]);
        }
        self.path = entry;
        let fails = self.algebra.or(failures);
        self.keep_only_if(start, !fails);
        Returned { rows: result, fails }
    }
}

fn argument_name(node: &pg_query::protobuf::Node) -> Option<&str> {
    if let Some(NodeEnum::NamedArgExpr(named)) = &node.node { Some(&named.name) } else { None }
}

/// Whether the planner may put the body in place of the call, where it meets the caller's conditions.
fn is_inlined(function: &Function) -> bool {
    !function.definer && function.language == "sql"
}

/// Whether its body is run in place. An extension's is, unless it is listed as free of effects.
fn is_followed(function: &Function) -> bool {
    let is_listed = program::builtins::is_effect_free(&function.name.name);
    !function.extension || (!function.definition.is_empty() && !is_listed)
}
