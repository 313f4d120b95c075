//! Runs every branch of a body at once. A loop runs once, as any of its iterations.

use std::collections::HashSet;

use pg_query::NodeEnum;

use crate::{
    catalog::Function,
    logic::Formula,
    program::{
        Uses,
        plpgsql::{self, Block, Head, Place, Query, Sql, Statement},
    },
    symbolic::{Machine, Record, Type, Value, call::Returned, query::Rows},
};

pub(super) struct Run<'m, 'a> {
    pub machine: &'m mut Machine<'a>,
    function: &'a Function,
    /// How many branches deep execution is.
    pub depth: usize,
    returns: Vec<(Formula, Record)>,
    emitted: Rows,
    raised: Vec<Formula>,

    /// The variables of type `record`, which take the shape of what they are given.
    pub shapeless: HashSet<usize>,
    /// The variables that refuse some values: those that are `NOT NULL` or of a domain.
    pub constrained: HashSet<usize>,
}

impl<'a> Machine<'a> {
    pub(in crate::symbolic) fn run_block(
        &mut self,
        function: &'a Function,
        block: &Block,
    ) -> Returned {
        let (mark, entry) = (self.mark(), self.path);
        self.frame.variables_first = block.variables_first;
        self.frame.declare(&function.name.name, "found", Value::boolean(Formula::FALSE), 0);
        let mut run = Run {
            machine: self,
            function,
            depth: 0,
            returns: Vec::new(),
            emitted: Rows::none(),
            raised: Vec::new(),

            shapeless: HashSet::new(),
            constrained: HashSet::new(),
        };
        run.block(block);
        let needs_no_value = function.returns_set
            || ["void", "-", ""].contains(&&*function.returns)
            || function.kind == crate::catalog::FunctionKind::Procedure
            || function.arguments.iter().any(|argument| argument.output);
        if needs_no_value {
            run.give_back(None)
        } else {
            run.raise_own("no RETURN", Formula::TRUE)
        }
        let Run { returns, emitted, raised, .. } = run;
        self.path = entry;
        let fails = self.algebra.or(raised);
        self.keep_only_if(mark, !fails);
        let mut results = returns.into_iter().rev();
        let last = results
            .next()
            .map(|(_, record)| record)
            .unwrap_or_else(|| Rows::one("", Value::null()).record);
        let record = results
            .fold(last, |later, (when, record)| self.algebra.either_record(when, &record, &later));
        Returned {
            rows: if function.returns_set { emitted } else { Rows { when: Formula::TRUE, record } },
            fails,
        }
    }
}

impl Run<'_, '_> {
    /// Ends execution where `condition` holds, and returns when that is.
    fn stop(&mut self, condition: Formula) -> Formula {
        let machine = &mut *self.machine;
        let here = machine.algebra.and([machine.path, condition]);
        machine.path = machine.algebra.and([machine.path, !condition]);
        here
    }

    fn raise(&mut self, condition: Formula) {
        let here = self.stop(condition);
        self.raised.push(here);
    }

    /// An error of PL/pgSQL's own.
    fn raise_own(&mut self, wording: &str, condition: Formula) {
        self.machine.signal(wording, condition, Vec::new(), true);
        self.raise(condition);
    }

    pub(super) fn eval(&mut self, sql: &Sql) -> Value {
        let value = self.machine.eval_parsed(&sql.text, sql.parsed());
        let fails = self.machine.statement_fails(&Rows::one("", value.clone()));
        self.raise(fails);
        value
    }

    fn test(&mut self, sql: &Sql) -> Formula {
        let value = self.eval(sql);
        self.machine.algebra.is_true(&value)
    }

    fn block(&mut self, block: &Block) {
        let outer = self.machine.frame.variables.len();
        block.declarations.iter().for_each(|declaration| self.declare(&block.label, declaration));
        if block.handlers.is_empty() {
            self.statements(&block.body)
        } else {
            self.guarded(block)
        }
        self.machine.frame.variables.truncate(outer);
    }

    /// A block with handlers. Anything in it may fail, for reasons that we know or not.
    fn guarded(&mut self, block: &Block) {
        let (mark, entry) = (self.machine.mark(), self.machine.path);
        let (returns, raised) = (self.returns.len(), self.raised.len());
        self.branch(&block.body);
        let machine = &mut *self.machine;
        let (failed, otherwise) = (
            machine.algebra.or(self.raised.drain(raised..)),
            machine.algebra.gap_flag("an exception handler"),
        );
        let caught = machine.algebra.or([failed, otherwise]);
        machine.keep_only_if(mark, !caught);
        let is_caught =
            |signal: &&mut crate::symbolic::Signal| block.catches_all && signal.is_error;
        machine.signals[mark.signals..]
            .iter_mut()
            .filter(is_caught)
            .for_each(|own| own.when = Formula::FALSE);
        self.returns[returns..]
            .iter_mut()
            .for_each(|(when, _)| *when = machine.algebra.and([*when, !caught]));
        let mut ends = vec![machine.algebra.and([machine.path, !caught])];
        machine.path = machine.algebra.and([entry, caught]);
        self.depth += 1;
        self.scramble_assigned(&block.body, "a variable after an error");
        self.depth -= 1;
        for (place, handler) in block.handlers.iter().enumerate() {
            let chosen = if place + 1 == block.handlers.len() {
                Formula::TRUE
            } else {
                self.machine.algebra.flag()
            };
            let here = self.stop(chosen);
            let rest = std::mem::replace(&mut self.machine.path, here);
            self.branch(handler);
            ends.push(std::mem::replace(&mut self.machine.path, rest));
        }
        self.machine.path = self.machine.algebra.or(ends);
    }

