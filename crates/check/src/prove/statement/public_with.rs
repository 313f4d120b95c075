//! Rows that are shown because the path looks up another that is marked public, as a public
//! project shows its maps.

use std::{collections::HashMap, rc::Rc};

use indexmap::{IndexMap, IndexSet};
use itertools::Itertools;

use super::{Attempt, coverings::Covering};
use crate::{
    Topic,
    catalog::{Name, Relation},
    logic::{Formula, Shape, Term},
    model::{names, published},
    program::parse,
    sql::{ident, literal},
    symbolic::{Machine, RowId, State},
};

/// How many marks are asked about for one harm.
const MAX_MARKS: usize = 4;

/// What a statement compares its stored rows with.
#[derive(Default)]
pub(super) struct Comparisons<'a> {
    /// Each table with a test such as `visibility = 'public'`. The root's come first.
    marks: IndexSet<(&'a Name, String)>,
    /// For a row, those that a foreign key can tie to it, and when it does.
    joins: HashMap<RowId, Vec<(RowId, Formula)>>,
}

/// The test that marks a row as public, if comparing `column` with `value` suggests one.
fn mark(table: &Relation, column: &str, value: &str) -> Option<String> {
    if table.column(column)?.sql_type != "boolean" {
        return names::means_public(value)
            .then(|| format!("{} = {}", ident(column), literal(value)));
    }
    match names::means_private(column) {
        true => Some(format!("NOT {}", ident(column))),
        false => names::speaks_of_publishing(column).then(|| ident(column)),
    }
}

/// Whether rows that agree in these columns are one tenant's: one refers to the other, or both to a third.
fn share_tenant(machine: &Machine, sides: [(RowId, &str); 2]) -> bool {
    let [one, other] = sides.map(|(row, column)| {
        let table = machine.rows[row].table;
        let keys = table.foreign_keys.iter().filter_map(|key| {
            let place = key.columns.iter().position(|own| own == column)?;
            Some((machine.schema.relation(&key.parent)?, &*key.parent_columns[place]))
        });
        let identified = keys.chain([(table, column)]).filter(|(table, column)| {
            machine.model.is_owned_by_tenant(table)
                && table.unique_keys().any(|key| key.contains(column))
        });
        identified.map(|(table, column)| (&table.name, column)).collect_vec()
    });
    one.iter().any(|own| other.contains(own))
}

impl<'a> Comparisons<'a> {
    fn of(machine: &Machine<'a>, rows_met: usize) -> Self {
        let (model, logic) = (machine.model, &machine.algebra);
        let stored = machine.rows[..rows_met].iter().enumerate();
        let stored =
            stored.filter(|(_, own)| own.state == State::Stored && model.is_owned(own.table));
        let rows: HashMap<_, _> = stored.map(|(id, own)| (own.term, id)).collect();
        let cell = |term: Term| match logic.shape(term) {
            Shape::Field(of, column) => Some((*rows.get(of)?, &**column)),
            _ => None,
        };
        let (mut found, mut tested_in_root) = (Self::default(), Vec::new());
        for (equal, left, right) in logic.equalities(machine.conditions()) {
            match [(left, right), (right, left)].map(|(own, other)| Some((cell(own)?, other))) {
                [Some((one, _)), Some((other, _))] if share_tenant(machine, [one, other]) => {
                    found.joins.entry(one.0).or_default().push((other.0, equal));
                    found.joins.entry(other.0).or_default().push((one.0, equal));
                }
                [Some(((row, column), other)), None] | [None, Some(((row, column), other))] => {
                    let table = machine.rows[row].table;
                    let is_test = model.is_root(table) && logic.text(other).is_some();
                    tested_in_root.extend(is_test.then_some(column));
                    let test = logic.text(other).and_then(|value| mark(table, column, value));
                    found.marks.extend(test.map(|test| (&table.name, test)));
                }
                _ => {}
            }
        }
        if let Some(root) = model.root {
            // A tenant's row may be published by any test, such as `status = 'live'`.
            let chosen = model.publications(root).iter().filter(|own| {
                let columns = parse::columns(&own.condition, root);
                own.is_direct
                    && !columns.is_empty()
                    && columns.iter().all(|name| tested_in_root.contains(name))
            });
            found.marks.extend(chosen.map(|own| (&root.name, own.condition.clone())));
            found.marks.sort_by_key(|(table, _)| **table != root.name);
        }
        found
    }
}

