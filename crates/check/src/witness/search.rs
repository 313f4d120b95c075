//! Chooses values: the most readable ones first, then the smallest change that PostgreSQL accepts.

use anyhow::Result;
use itertools::Itertools;

use super::{
    Choice, SeedId, SlotId,
    candidates::{Hints, candidates},
    constraints::Constraint,
    known::{Kind, Shape},
    plan::{Origin, Plan, Value, is_computed},
    sessions::Sessions,
    text::{Constants, compiled},
};
use crate::catalog::Column;

/// How many changes of several slots at once are tried for one constraint.
const MOST_COMBINATIONS: usize = 1200;
/// How many changes in all are tried once a check has given up on this many constraints.
const MOST_CHANGES_WHEN_STUCK: (usize, usize) = (72, 100);
const MOST_ROUNDS: usize = 12;

type Change = Vec<(SlotId, Value)>;

/// Why no rows can be written.
pub(super) type Refusal = String;

/// Completes the plan's rows and gives every slot a value. With no database, the first guess stands.
pub(super) async fn settle(
    plan: &mut Plan<'_, '_>,
    mut sessions: Option<&mut Sessions<'_>>,
) -> Result<Result<(), Refusal>> {
    // A value that a check asks for may need a parent, whose own checks then ask for more.
    for _ in 0..MOST_ROUNDS {
        let before = plan.live.clone();
        let slots = plan.slots.len();
        if let Err(refusal) = plan.complete() {
            return Ok(Err(refusal));
        }
        if !before.is_empty()
            && before == plan.live
            && slots == plan.slots.len()
            && plan.is_decided()
        {
            break;
        }
        let constraints = plan.constraints();
        let mut by_slot = vec![Vec::new(); plan.slots.len()];
        for constraint in &constraints {
            constraint.slots.iter().unique().for_each(|slot| by_slot[*slot].push(constraint));
        }
        let mut search =
            Search { holders: plan.holders(), plan, constraints: &constraints, by_slot: &by_slot };
        search.guess();
        if let Some(sessions) = sessions.as_deref_mut()
            && let Some(unmet) = search.meet_all(sessions).await?
        {
            sessions.unmet += 1;
            tracing::debug!("no values meet {}", search.plan.render(&unmet.test, false));
            return Ok(Err(format!("found no values that meet {}", unmet.name)));
        }
        if plan.live.is_empty() {
            break;
        }
    }
    Ok(Ok(()))
}

impl Plan<'_, '_> {
    fn is_decided(&self) -> bool {
        !self.slots.iter().any(|slot| slot.is_movable() && slot.value == Value::Undecided)
    }
}

struct Search<'s, 'p, 'a> {
    plan: &'s mut Plan<'p, 'a>,
    holders: Vec<Vec<(SeedId, &'a Column)>>,
    constraints: &'s [Constraint],
    by_slot: &'s [Vec<&'s Constraint>],
}

