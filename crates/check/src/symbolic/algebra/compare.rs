//! Comparisons, three-valued logic, and operators whose meaning is left open.

use super::{
    Algebra, Cases,
    types::{Kind, Type},
    value::{Datum, Value, hole},
};
use crate::logic::{Formula, Order, Shape, Term};

const PREDICATES: &[&str] = &[
    "~~", "!~~", "~~*", "!~~*", "~", "!~", "~*", "!~*", "^@", "@>", "<@", "&&", "?", "?|", "?&",
    "@@", "-|-",
];

impl<'a> Algebra<'a> {
    pub(in crate::symbolic) fn on_constants(
        &mut self,
        name: &str,
        left: &Value,
        right: &Value,
    ) -> Option<Value> {
        let text = |value: &Value| {
            self.constant_text(value).filter(|_| {
                matches!(value.ty.kind, Kind::Text | Kind::Unknown) && &*value.ty.sql != "bpchar"
            })
        };
        let (left, right) = (text(left)?, text(right)?);
        match name {
            "||" => Some(self.constant_of(&(left + &right), Type::text())),
            "~~" | "!~~" => Some(Value::boolean((like(&left, &right)? == (name == "~~")).into())),
            _ => None,
        }
    }

    pub(in crate::symbolic) fn uninterpreted(
        &mut self,
        name: &str,
        left: &Value,
        right: &Value,
    ) -> Value {
        let ty = match (name, left.ty.kind, right.ty.kind) {
            _ if PREDICATES.contains(&name) => Type::bool(),
            ("||", Kind::Json, _) => left.ty.clone(),
            ("||", Kind::Text | Kind::Uuid | Kind::Integer | Kind::Enum, _)
            | ("||", _, Kind::Text | Kind::Uuid | Kind::Integer | Kind::Enum) => Type::text(),
            ("+" | "-" | "*" | "/" | "%", Kind::Integer, Kind::Integer) => Type::builtin("int8"),
            (
                "+" | "-" | "*" | "/" | "%",
                Kind::Integer | Kind::Numeric,
                Kind::Integer | Kind::Numeric,
            ) => Type::builtin("numeric"),
            ("+" | "-", Kind::Other, _) if &*right.ty.sql == "interval" => left.ty.clone(),
            _ => Type::unknown(),
        };
        let sql = format!("({} {name} {})", hole(&left.ty), hole(&right.ty));
        self.apply(&sql, &[left.clone(), right.clone()], ty)
    }

    /// A pure function that is NULL on NULL. With a known type it is never NULL otherwise.
    pub(in crate::symbolic) fn apply(&mut self, sql: &str, arguments: &[Value], ty: Type) -> Value {
        let result = self.strict_all(arguments, &mut |algebra, terms| {
            let term = algebra.logic.term(Shape::Apply(sql.into(), terms.to_vec()));
            if ty.kind == Kind::Unknown {
                algebra.nullable(term, ty.clone())
            } else {
                algebra.present(term, ty.clone())
            }
        });
        result.typed(ty)
    }

    pub(in crate::symbolic) fn compare(
        &mut self,
        name: &str,
        left: &Value,
        right: &Value,
    ) -> Value {
        if let (Some(Datum::Record(a)), Some(Datum::Record(b)), "=") =
            (left.certain(), right.certain(), name)
            && a.unlisted.is_none()
            && a.fields.len() == b.fields.len()
        {
            let pairs: Vec<_> = a
                .fields
                .iter()
                .zip(&b.fields)
                .map(|(a, b)| self.compare("=", &a.1, &b.1))
                .collect();
            return self.all(&pairs);
        }
        let uncut = |ty: &Type| Type { modifiers: Vec::new(), ..ty.clone() };
        let left = if left.ty.kind == Kind::Unknown {
            self.cast(left, &uncut(&right.ty))
        } else {
            left.clone()
        };
        let right = if right.ty.kind == Kind::Unknown {
            self.cast(right, &uncut(&left.ty))
        } else {
            right.clone()
        };
        let kinds = [left.ty.kind, right.ty.kind];
        let numeric = kinds.iter().all(|kind| matches!(kind, Kind::Integer | Kind::Numeric));
        let alike =
            numeric || kinds.iter().all(|kind| kind.is_text()) || left.ty.sql == right.ty.sql;
        if !alike {
            // An implicit cast, perhaps a lossy one such as integer to float, decides the result.
            let sql = format!("({} {name} {})", hole(&left.ty), hole(&right.ty));
            return self.apply(&sql, &[left, right], Type::bool());
        }
        let order = if numeric { Order::Numeric } else { Order::Of(left.ty.sql.clone()) };
        let whole = kinds == [Kind::Integer; 2];
        let result = self.strict_all(&[left, right], &mut |algebra, terms| {
            let [a, b] = [terms[0], terms[1]]
                .map(|term| if kinds.contains(&Kind::Folded) { algebra.fold(term) } else { term });
            Value::boolean(match name {
                "=" => algebra.logic.equal(a, b),
                "<>" => !algebra.logic.equal(a, b),
                "<" => algebra.below(&order, whole, a, b),
                ">" => algebra.below(&order, whole, b, a),
                "<=" => !algebra.below(&order, whole, b, a),
                _ => !algebra.below(&order, whole, a, b),
            })
        });
        result.typed(Type::bool())
    }

