//! Whose a row is where only its name says so.

use super::{World, ownership::Whose};
use crate::{
    catalog::{Service, TOPIC},
    logic::{Formula, Shape, Term},
    model::{
        Col,
        places::{BUCKET, Holder, Part, Place, Tie},
    },
    options::Input,
    symbolic::{Cases, Kind, RowId, State, Type, Value},
};

impl<'a> World<'_, 'a> {
    /// When the row is in this bucket, or with none given, in none of `named`.
    pub(crate) fn is_in_bucket(
        &mut self,
        row: RowId,
        bucket: Option<&str>,
        named: &[String],
    ) -> Formula {
        if self.rows[row].table.column(BUCKET).is_none() {
            return Formula::TRUE;
        }
        let id = self.cell(row, BUCKET);
        if let Some(bucket) = bucket {
            return self.algebra.spells(&id, bucket);
        }
        let mut others: Vec<_> = named.iter().map(|own| !self.algebra.spells(&id, own)).collect();
        others.push(self.algebra.is_present(&id));
        self.algebra.and(others)
    }

    pub(crate) fn is_in_place(&mut self, row: RowId, place: &Place) -> Formula {
        let places = self.model.places(self.rows[row].table);
        let named: Vec<_> = places.iter().filter_map(|own| own.bucket.clone()).collect();
        self.is_in_bucket(row, place.bucket.as_deref(), &named)
    }

    /// The part as text, and then as each type that a policy has cast it to.
    pub(crate) fn part_of(&mut self, row: RowId, part: &Part) -> Vec<Value> {
        let text = self.work_out(row, part);
        let topic = self.algebra.term(Shape::Input(Input::setting(TOPIC, &[])));
        let is_alike = |source: &Term| {
            text.terms().any(|(_, term)| term == *source) || self.algebra.contains(*source, topic)
        };
        let casts = self.algebra.parsed_text.iter().filter(|(_, source)| is_alike(source));
        let mut types: Vec<_> =
            casts.filter_map(|(parsed, _)| self.algebra.types.get(parsed).cloned()).collect();
        types.retain(|ty| matches!(ty.kind, Kind::Uuid | Kind::Integer));
        types.dedup();
        let cast = types.iter().map(|ty| self.algebra.cast(&text, ty));
        [text.clone()].into_iter().chain(cast).collect()
    }

    fn work_out(&mut self, row: RowId, part: &Part) -> Value {
        match part {
            Part::Column(name) => self.cell(row, name),
            Part::Constant(text) => self.algebra.constant_of(text, Type::text()),
            Part::Apply(sql, parts) => {
                let arguments: Vec<_> = parts.iter().map(|own| self.work_out(row, own)).collect();
                self.algebra.apply(sql, &arguments, Type::text())
            }
        }
    }

    pub(super) fn whose_by_name(&mut self, row: RowId, places: &[Place<'a>]) -> Whose {
        let Some(service) = self.schema.service_of(self.rows[row].table) else {
            return Whose::NOBODY;
        };
        let name = self.cell(row, service.naming_column());
        if service == Service::Vault {
            return self.standing_of_secret(row, &name);
        }
        let (mut own, mut foreign) = (Vec::new(), Vec::new());
        for place in places {
            let ways = [self.is_in_place(row, place), self.algebra.is_present(&name)];
            let (here, (is_own, is_foreign)) =
                (self.algebra.and(ways), self.tied(row, &place.ties));
            own.push(self.algebra.and([here, is_own]));
            foreign.push(self.algebra.and([here, is_foreign]));
        }
        Whose { own: self.algebra.or(own), foreign: self.algebra.or(foreign), ..Whose::NOBODY }
    }

    /// When the row is the session's, and when another tenant's. What is not shown to be neither is foreign.
    fn tied(&mut self, row: RowId, ties: &[Tie<'a>]) -> (Formula, Formula) {
        let is_new = self.rows[row].state == State::Written;
        if ties.is_empty() {
            return (is_new.into(), (!is_new).into());
        }
        let (mut own, mut near, mut rivals) = (Vec::new(), Vec::new(), Vec::new());
        for tie in ties {
            let values = self.part_of(row, &tie.part);
            for value in &values {
                let whose = match tie.holder {
                    Holder::Tenant => self.whose_of_key(value),
                    Holder::User => self.whose_of_user(value),
                    Holder::Parent(col) => {
                        own.push(self.names_own_row(value, col));
                        continue;
                    }
                };
                own.push(whose.own);
                near.push(self.algebra.and([!whose.foreign, !whose.unassigned]));
            }
            if let Holder::Parent(col) = tie.holder {
                let rival = self.stored_row(col.table);
                let mut ways = vec![self.rows[rival].exists, self.whose(rival).foreign];
                for value in &values {
                    let same = self.holds_term(rival, col.name(), value);
                    let absent = self.algebra.is_null(value);
                    ways.push(
                        self.algebra
                            .or([same, if ways.len() > 2 { absent } else { Formula::FALSE }]),
                    );
                }
                rivals.push(self.algebra.and(ways));
            }
        }
        // An object is often stored before the row that will name it.
        let waits = is_new && ties.iter().all(|tie| matches!(tie.holder, Holder::Parent(_)));
        let (own, near, rival) =
            (self.algebra.or(own), self.algebra.or(near), self.algebra.or(rivals));
        let unclaimed = self.algebra.and([!own, !near, (!waits).into()]);
        let rival = self.algebra.and([rival, !near]);
        (self.algebra.and([own, !rival]), self.algebra.or([rival, unclaimed]))
    }

    fn holds_term(&mut self, row: RowId, column: &str, value: &Value) -> Formula {
        let cell = self.cell(row, column);
        self.satisfies(value, |world, term| world.algebra.is(&cell, term))
    }

    /// When a row that has been met, and is no other tenant's, has `value` in `col` or in a reference to it.
    fn names_own_row(&mut self, value: &Value, col: Col<'a>) -> Formula {
        let mut ways = Vec::new();
        for id in 0..self.rows.len() {
            let (table, schema) = (self.rows[id].table, self.schema);
            let leads = |own: &Col<'a>| *own == col || own.references(schema).any(|to| to == col);
            for own in Col::all(table).filter(leads).filter(|_| self.model.places(table).is_empty())
            {
                let named = self.holds_term(id, own.name(), value);
                let parts = [self.rows[id].exists, named, !self.whose(id).foreign];
                ways.push(self.algebra.and(parts));
            }
        }
        self.algebra.or(ways)
    }

    /// A secret is the tenant's if its name is joined from the tenant's or the user's id.
    fn standing_of_secret(&mut self, row: RowId, name: &Value) -> Whose {
        let is_new = self.rows[row].state == State::Written;
        let mut spellings: Vec<Term> = name.terms().map(|(_, term)| term).collect();
        let compared = spellings.iter().flat_map(|own| self.algebra.compared_with(*own));
        spellings.extend(compared.collect::<Vec<_>>());
        let (mut own, mut named) = (Vec::new(), Vec::new());
        for spelling in spellings {
            let is_so = self.algebra.is(name, spelling);
            for id in self.algebra.joined_ids(spelling) {
                let id = Value::of(id, Type::text());
                let ways = [self.whose_of_key(&id).own, self.names_session_user(&id)];
                let mine = self.algebra.or(ways);
                own.push(self.algebra.and([is_so, mine]));
                named.push(is_so);
            }
        }
        let (own, named) = (self.algebra.or(own), self.algebra.or(named));
        let foreign = self.algebra.and([!own, if is_new { named } else { Formula::TRUE }]);
        Whose { own, foreign, ..Whose::NOBODY }
    }

    fn names_session_user(&mut self, value: &Value) -> Formula {
        let users = self.session.identities.iter().filter(|(_, indirect)| *indirect);
        let ways: Vec<_> = users.map(|(user, _)| self.algebra.is(value, *user)).collect();
        let named = self.algebra.or(ways);
        self.algebra.and([self.session.bound, named])
    }
}
