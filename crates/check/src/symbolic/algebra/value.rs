//! A symbolic SQL value: the things it can be, each with the condition under which it is that.
//!
//! An error is one of those things. It counts as neither true nor false, so that whichever order
//! PostgreSQL evaluates in, it either agrees with the result here or fails.

use std::{cell::Cell, rc::Rc};

use itertools::Itertools;

use super::Algebra;
use crate::{
    logic::{Formula, HOLE, Shape, Term},
    symbolic::{
        Cases,
        types::{Kind, Type},
    },
};

/// Past this many alternatives a value gets a variable of its own, so that products stay small.
pub(super) const MAX_CASES: usize = 12;

#[derive(Clone, Debug)]
pub(crate) enum Datum {
    Term(Term),
    Error,
    /// The keyword `DEFAULT`, which only an assignment can resolve.
    Default,
    Array(Rc<[Value]>),
    Bag(Rc<Bag>),
    Record(Rc<Record>),
}

/// The variables and the rows that one query brought in.
#[derive(Clone, Debug)]
pub(crate) struct Span {
    pub variables: std::ops::Range<Term>,
    pub rows: std::ops::Range<usize>,
}

/// An array made from a query's rows, as one element that stands for any of them.
#[derive(Debug)]
pub(crate) struct Bag {
    pub when: Formula,
    pub element: Value,
    /// The query, if it reads memberships.
    pub members: Option<Span>,
    /// One element can answer only one question: a second might be about another element.
    pub spent: Cell<bool>,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Record {
    pub fields: Vec<(Rc<str>, Value)>,
    /// Set when it has further fields that we cannot list, with the reason.
    pub unlisted: Option<Rc<str>>,
}

impl Record {
    pub(crate) fn unknown(why: &str) -> Self {
        Self { fields: Vec::new(), unlisted: Some(why.into()) }
    }

    pub(crate) fn get(&self, name: &str) -> Option<&Value> {
        self.fields.iter().find(|(field, _)| &**field == name).map(|(_, value)| value)
    }

    pub(crate) fn values(&self) -> Vec<Value> {
        self.fields.iter().map(|(_, value)| value.clone()).collect()
    }

    pub(crate) fn set(&mut self, name: &str, value: Value) {
        match self.fields.iter_mut().find(|(field, _)| &**field == name) {
            Some(field) => field.1 = value,
            None => self.fields.push((name.into(), value)),
        }
    }

    /// Renames the first fields, as a column list does.
    pub(crate) fn rename<'n>(&mut self, names: impl IntoIterator<Item = &'n str>) {
        self.fields.iter_mut().zip(names).for_each(|(field, name)| field.0 = name.into());
    }
}

/// Exactly one case holds.
#[derive(Clone, Debug)]
pub(crate) struct Value {
    pub cases: Vec<(Formula, Datum)>,
    pub ty: Type,
}

impl Value {
    pub(crate) fn new(datum: Datum, ty: Type) -> Self {
        Self { cases: vec![(Formula::TRUE, datum)], ty }
    }

    pub(crate) fn of(term: Term, ty: Type) -> Self {
        Self::new(Datum::Term(term), ty)
    }

    pub(crate) fn null() -> Self {
        Self::of(Term::NULL, Type::unknown())
    }

    pub(crate) fn error() -> Self {
        Self::new(Datum::Error, Type::unknown())
    }

    pub(crate) fn keyword_default() -> Self {
        Self::new(Datum::Default, Type::unknown())
    }

    pub(crate) fn record(record: Record) -> Self {
        Self::new(Datum::Record(Rc::new(record)), Type::builtin("record"))
    }

    pub(crate) fn boolean(holds: Formula) -> Self {
        let cases = [(holds, Datum::Term(Term::TRUE)), (!holds, Datum::Term(Term::FALSE))];
        Self {
            cases: cases.into_iter().filter(|(when, _)| *when != Formula::FALSE).collect(),
            ty: Type::bool(),
        }
    }

    pub(crate) fn typed(self, ty: Type) -> Self {
        Self { ty, ..self }
    }

    /// The one thing that this value always is, if there is one.
    pub(crate) fn certain(&self) -> Option<&Datum> {
        if let [(_, datum)] = &self.cases[..] { Some(datum) } else { None }
    }