impl<'s, 'a> Search<'s, '_, 'a> {
    fn on(&self, slot: SlotId) -> impl Iterator<Item = &'s Constraint> + use<'s> {
        self.by_slot[slot].iter().copied()
    }

    /// The narrowest of the types that the slot must fit.
    fn shape(&self, slot: SlotId) -> Shape<'a> {
        let held = self.holders[slot].iter().map(|(_, column)| &column.sql_type);
        let types = std::iter::once(&self.plan.slots[slot].sql_type).chain(held);
        let shapes = types.map(|sql_type| self.plan.known.shape(sql_type));
        let width = |shape: &Shape| {
            (
                matches!(shape.kind, Kind::Text),
                matches!(shape.kind, Kind::Number),
                shape.size.unwrap_or(usize::MAX),
            )
        };
        shapes.min_by_key(width).unwrap_or_else(|| self.plan.known.shape("text"))
    }

    fn candidates(&self, slot: SlotId, constants: &Constants, neighbours: &[String]) -> Vec<Value> {
        let plan = &*self.plan;
        let variable = &plan.slots[slot];
        let holders = &self.holders[slot];
        let others =
            plan.slots[..slot].iter().filter(|it| matches!(it.choice, Choice::OtherTenant));
        let letter = match variable.choice {
            Choice::OwnTenant => Some('a'),
            Choice::OtherTenant => ('b'..='f').nth(others.count()),
            _ => None,
        };
        let name = match holders.first() {
            _ if variable.is_tenant() => "tenant",
            Some((_, column)) => &column.name,
            None => "value",
        };
        let in_index = |&(row, column): &(SeedId, &Column)| {
            let indexes = plan.rows[row].table.indexes.iter();
            let mut keys = indexes.filter(|it| it.can_clash()).flat_map(|it| &it.keys);
            keys.any(|key| super::text::mentions(&key.expression, &column.name))
        };
        let is_moment = matches!(self.shape(slot).kind, Kind::Moment);
        let hints = Hints {
            name,
            number: slot + 1,
            letter,
            distinctive: holders.len() > 1 && !is_moment
                || variable.origin == Origin::Scenario
                || holders.iter().any(in_index),
            constants,
            neighbours,
            numbered: self.on(slot).any(|it| it.source.contains("satisfies_hash_partition")),
        };
        let mut all = candidates(&self.shape(slot), &hints);
        all.retain(|value| !variable.banned.contains(value));
        if variable.is_tenant() {
            let nobody = |text: &str| text.is_empty() || text == plan.known.model.shared_value;
            let tenants =
                plan.slots.iter().filter(|it| it.is_tenant()).map(|it| &it.value).collect_vec();
            all.retain(|value| !value.text().is_some_and(nobody) && !tenants.contains(&value));
        }
        all
    }

    /// The values that the slot takes only as a last resort: those of the scenario's other slots,
    /// and those that other rows have in the same column.
    fn taken(&self, slot: SlotId) -> Vec<&Value> {
        let plan = &*self.plan;
        let is_scenario = plan.slots[slot].origin == Origin::Scenario;
        let beside = |other: SlotId| {
            let pairs = self.holders[slot].iter().cartesian_product(&self.holders[other]);
            pairs.into_iter().any(|((_, left), (_, right))| std::ptr::eq(*left, *right))
        };
        let is_key = self.is_key(slot);
        let is_narrow = matches!(self.shape(slot).kind, Kind::Boolean | Kind::Enum(_));
        let rivals = (0..plan.slots.len()).filter(|&other| {
            let in_scenario = plan.slots[other].origin == Origin::Scenario;
            other != slot && (in_scenario && (is_scenario || !is_narrow) || is_key && beside(other))
        });
        rivals.map(|other| &plan.slots[other].value).collect()
    }

    fn is_key(&self, slot: SlotId) -> bool {
        self.holders[slot]
            .iter()
            .any(|&(row, column)| self.plan.identifies(self.plan.rows[row].table, column))
    }

    fn constants(constraints: impl Iterator<Item = &'s Constraint>) -> Constants {
        let mut constants = Constants::default();
        for source in constraints.map(|it| &it.source).filter(|source| !source.is_empty()).unique()
        {
            constants.read(source);
        }
        constants
    }

    /// Gives each open slot the value that is most likely to fit.
    fn guess(&mut self) {
        for slot in 0..self.plan.slots.len() {
            let variable = &self.plan.slots[slot];
            if variable.value != Value::Undecided || !variable.is_movable() {
                continue;
            }
            let alone =
                || self.on(slot).filter(|it| it.slots.len() == 1 && !it.source.contains("NOT ("));
            let listed = Self::constants(alone().filter(|it| it.source.contains(" = ANY (")));
            let constants = Self::constants(alone());
            let patterns = constants.patterns.iter().filter_map(|it| compiled(it)).collect_vec();
            let fits = |text: &str| {
                (listed.values.is_empty() || listed.values.contains(text))
                    && patterns.iter().all(|pattern| pattern.is_match(text))
            };
            let taken = self.taken(slot);
            let all = self.candidates(slot, &constants, &[]);
            let faults = |value: &&Value| (!value.text().is_none_or(fits), taken.contains(value));
            let best = all.iter().find(|value| faults(value) == (false, false));
            let best = best.or_else(|| all.iter().min_by_key(faults));
            let best = best.or(variable.banned.first()).cloned();
            self.plan.slots[slot].value = best.unwrap_or(Value::Null);
        }
    }

    /// Gives the constraint that cannot be met, if there is one.
    async fn meet_all(&mut self, sessions: &mut Sessions<'_>) -> Result<Option<&'s Constraint>> {
        let mut hopeless = vec![false; self.constraints.len()];
        let mut frozen = Vec::new();
        for round in 0.. {
            let tests = self.constraints.iter().map(|it| self.plan.render(&it.test, false));
            let holds = sessions.test(&tests.collect_vec()).await?;
            let unmet = (0..holds.len()).filter(|&place| !holds[place] && !hopeless[place]);
            let key = |&place: &usize| {
                (self.constraints[place].wish, self.constraints[place].slots.len())
            };
            let Some(place) = unmet.min_by_key(key) else { break };
            let constraint = &self.constraints[place];
            let met =
                self.constraints.iter().zip(&holds).filter(|&(_, &holds)| holds).map(|(it, _)| it);
            let kept = met.filter(|it| constraint.wish || !it.wish).collect_vec();
            let mut change = self.mend(constraint, &kept, &[], sessions).await?;
            if change.is_none() && !constraint.wish && round < 3 * self.constraints.len() {
                // Break a neighbour instead, and leave it to mend itself with its other slots.
                let within =
                    |it: &&Constraint| it.slots.iter().all(|slot| constraint.slots.contains(slot));
                let inner = kept.iter().copied().filter(within).collect_vec();
                let overlaps =
                    |it: &&Constraint| it.slots.iter().any(|slot| constraint.slots.contains(slot));
                if kept.iter().any(|it| overlaps(it) && !within(it)) {
                    change = self.mend(constraint, &inner, &frozen, sessions).await?;
                    frozen.extend(change.iter().flatten().map(|&(slot, _)| slot));
                }
            }
            match change {
                Some(change) => drop(self.apply(change)),
                None if constraint.wish => hopeless[place] = true,
                None => return Ok(Some(constraint)),
            }
        }
        Ok(None)
    }

    /// Makes the change and gives the one that undoes it.
    fn apply(&mut self, change: Change) -> Change {
        let swap = |(slot, value): (SlotId, Value)| {
            (slot, std::mem::replace(&mut self.plan.slots[slot].value, value))
        };
        change.into_iter().map(swap).collect()
    }

    fn render_with(&mut self, change: &Change, constraints: &[&Constraint]) -> Vec<String> {
        let undo = self.apply(change.clone());
        let tests = constraints.iter().map(|it| self.plan.render(&it.test, false)).collect();
        self.apply(undo);
        tests
    }

    /// The smallest change that meets `constraint` and breaks none of `kept`.
    async fn mend(
        &mut self,
        constraint: &Constraint,
        kept: &[&Constraint],
        frozen: &[SlotId],
        sessions: &mut Sessions<'_>,
    ) -> Result<Option<Change>> {
        let (few, after) = MOST_CHANGES_WHEN_STUCK;
        let is_stuck = sessions.unmet * sessions.runners >= after;
        let mut changes =
            self.changes(constraint, frozen, if is_stuck { few } else { MOST_COMBINATIONS });
        if is_stuck {
            changes.truncate(few);
        }
        // Most constraints are met by one of the first few.
        let (first, rest) = changes.split_at(changes.len().min(8));
        for batch in std::iter::once(first).chain(rest.chunks(64)) {
            let tests = batch.iter().flat_map(|change| self.render_with(change, &[constraint]));
            let holds = sessions.test(&tests.collect_vec()).await?;
            for (change, _) in batch.iter().zip(holds).filter(|&(_, holds)| holds) {
                let touches =
                    |it: &&Constraint| change.iter().any(|(slot, _)| it.slots.contains(slot));
                let tests =
                    self.render_with(change, &kept.iter().copied().filter(touches).collect_vec());
                if !sessions.test(&tests).await?.contains(&false) {
                    return Ok(Some(change.clone()));
                }
            }
        }
        Ok(None)
    }

    /// Changes of one slot, then of several, then those that make two slots equal.
    fn changes(
        &self,
        constraint: &Constraint,
        frozen: &[SlotId],
        combinations: usize,
    ) -> Vec<Change> {
        let slots = &self.plan.slots;
        let movable = constraint
            .slots
            .iter()
            .filter(|&slot| slots[*slot].is_movable() && !frozen.contains(slot));
        let movable = movable.sorted_by_key(|&&slot| {
            let rank =
                [Origin::Filled, Origin::Scenario].iter().position(|it| *it == slots[slot].origin);
            (slots[slot].is_tenant(), rank)
        });
        let (mut options, mut last_resorts) = (Vec::new(), Vec::new());
        for &slot in movable {
            let (fresh, equal) = self.options(slot, constraint);
            last_resorts.extend(equal.into_iter().map(|value| vec![(slot, value)]));
            options.push((slot, fresh));
        }
        let single = options.iter().flat_map(|(slot, values)| {
            values.iter().enumerate().map(|(rank, value)| (rank, vec![(*slot, value.clone())]))
        });
        let mut changes =
            single.sorted_by_key(|(rank, _)| rank / 4).map(|(_, change)| change).collect_vec();
        // Nothing in the scenario speaks against equal values in what we filled in.
        let is_ours = |change: &Change| {
            change.iter().all(|&(slot, _)| slots[slot].origin != Origin::Scenario)
        };
        changes.extend(last_resorts.extract_if(.., |change| is_ours(change)));
        let limit = changes.len() + combinations;
        for total in 2..=options.iter().map(|(_, values)| values.len()).sum() {
            combine(&options, total, &mut Vec::new(), &mut changes, limit);
        }
        changes.extend(last_resorts);
        let tells_tenants_apart = |change: &Change| {
            change
                .iter()
                .filter(|(slot, _)| slots[*slot].origin == Origin::Scenario)
                .map(|it| &it.1)
                .all_unique()
        };
        changes.retain(tells_tenants_apart);
        changes
    }

    /// Other values for the slot: those that are its own, and those that other slots have.
    fn options(&self, slot: SlotId, constraint: &Constraint) -> (Vec<Value>, Vec<Value>) {
        let slots = &self.plan.slots;
        let beside =
            constraint.slots.iter().filter(|&&other| other != slot).map(|&other| &slots[other]);
        let texts =
            beside.clone().filter_map(|it| it.value.text()).map(str::to_owned).collect_vec();
        let mut constants = Constants::default();
        constants.read(&constraint.source);
        let elsewhere = Self::constants(self.on(slot));
        constants.values.extend(elsewhere.values);
        constants.patterns.extend(elsewhere.patterns);
        let mut all = self.candidates(slot, &constants, &texts);
        if let Origin::Optional(_) = slots[slot].origin {
            let nullable =
                self.holders[slot].iter().all(|(_, column)| !self.plan.is_required(column));
            let absent = [Value::Omitted].into_iter().chain(nullable.then_some(Value::Null));
            let place = all.len().min(1);
            all.splice(place..place, absent);
        }
        if slots[slot].origin == Origin::Filled
            && self.holders[slot].iter().any(|(_, it)| is_computed(it))
        {
            all.push(Value::Null);
        }
        let taken = self.taken(slot);
        let is_taken = |value: &Value| matches!(value, Value::Text(_)) && taken.contains(&value);
        let (mut equal, mut fresh): (Vec<_>, Vec<_>) = all.into_iter().partition(is_taken);
        fresh.retain(|value| *value != slots[slot].value);
        // A tenant never becomes another, nor the value that means nobody or everybody.
        if slots[slot].is_tenant() {
            equal.clear();
        } else {
            let values = beside.map(|it| it.value.clone());
            equal.extend(values.filter(|value| matches!(value, Value::Text(_) | Value::Sql(_))));
        }
        (fresh, equal.into_iter().unique().collect())
    }
}

/// Adds the changes of two slots or more whose values' ranks, counted from 1, add up to `total`.
pub(super) fn combine(
    options: &[(SlotId, Vec<Value>)],
    total: usize,
    begun: &mut Change,
    changes: &mut Vec<Change>,
    limit: usize,
) {
    if total == 0 && begun.len() > 1 {
        changes.push(begun.clone());
    }
    let Some(((slot, values), rest)) = options.split_first() else { return };
    if total == 0 || changes.len() >= limit {
        return;
    }
    for (place, value) in values.iter().enumerate().take(total) {
        begun.push((*slot, value.clone()));
        combine(rest, total - place - 1, begun, changes, limit);
        begun.pop();
    }
    combine(rest, total, begun, changes, limit);
}
