//! Aggregate and window functions.

use std::{
    cell::{Cell, LazyCell},
    rc::Rc,
};

use pg_query::{
    NodeEnum,
    protobuf::{FuncCall, Node, WindowDef},
};

use super::{
    Machine, State,
    effects::Mark,
    types::Type,
    value::{Bag, Datum, Value},
};
use crate::{logic::Formula, program::builtins};

/// The state of a select list as far as aggregates go.
pub(super) struct Grouping {
    /// Where the query began.
    pub start: Mark,
    /// When the row that stands for the input exists.
    pub input: Formula,
    /// Whether that row can stand for an aggregate's result. The first takes it, since a second
    /// could need another row.
    pub is_free: bool,
    pub aggregated: bool,
    pub windowed: bool,
    /// Whether some window spans all rows, so that no condition can be moved below it.
    pub has_whole_window: bool,
}

pub(super) fn is_aggregate(name: &str, call: &FuncCall) -> bool {
    call.agg_star || call.agg_within_group || call.over.is_some() || builtins::is_aggregate(name)
}

impl Machine<'_> {
    /// An aggregate yields a row even from no input, so assuming one is the safe side.
    pub(super) fn note_possible_aggregate(&mut self) {
        if let Some(grouping) = &mut self.level().grouping {
            grouping.aggregated = true;
        }
    }

    /// Evaluates the keys of `ORDER BY`, `GROUP BY`, `DISTINCT ON` or `PARTITION BY`.
    pub(super) fn eval_keys(&mut self, keys: &[Node]) {
        for key in keys {
            match &key.node {
                Some(NodeEnum::SortBy(sort)) => drop(self.eval_optional(sort.node.as_deref())),
                Some(NodeEnum::GroupingSet(set)) => self.eval_keys(&set.content),
                Some(NodeEnum::WindowDef(window)) => self.window(window),
                Some(_) => drop(self.eval(key)),
                None => {}
            }
        }
    }

    fn window(&mut self, window: &WindowDef) {
        let WindowDef {
            name,
            refname,
            partition_clause,
            order_clause,
            start_offset,
            end_offset,
            frame_options: _,
            location: _,
        } = window;
        self.eval_keys(partition_clause);
        self.eval_keys(order_clause);
        self.eval_optional(start_offset.as_deref());
        self.eval_optional(end_offset.as_deref());
        if let Some(grouping) = &mut self.level().grouping {
            grouping.has_whole_window |=
                partition_clause.is_empty() && name.is_empty() && refname.is_empty();
        }
    }

    /// Whether memberships decide what the query begun at `start` gives. It has a row `when` that holds.
    fn reads_members(&self, start: Mark, when: Formula) -> bool {
        let mut links = self.rows[start.rows..]
            .iter()
            .filter(|row| row.state == State::Stored && self.model.is_link(row.table));
        // Outside a policy, a user of two tenants rightly gets what policies show of both.
        let terms = LazyCell::new(|| match self.frame.guard {
            Some(_) => self.algebra.variables_behind(&[when]),
            None => self.algebra.terms_of([when]).into_iter().collect(),
        });
        links.any(|row| terms.contains(&self.algebra.flag_variable(row.exists)))
    }

    /// As `some_row`, and noted as a search where a membership may be what it finds.
    fn some_input(&mut self, start: Mark, when: Formula) -> Formula {
        let some = self.some_row(when);
        if self.reads_members(start, when) {
            let span = self.world().span_since(start);
            self.world().note_search(span, some, when);
            self.facts.searches.last_mut().into_iter().for_each(|own| own.gives_value = true);
        }
        some
    }

    /// `ARRAY(query)`, for the query begun at `start`.
    pub(super) fn array_of(&mut self, start: Mark, when: Formula, element: Value) -> Value {
        let array = self.bag(start, when, element.clone());
        if !self.reads_members(start, when) {
            return array;
        }
        // Where the array is used as a whole, only this shows that a membership bears on it.
        let (some, empty) =
            (self.some_input(start, when), self.bag(start, Formula::FALSE, element));
        self.algebra.either(some, &array, &empty)
    }

    fn bag(&mut self, start: Mark, when: Formula, element: Value) -> Value {
        let members = self.reads_members(start, when).then(|| self.world().span_since(start));
        let ty = element.ty.clone().array();
        Value::new(Datum::Bag(Rc::new(Bag { when, element, members, spent: Cell::new(false) })), ty)
    }

    pub(super) fn aggregate(&mut self, name: &str, call: &FuncCall) -> Value {
        let arguments = self.eval_all(&call.args);
        self.eval_keys(&call.agg_order);
        call.over.iter().for_each(|window| self.window(window));
        let filter = self.condition(call.agg_filter.as_deref());
        let what = format!("the result of `{name}`");
        let input = self.level().grouping.as_mut().map(|grouping| {
            *(if call.over.is_some() {
                &mut grouping.windowed
            } else {
                &mut grouping.aggregated
            }) = true;
            let exact = call.over.is_none()
                && matches!(name, "array_agg" | "bool_or" | "count" | "max" | "min");
            (grouping.start, grouping.input, exact && std::mem::take(&mut grouping.is_free))
        });
        let Some((start, input, true)) = input else {
            let result = self.algebra.opaque(&what, Type::unknown());
            let Some((start, input, _)) = input.filter(|own| self.reads_members(own.0, own.1))
            else {
                return result;
            };
            // The result is unknown, but a proof must see that a membership bears on it.
            let (some, other) =
                (self.some_input(start, input), self.algebra.opaque(&what, Type::unknown()));
            return self.algebra.either(some, &result, &other);
        };
        let argument =
            arguments.into_iter().next().unwrap_or_else(|| Value::boolean(Formula::TRUE));

        if name == "array_agg" {
            let when = self.algebra.and([input, filter]);
            let (some, array) = (self.some_input(start, when), self.bag(start, when, argument));
            return self.algebra.either(some, &array, &Value::null());
        }
        let counts = if name == "bool_or" {
            self.algebra.is_true(&argument)
        } else {
            self.algebra.is_present(&argument)
        };
        let contributes = self.algebra.and([input, filter, counts]);
        let some = self.some_input(start, contributes);
        match name {
            "bool_or" => {
                let no = self.algebra.is_false(&argument);
                let objects = self.algebra.and([input, filter, no]);
                let any = self.some_input(start, objects);
                self.algebra.searched(some, !any)
            }
            "count" => {
                let (zero, term) =
                    (self.algebra.constant_of("0", Type::builtin("int8")), self.algebra.var());
                let count = self.algebra.present(term, Type::builtin("int8"));
                let positive = self.binary(">", &count, &zero);
                let positive = self.algebra.is_true(&positive);
                self.algebra.assume(&[some], positive);
                self.algebra.either(some, &count, &zero)
            }
            _ => self.algebra.either(some, &argument, &Value::null()),
        }
    }
}