    pub(in crate::symbolic) fn as_record(&self) -> Option<Rc<Record>> {
        self.cases.iter().find_map(|(_, datum)| {
            if let Datum::Record(record) = datum { Some(record.clone()) } else { None }
        })
    }

    /// The terms that it can be, with those of its elements and fields.
    pub(crate) fn all_terms(&self) -> Vec<Term> {
        let inside = |(_, datum): &(Formula, Datum)| match datum {
            Datum::Term(Term::NULL) | Datum::Error | Datum::Default => Vec::new(),
            Datum::Term(term) => vec![*term],
            Datum::Array(elements) => elements.iter().flat_map(Self::all_terms).collect(),
            Datum::Bag(bag) => bag.element.all_terms(),
            Datum::Record(record) => {
                record.fields.iter().flat_map(|(_, own)| own.all_terms()).collect()
            }
        };
        self.cases.iter().flat_map(inside).collect()
    }

    pub(crate) fn terms(&self) -> impl Iterator<Item = (Formula, Term)> {
        self.cases.iter().filter_map(|(when, datum)| match datum {
            Datum::Term(term) if *term != Term::NULL => Some((*when, *term)),
            _ => None,
        })
    }
}

impl<'a> Algebra<'a> {
    pub(crate) fn constant_of(&mut self, text: &str, ty: Type) -> Value {
        Value::of(self.logic.constant(text), ty)
    }

    /// The text of a value that is always the same constant.
    pub(in crate::symbolic) fn constant_text(&self, value: &Value) -> Option<String> {
        let Datum::Term(term) = value.certain()? else { return None };
        self.logic.text(*term).map(str::to_owned)
    }

    /// The value of a term that is not NULL.
    pub(crate) fn present(&mut self, term: Term, ty: Type) -> Value {
        self.types.entry(term).or_insert_with(|| ty.clone());
        if ty.kind == Kind::Bool {
            Value::boolean(self.logic.equal(term, Term::TRUE))
        } else {
            Value::of(term, ty)
        }
    }

    pub(crate) fn nullable(&mut self, term: Term, ty: Type) -> Value {
        let null = self.logic.equal(term, Term::NULL);
        let present = self.present(term, ty);
        self.either(null, &Value::null(), &present)
    }

    /// Any value at all, in place of something that the prover does not understand.
    pub(crate) fn opaque(&mut self, what: &str, ty: Type) -> Value {
        let term = self.logic.gap(what);
        self.nullable(term, ty)
    }

    pub(crate) fn either(&mut self, condition: Formula, then: &Value, otherwise: &Value) -> Value {
        self.choose([(condition, then.clone()), (!condition, otherwise.clone())])
    }

    /// One value from branches of which exactly one is taken.
    pub(crate) fn choose(&mut self, branches: impl IntoIterator<Item = (Formula, Value)>) -> Value {
        let mut merged = Value { cases: Vec::new(), ty: Type::unknown() };
        for (branch, value) in branches {
            if merged.ty.kind == Kind::Unknown {
                merged.ty = value.ty;
            } else if value.ty.has_loose_collation() {
                merged.ty = merged.ty.folded_if(true);
            }
            for (when, datum) in value.cases {
                let when = self.logic.and([branch, when]);
                let twin = merged.cases.iter_mut().find(|(_, other)| match (other, &datum) {
                    (Datum::Term(a), Datum::Term(b)) => a == b,
                    (Datum::Record(a), Datum::Record(b)) => Rc::ptr_eq(a, b),
                    (other, datum) => matches!((other, datum), (Datum::Error, Datum::Error)),
                });
                match twin {
                    _ if when == Formula::FALSE => {}
                    Some(twin) => twin.0 = self.logic.or([twin.0, when]),
                    None => merged.cases.push((when, datum)),
                }
            }
        }
        match &mut merged.cases[..] {
            [] => Value::error(),
            [only] => {
                only.0 = Formula::TRUE;
                merged
            }
            many if many.len() > MAX_CASES => self.collapse(&merged),
            _ => merged,
        }
    }

