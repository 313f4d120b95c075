//! What a written row's foreign keys and unique keys tell about other tenants' rows.

use itertools::Itertools;

use super::{Claim, Examination, Fact, Harm, blame::blame};
use crate::{
    Rule, Topic,
    catalog::{Column, ForeignKey, Generation, Index, Privilege, Relation},
    logic::Formula,
    model::Ownership,
    program::parse,
    symbolic::{Breach, Effect, Machine, RowId},
};

pub(in crate::prove) fn is_generated(column: &Column) -> bool {
    let makes_up = |sql: &str| {
        let words = parse::words(sql);
        words.iter().any(|word| word == "nextval" || crate::symbolic::is_generator(word))
    };
    match column.generation {
        Some(generation) => generation != Generation::Computed,
        None => column.default.as_deref().is_some_and(makes_up),
    }
}

/// Whether the column identifies a row, and its values are made up rather than chosen.
pub(super) fn is_surrogate(table: &Relation, column: &Column) -> bool {
    let mut unique = table.indexes.iter().filter(|index| index.unique).filter_map(Index::columns);
    (is_generated(column) || column.sql_type == "uuid")
        && unique.any(|key| key.last() == Some(&&*column.name))
}

/// What a clash on an index tells.
#[derive(PartialEq)]
enum Told {
    Nothing,
    /// That an identifier is in use. Whether that matters is not in the schema.
    AnId,
    AValue,
}

fn told_by(machine: &Machine, table: &Relation, index: &Index) -> Told {
    let Some(columns) = index.columns().filter(|_| !index.is_exclusion()) else {
        return Told::AValue;
    };
    let columns = columns.into_iter().filter_map(|name| table.column(name)).collect_vec();
    let refers =
        |column: &&Column| table.foreign_keys.iter().any(|key| key.columns.contains(&column.name));
    let is_user =
        |column: &Column| machine.model.links_in(table).any(|link| link.column == column.name);
    let is_made_up =
        |column: &&Column| is_generated(column) || (column.sql_type == "uuid" && !refers(column));
    let is_number =
        |column: &Column| ["smallint", "integer", "bigint"].contains(&&*column.sql_type);
    match columns[..] {
        [only]
            if is_generated(only)
                || only.sql_type == "uuid"
                || (index.primary && is_user(only)) =>
        {
            Told::Nothing
        }
        [only] if index.primary && is_number(only) => Told::AnId,
        _ if columns.iter().any(|column| machine.model.is_key(table, &column.name)) => Told::AValue,
        _ if columns.iter().any(|column| is_generated(column)) => Told::AnId,
        _ if columns.iter().all(|column| refers(column) || is_made_up(column)) => Told::AnId,
        _ => Told::AValue,
    }
}

/// Whether a clash on some key of the table tells a caller that a value of its choice is there.
pub(super) fn has_natural_key(machine: &Machine, table: &Relation) -> bool {
    let mut unique = table.indexes.iter().filter(|index| index.can_clash());
    unique.any(|index| told_by(machine, table, index) != Told::Nothing)
}

