//! An example may start from an own row that names another tenant's, such as a share. That is a
//! leak only if the role can make such a row.

use itertools::Itertools;

use super::{Attempt, Harm, marks::is_sessions, writers::can_write};
use crate::{
    catalog::{Column, Command, Relation},
    logic::{Example, Term},
    program::parse,
    symbolic::{RowId, State},
};

/// Whether a value of the column picks one row among all tenants', so that it is equal to none by chance.
fn is_identifier(table: &Relation, column: &Column) -> bool {
    column.sql_type == "uuid"
        || table.foreign_keys.iter().any(|key| key.enforced && key.columns == [&*column.name])
}

impl<'a> Attempt<'a> {
    /// The table of such a row, where a trigger, a policy or the lack of a privilege may forbid it.
    pub(super) fn guarded_tie(
        &mut self,
        example: &Example,
        harm: &Harm<'a>,
    ) -> Option<&'a Relation> {
        if self.earlier.is_some() || !matches!(harm, Harm::Read(_) | Harm::Change(_)) {
            return None;
        }
        let theirs = self.values_of(example, harm.row());
        let mut beside = Vec::new();
        for row in 0..self.machine.rows.len() {
            if example.holds(self.machine.rows[row].exists) {
                let foreign = self.machine.world().whose(row).foreign;
                if example.evaluate(&self.machine.algebra, foreign) {
                    beside.extend(self.values_of(example, row));
                }
            }
        }
        let (model, machine) = (self.machine.model, &mut self.machine);
        for (id, row) in machine.rows.clone().into_iter().enumerate() {
            if row.state != State::Stored || !example.holds(row.exists) || id == harm.row() {
                continue;
            }
            let (own, names_user) =
                (machine.world().whose(id).own, is_sessions(machine, example, &row));
            if !names_user && !example.evaluate(&machine.algebra, own) {
                continue;
            }
            let mut triggers = row.table.triggers.iter();
            let has_trigger = triggers
                .any(|own| own.fires_on(Command::Insert) && machine.reaches_beyond_row(own));
            let policies =
                machine.schema.policies(machine.session.role, row.table, Command::Insert);
            let tests =
                policies.into_iter().filter_map(|own| own.check.as_ref().or(own.using.as_ref()));
            let tested = tests.flat_map(|sql| parse::columns(sql, row.table)).collect_vec();
            for column in row.table.columns.iter().filter(|own| !model.is_key(row.table, &own.name))
            {
                let class = example.classes.of(machine.algebra.field(row.term, &column.name));
                let has =
                    |values: &[Term]| values.iter().any(|own| example.classes.of(*own) == class);
                // A grant may also name a row that leads to the other tenant's, such as its folder.
                let is_grant = names_user
                    && is_identifier(row.table, column)
                    && (has(&theirs) || has(&beside));
                if ((is_grant || has(&theirs)) && (has_trigger || tested.contains(&&*column.name)))
                    || (is_grant && can_write(machine, row.table, Some((column, None))).is_none())
                {
                    return Some(row.table);
                }
            }
        }
        None
    }

    /// The fields of the row that the example speaks of, other than constants.
    fn values_of(&mut self, example: &Example, row: RowId) -> Vec<Term> {
        let (row, logic) = (&self.machine.rows[row], &mut self.machine.algebra);
        let fields = row.table.columns.iter().map(|own| logic.field(row.term, &own.name));
        let mut fields = fields.collect_vec();
        fields.retain(|own| example.mentions(*own) && example.constant(logic, *own).is_none());
        fields
    }
}
