//! Rows that are shown because the path looks up another that is marked public, as a public
//! project shows its maps.

use std::{collections::HashMap, rc::Rc};

use indexmap::{IndexMap, IndexSet};
use itertools::Itertools;

use super::{Attempt, coverings::Covering};
use crate::{
    Topic,
    catalog::{ForeignKey, Name, Relation},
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
    /// For a row, those that a key can tie to it: what each is to it, and the columns that must agree.
    joins: HashMap<RowId, Vec<(RowId, Kin, Pairs<'a>)>>,
}

type Pairs<'a> = Vec<(&'a str, &'a str)>;

#[derive(Clone, Copy, PartialEq)]
enum Kin {
    /// One of the many rows that may refer to the row.
    Child,
    /// A row that many may refer to.
    Parent,
    /// The row itself, or the only one that refers to it.
    Same,
}

/// The test that marks a row as public, if comparing `column` with `value` suggests one.
fn mark(table: &Relation, column: &str, value: &str) -> Option<String> {
    if table.column(column)?.sql_type != "boolean" {
        let test = |operator| format!("{} {operator} {}", ident(column), literal(value));
        return match ["private", "draft"].iter().any(|own| value.eq_ignore_ascii_case(own)) {
            true => Some(test("<>")),
            false => names::means_public(value).then(|| test("=")),
        };
    }
    match names::means_private(column) {
        true => Some(format!("NOT {}", ident(column))),
        false => names::speaks_of_publishing(column).then(|| ident(column)),
    }
}

/// What a row of `other` is to one of `own`, by each key that compares these two columns.
fn kinships<'a>(
    (own, column): (&'a Relation, &str),
    (other, theirs): (&'a Relation, &str),
) -> Vec<(Kin, Pairs<'a>)> {
    let names = |columns: &'a [String]| columns.iter().map(String::as_str);
    let pairs = |own, other| names(own).zip(names(other)).collect_vec();
    let unless_unique = |table: &Relation, key: &ForeignKey, kin| {
        let mut keys = table.unique_keys();
        let is_unique =
            keys.any(|all| all.iter().all(|name| key.columns.iter().any(|own| own == name)));
        if is_unique { Kin::Same } else { kin }
    };
    let mut found = Vec::new();
    for key in own.foreign_keys.iter().filter(|key| key.parent == other.name) {
        found
            .push((unless_unique(own, key, Kin::Parent), pairs(&key.columns, &key.parent_columns)));
    }
    for key in &other.foreign_keys {
        let kin = unless_unique(other, key, Kin::Child);
        if key.parent == own.name {
            found.push((kin, pairs(&key.parent_columns, &key.columns)));
        }
        // The only such child of a parent stands for that parent.
        let parents = own.foreign_keys.iter().filter(|own| {
            kin == Kin::Same
                && (&own.parent, &own.parent_columns) == (&key.parent, &key.parent_columns)
        });
        found.extend(parents.map(|own| (Kin::Parent, pairs(&own.columns, &key.columns))));
    }
    let keys = own.unique_keys().filter(|_| own.name == other.name);
    found.extend(keys.map(|key| (Kin::Same, key.iter().map(|name| (*name, *name)).collect())));
    found.retain(|(_, pairs)| pairs.iter().any(|pair| (pair.0, pair.1) == (column, theirs)));
    found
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
        let mut spelt = IndexMap::<_, IndexSet<&str>>::new();
        for (left, right) in logic.equalities(machine.conditions()) {
            match [(left, right), (right, left)].map(|(own, other)| Some((cell(own)?, other))) {
                [Some((one, _)), Some((other, _))] => {
                    for sides in [[one, other], [other, one]] {
                        let [own, other] = sides.map(|(row, name)| (machine.rows[row].table, name));
                        let kin = kinships(own, other).into_iter();
                        let joins = found.joins.entry(sides[0].0).or_default();
                        joins.extend(kin.map(|(kin, pairs)| (sides[1].0, kin, pairs)));
                    }
                }
                [Some(((row, column), other)), None] | [None, Some(((row, column), other))] => {
                    let table = machine.rows[row].table;
                    let is_test = model.is_root(table) && logic.text(other).is_some();
                    tested_in_root.extend(is_test.then_some(column));
                    spelt.entry((row, column)).or_default().extend(logic.text(other));
                }
                _ => {}
            }
        }
        for ((row, column), values) in spelt {
            let table = machine.rows[row].table;
            // What is listed beside `published`, such as `closed`, may be on show too.
            let is_listed = values.iter().any(|own| names::means_public(own));
            let values = values.into_iter().filter(|own| !is_listed || !names::means_private(own));
            let marks = values.filter_map(|value| {
                let listed =
                    || is_listed.then(|| format!("{} = {}", ident(column), literal(value)));
                mark(table, column, value).or_else(listed)
            });
            found.marks.extend(marks.map(|test| (&table.name, test)));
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
    ///
    /// A chain goes down to children and then up to parents. Going down from a parent would tie the
    /// row to its siblings, and through the table of tenants to all that its tenant has.
    fn joined_to(&mut self, row: RowId) -> IndexMap<RowId, Formula> {
        let (comparisons, machine) = (self.comparisons(), &mut self.machine);
        let mut joined = IndexMap::from([(row, machine.rows[row].exists)]);
        for barred in [Kin::Parent, Kin::Child] {
            let mut next = 0;
            while let Some((&from, &when)) = joined.get_index(next) {
                next += 1;
                let joins = comparisons.joins.get(&from).into_iter().flatten();
                for (other, _, pairs) in joins.filter(|own| own.1 != barred) {
                    let mut all = vec![when, machine.rows[*other].exists];
                    for (own, theirs) in pairs {
                        all.push(machine.world().cells_equal((from, own), (*other, theirs)));
                    }
                    let known = joined.get(other).copied().unwrap_or(Formula::FALSE);
                    let way = machine.algebra.and(all);
                    joined.insert(*other, machine.algebra.or([known, way]));
                }
            }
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
