//! A computed column of PostGraphile's. Its caller cannot make up the row that it is given.

use super::{Attempt, Entry};
use crate::{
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
        if self.served_row.is_none() {
            let is_stored = postgraphile::gives_only_stored_rows(schema, model, table);
            self.served_row =
                Some(is_stored.then(|| self.pass_stored_row(function, table)).flatten());
        }
        self.served_row.flatten()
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
        // A function may give any row but another tenant's.
        let (whose, name) = (machine.world().whose(row), table.name.to_string());
        let is_given = match machine.schema.catalog.functions.iter().any(|own| own.returns == name)
        {
            true => !whose.foreign,
            false => whose.own,
        };
        all.push(machine.algebra.or([is_read, is_given]));
        Some((row, machine.algebra.and(all)))
    }
}