    pub(super) fn collapse(&mut self, value: &Value) -> Value {
        let (term, fails) = (self.pin(value), self.fails(value));
        let pinned = self.nullable(term, value.ty.clone());
        self.either(fails, &Value::error(), &pinned)
    }

    /// As `choose`, with bare literals taking the type of the other branches.
    pub(in crate::symbolic) fn choose_alike(
        &mut self,
        mut branches: Vec<(Formula, Value)>,
    ) -> Value {
        let ty = branches
            .iter()
            .map(|(_, value)| &value.ty)
            .find(|ty| ty.kind != Kind::Unknown)
            .cloned();
        let Some(ty) = ty.map(|ty| Type { modifiers: Vec::new(), ..ty }) else {
            return self.choose(branches);
        };
        for (_, value) in branches.iter_mut().filter(|(_, value)| value.ty.kind == Kind::Unknown) {
            *value = self.cast(value, &ty);
        }
        self.choose(branches).typed(ty)
    }

    /// A variable that equals the value, whichever case holds.
    pub(crate) fn pin(&mut self, value: &Value) -> Term {
        let pinned = self.logic.pinned_var();
        self.types.insert(pinned, value.ty.clone());
        for (when, datum) in value.cases.iter().filter(|(_, datum)| !matches!(datum, Datum::Error))
        {
            let term = self.term_of(datum, &value.ty);
            let same = self.logic.equal(pinned, term);
            let present = if term == Term::NULL {
                Formula::TRUE
            } else {
                !self.logic.equal(term, Term::NULL)
            };
            let same = self.logic.and([same, present]);
            let holds = self.logic.implies(*when, same);
            self.logic.assume(&[], holds);
            self.logic.derive(pinned, holds);
        }
        pinned
    }

    /// A datum as a term, losing what structure a term cannot hold.
    pub(in crate::symbolic) fn term_of(&mut self, datum: &Datum, ty: &Type) -> Term {
        let certain = |value: &Value| {
            if let Some(Datum::Term(term)) = value.certain() { Some(*term) } else { None }
        };
        match datum {
            Datum::Term(term) => *term,
            Datum::Array(elements)
                if let Some(terms) = elements.iter().map(certain).collect::<Option<Vec<_>>>() =>
            {
                let holes = itertools::join(terms.iter().map(|_| hole(&ty.element())), ", ");
                self.logic.term(Shape::Apply(format!("ARRAY[{holes}]").into(), terms))
            }
            _ => self.logic.gap("an array or record used as a whole"),
        }
    }

    fn case_where(&mut self, value: &Value, wanted: impl Fn(&Datum) -> bool) -> Formula {
        self.logic.or(value.cases.iter().filter(|(_, datum)| wanted(datum)).map(|(when, _)| *when))
    }

    pub(crate) fn is_null(&mut self, value: &Value) -> Formula {
        self.case_where(value, |datum| matches!(datum, Datum::Term(Term::NULL)))
    }

    pub(crate) fn fails(&mut self, value: &Value) -> Formula {
        self.case_where(value, |datum| matches!(datum, Datum::Error))
    }

    pub(crate) fn is_present(&mut self, value: &Value) -> Formula {
        self.case_where(value, |datum| !matches!(datum, Datum::Error | Datum::Term(Term::NULL)))
    }

    pub(crate) fn is(&mut self, value: &Value, wanted: Term) -> Formula {
        self.satisfies(value, |algebra, term| algebra.logic.equal(term, wanted))
    }

    pub(crate) fn is_true(&mut self, value: &Value) -> Formula {
        let value = self.cast(value, &Type::bool());
        self.is(&value, Term::TRUE)
    }

    pub(crate) fn is_false(&mut self, value: &Value) -> Formula {
        let value = self.cast(value, &Type::bool());
        self.is(&value, Term::FALSE)
    }

    /// A boolean from when it is true, false and an error; otherwise it is NULL.
    pub(in crate::symbolic) fn three_valued(
        &mut self,
        yes: Formula,
        no: Formula,
        fails: Formula,
    ) -> Value {
        let (failing, null) =
            (self.logic.and([!yes, !no, fails]), self.logic.and([!yes, !no, !fails]));
        let [true_value, false_value] = [Formula::TRUE, Formula::FALSE].map(Value::boolean);
        self.choose([
            (yes, true_value),
            (no, false_value),
            (failing, Value::error()),
            (null, Value::null()),
        ])
    }