impl<'a> Examination<'_, 'a> {
    pub(super) fn keys(&mut self, effect: &Effect<'a>, old: Option<RowId>, new: RowId) {
        let (schema, table) = (self.prover.schema, self.attempt.machine.rows[new].table);
        let partitions = schema
            .descendants(table)
            .into_iter()
            .filter(|child| child.partition_constraint.is_some());
        let holders = [table].into_iter().chain(partitions).collect_vec();
        self.adoption(effect, old, new);
        let mut crosses = false;
        for key in holders.iter().flat_map(|own| &own.foreign_keys).unique_by(|key| &key.definition)
        {
            crosses |= self.reference(effect, (old, new), key);
        }
        let indexes = holders.iter().flat_map(|own| &own.indexes).filter(|own| own.can_clash());
        let keyed = |index: &&Index| {
            (
                index.keys.iter().map(|key| key.expression.clone()).collect_vec(),
                index.predicate.clone(),
            )
        };
        for index in indexes.unique_by(keyed) {
            let told = told_by(&self.attempt.machine, table, index);
            if told == Told::Nothing
                || (told == Told::AnId
                    && (crosses || self.prover.model.is_declared(Topic::PublicIds, &table.name)))
            {
                continue;
            }
            let Some((harm, goal)) = clash(&mut self.attempt.machine, effect, (old, new), index)
            else {
                continue;
            };
            if told == Told::AValue {
                self.decide(effect, harm, &[goal]);
            } else if !self.attempt.machine.impossible(&[goal]) {
                let claim =
                    blame(&self.attempt, effect, &harm, None).asking(Topic::PublicIds, &table.name);
                self.doubt(claim, "the key holds identifiers, which may tell nothing", None);
            }
        }
    }

    /// Where no foreign key ties children to their parent, they outlive it, and go to whoever takes its id.
    fn adoption(&mut self, effect: &Effect<'a>, old: Option<RowId>, new: RowId) {
        let (schema, model, actor) = (self.prover.schema, self.prover.model, self.attempt.actor);
        let table = self.attempt.machine.rows[new].table;
        if old.is_some() || !schema.reaches(actor.role, table, Privilege::Delete) {
            return;
        }
        for (child, key) in self.prover.loose_children.get(&table.name).into_iter().flatten() {
            let machine = &mut self.attempt.machine;
            let mut columns = key.parent_columns.iter().filter_map(|name| table.column(name));
            let is_free = columns.all(|column| {
                let value = machine.world().cell(new, &column.name);
                column.sql_type != "uuid"
                    && !model.is_key(table, &column.name)
                    && value.terms().any(|(_, term)| machine.counted_for(term).is_none())
            });
            if is_free && !model.is_guessed(child) && !machine.impossible(&[effect.when]) {
                let deed = format!(
                    "{actor} can give a new row of {} the id of another tenant's deleted one, and no foreign key removes that one's rows of {}",
                    table.name, child.name
                );
                self.proof.leave_open(Claim::new(
                    Rule::ReferenceCrossesTenants,
                    actor,
                    &child.name,
                    deed,
                ));
            }
        }
    }

    /// Says whether the row may come to refer to another tenant's.
    fn reference(
        &mut self,
        effect: &Effect<'a>,
        (old, new): (Option<RowId>, RowId),
        key: &'a ForeignKey,
    ) -> bool {
        let (model, machine) = (self.prover.model, &mut self.attempt.machine);
        let table = machine.rows[new].table;
        let Some(parent) = machine.schema.relation(&key.parent).filter(|own| model.is_owned(own))
        else {
            return false;
        };
        let names_a_user = match (model.ownership(table), model.ownership(parent)) {
            (Ownership::PerUser(_), Ownership::PerUser(user)) => key.parent_columns == [*user],
            (_, theirs) => matches!(theirs, Ownership::PerUser(_)),
        };
        if key.deferrable && key.columns.len() > 1 {
            self.tell(Fact::Breached(Breach::Pending), table);
        }
        let machine = &mut self.attempt.machine;
        if names_a_user || pairs_tenants(machine, table, key, parent) {
            return false;
        }
        let (goal, other) = crossing(machine, effect.when, (old, new), key, parent);
        if machine.impossible(&[goal]) {
            return false;
        }
        let lasting = machine.algebra.and([goal, machine.premises.commits]);
        // A row may refer to a published one, but other proofs must then allow for that.
        let private = self.is_private(other, lasting);
        let machine = &mut self.attempt.machine;
        let (may_leave, goal) =
            (!machine.impossible(&[lasting, !private]), machine.algebra.and([lasting, private]));
        let is_declared = model
            .loose_reference(machine.schema, table, key)
            .is_some_and(|(subject, _)| model.answers.has(&(Topic::LooseReferences, subject)));
        let crosses =
            !self.decide(effect, Harm::Reference(new, key), &[goal]).is_nothing() || is_declared;
        let breach = if crosses || may_leave { Breach::Reference } else { Breach::Pending };
        self.tell(Fact::Breached(breach), table);
        crosses
    }
}

/// Whether the key pairs the two tables' tenant columns, so that it cannot cross.
fn pairs_tenants(machine: &Machine, table: &Relation, key: &ForeignKey, parent: &Relation) -> bool {
    let (ours, theirs) = (machine.model.key(table), machine.model.key(parent));
    let single =
        matches!(machine.model.ownership(table), Ownership::Keyed(columns) if columns.len() == 1);
    // With its triggers off, a key holds nothing.
    (key.enforced || machine.model.is_root(parent))
        && single
        && key.columns.iter().zip(&key.parent_columns).any(|(own, other)| {
            Some(&**own) == ours
                && Some(&**other) == theirs
                && table.column(own).is_some_and(|column| column.not_null)
        })
}

