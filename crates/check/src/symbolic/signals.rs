//! Errors and notices. Which one a caller gets, and the values in it, are output like any row.

use std::rc::Rc;

use super::{
    Action, Kind, Machine, RowId, Type, Value,
    effects::{Mark, Reading},
};
use crate::logic::{Formula, Shape, Term};

#[derive(Clone, Debug)]
pub(crate) struct Signal {
    /// Signals with the same wording and values look alike to the caller.
    pub wording: Rc<str>,
    pub when: Formula,
    pub values: Vec<Value>,
    /// False for a notice, which no handler catches.
    pub is_error: bool,
    /// What the outermost expression that raises it was given.
    operands: Vec<Term>,
    /// Whether it is raised within a call that is given nothing but constants.
    pub is_general: bool,
}

impl<'a> Machine<'a> {
    pub(super) fn signal(
        &mut self,
        wording: &str,
        when: Formula,
        values: Vec<Value>,
        is_error: bool,
    ) {
        let when = self.algebra.and([self.path, when]);
        if when != Formula::FALSE {
            let operands = self.operands(&values).chain(self.algebra.terms_of([when])).collect();
            self.signals.push(Signal {
                wording: wording.into(),
                when,
                values,
                is_error,
                operands,
                is_general: false,
            });
        }
    }

    fn operands(&self, values: &[Value]) -> impl Iterator<Item = Term> + use<> {
        let guards = values.iter().flat_map(|value| &value.cases).map(|(when, _)| *when);
        let terms = self.algebra.subterms(values.iter().flat_map(Value::all_terms));
        terms.into_iter().chain(self.algebra.terms_of(guards))
    }

    /// Whether the value may come from a table. A row's tenant is no secret, and does not count.
    pub(super) fn comes_from_rows(&self, value: &Value) -> bool {
        self.algebra.subterms(value.all_terms()).into_iter().any(|term| {
            match self.algebra.shape(term) {
                Shape::Field(of, column) => !self
                    .rows
                    .iter()
                    .any(|row| row.term == *of && self.model.is_key(row.table, column)),
                _ => self.algebra.is_gap(term) || self.algebra.is_pinned(term),
            }
        })
    }

    /// The same, counting tenants too.
    pub(crate) fn comes_from_any_row(&self, value: &Value) -> bool {
        let logic = &self.algebra;
        logic.subterms(value.all_terms()).into_iter().any(|term| {
            matches!(logic.shape(term), Shape::Field(..))
                || logic.is_gap(term)
                || logic.is_pinned(term)
        })
    }

    /// Notes that an operation fails on some values of `operands`, and may repeat them when it does.
    pub(super) fn may_fail(&mut self, what: &str, operands: &[Value]) {
        if operands.iter().any(|operand| self.comes_from_rows(operand)) {
            let present: Vec<_> =
                operands.iter().map(|operand| self.algebra.is_present(operand)).collect();
            let when = self.algebra.and(present);
            self.signal(what, when, operands.to_vec(), true);
        }
    }

    /// The same for something that may fail on NULL too.
    pub(super) fn may_refuse(&mut self, what: &str, value: &Value) {
        if self.history.was_elevated && self.comes_from_any_row(value) {
            self.signal(what, Formula::TRUE, vec![value.clone()], true);
        }
    }

    /// The same for the conversion of `value` that gave `result`.
    pub(super) fn conversion_may_fail(&mut self, value: &Value, result: &Value) {
        let (from, to): (&Type, &Type) = (&value.ty, &result.ty);
        let is_loose =
            |ty: &Type| ty.kind.is_text() || matches!(ty.kind, Kind::Json | Kind::Unknown);
        let parses = match (from.kind, to.kind) {
            (Kind::Array, Kind::Array) => is_loose(&from.element()) && !is_loose(&to.element()),
            (Kind::Json, Kind::Json) | (_, Kind::Unknown | Kind::Text | Kind::Folded) => false,
            _ => is_loose(from),
        };
        let kept = value.all_terms();
        if parses && !result.all_terms().iter().all(|term| kept.contains(term)) {
            self.may_fail(&format!("a cast to {}", to.sql), std::slice::from_ref(value));
        }
    }