    pub(in crate::symbolic) fn fold(&mut self, term: Term) -> Term {
        match self.logic.text(term).map(str::to_lowercase) {
            Some(lower) => self.logic.constant(&lower),
            None => self
                .logic
                .term(Shape::Apply(format!("lower({})", hole(&Type::text())).into(), vec![term])),
        }
    }

    /// Between whole numbers `1 < x` becomes `x >= 2`, so that the solver sees no room between 1 and 2.
    fn below(&mut self, order: &Order, whole: bool, low: Term, high: Term) -> Formula {
        let next = self.logic.text(low).and_then(|text| text.parse::<i64>().ok()?.checked_add(1));
        match next.filter(|_| whole) {
            Some(next) => {
                let next = self.logic.constant(&next.to_string());
                !self.logic.less(order.clone(), high, next)
            }
            None => self.logic.less(order.clone(), low, high),
        }
    }

    /// When two values are equal or both NULL.
    pub(crate) fn not_distinct(&mut self, left: &Value, right: &Value) -> Formula {
        let (equal, left_null, right_null) =
            (self.equals(left, right), self.is_null(left), self.is_null(right));
        let both_null = self.logic.and([left_null, right_null]);
        self.logic.or([equal, both_null])
    }

    pub(crate) fn equals(&mut self, left: &Value, right: &Value) -> Formula {
        let result = self.compare("=", left, right);
        self.is_true(&result)
    }

    pub(in crate::symbolic) fn negate(&mut self, value: &Value) -> Value {
        let (yes, no, fails) = (self.is_true(value), self.is_false(value), self.fails(value));
        self.three_valued(no, yes, fails)
    }

    pub(in crate::symbolic) fn all(&mut self, values: &[Value]) -> Value {
        let (mut yes, mut no, mut fails) = (Vec::new(), Vec::new(), Vec::new());
        for value in values {
            yes.push(self.is_true(value));
            no.push(self.is_false(value));
            fails.push(self.fails(value));
        }
        let (yes, no, fails) = (self.logic.and(yes), self.logic.or(no), self.logic.or(fails));
        self.three_valued(yes, no, fails)
    }

    pub(in crate::symbolic) fn any(&mut self, values: &[Value]) -> Value {
        let negated: Vec<_> = values.iter().map(|value| self.negate(value)).collect();
        let none = self.all(&negated);
        self.negate(&none)
    }

    /// True when `found`; otherwise NULL if some comparison was, and else false.
    pub(in crate::symbolic) fn searched(&mut self, found: Formula, saw_null: Formula) -> Value {
        let no = self.logic.and([!found, !saw_null]);
        self.three_valued(found, no, Formula::FALSE)
    }

    /// One element that stands for any of an array's, and when there is one.
    pub(in crate::symbolic) fn element_of(&mut self, array: &Datum, ty: &Type) -> (Formula, Value) {
        match array {
            Datum::Bag(bag) if !bag.spent.replace(true) => (bag.when, bag.element.clone()),
            Datum::Array(elements) => {
                let (mut any, mut chosen) = (Formula::FALSE, Value::null());
                for element in elements.iter() {
                    let this = self.logic.flag();
                    (any, chosen) =
                        (self.logic.or([any, this]), self.either(this, element, &chosen));
                }
                (any, chosen)
            }
            Datum::Term(term) => {
                let element = self.logic.var();
                let sql =
                    format!("(array_position({}, {}) IS NOT NULL)", hole(ty), hole(&ty.element()));
                let contained = self.logic.term(Shape::Apply(sql.into(), vec![*term, element]));
                self.types.insert(contained, Type::builtin("bool"));
                let contained = self.logic.equal(contained, Term::TRUE);
                self.searched_arrays.push((*term, element, contained));
                (contained, self.nullable(element, ty.element()))
            }
            _ => (self.logic.flag(), self.opaque("an array that is searched twice", ty.element())),
        }
    }
}

fn like(text: &str, pattern: &str) -> Option<bool> {
    let (mut translated, mut characters) = (String::from("(?s)^"), pattern.chars());
    while let Some(character) = characters.next() {
        translated += &match character {
            '%' => ".*".to_owned(),
            '_' => ".".to_owned(),
            '\\' => regex::escape(&characters.next()?.to_string()),
            plain => regex::escape(&plain.to_string()),
        };
    }
    Some(regex::Regex::new(&(translated + "$")).ok()?.is_match(text))
}