/// When the written row refers to another tenant's row through `key`, and that row.
fn crossing<'a>(
    machine: &mut Machine<'a>,
    when: Formula,
    (old, new): (Option<RowId>, RowId),
    key: &'a ForeignKey,
    parent: &'a Relation,
) -> (Formula, RowId) {
    let (table, other) = (machine.rows[new].table, machine.world().stored_row(parent));
    let mut goals = vec![
        when,
        machine.rows[other].exists,
        machine.world().whose(other).foreign,
        !machine.world().whose(new).foreign,
    ];
    let mut unchanged = Vec::new();
    for (column, theirs) in key.columns.iter().zip(&key.parent_columns) {
        let (value, equal) = (
            machine.world().cell(new, column),
            machine.world().cells_equal((new, column), (other, theirs)),
        );
        // A NULL in the scope column switches the key off, and leaves the rest naming any row.
        let is_scope = key.columns.len() > 1 && machine.model.key(parent) == Some(theirs);
        let off = match is_scope {
            true if !key.enforced => Formula::TRUE,
            true if !key.match_full => machine.algebra.is_null(&value),
            _ => Formula::FALSE,
        };
        goals.push(machine.algebra.or([equal, off]));
        unchanged.push(old.map_or(Formula::FALSE, |old| {
            let before = machine.world().cell(old, column);
            machine.algebra.not_distinct(&before, &value)
        }));
    }
    goals.push(!machine.algebra.and(unchanged));
    // Another key on the same reference may hold it to the tenant.
    let complete = machine.world().is_complete(new, key);
    for twin in table
        .foreign_keys
        .iter()
        .filter(|twin| *twin != key && twin.enforced && twin.parent == key.parent)
    {
        let identifies = |(column, theirs): (&String, &String)| {
            key.columns.contains(column) && machine.model.key(parent) != Some(theirs)
        };
        if twin.columns.iter().zip(&twin.parent_columns).any(identifies) {
            let checked = machine.world().is_complete(new, twin);
            goals.push(machine.algebra.or([complete, !checked]));
        }
    }
    (machine.algebra.and(goals), other)
}

/// When the written row gets as far as the index, and meets another tenant's row there.
fn clash<'a>(
    machine: &mut Machine<'a>,
    effect: &Effect<'a>,
    (old, new): (Option<RowId>, RowId),
    index: &'a Index,
) -> Option<(Harm<'a>, Formula)> {
    let (table, model) = (machine.rows[new].table, machine.model);
    let owner = match model.ownership(table) {
        Ownership::Keyed(keys) if keys.len() == 1 => Some(keys[0]),
        Ownership::PerUser(user) => Some(*user),
        _ => None,
    };
    let mut exact = index
        .keys
        .iter()
        .filter(|key| key.operator.as_deref().is_none_or(|operator| operator == "="));
    // Personal rows of different users have the same key, which is NULL.
    let has_owner = exact.any(|key| key.column.is_some() && key.column.as_deref() == owner)
        && !(index.nulls_not_distinct && model.holders(table).is_some());
    // A foreign key, a view's check, an `AFTER` trigger or a function's own test refuses a row
    // only after the index has seen it.
    let is_refused_late =
        effect.elevated || !table.triggers.is_empty() || !table.foreign_keys.is_empty();
    let aims_elsewhere = [machine.rows[new].exists, machine.world().whose(new).foreign];
    let is_founding = old.is_none() && model.is_root(table);
    if has_owner && (is_founding || !is_refused_late || machine.impossible(&aims_elsewhere)) {
        return None;
    }
    let other = machine.world().stored_row(table);
    let mut goals = vec![
        machine.rows[new].exists,
        machine.rows[other].exists,
        machine.world().whose(other).foreign,
    ];
    let on = |machine: &mut Machine<'a>, sql: &str, row: RowId| {
        let values = machine.rows[row].values.clone();
        machine.aside(|machine| machine.eval_on(sql, &table.name.name, &values)).0
    };
    for key in &index.keys {
        let (ours, theirs) =
            (on(machine, &key.expression, new), on(machine, &key.expression, other));
        goals.push(match &key.operator {
            Some(operator) => {
                let result = machine.binary(operator, &ours, &theirs);
                // Equal values are the simplest that overlap.
                let equal = if operator == "&&" {
                    machine.algebra.equals(&ours, &theirs)
                } else {
                    Formula::FALSE
                };
                let holds = machine.algebra.is_true(&result);
                machine.algebra.or([equal, holds])
            }
            None if index.nulls_not_distinct => machine.algebra.not_distinct(&ours, &theirs),
            None => machine.algebra.equals(&ours, &theirs),
        });
    }
    for (predicate, row) in index.predicate.iter().cartesian_product([new, other]) {
        let value = on(machine, predicate, row);
        goals.push(machine.algebra.is_true(&value));
    }
    if let Some(old) = old {
        // The old row did not clash, so something that the index reads must change.
        let texts = index.keys.iter().map(|key| &key.expression).chain(&index.predicate);
        let mut unchanged = Vec::new();
        for column in texts.flat_map(|sql| parse::columns(sql, table)) {
            let (before, after) =
                (machine.world().cell(old, column), machine.world().cell(new, column));
            unchanged.push(machine.algebra.not_distinct(&before, &after));
        }
        goals.push(!machine.algebra.and(unchanged));
        goals.push(!machine.algebra.equal(machine.rows[old].term, machine.rows[other].term));
    }
    Some((Harm::Clash(new, index, other), machine.algebra.and(goals)))
}
