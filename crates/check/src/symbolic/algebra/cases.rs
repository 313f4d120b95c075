//! Going through the cases of a value, for whatever holds an algebra.

use super::{
    Algebra,
    value::{Datum, MAX_CASES, Value},
};
use crate::{
    logic::{Formula, Term},
    symbolic::{TOO_LARGE, Type},
};

pub(crate) trait Cases<'a> {
    fn algebra(&mut self) -> &mut Algebra<'a>;

    /// Applies `f` to each case.
    fn map(&mut self, value: &Value, mut f: impl FnMut(&mut Self, &Datum) -> Value) -> Value {
        let branches: Vec<_> =
            value.cases.iter().map(|(when, datum)| (*when, f(self, datum))).collect();
        self.algebra().choose(branches)
    }

    /// Applies `f` to each case but NULL and errors, which pass through.
    fn strict(&mut self, value: &Value, mut f: impl FnMut(&mut Self, &Datum) -> Value) -> Value {
        self.map(value, |this, datum| match datum {
            Datum::Term(Term::NULL) => Value::null(),
            Datum::Error => Value::error(),
            datum => f(this, datum),
        })
    }

    /// Applies `f` to each combination of the values' terms; any NULL gives NULL.
    fn strict_all(
        &mut self,
        values: &[Value],
        f: &mut dyn FnMut(&mut Self, &[Term]) -> Value,
    ) -> Value {
        let combinations = values
            .iter()
            .fold(1, |count: usize, value| count.saturating_mul(value.terms().count().max(1)));
        if combinations > MAX_CASES * MAX_CASES {
            let collapsed: Vec<_> =
                values.iter().map(|value| self.algebra().collapse(value)).collect();
            return self.combine(&collapsed, &mut Vec::new(), f);
        }
        self.combine(values, &mut Vec::new(), f)
    }

    fn combine(
        &mut self,
        rest: &[Value],
        terms: &mut Vec<Term>,
        f: &mut dyn FnMut(&mut Self, &[Term]) -> Value,
    ) -> Value {
        let Some((first, rest)) = rest.split_first() else { return f(self, terms) };
        if self.algebra().exhausted() {
            return self.algebra().opaque(TOO_LARGE, Type::unknown());
        }
        self.strict(first, |this, datum| {
            terms.push(this.algebra().term_of(datum, &first.ty));
            let result = this.combine(rest, terms, f);
            terms.pop();
            result
        })
    }

    /// When the value is not NULL and `test` holds of it.
    fn satisfies(
        &mut self,
        value: &Value,
        mut test: impl FnMut(&mut Self, Term) -> Formula,
    ) -> Formula {
        let mut cases = Vec::new();
        for (when, term) in value.terms() {
            let passes = test(self, term);
            cases.push(self.algebra().and([when, passes]));
        }
        self.algebra().or(cases)
    }
}

impl<'a> Cases<'a> for Algebra<'a> {
    fn algebra(&mut self) -> &mut Self {
        self
    }
}