    fn branch(&mut self, statements: &[Statement]) {
        self.depth += 1;
        self.statements(statements);
        self.depth -= 1;
    }

    fn statements(&mut self, statements: &[Statement]) {
        for statement in statements {
            if self.machine.path != Formula::FALSE {
                self.statement(statement);
            }
        }
    }

    fn statement(&mut self, statement: &Statement) {
        match statement {
            Statement::Block(block) => self.block(block),
            Statement::Assign(place, sql) => {
                let value = self.eval(sql);
                self.assign(place, &value);
            }
            Statement::Scramble(places, expressions) => {
                expressions
                    .iter()
                    .for_each(|sql| drop(self.machine.eval_parsed(&sql.text, sql.parsed())));
                self.machine.history.failures.clear();
                let found = vec!["found".to_owned()];
                let fetches = (expressions.is_empty() && !places.is_empty()).then_some(&found);
                places.iter().chain(fetches).for_each(|place| {
                    self.scramble(place, "an array element, a cursor or a row count")
                });
            }
            Statement::If(arms) => self.conditional(arms),
            Statement::Loop(head, body) => self.repetition(head, body),
            Statement::Leave(sql) => {
                let leaves = self.test(sql);
                self.stop(leaves);
            }
            Statement::Return(sql) => self.give_back(sql.as_ref()),
            Statement::ReturnNext(sql) => {
                let record = self.result(sql.as_ref());
                let record = self.machine.shaped(self.function, record);
                let this = self.machine.algebra.flag();
                self.emit(this, &Rows { when: Formula::TRUE, record });
            }
            Statement::ReturnQuery(query) => {
                let (mark, this) = (self.machine.mark(), self.machine.algebra.flag());
                let rows = self.query(query);
                self.machine.filter_reads(mark, this);
                let record = self.machine.shaped(self.function, rows.record);
                self.emit(this, &Rows { when: rows.when, record });
                self.scramble(&["found".to_owned()], "whether a query returned rows");
            }
            Statement::Raise { error, wording, arguments } => {
                let values = arguments.iter().map(|sql| self.eval(sql)).collect();
                self.machine.signal(wording, Formula::TRUE, values, *error);
                self.raise((*error).into());
            }
            Statement::Assert(parts) => {
                let mut values: Vec<_> = parts
                    .iter()
                    .map(|sql| self.machine.eval_parsed(&sql.text, sql.parsed()))
                    .collect();
                let holds = self.machine.algebra.is_true(&values.remove(0));
                self.machine.signal("an assertion", !holds, values, true);
                self.machine.history.failures.clear();
            }
            Statement::Run { query, into, strict } => self.run(query, into, *strict),
        }
    }

    fn conditional(&mut self, arms: &[(Sql, Vec<Statement>)]) {
        let (entry, mut ends, mut undisturbed) = (self.machine.path, Vec::new(), true);
        for (test, body) in arms {
            let before = self.machine.path;
            let passes = self.test(test);
            undisturbed &= self.machine.path == before;
            let taken = self.stop(passes);
            let rest = std::mem::replace(&mut self.machine.path, taken);
            self.branch(body);
            undisturbed &= self.machine.path == taken;
            ends.push(std::mem::replace(&mut self.machine.path, rest));
        }
        ends.push(self.machine.path);
        self.machine.path = if undisturbed { entry } else { self.machine.algebra.or(ends) };
    }

    fn result(&mut self, sql: Option<&Sql>) -> Record {
        if let Some(sql) = sql {
            return Rows::one("", self.eval(sql)).record;
        }
        let frame = &self.machine.frame;
        let outputs = self
            .function
            .arguments
            .iter()
            .zip(&frame.parameters)
            .filter(|(argument, _)| argument.output);
        let fields: Vec<_> =
            outputs.map(|(_, place)| ("".into(), frame.variables[*place].value.clone())).collect();
        if fields.is_empty() {
            Rows::one("", Value::null()).record
        } else {
            Record { fields, unlisted: None }
        }
    }

    fn give_back(&mut self, sql: Option<&Sql>) {
        let record = self.result(sql);
        let record = self.machine.shaped(self.function, record);
        let here = self.stop(Formula::TRUE);
        if here != Formula::FALSE {
            self.returns.push((here, record));
        }
    }

    fn emit(&mut self, this: Formula, rows: &Rows) {
        let rows = Rows {
            when: self.machine.algebra.and([self.machine.path, rows.when]),
            record: rows.record.clone(),
        };
        self.emitted = self.machine.either_rows(this, &rows, &self.emitted);
    }

