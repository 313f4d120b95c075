//! Calls: the built-in functions that matter, and the bodies of the schema's own.

use std::rc::Rc;

use itertools::Itertools;
use pg_query::{NodeEnum, protobuf::FuncCall};

use super::{
    Callee, Columns, Frame, Origin, Outcome, Tracer, Value, constant,
    expr::{concatenation, derived},
    kinds, merge, pack,
    query::renamed,
};
use crate::{
    catalog::Function,
    model::canonical,
    options::Input,
    program::{
        Body, parse,
        plpgsql::{Block, Declaration, Head, Place, Query, Statement},
    },
};

impl<'a> Tracer<'_, 'a> {
    pub(super) fn call(&mut self, call: &FuncCall) -> Columns<'a> {
        let (qualifier, name) = parse::qualified(&call.funcname);
        let arguments: Vec<_> = kinds(&call.args).map(|argument| self.value(argument)).collect();
        self.optional(&call.agg_filter);
        let Some(function) = self.resolve(qualifier, name, arguments.len()) else {
            return vec![("value".to_owned(), self.built_in(name, &arguments))];
        };
        let mut bound = vec![Value::new(); function.inputs().count()];
        for (place, (node, value)) in kinds(&call.args).zip(arguments).enumerate() {
            let place = match node {
                NodeEnum::NamedArgExpr(named) => {
                    function.inputs().position(|a| a.name == named.name)
                }
                _ => Some(place.min(bound.len().saturating_sub(1))),
            };
            if let Some(slot) = place.and_then(|place| bound.get_mut(place)) {
                slot.extend(value);
            }
        }
        self.enter(function, bound).columns.clone()
    }

    /// The function with a readable body that a call means, going by the number of arguments.
    fn resolve(&self, qualifier: Option<&str>, name: &str, given: usize) -> Option<&'a Function> {
        let fits = |function: &Function| {
            let needed = function.inputs().filter(|input| input.default.is_none()).count();
            let open = function.inputs().any(|input| input.variadic);
            given >= needed && (open || given <= function.inputs().count())
        };
        let overloads = self.schema.functions_named(name);
        self.search_path(qualifier).into_iter().find_map(|schema| {
            let readable = overloads.iter().copied().filter(|own| !own.definition.is_empty());
            // An overload that calls its namesake means another one.
            readable
                .filter(|own| own.name.schema == schema && fits(own))
                .min_by_key(|own| self.frame.function.is_some_and(|f| std::ptr::eq(f, *own)))
        })
    }

    fn built_in(&mut self, name: &str, arguments: &[Value<'a>]) -> Value<'a> {
        match (name, arguments) {
            ("current_setting", [setting, ..]) => constant(setting)
                .map(|setting| self.read(canonical(&Input::setting(setting, &[]))))
                .into_iter()
                .collect(),
            (_, [json, path @ ..]) if name.contains("_extract_path") => {
                path.iter().fold(json.clone(), |json, key| self.member(&json, key))
            }
            ("jsonb_build_object", _) => {
                let members = arguments.iter().tuples();
                let named = members
                    .filter_map(|(key, value)| Some((constant(key)?.to_owned(), value.clone())));
                let fields = named.flat_map(|(key, value)| {
                    value.into_iter().map(move |origin| Origin::Field(key.clone(), origin.into()))
                });
                fields.collect()
            }
            ("concat", _) => concatenation(arguments),
            ("pg_has_role", [.., role, _]) => {
                let user = [self.read(Input::CurrentUser)].into();
                self.compare(&user, role);
                Value::new()
            }
            (
                "position" | "strpos" | "starts_with" | "array_position" | "jsonb_exists"
                | "regexp_like" | "texteq",
                [left, right, ..],
            ) => {
                self.compare(left, right);
                Value::new()
            }
            ("count" | "cardinality", _) => Value::new(),
            _ if name.ends_with("length") => Value::new(),
            // A column that is cut into pieces, such as a file's path, is not a tenant column.
            ("split_part" | "string_to_array" | "regexp_match" | "regexp_split_to_array", _) => {
                let whole = derived(arguments).into_iter();
                whole.filter(|origin| matches!(origin, Origin::Input(_))).collect()
            }
            _ => derived(arguments),
        }
    }

    pub(super) fn enter(
        &mut self,
        function: &'a Function,
        arguments: Vec<Value<'a>>,
    ) -> Rc<Outcome<'a>> {
        let callee = Callee::Function(function.signature(), arguments.clone());
        let frame = Frame { function: Some(function), ..Frame::default() };
        self.once(callee, frame, |this| {
            for (place, (input, mut value)) in function.inputs().zip(arguments).enumerate() {
                if let Some(default) = input.default.as_ref().filter(|_| value.is_empty()) {
                    value = pack(&this.text(&format!("SELECT {default}")));
                }
                this.frame.variables.insert(format!("${}", place + 1), value.clone());
                this.frame.variables.insert(input.name.clone(), value);
            }
            this.run(function)
        })
    }

    fn run(&mut self, function: &'a Function) -> Columns<'a> {
        let mut result = Columns::new();
        match self.program.body(function) {
            Body::Sql { statements, .. } => {
                statements.iter().for_each(|statement| result = self.statement(statement));
            }
            Body::Plpgsql(block) => {
                self.declare(block);
                for statement in block.all_statements() {
                    merge(&mut result, self.step(statement));
                }
            }
            Body::Unreadable(_) => {}
        }
        let outputs = || function.arguments.iter().filter(|a| a.output).map(|a| a.name.as_str());
        let assigned = |name| self.frame.variables.get(name).cloned().unwrap_or_default();
        merge(&mut result, outputs().map(|name| (String::new(), assigned(name))).collect());
        renamed(result, outputs())
    }

    fn declare(&mut self, block: &Block) {
        for declaration in &block.declarations {
            let (name, value) = match declaration {
                Declaration::Variable { name, initial: Some(sql), .. } => {
                    (name, pack(&self.first(sql.parsed())))
                }
                Declaration::Alias { name, of } => {
                    (name, self.frame.variables.get(of).cloned().unwrap_or_default())
                }
                Declaration::Variable { .. } => continue,
            };
            self.frame.variables.entry(name.clone()).or_default().extend(value);
        }
    }

    /// Traces one statement without those inside it, and gives what it returns.
    fn step(&mut self, statement: &Statement) -> Columns<'a> {
        match statement {
            Statement::Block(block) => self.declare(block),
            Statement::Assign(place, sql) => {
                let columns = self.first(sql.parsed());
                self.assign(std::slice::from_ref(place), columns);
            }
            Statement::Run { query: Query::Static(sql), into: targets, .. }
            | Statement::Loop(
                Head::Rows(targets, Query::Static(sql)) | Head::Values { targets, array: sql, .. },
                _,
            ) => {
                let columns = self.first(sql.parsed());
                self.assign(targets, columns);
            }
            Statement::Return(Some(sql))
            | Statement::ReturnNext(Some(sql))
            | Statement::ReturnQuery(Query::Static(sql)) => return self.first(sql.parsed()),
            other => other.sql().iter().for_each(|sql| drop(self.first(sql.parsed()))),
        }
        Columns::new()
    }

    fn assign(&mut self, targets: &[Place], columns: Columns<'a>) {
        let values = match targets {
            [_] => vec![pack(&columns)],
            _ => columns.into_iter().map(|(_, value)| value).collect(),
        };
        for (target, value) in targets.iter().zip(values) {
            self.frame.variables.entry(target[0].clone()).or_default().extend(value);
        }
    }
}
