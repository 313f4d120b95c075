//! JSON: members of the session's claims, of rows made into objects, and of anything else.

use itertools::Itertools;

use super::{
    Kind, Machine, Record, Type, Value,
    value::{Datum, hole},
};
use crate::{
    logic::{Formula, Shape, Term},
    options::Input,
    symbolic::Cases,
};

/// The name under which a scalar's value is kept. No column can have it.
const SCALAR: &str = "\0";

impl Machine<'_> {
    /// A row as an object whose members are known, or a value as the scalar that `@>` looks for.
    pub(super) fn json_of(&mut self, value: &Value) -> Option<Value> {
        let is_scalar = matches!(value.ty.kind, Kind::Text | Kind::Uuid | Kind::Integer);
        if !is_scalar && value.as_record().is_none() {
            return None;
        }
        let json = self.map(value, |machine, datum| {
            let mut record = Record::default();
            match datum {
                Datum::Error => return Value::error(),
                Datum::Term(Term::NULL) => {
                    return machine.algebra.opaque("NULL as JSON", Type::builtin("jsonb"));
                }
                Datum::Record(row) => record.clone_from(row),
                scalar => record.set(SCALAR, Value::new(scalar.clone(), value.ty.clone())),
            }
            let term = machine.algebra.gap("a value made into JSON");
            machine.history.objects.insert(term, record.into());
            Value::of(term, Type::builtin("jsonb"))
        });
        Some(json)
    }

    /// An object whose members are known, from keys and values in turn.
    pub(super) fn json_object(&mut self, arguments: &[Value]) -> Option<Value> {
        let mut record = Record::default();
        for (key, value) in arguments.iter().tuples() {
            record.set(&self.algebra.constant_text(key)?, value.clone());
        }
        let term = self.algebra.gap("a value made into JSON");
        self.history.objects.insert(term, record.into());
        Some(Value::of(term, Type::builtin("jsonb")))
    }

    /// A claim that is there, but is the empty string.
    fn is_blank(&self, json: Term) -> bool {
        self.algebra.text(json) == Some("")
    }

    fn known_member(&self, json: Term, key: &str) -> Option<Value> {
        self.history
            .objects
            .get(&json)?
            .get(key)
            .filter(|member| member.ty.kind.is_canonical())
            .cloned()
    }

    /// `@>` on the context asks the same as `?` does.
    pub(super) fn json_contains(&mut self, whole: &Value, part: &Value) -> Value {
        self.strict_all(&[whole.clone(), part.clone()], &mut |machine, terms| {
            let [list, sought] = [terms[0], terms[1]].map(|term| Value::of(term, whole.ty.clone()));
            match machine.known_member(terms[1], SCALAR) {
                Some(scalar)
                    if terms[0] == machine.session.tenant || machine.is_blank(terms[0]) =>
                {
                    let text = machine.algebra.cast(&scalar, &Type::text());
                    let listed = machine.json_has(&Datum::Term(terms[0]), &list, &text);
                    // A number in the list is not the same member as its text.
                    let alike = machine.algebra.gap_flag("the JSON type of a list's members");
                    machine.algebra.either(alike, &listed, &Value::boolean(false.into()))
                }
                _ => {
                    let contains = machine.algebra.uninterpreted("@>", &list, &sought);
                    let agrees = machine.members_agree(&list, terms[1]);
                    machine.algebra.either(agrees, &contains, &Value::boolean(false.into()))
                }
            }
        })
    }

    /// A condition for `whole` to contain `object`: it has each of its known scalar members.
    fn members_agree(&mut self, whole: &Value, object: Term) -> Formula {
        let members = self.history.objects.get(&object).cloned().unwrap_or_default();
        let mut conditions = Vec::new();
        for (key, member) in members.fields.iter().filter(|(key, _)| &**key != SCALAR) {
            let key = self.algebra.constant_of(key, Type::text());
            if let Some(Datum::Term(inner)) =
                member.certain().filter(|_| member.ty.kind == Kind::Json)
            {
                let theirs = self.json_step(whole, &key, false);
                conditions.push(self.members_agree(&theirs, *inner));
            } else if matches!(member.ty.kind, Kind::Text | Kind::Uuid | Kind::Integer) {
                let (theirs, text) =
                    (self.json_step(whole, &key, true), self.algebra.cast(member, &Type::text()));
                // Other numbers than the tenant's may be spelt in several ways.
                let is_comparable = member.ty.kind != Kind::Integer
                    || theirs.terms().any(|(_, term)| term == self.session.tenant);
                conditions.extend(is_comparable.then(|| self.algebra.not_distinct(&theirs, &text)));
            }
        }
        self.algebra.and(conditions)
    }

    /// `?` on the context asks whether a list of tenants, which for us is one, holds this one.
    pub(super) fn json_has(&mut self, datum: &Datum, json: &Value, key: &Value) -> Value {
        match datum {
            Datum::Term(term) if self.may_list_tenants(*term) || self.is_blank(*term) => {
                self.algebra.compare("=", &Value::of(*term, Type::text()), key)
            }
            _ => self.algebra.uninterpreted("?", &Value::new(datum.clone(), json.ty.clone()), key),
        }
    }

    pub(super) fn json_path(&mut self, json: &Value, path: &[Value], as_text: bool) -> Value {
        let mut value = json.clone();
        for (index, step) in path.iter().enumerate() {
            value = self.json_step(&value, step, as_text && index + 1 == path.len());
        }
        if as_text && path.is_empty() {
            value = self.strict(json, |machine, datum| match datum {
                Datum::Term(term) if machine.algebra.identifies(*term) => {
                    Value::of(*term, Type::text())
                }
                _ => machine.algebra.opaque("a JSON value as text", Type::text()),
            });
        }
        value
    }

    fn json_step(&mut self, json: &Value, step: &Value, as_text: bool) -> Value {
        let ty = if as_text { Type::text() } else { Type::builtin("jsonb") };
        let key = self.algebra.constant_text(step);
        let result = self.strict(json, |machine, datum| {
            let term = machine.algebra.term_of(datum, &json.ty);
            let known =
                key.as_deref().filter(|_| as_text).and_then(|key| machine.known_member(term, key));
            match (machine.algebra.shape(term).clone(), &key, known) {
                (Shape::Input(Input::Setting { name, mut path }), Some(key), _) => {
                    path.push(key.clone());
                    machine.input(Input::Setting { name, path }, ty.clone())
                }
                _ if machine.is_blank(term) => Value::null(),
                (_, _, Some(member)) => machine.algebra.cast(&member, &ty),
                // A context that maps tenants to something, such as a role, has just one key here.
                (_, None, _) if term == machine.session.tenant => {
                    let named = machine.algebra.equals(&Value::of(term, Type::text()), step);
                    let member =
                        machine.algebra.opaque("what the context says of a tenant", ty.clone());
                    machine.algebra.either(named, &member, &Value::null())
                }
                (Shape::Apply(_, of), ..) if machine.is_empty_object(&of) => Value::null(),
                _ => machine.unknown_member(term, step, &ty),
            }
        });
        result.typed(ty)
    }

    /// The text that JSON may have at `path`, seen through `||` and `jsonb_set`.
    pub(crate) fn edited_member(&mut self, json: &Value, path: &[String]) -> Value {
        let steps: Vec<_> =
            path.iter().map(|own| self.algebra.constant_of(own, Type::text())).collect();
        let member = self.strict_all(std::slice::from_ref(json), &mut |machine, terms| {
            let value = |term: Term| Value::of(term, Type::builtin("jsonb"));
            let object = machine.history.objects.get(&terms[0]).cloned();
            match (machine.algebra.shape(terms[0]).clone(), path) {
                (Shape::Apply(sql, of), _) if sql.contains(" || ") => {
                    let [left, right] =
                        [of[0], of[1]].map(|own| machine.edited_member(&value(own), path));
                    let absent = machine.algebra.is_null(&right);
                    machine.algebra.either(absent, &left, &right)
                }
                (Shape::Apply(sql, of), [key])
                    if sql.contains("jsonb_set(")
                        && let Some(place) = machine.only_key(of[1]) =>
                {
                    let scalar = machine.known_member(of[2], SCALAR);
                    match scalar {
                        _ if place != *key => machine.edited_member(&value(of[0]), path),
                        Some(scalar) => machine.algebra.cast(&scalar, &Type::text()),
                        None => machine.algebra.opaque("the value of a claim", Type::text()),
                    }
                }
                (Shape::Const(text), _) if &*text == "{}" => Value::null(),
                (_, [key, ..])
                    if object
                        .is_some_and(|own| own.unlisted.is_none() && own.get(key).is_none()) =>
                {
                    Value::null()
                }
                _ => machine.json_path(&value(terms[0]), &steps, true),
            }
        });
        member.typed(Type::text())
    }

    /// The first key of a constant JSON path.
    fn only_key(&self, path: Term) -> Option<String> {
        let first = self.algebra.arguments(path).first().copied().unwrap_or(path);
        let keys = self.algebra.text(first)?.trim_matches(['{', '}']);
        Some(keys.split(',').next()?.trim().trim_matches('"').to_owned())
    }

    /// Whether a cast of these arguments is `'{}'::jsonb`.
    fn is_empty_object(&self, arguments: &[Term]) -> bool {
        matches!(arguments, [only] if self.algebra.text(*only) == Some("{}"))
    }

    fn unknown_member(&mut self, json: Term, step: &Value, ty: &Type) -> Value {
        let arrow = if ty.kind == Kind::Json { "->" } else { "->>" };
        let sql = format!("({} {arrow} {})", hole(&Type::builtin("jsonb")), hole(&step.ty));
        self.strict(step, |machine, datum| {
            let key = machine.algebra.term_of(datum, &step.ty);
            let member = machine.algebra.term(Shape::Apply(sql.as_str().into(), vec![json, key]));
            machine.algebra.json_members.push((json, key, member));
            machine.algebra.nullable(member, ty.clone())
        })
    }
}
