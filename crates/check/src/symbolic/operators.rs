//! Which operation an operator stands for, and searching arrays.

use super::{
    Machine,
    types::{Kind, Type},
    value::{Datum, Value},
};
use crate::logic::Formula;
use crate::symbolic::Cases;

impl Machine<'_> {
    /// An operator as written, which a schema may have defined for itself.
    pub(super) fn operator(
        &mut self,
        operator: (Option<&str>, &str),
        left: &Value,
        right: &Value,
    ) -> Value {
        if !self.own_operators(operator).is_empty() {
            return self.own_operator(operator, &[left.clone(), right.clone()]);
        }
        self.operator_may_fail(operator.1, left, right);
        self.binary(operator.1, left, right)
    }

    pub(crate) fn binary(&mut self, name: &str, left: &Value, right: &Value) -> Value {
        match name {
            "=" | "<>" | "<" | ">" | "<=" | ">=" => self.algebra.compare(name, left, right),
            "->" | "->>" => self.json_path(left, std::slice::from_ref(right), name == "->>"),
            "#>" | "#>>" => match self.algebra.cast(right, &Type::text().array()).certain() {
                Some(Datum::Array(path)) => self.json_path(left, path, name == "#>>"),
                _ => self.algebra.opaque("a JSON path that is not constant", Type::unknown()),
            },
            "?" if left.ty.kind == Kind::Json => {
                self.strict(left, |machine, datum| machine.json_has(datum, left, right))
            }
            "@>" if left.ty.kind == Kind::Json && right.ty.kind == Kind::Json => {
                self.json_contains(left, right)
            }
            "@>" | "<@" | "&&" if left.ty.kind == Kind::Array || right.ty.kind == Kind::Array => {
                self.arrays_meet(name, left, right)
            }
            "||" if left.ty.kind == Kind::Array || right.ty.kind == Kind::Array => {
                self.algebra.opaque("array concatenation", left.ty.clone())
            }
            _ => self
                .algebra
                .on_constants(name, left, right)
                .unwrap_or_else(|| self.algebra.uninterpreted(name, left, right)),
        }
    }

    /// `test` holds of some element of the array, as `ANY` decides it.
    pub(super) fn some_element(
        &mut self,
        array: &Value,
        test: &mut dyn FnMut(&mut Self, &Value) -> Value,
    ) -> Value {
        self.strict(array, |machine, datum| match datum {
            Datum::Array(elements) => {
                let results: Vec<_> =
                    elements.iter().map(|element| test(machine, element)).collect();
                machine.algebra.any(&results)
            }
            _ => {
                let members = match datum {
                    Datum::Bag(bag) if !bag.spent.get() => bag.members.clone(),
                    _ => None,
                };
                let (when, element) = machine.algebra.element_of(datum, &array.ty);
                let result = test(machine, &element);
                let (yes, no) =
                    (machine.algebra.is_true(&result), machine.algebra.is_false(&result));
                let (matched, undecided) =
                    (machine.algebra.and([when, yes]), machine.algebra.and([when, !yes, !no]));
                let (found, saw_null) = (machine.some_row(matched), machine.some_row(undecided));
                if let Some(span) = members.filter(|_| found != Formula::FALSE) {
                    machine.world().note_search(span, found, matched);
                }
                machine.algebra.searched(found, saw_null)
            }
        })
    }

    fn arrays_meet(&mut self, name: &str, left: &Value, right: &Value) -> Value {
        let (left, right) = (
            self.algebra.cast(left, if left.ty.kind == Kind::Array { &left.ty } else { &right.ty }),
            right,
        );
        let right = self.algebra.cast(right, &left.ty);
        let flipped =
            name == "<@" || (name == "&&" && matches!(left.certain(), Some(Datum::Array(_))));
        let (whole, part) = if flipped { (&right, &left) } else { (&left, &right) };
        let Some(Datum::Array(wanted)) = part.certain() else {
            return self.algebra.uninterpreted(name, &left, &right);
        };
        let mut found = Vec::new();
        for wanted in wanted.iter() {
            let among = self.some_element(whole, &mut |machine, element| {
                machine.algebra.compare("=", wanted, element)
            });
            found.push(self.algebra.is_true(&among));
        }
        let holds = if name == "&&" { self.algebra.or(found) } else { self.algebra.and(found) };
        self.strict(whole, |_, _| Value::boolean(holds))
    }
}
