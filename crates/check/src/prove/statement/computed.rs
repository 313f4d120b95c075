//! A computed column of PostGraphile's. Its caller cannot make up the row that it is given.

use super::{Attempt, Entry};
use crate::{
    Topic,
    catalog::{Command, Function, Privilege, Relation},
    logic::Formula,
    model::postgraphile::{self, Usage},
    program::parse,
    symbolic::{Clause, RowId},
};

impl<'a> Attempt<'a> {
    /// If the entry is such a column, a stored row, and when the first argument is that row and the API gave it.
    pub(super) fn served_row(&mut self) -> Option<(RowId, Formula)> {
        let (schema, model) = (self.machine.schema, self.machine.model);
        let Entry::Call(function) = self.step.entry else { return None };
        if model.postgraphile == Usage::None || self.earlier.is_some() {
            return None;
        }
        let table =
            postgraphile::computed_on(schema, function).filter(|own| model.is_owned(own))?;
        // What a function gives is the tenant's own, or a leak by itself, unless it is declared public.
        let gives_any = |own: &Function| {
            own.returns == table.name.to_string()
                && [Topic::PublicResults, Topic::PublicTenants]
                    .iter()
                    .any(|topic| model.answers.has(&(*topic, own.name.to_string())))
        };
        if self.served_row.is_none() && !schema.catalog.functions.iter().any(gives_any) {
            self.served_row = self.pass_stored_row(function, table);
        }
        self.served_row
    }

    fn pass_stored_row(
        &mut self,
        function: &'a Function,
        table: &'a Relation,
    ) -> Option<(RowId, Formula)> {
        let (argument, machine) = (self.step.choices.first()?, &mut self.machine);
        let row = machine.world().stored_row(table);
        let summary = machine.model.program.summary(machine.schema, function);
        let words: Vec<_> =
            summary.functions.iter().flat_map(|own| parse::loose_words(&own.definition)).collect();
        let mut all = vec![machine.rows[row].exists];
        // A column that is left free only allows more, and keeps the witness short.
        for field in argument.fields.iter().filter(|own| words.contains(&own.name.to_lowercase())) {
            let stored = machine.algebra.field(machine.rows[row].term, field.name);
            all.push(machine.algebra.equal(field.term, stored));
        }
        let values = machine.rows[row].values.clone();
        let is_read = match machine.schema.reaches(self.actor.role, table, Privilege::Select) {
            true => {
                machine.aside(|own| own.admits(table, Command::Select, Clause::Using, &values)).0
            }
            false => Formula::FALSE,
        };
        let foreign = machine.world().whose(row).foreign;
        all.push(machine.algebra.or([is_read, !foreign]));
        Some((row, machine.algebra.and(all)))
    }
}