    /// The same for a subquery that must give one row at most, unless it names each by a unique key.
    pub(super) fn may_give_several(&mut self, mark: Mark, when: Formula) {
        if !self.is_elevated() || self.frame.in_policy {
            return;
        }
        let tested = self.algebra.terms_of([when]);
        for row in &self.rows[mark.rows..] {
            let keys = row
                .table
                .indexes
                .iter()
                .filter(|index| index.unique)
                .filter_map(|index| index.columns());
            let keys: Vec<_> = keys.collect();
            let mut is_tested =
                |column: &&str| tested.contains(&self.algebra.field(row.term, column));
            let is_named = keys.iter().any(|key| key.iter().all(&mut is_tested));
            if !is_named && tested.contains(&self.algebra.flag_variable(row.exists)) {
                let ways = [when, self.algebra.gap_flag("how many rows a subquery gives")];
                let several = self.algebra.and(ways);
                return self.signal("more than one row", several, Vec::new(), true);
            }
        }
    }

    /// The same for an operator. With constants alone, arithmetic is taken not to overflow.
    pub(super) fn operator_may_fail(&mut self, name: &str, left: &Value, right: &Value) {
        let sources = |machine: &Self, values: &[&Value]| {
            let terms = machine.algebra.subterms(values.iter().flat_map(|value| value.all_terms()));
            let is_source = |term: &&Term| {
                matches!(machine.algebra.shape(**term), Shape::Var(_) | Shape::Input(_))
            };
            terms.iter().filter(is_source).count()
        };
        let fails = match name {
            "/" | "%" | "~" | "~*" | "!~" | "!~*" | "^" => sources(self, &[right]) > 0,
            "+" | "-" | "*" => left.ty.kind != Kind::Json && sources(self, &[left, right]) > 1,
            // A pattern that ends in a backslash fails once the text has matched that far.
            "~~" | "~~*" | "!~~" | "!~~*" => right.terms().any(|(_, term)| self.has_open_end(term)),
            _ => false,
        };
        if fails {
            self.may_fail(&format!("the operator {name}"), &[left.clone(), right.clone()]);
        }
    }

    fn has_open_end(&self, term: Term) -> bool {
        match self.algebra.shape(term) {
            Shape::Apply(sql, parts) if sql.contains(" || ") => {
                parts.last().is_none_or(|last| self.has_open_end(*last))
            }
            _ => !self.algebra.is_constant(term) && !self.algebra.identifies(term),
        }
    }

    /// What a call raises depends on the rows around it only through its arguments.
    pub(super) fn attribute_signals(&mut self, mark: Mark, arguments: &[Value]) {
        if self.signals.len() > mark.signals {
            let operands: Vec<_> = self.operands(arguments).collect();
            let is_general = arguments
                .iter()
                .flat_map(Value::all_terms)
                .chain(operands.iter().copied())
                .all(|term| self.algebra.is_constant(term));
            for signal in &mut self.signals[mark.signals..] {
                signal.operands.clone_from(&operands);
                signal.is_general |= is_general;
            }
        }
    }

    /// PostgreSQL tests the conditions of a query in any order. So one that was evaluated since
    /// `condition`, and can fail, does so on each row read since `query` that no barrier has dropped.
    pub(super) fn note_early_failures(&mut self, query: Mark, condition: Mark) {
        if self.signals.len() == condition.signals {
            return;
        }
        let reads = self.effects[query.effects..condition.effects].iter();
        let exposed = reads.filter_map(|effect| match effect.action {
            Action::Read { row, exposed, reading } if !matches!(reading, Reading::Lookup(_)) => {
                Some((row, exposed, effect.via, effect.elevated))
            }
            _ => None,
        });
        for (row, exposed, via, elevated) in exposed.collect::<Vec<_>>() {
            let first = self.effects.len();
            self.note_failures_on(row, exposed, condition);
            for effect in self.effects[first..].iter_mut().filter(|effect| !effect.elevated) {
                (effect.via, effect.elevated) = (via, elevated);
            }
        }
    }

    /// Records each signal since `since` that depends on `row`, which is tested when `tested` holds.
    pub(super) fn note_failures_on(&mut self, row: RowId, tested: Formula, since: Mark) {
        let term = self.rows[row].term;
        for place in since.signals..self.signals.len() {
            let (signal, logic) = (&self.signals[place], &self.algebra);
            let is_given = |own: &Term| {
                *own == term || (*own > term && (logic.is_gap(*own) || logic.is_pinned(*own)))
            };
            // One that only asks for a context is raised whatever the row holds.
            let mut deciding = self.operands(&signal.values).chain(logic.terms_of([signal.when]));
            let is_new = |own: Term| own >= term && matches!(logic.shape(own), Shape::Var(_));
            if signal.operands.iter().any(is_given) && deciding.any(is_new) {
                let (when, signal) = (signal.when, signal.clone());
                let when = self.algebra.and([tested, when]);
                self.record(Action::Fault { row, signal }, when);
            }
        }
    }
}
