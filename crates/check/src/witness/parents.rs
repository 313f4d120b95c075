//! Gives every row the rows that its foreign keys need.
//!
//! An added row belongs to the tenant of the row that needs it, and shares nothing with another
//! tenant's rows or with the session unless the scenario says so. Otherwise we would build the very
//! tie that the attack then passes off as a leak.

use itertools::Itertools;

use super::{
    Choice, Piece, SeedId, SlotId,
    plan::{Origin, Plan, Row, Value, is_computed},
};
use crate::{
    catalog::{ForeignKey, Relation},
    model::Ownership,
    options::{CLAIMS, Input},
};

const MOST_ROWS: usize = 200;

type Cells<'a> = Vec<(&'a str, SlotId)>;

impl<'a> Plan<'_, 'a> {
    /// Completes the rows. It is called again whenever values have changed, and then finds again
    /// which rows are needed.
    pub(super) fn complete(&mut self) -> Result<(), String> {
        let own = self.own_tenant();
        let seeds = 0..self.scenario.rows.len();
        // A parent that rows of both tenants name goes to the first.
        self.live = seeds
            .sorted_by_key(|&row| (!self.rows[row].stored, Some(self.rows[row].tenant) != own))
            .collect();
        for row in self.live.clone().into_iter().filter(|&row| !self.is_update(row)).collect_vec() {
            self.fill_keys(row);
        }
        self.add_session_user();
        let mut next = 0;
        while let Some(&row) = self.live.get(next) {
            if self.live.len() > MOST_ROWS {
                return Err(format!("its foreign keys need more than {MOST_ROWS} rows"));
            }
            self.rows[row].parents.clear();
            if self.rows[row].found.is_none() {
                self.complete_row(row);
            }
            next += 1;
        }
        self.refuse_ties()
    }

    fn complete_row(&mut self, row: SeedId) {
        if self.is_update(row) {
            self.keep_old_cells(row);
        }
        self.fill_keys(row);
        let table = self.rows[row].table;
        let owning = match self.known.model.ownership(table) {
            Ownership::Child(keys) => keys.as_slice(),
            _ => &[],
        };
        let is_put_off = self.scenario.defers && !self.rows[row].stored;
        // Wide keys first, so that narrow ones over the same columns find their parents made.
        let mut open = owning
            .iter()
            .chain(table.foreign_keys.iter().filter(|key| key.enforced))
            .filter(|key| !(is_put_off && key.deferrable))
            .sorted_by_key(|key| std::cmp::Reverse(key.columns.len()))
            .collect_vec();
        // Following one key can fill the column that switched another off.
        loop {
            let before = open.len();
            open.retain(|&key| !self.follow(row, key, owning.contains(key)));
            if open.len() == before {
                break;
            }
        }
        for column in open.iter().flat_map(|key| &key.columns).filter_map(|name| table.column(name))
        {
            if column.default.is_some()
                && !is_computed(column)
                && !column.not_null
                && self.cell(row, &column.name).is_none()
            {
                self.fill(row, column, Value::Null);
            }
        }
        self.fill_columns(row);
    }

    /// Finds or adds the parent, unless a NULL switches the key off.
    fn follow(&mut self, row: SeedId, key: &'a ForeignKey, owning: bool) -> bool {
        let table = self.rows[row].table;
        let Some(parent_table) = self.known.schema.relation(&key.parent) else { return true };
        let columns = key.columns.iter().filter_map(|name| table.column(name)).collect_vec();
        let pairs = || columns.iter().copied().zip(&key.parent_columns);
        let given: Cells = pairs()
            .filter_map(|(column, to)| Some((to.as_str(), self.cell(row, &column.name)?)))
            .collect();
        let missing =
            pairs().filter(|(column, _)| self.cell(row, &column.name).is_none()).collect_vec();
        let all_or_nothing = key.match_full && !given.is_empty();
        let may_stay_null = missing.iter().any(|(it, _)| !self.is_required(it) && !is_computed(it));
        // What a generated column holds is not ours to choose, so its parent fits no other row.
        let is_dictated = missing.iter().any(|(column, _)| is_computed(column));
        if given.iter().any(|&(_, slot)| self.is_null(slot))
            || may_stay_null && !owning && !all_or_nothing
        {
            return false;
        }
        let found = if missing.is_empty() {
            self.stored_in(parent_table).find(|&parent| self.holds(parent, &given))
        } else {
            self.sharable(row, parent_table, &given).filter(|_| !is_dictated)
        };
        // A unique index is met before a foreign key, so the attack may do without its parent.
        if found.is_none() && !self.rows[row].stored && self.would_clash(parent_table, &given) {
            return true;
        }
        let parent = found.unwrap_or_else(|| self.add_parent(row, parent_table, &given));
        self.rows[parent].anonymous &= !is_dictated;
        for (column, to) in missing {
            let Some(to) = parent_table.column(to) else { continue };
            let held = self.cell(parent, &to.name).filter(|&slot| !self.is_null(slot));
            let slot = held.unwrap_or_else(|| self.fill(parent, to, Value::Undecided));
            self.rows[row].cells.insert(&column.name, slot);
        }
        for (_, slot) in given {
            if matches!(self.slots[slot].origin, Origin::Optional(_)) {
                self.slots[slot].origin = Origin::Filled;
            }
        }
        self.rows[row].parents.push(parent);
        self.need(parent);
        true
    }

    fn need(&mut self, row: SeedId) {
        if !self.live.contains(&row) {
            self.live.push(row);
        }
    }

    fn stored_in(&self, table: &Relation) -> impl Iterator<Item = SeedId> {
        self.rows.iter().positions(|row| row.stored && self.known.is_part_of(row.table, table))
    }

    fn holds(&self, row: SeedId, cells: &[(&str, SlotId)]) -> bool {
        cells
            .iter()
            .all(|&(column, slot)| self.cell(row, column).is_some_and(|it| self.same(it, slot)))
    }

    /// Whether a new row with these cells would repeat a stored row's unique key.
    fn would_clash(&self, table: &Relation, cells: &Cells) -> bool {
        table.unique_keys().any(|key| {
            let part = cells.iter().copied().filter(|(name, _)| key.contains(name)).collect_vec();
            part.len() == key.len() && self.stored_in(table).any(|row| self.holds(row, &part))
        })
    }

    /// A row of the same tenant that can be the parent: the row itself or one that it was added
    /// for, which closes a cycle, or one that was added for another.
    fn sharable(&self, row: SeedId, table: &Relation, given: &Cells) -> Option<SeedId> {
        let causes = std::iter::successors(Some(row), |&row| self.rows[row].cause).collect_vec();
        let fits = |&parent: &SeedId| {
            (self.rows[parent].anonymous || causes.contains(&parent))
                && self.same(self.rows[parent].tenant, self.rows[row].tenant)
                && self.holds(parent, given)
                // Two keys into one table are often checked to differ.
                && !self.rows[row].parents.contains(&parent)
        };
        self.stored_in(table).filter(fits).min_by_key(|parent| !causes.contains(parent))
    }

    fn add_parent(&mut self, child: SeedId, table: &'a Relation, given: &Cells<'a>) -> SeedId {
        let key = self.known.model.key(table);
        let identity = self.identity();
        let tenant = match given.iter().find(|(column, _)| Some(*column) == key) {
            Some(&(_, slot)) => slot,
            None if given.iter().any(|(_, slot)| identity.contains(slot)) => {
                self.own_tenant().unwrap_or_else(|| self.third_tenant(child))
            }
            None => self.rows[child].tenant,
        };
        let mut row = Row { cause: Some(child), ..Row::new(table, tenant) };
        row.cells.extend(given.iter().copied());
        row.anonymous = given.iter().all(|&(_, slot)| slot == tenant);
        // A table with one row for each tenant may have that row already.
        let only = key.filter(|&key| {
            table.indexes.iter().any(|index| index.unique && index.columns() == Some(vec![key]))
        });
        let twin =
            only.and_then(|key| self.stored_in(table).find(|&it| self.holds(it, &[(key, tenant)])));
        if let Some(twin) = twin {
            let open = |&(column, slot): &(&str, SlotId)| {
                self.cell(twin, column).is_none_or(|held| self.same(held, slot))
            };
            if given.iter().all(open) {
                self.rows[twin].cells.extend(given.iter().copied());
                return twin;
            }
            row.tenant = self.third_tenant(child);
        }
        self.rows.push(row);
        self.fill_keys(self.rows.len() - 1);
        self.rows.len() - 1
    }

    fn own_tenant(&self) -> Option<SlotId> {
        self.chosen(|choice| matches!(choice, Choice::OwnTenant)).first().copied()
    }

    fn third_tenant(&mut self, like: SeedId) -> SlotId {
        let sql_type = self.slots[self.rows[like].tenant].sql_type.clone();
        self.add_slot(&sql_type, Origin::Filled, Value::Undecided)
    }

    /// Whether the row is one that the attack writes by other means than an insertion.
    fn is_update(&self, row: SeedId) -> bool {
        let mut pieces = self.scenario.attack.iter().flatten();
        !self.rows[row].stored
            && !pieces.any(|piece| matches!(piece, Piece::Insertion(seed, _) if *seed == row))
    }

    /// An updated row keeps what we filled into the row that it was.
    fn keep_old_cells(&mut self, row: SeedId) {
        let seeds = &self.scenario.rows;
        let shared = |old: &SeedId| {
            seeds[*old]
                .cells
                .iter()
                .filter(|(name, slot)| seeds[row].cells.get(*name) == Some(slot))
                .count()
        };
        let old = self.stored_in(self.rows[row].table).filter(|&old| old < seeds.len());
        let Some(old) = old.max_by_key(shared) else { return };
        for (column, slot) in self.rows[old].cells.clone() {
            if !self.is_pinned(row, column) {
                self.rows[row].cells.insert(column, slot);
            }
        }
    }

    /// Supabase's defaults and triggers stamp a written row with the user, who must then exist.
    fn add_session_user(&mut self) {
        let subject = Input::setting(CLAIMS, &["sub"]);
        let user = self.scenario.settings.iter().find(|setting| setting.input == subject);
        let users = self.known.schema.relation_in("auth", "users");
        let writes = self.rows.iter().any(|row| !row.stored)
            || matches!(self.scenario.oracle, super::Oracle::Changes(_));
        if let (Some(user), Some(users), Some(tenant)) = (user, users, self.own_tenant())
            && writes
            && users.column("id").is_some_and(|id| id.sql_type == self.slots[user.value].sql_type)
            && self.slots[user.value].is_movable()
        {
            let cells = [("id", user.value)];
            let found = self.stored_in(users).find(|&row| self.holds(row, &cells));
            let row = found.unwrap_or_else(|| {
                self.rows.push(Row { cells: cells.into(), ..Row::new(users, tenant) });
                self.rows.len() - 1
            });
            self.need(row);
        }
    }

    fn refuse_ties(&self) -> Result<(), String> {
        let identity = self.identity();
        let others = self.chosen(|choice| matches!(choice, Choice::OtherTenant));
        let added = self.live.iter().filter(|&&row| row >= self.scenario.rows.len());
        for row in added.map(|&row| &self.rows[row]) {
            let holds = |slots: &[SlotId]| row.cells.values().any(|slot| slots.contains(slot));
            if holds(&identity) && holds(&others) {
                let table = &row.table.name;
                return Err(format!("a row of {table} would tie the session to the other tenant"));
            }
        }
        Ok(())
    }

    /// The stored rows that stay when `named` go: not those that need them, nor the owned rows that
    /// only they need.
    pub(super) fn without(&self, named: &[SeedId]) -> Vec<SeedId> {
        let needs_named =
            |row: SeedId| self.with_parents(vec![row]).iter().any(|it| named.contains(it));
        let stays = |&row: &SeedId| !self.rows[row].stored || !needs_named(row);
        let own_right = |&row: &SeedId| {
            self.rows[row].cause.is_none() || !self.known.model.is_owned(self.rows[row].table)
        };
        let roots = self.live.iter().copied().filter(own_right).filter(stays).collect();
        self.with_parents(roots).into_iter().filter(stays).collect()
    }

    /// The rows and all that they need.
    pub(super) fn with_parents(&self, mut rows: Vec<SeedId>) -> Vec<SeedId> {
        let mut next = 0;
        while let Some(&row) = rows.get(next) {
            for parent in &self.rows[row].parents {
                if !rows.contains(parent) {
                    rows.push(*parent);
                }
            }
            next += 1;
        }
        rows
    }
}