    fn query(&mut self, query: &Query) -> Rows {
        let rows = match query {
            Query::Static(sql) => self.machine.run_parsed(&sql.text, sql.parsed()),
            Query::Dynamic { text, using } => self.machine.run_dynamic(text, using),
        };
        let fails = self.machine.statement_fails(&rows);
        self.raise(fails);
        rows
    }

    fn run(&mut self, query: &Query, into: &[Place], strict: bool) {
        let mark = self.machine.mark();
        let rows = self.query(query);
        let mut found = match into {
            [] => self.machine.found(mark, rows.when),
            _ => self.machine.found_value(mark, rows.when),
        };
        if let Query::Static(sql) = query {
            if inserts_one_row(sql) {
                found = rows.when;
            }
            if sql.is_call() {
                self.scramble_all("a variable that a procedure may have set");
            }
            self.assign(&["found".to_owned()], &Value::boolean(found));
        }
        if strict {
            self.raise_own("query returned no rows", !found);
        }
        let record = self.machine.algebra.or_nulls(found, &rows.record);
        self.assign_row(into, record);
    }

    /// Whether these statements, or what they call, may change a setting.
    fn changes_settings(&self, body: &[Statement]) -> bool {
        let (schema, program) = (self.machine.schema, self.machine.program);
        !program.summary(schema, self.function).sets.is_empty()
            && plpgsql::flatten(body).iter().flat_map(|statement| statement.sql()).any(|sql| {
                let uses = Uses::of_statements(schema, &sql.text);
                !program.summarize(schema, uses, crate::program::Follow::All).sets.is_empty()
            })
    }

    fn repetition(&mut self, head: &Head, body: &[Statement]) {
        const EARLIER: &str = "a variable that a loop changes";
        let (outer, mark) = (self.machine.frame.variables.len(), self.machine.mark());
        let source = match head {
            Head::While(_) => None,
            Head::Rows(targets, query) => Some((targets, self.query(query))),
            Head::Values { targets, declares, array } => {
                let array = self.eval(array);
                self.machine.may_refuse("a loop over NULL", &array);
                if let Some(name) =
                    targets.first().and_then(|target| target.first()).filter(|_| *declares)
                {
                    self.machine.frame.declare(
                        "",
                        name,
                        Value::null().typed(Type::builtin("int4")),
                        self.depth,
                    );
                }
                let listed =
                    if *declares { None } else { self.machine.builtin_rows("unnest", &[array]) };
                Some((targets, listed.unwrap_or_else(|| self.machine.any_rows("a loop's counter"))))
            }
        };
        self.machine.loosen_reads(mark);
        self.machine.add_planner_barrier(mark);
        self.machine.history.unknown_writes += 1;
        if self.changes_settings(body) {
            let unknown =
                self.machine.algebra.opaque("a setting that a loop changes", Type::text());
            self.machine.set_config(None, &unknown);
        }
        self.scramble_assigned(body, EARLIER);
        let returns = plpgsql::flatten(body).iter().any(|own| matches!(own, Statement::Return(_)));
        let (entry, stops) = (self.machine.path, (self.returns.len(), self.raised.len()));
        let iterates = self.machine.algebra.flag();
        self.stop(!iterates);
        self.depth += 1;
        if let Some((targets, rows)) = &source {
            self.stop(!rows.when);
            self.assign_row(targets, rows.record.clone());
        } else if let Head::While(test) = head {
            let goes_on = self.test(test);
            self.stop(!goes_on);
        }
        self.statements(body);
        self.depth -= 1;
        let stopped =
            self.returns[stops.0..].iter().map(|(when, _)| when).chain(&self.raised[stops.1..]);
        self.machine.path = self.machine.algebra.and(stopped.map(|when| !*when).chain([entry]));
        self.scramble_assigned(body, EARLIER);
        source
            .iter()
            .flat_map(|(targets, _)| *targets)
            .for_each(|target| self.scramble(target, EARLIER));
        self.scramble(&["found".to_owned()], EARLIER);
        self.machine.frame.variables.truncate(outer);
        // An iteration that wrote or emitted a row may be followed by another that returns.
        if returns && (self.function.returns_set || self.machine.effects.len() > mark.effects) {
            let later = self.machine.algebra.gap_flag("a `RETURN` within a loop");
            let here = self.stop(later);
            let record =
                self.machine.shaped(self.function, Record::unknown("a `RETURN` within a loop"));
            self.returns.push((here, record));
        }
    }
}

/// For such a statement the row that stands for all is the only one.
fn inserts_one_row(sql: &Sql) -> bool {
    let Ok(parsed) = sql.parsed() else { return false };
    let [NodeEnum::InsertStmt(insert)] = &parsed[..] else { return false };
    match insert.select_stmt.as_ref().and_then(|node| node.node.as_ref()) {
        Some(NodeEnum::SelectStmt(select)) => select.values_lists.len() == 1,
        _ => true,
    }
}
