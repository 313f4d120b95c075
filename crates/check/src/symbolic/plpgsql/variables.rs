//! Declaring variables and assigning to them.

use std::rc::Rc;

use super::run::Run;
use crate::{
    logic::Formula,
    program::plpgsql::{self, Declaration, Place, Statement},
    symbolic::{Cases, Machine, Record, Type, Value, value::Datum},
};

impl Run<'_, '_> {
    pub(super) fn declare(&mut self, label: &str, declaration: &Declaration) {
        let (name, sql_type, not_null, initial) = match declaration {
            Declaration::Variable { name, sql_type, not_null, initial } => {
                (name, sql_type, *not_null, initial)
            }
            Declaration::Alias { name, of } => {
                if let Some((index, _)) = self.find(std::slice::from_ref(of)) {
                    self.machine.frame.variables[index].aliases.push(name.as_str().into());
                }
                return;
            }
        };
        let (empty, initial) =
            (self.empty_value(sql_type), initial.as_ref().map(|sql| self.eval(sql)));
        // Each assignment would run a domain's checks, which the variable does not remember.
        if self.machine.has_calling_domain(sql_type) {
            self.machine.unknown_effect(&format!("a variable of the domain {sql_type}"));
        }
        // A variable has the collation of the function's arguments.
        let is_loose =
            self.machine.frame.variables.iter().any(|own| own.value.ty.has_loose_collation());
        let empty = Value { ty: empty.ty.folded_if(is_loose), ..empty };
        let index = self.machine.frame.variables.len();
        self.shapeless.retain(|other| *other < index);
        self.shapeless.extend(sql_type.eq_ignore_ascii_case("record").then_some(index));
        self.constrained.retain(|other| *other < index);
        self.constrained.extend((not_null || self.machine.names_domain(sql_type)).then_some(index));
        self.machine.frame.declare(label, name, empty, self.depth);
        if let Some(value) = initial {
            self.assign(std::slice::from_ref(name), &value);
        }
    }

    fn empty_value(&mut self, sql_type: &str) -> Value {
        let machine = &mut *self.machine;
        let (name, attribute) = sql_type.split_once('%').unwrap_or((sql_type, ""));
        if attribute.trim().eq_ignore_ascii_case("type") {
            let column = name.rsplit_once('.').and_then(|(table, column)| {
                machine.row_type(table)?.column(&column.trim().to_lowercase())
            });
            return Value::null().typed(
                column.map_or_else(Type::unknown, |column| machine.algebra.column_type(column)),
            );
        }
        match machine.composite(name) {
            Some(columns) => {
                let fields = columns.iter().map(|column| {
                    (
                        column.name.as_str().into(),
                        Value::null().typed(machine.algebra.column_type(column)),
                    )
                });
                Value::record(Record { fields: fields.collect(), unlisted: None })
            }
            None => Value::null().typed(machine.type_named(name)),
        }
    }

    fn find<'p>(&self, place: &'p [String]) -> Option<(usize, &'p [String])> {
        if let Some(number) =
            place[0].strip_prefix('$').and_then(|digits| digits.parse::<usize>().ok())
        {
            return Some((
                *self.machine.frame.parameters.get(number.checked_sub(1)?)?,
                &place[1..],
            ));
        }
        let names: Vec<_> = place.iter().map(String::as_str).collect();
        self.machine
            .frame
            .find_variable(&names)
            .map(|(index, fields)| (index, &place[place.len() - fields.len()..]))
    }

    pub(super) fn assign_row(&mut self, targets: &[Place], record: Record) {
        if let [target] = targets
            && let Some((index, [])) = self.find(target)
            && (self.shapeless.contains(&index)
                || self.machine.frame.variables[index].value.as_record().is_some())
        {
            return self.assign(target, &Value::record(record));
        }
        for (place, target) in targets.iter().enumerate() {
            let value = self.machine.algebra.column_at(&record, place);
            self.assign(target, &value);
        }
    }

    pub(super) fn assign(&mut self, place: &[String], value: &Value) {
        if let Some((index, fields)) = self.find(place) {
            if self.constrained.contains(&index) {
                self.machine.may_refuse("a variable's constraint", value);
            }
            self.assign_to(index, fields, value);
        }
    }

    fn assign_to(&mut self, index: usize, fields: &[String], value: &Value) {
        let machine = &mut *self.machine;
        let variable = &machine.frame.variables[index];
        let (old, when) = (
            variable.value.clone(),
            if variable.depth == self.depth { Formula::TRUE } else { machine.path },
        );
        let merge = |machine: &mut Machine, new: &Value, old: &Value| {
            let new = machine.store_as(new, &old.ty);
            let new = if old.ty.sql.is_empty() { machine.algebra.retyped(&new) } else { new };
            machine.algebra.either(when, &new, old).typed(new.ty)
        };
        let new = match (fields, old.as_record()) {
            ([], _) if self.shapeless.contains(&index) => machine.algebra.either(when, value, &old),
            ([], Some(shape)) => {
                let fields = shape.fields.iter().enumerate().map(|(place, (name, field))| {
                    let given = machine.algebra.field_at(value, place);
                    (name.clone(), machine.store_as(&given, &field.ty))
                });
                let (whole, null) = (
                    Value::record(Record { fields: fields.collect(), unlisted: None }),
                    machine.algebra.is_null(value),
                );
                let whole = machine.algebra.either(null, &Value::null(), &whole);
                machine.algebra.either(when, &whole, &old)
            }
            ([], None) => merge(machine, value, &old),
            ([field, deeper @ ..], _) => machine.strict(&old, |machine, datum| {
                let Datum::Record(record) = datum else {
                    return machine.algebra.opaque("a record of unknown shape", Type::unknown());
                };
                let (mut record, before) =
                    ((**record).clone(), machine.algebra.column(record, field));
                let new = if deeper.is_empty() {
                    value.clone()
                } else {
                    machine.algebra.opaque("a field of a field", Type::unknown())
                };
                record.set(field, merge(machine, &new, &before));
                Value::new(Datum::Record(Rc::new(record)), old.ty.clone())
            }),
        };
        machine.frame.variables[index].value = new;
    }

    pub(super) fn scramble(&mut self, place: &[String], why: &str) {
        if let Some((index, fields)) = self.find(place) {
            // Any other type would need a conversion, which might fail.
            let ty = if place == ["found"] { Type::builtin("bool") } else { Type::unknown() };
            let unknown = self.machine.algebra.opaque(why, ty);
            self.assign_to(index, fields, &unknown);
        }
    }

    pub(super) fn scramble_all(&mut self, why: &str) {
        for index in 0..self.machine.frame.variables.len() {
            let unknown = self.machine.algebra.opaque(why, Type::unknown());
            self.assign_to(index, &[], &unknown);
        }
    }

    pub(super) fn scramble_assigned(&mut self, body: &[Statement], why: &str) {
        match plpgsql::assigned(body) {
            Some(places) => places.into_iter().for_each(|place| self.scramble(place, why)),
            None => self.scramble_all(why),
        }
        self.scramble(&["found".to_owned()], why);
    }
}