    /// The named field of a record value.
    pub(in crate::symbolic) fn field_of(&mut self, value: &Value, name: &str) -> Value {
        self.strict(value, |algebra, datum| match datum {
            Datum::Record(record) => algebra.column(record, name),
            _ => algebra.opaque(&format!("the field `{name}`"), Type::unknown()),
        })
    }

    pub(crate) fn column(&mut self, record: &Record, name: &str) -> Value {
        record.get(name).cloned().unwrap_or_else(|| {
            let what = record
                .unlisted
                .as_deref()
                .map_or_else(|| format!("the column `{name}`"), str::to_owned);
            self.opaque(&what, Type::unknown())
        })
    }

    pub(in crate::symbolic) fn field_at(&mut self, value: &Value, place: usize) -> Value {
        self.strict(value, |algebra, datum| match datum {
            Datum::Record(record) => algebra.column_at(record, place),
            _ => algebra.opaque("a field of a record", Type::unknown()),
        })
    }

    pub(in crate::symbolic) fn column_at(&mut self, record: &Record, place: usize) -> Value {
        let listed = record.fields.get(place).map(|(_, value)| value.clone());
        listed.unwrap_or_else(|| {
            self.opaque(record.unlisted.as_deref().unwrap_or("a missing column"), Type::unknown())
        })
    }

    /// The value after a conversion to a type that we do not know, which may lose anything.
    pub(in crate::symbolic) fn retyped(&mut self, value: &Value) -> Value {
        self.strict(value, |algebra, _| {
            algebra.opaque("a variable of unknown type", Type::unknown())
        })
    }

    /// Field by field, `then` or `otherwise`, matched by position.
    pub(in crate::symbolic) fn either_record(
        &mut self,
        condition: Formula,
        then: &Record,
        otherwise: &Record,
    ) -> Record {
        let pairs = then.fields.iter().zip(&otherwise.fields);
        let fields = pairs
            .map(|((name, a), (_, b))| {
                (
                    name.clone(),
                    self.choose_alike(vec![(condition, a.clone()), (!condition, b.clone())]),
                )
            })
            .collect();
        Record { fields, unlisted: then.unlisted.clone().or_else(|| otherwise.unlisted.clone()) }
    }

    /// The record where `condition` holds, and NULLs elsewhere.
    pub(crate) fn or_nulls(&mut self, condition: Formula, record: &Record) -> Record {
        let nulls = record.fields.iter().map(|(name, _)| (name.clone(), Value::null())).collect();
        self.either_record(condition, record, &Record { fields: nulls, unlisted: None })
    }

    pub(in crate::symbolic) fn same_values(
        &mut self,
        first: &[Value],
        second: &[Value],
    ) -> Formula {
        let same = first.iter().zip(second).map(|(a, b)| self.same_value(a, b)).collect_vec();
        self.logic.and(same.into_iter().chain([(first.len() == second.len()).into()]))
    }

    /// When two values are spelt alike, which is more than that they compare equal.
    pub(crate) fn same_value(&mut self, first: &Value, second: &Value) -> Formula {
        let mut ways = Vec::new();
        for ((one, a), (other, b)) in first.cases.iter().cartesian_product(&second.cases) {
            let same = match (a, b) {
                (Datum::Term(a), Datum::Term(b)) => self.logic.equal(*a, *b),
                (Datum::Error, Datum::Error) => Formula::TRUE,
                (Datum::Array(a), Datum::Array(b)) => self.same_values(a, b),
                (Datum::Record(a), Datum::Record(b))
                    if a.unlisted.is_none() && b.unlisted.is_none() =>
                {
                    self.same_values(&a.values(), &b.values())
                }
                _ => Formula::FALSE,
            };
            ways.push(self.logic.and([*one, *other, same]));
        }
        self.logic.or(ways)
    }
}

/// A typed place for an argument in the SQL of an application.
pub(in crate::symbolic) fn hole(ty: &Type) -> String {
    if ty.sql.is_empty() { HOLE.to_string() } else { format!("{HOLE}::{}", ty.sql) }
}