impl<'a> Attempt<'a> {
    fn comparisons(&mut self) -> Rc<Comparisons<'a>> {
        let find = || Rc::new(Comparisons::of(&self.machine, self.rows_met));
        Rc::clone(self.comparisons.get_or_insert_with(find))
    }

    /// The rows that the statement joins to `row`, each with when it is there and joined.
    fn joined_to(&mut self, row: RowId) -> IndexMap<RowId, Formula> {
        let (comparisons, mut order) = (self.comparisons(), IndexSet::from([row]));
        let joins = |row: RowId| comparisons.joins.get(&row).into_iter().flatten();
        let (machine, mut joined) = (&mut self.machine, IndexMap::new());
        while let Some(&next) = order.get_index(joined.len()) {
            let ways = joins(next).filter_map(|(other, equal)| Some([*joined.get(other)?, *equal]));
            let ways = ways.map(|both| machine.algebra.and(both)).collect_vec();
            let is_joined = if next == row { Formula::TRUE } else { machine.algebra.or(ways) };
            joined.insert(next, machine.algebra.and([is_joined, machine.rows[next].exists]));
            order.extend(joins(next).map(|(other, _)| *other));
        }
        joined
    }

    /// The marks under which `name` may be meant to show `row`.
    pub(super) fn public_with(&mut self, row: RowId, name: &Name) -> Vec<Covering> {
        let (schema, model) = (self.machine.schema, self.machine.model);
        let declared = model.answers.subjects(Topic::PublicWith).filter_map(published::with_parts);
        let declared = declared.filter(|(own, ..)| *own == name.to_string());
        let declared =
            declared.filter_map(|(_, table, test)| Some((schema.reported(table)?, test)));
        let (mut marks, comparisons) = (declared.collect_vec(), self.comparisons());
        let most = marks.len() + MAX_MARKS;
        let is_denied = |name: &Name| model.answers.denies_publishing(&name.to_string());
        let likely =
            comparisons.marks.iter().filter(|(own, _)| !is_denied(own) && !is_denied(name));
        marks.extend(likely.filter_map(|(table, test)| Some((schema.relation(table)?, &**test))));
        if marks.is_empty() {
            return Vec::new();
        }
        let joined = self.joined_to(row);
        let served = self.served_row().map(|(row, _)| row);
        let marks = marks.into_iter().unique_by(|(table, test)| (&table.name, *test));
        let coverings = marks.filter_map(|(table, test)| {
            let mut ways = Vec::new();
            // A policy that opens a row by its own state is asked about as `public_rows`.
            let is_policys = self.machine.rows[row].table.name == *name;
            for other in (0..self.rows_met).chain(served).filter(|own| !is_policys || *own != row) {
                let found = &self.machine.rows[other];
                if found.state == State::Stored && found.table.name == table.name {
                    ways.push(is_marked(&mut self.machine, row, (other, joined.get(&other)), test));
                }
            }
            let subject = (Topic::PublicWith, published::with_subject(name, table, test));
            let when = self.machine.algebra.or(ways);
            (when != Formula::FALSE).then_some(Covering { subject, when, is_likely: true })
        });
        coverings.take(most).collect()
    }
}

/// When `other` passes `test`, and is joined to `row` or is its tenant's own row.
fn is_marked(
    machine: &mut Machine,
    row: RowId,
    (other, joined): (RowId, Option<&Formula>),
    test: &str,
) -> Formula {
    let (found, model) = (machine.rows[other].clone(), machine.model);
    let mut ties = Vec::from_iter(joined.copied());
    if let Some(key) = model.key(found.table).filter(|_| model.is_root(found.table))
        && let Some(owner) = machine.world().tenant_of(row)
    {
        let key = machine.world().cell(other, key);
        let is_owner = machine.algebra.equals(&owner, &key);
        ties.push(machine.algebra.and([found.exists, is_owner]));
    }
    if ties.is_empty() {
        return Formula::FALSE;
    }
    let (passes, _) = machine.aside(|own| own.eval_on(test, &found.table.name.name, &found.values));
    let both = [machine.algebra.or(ties), machine.algebra.is_true(&passes)];
    machine.algebra.and(both)
}
