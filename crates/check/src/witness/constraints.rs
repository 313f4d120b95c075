//! Everything that a plan's values must make true, as SQL that PostgreSQL can evaluate.

use itertools::Itertools;

use super::{
    Choice, Piece, SeedId, SlotId, Template,
    known::Kind,
    plan::{Origin, Plan, Row, Value, is_computed, slots_in},
    text::{Constants, mentions, qualified_calls},
};
use crate::{
    catalog::{Column, Relation, RelationKind},
    program::{Summary, Uses},
    sql::{ident, literal},
};

pub(super) struct Constraint {
    pub test: Template,
    /// The SQL whose constants suggest values.
    pub source: String,
    /// The slots that it depends on, through computed ones too.
    pub slots: Vec<SlotId>,
    /// Whether it is only a wish: that a value be new to the database.
    pub wish: bool,
    /// What to say when it cannot be met.
    pub name: String,
}

fn sql(text: impl Into<String>) -> Piece {
    Piece::Sql(text.into())
}

impl<'a> Plan<'_, 'a> {
    /// The columns that hold each slot, in rows that are still to be written.
    pub(super) fn holders(&self) -> Vec<Vec<(SeedId, &'a Column)>> {
        let mut holders = vec![Vec::new(); self.slots.len()];
        for &row in &self.live {
            for (name, &slot) in &self.rows[row].cells {
                holders[slot].extend(self.rows[row].table.column(name).map(|column| (row, column)));
            }
        }
        holders
    }

    /// Whether an equal value in a row that the database has already would get in the way.
    pub(super) fn identifies(&self, table: &Relation, column: &Column) -> bool {
        let name = Some(column.name.as_str());
        let model = self.known.model;
        let mut unique = table.indexes.iter().filter(|index| index.unique);
        model.key(table) == name
            || model.links.iter().any(|it| it.table.name == table.name && Some(it.column) == name)
            || unique
                .any(|index| index.keys.first().is_some_and(|key| key.column.as_deref() == name))
    }

    pub(super) fn constraints(&mut self) -> Vec<Constraint> {
        let mut all = Vec::new();
        let new = self.live.iter().copied().filter(|&row| self.rows[row].found.is_none());
        let new = new.collect_vec();
        new.iter().for_each(|&row| self.derive_generated(row, &mut all));
        new.iter().for_each(|&row| self.row_constraints(row, &mut all));
        for condition in &self.scenario.conditions {
            let name = "every comparison on the way".to_owned();
            all.push(self.constraint(condition.clone(), text_of(condition), name));
        }
        for (slot, holders) in self.holders().iter().enumerate() {
            let variable = &self.slots[slot];
            if variable.value == Value::Null
                || holders.is_empty() && variable.origin != Origin::Scenario
            {
                continue;
            }
            let types = holders.iter().map(|(_, column)| &column.sql_type);
            for sql_type in types.chain([&variable.sql_type]).unique() {
                let shape = self.known.shape(sql_type);
                let cast = format!("::text::{sql_type} IS NULL, false) IS NOT NULL");
                let test = vec![sql("coalesce("), Piece::Slot(slot), sql(cast)];
                let element = match &shape.kind {
                    Kind::Array(element) => element.checks.as_slice(),
                    _ => &[],
                };
                let source = shape.checks.iter().chain(element).join(" AND ");
                all.push(self.constraint(test, source, format!("the type {sql_type}")));
            }
            let identified = holders.iter().map(|&(row, column)| (self.rows[row].table, column));
            let identified = identified.filter(|(table, column)| {
                let is_wide = matches!(
                    self.known.shape(&column.sql_type).kind,
                    Kind::Text | Kind::Uuid | Kind::Integer
                );
                variable.is_movable() && is_wide && self.identifies(table, column)
            });
            for (table, column) in
                identified.unique_by(|(table, column)| (&table.name, &column.name))
            {
                let lookup = format!(
                    "NOT EXISTS (SELECT FROM {} WHERE {} = ",
                    table.name,
                    ident(&column.name)
                );
                let test = vec![
                    sql(lookup),
                    Piece::Slot(slot),
                    sql(format!("::text::{})", column.sql_type)),
                ];
                all.push(Constraint {
                    wish: true,
                    ..self.constraint(test, String::new(), String::new())
                });
            }
        }
        all
    }

    /// No search finds a value such as `area || '/' || place`, so a slot that is free to do so
    /// follows the generated column that holds it.
    fn derive_generated(&mut self, row: SeedId, all: &mut Vec<Constraint>) {
        let columns = &self.rows[row].table.columns;
        for column in columns.iter().filter(|it| is_computed(it)) {
            let Some(slot) = self.cell(row, &column.name) else { continue };
            let was_free =
                self.scenario.slots.get(slot).is_none_or(|it| matches!(it.choice, Choice::Free));
            if !was_free || !matches!(self.slots[slot].choice, Choice::Free | Choice::Computed(_)) {
                continue;
            }
            let name = ident(&column.name);
            let value = self.over_row(row, vec![sql(&name)], &name);
            let inputs = self.constraint(value.clone(), String::new(), String::new()).slots;
            if !inputs.contains(&slot) {
                self.slots[slot].choice = Choice::Computed(value);
                self.slots[slot].value = Value::Undecided;
                let test = vec![Piece::Slot(slot), sql(" IS NOT NULL")];
                let source = column.default.clone().unwrap_or_default();
                all.push(Constraint { wish: true, ..self.constraint(test, source, String::new()) });
            }
        }
    }

    fn row_constraints(&mut self, row: SeedId, all: &mut Vec<Constraint>) {
        let table = self.rows[row].table;
        let mut expressions = Vec::new();
        for check in &table.checks {
            let reach = self.known.reach_of_expression(&check.expression);
            if !reach.relations.is_empty() {
                self.wish_on_parents(row, &check.expression, &reach, all);
                continue;
            }
            expressions.push((
                check.expression.clone(),
                format!("the check {} of {}", check.name, table.name),
            ));
        }
        let leaves = self.known.leaves(table);
        let mut bounds = leaves.iter().filter_map(|leaf| leaf.partition_constraint.as_deref());
        let bounds = match table.kind {
            RelationKind::Partitioned if leaves.is_empty() => table.partition_constraint.clone(),
            _ => Some(bounds.join(" OR ")).filter(|bounds| !bounds.is_empty()),
        };
        expressions.extend(
            bounds.map(|bounds| (bounds, format!("the partition bounds of {}", table.name))),
        );
        for (expression, name) in expressions {
            let test =
                self.over_row(row, vec![sql(format!("({expression}) IS NOT FALSE"))], &expression);
            all.push(self.constraint(test, expression, name));
        }
        for column in table.columns.iter().filter(|column| is_computed(column)) {
            let Some(slot) = self.cell(row, &column.name) else { continue };
            let compare = format!("{}::text IS NOT DISTINCT FROM ", ident(&column.name));
            let test =
                self.over_row(row, vec![sql(&compare), Piece::Slot(slot), sql("::text")], &compare);
            let name = format!("the generated column {} of {}", column.name, table.name);
            all.push(self.constraint(test, column.default.clone().unwrap_or_default(), name));
        }
    }

    /// A check that reads other rows through a function cannot be tested before they are stored.
    /// Mostly it asks for a parent of some kind, which it names: `has_type(role_id, 'machine')`.
    fn wish_on_parents(
        &mut self,
        row: SeedId,
        check: &str,
        reach: &Summary,
        all: &mut Vec<Constraint>,
    ) {
        let bodies = reach.functions.iter().map(|function| &function.definition).join(";");
        let mut constants = Constants::default();
        constants.read(&format!("{check};{bodies}"));
        for parent in self.rows[row].parents.clone() {
            let table = self.rows[parent].table;
            let is_read = reach.relations.contains_key(&table.name);
            for column in table.columns.iter().filter(|it| is_read && mentions(&bodies, &it.name)) {
                let Kind::Enum(labels) = self.known.shape(&column.sql_type).kind else { continue };
                let named = labels.iter().filter(|label| constants.values.contains(*label));
                let named = named.map(|label| literal(label)).join(", ");
                let not = if check.starts_with("(NOT") { "NOT " } else { "" };
                let expression = format!("{} {not}IN ({named})", ident(&column.name));
                let test = self.over_row(parent, vec![sql(&expression)], &expression);
                let wish = self.constraint(test, expression, String::new());
                all.extend((!named.is_empty()).then_some(Constraint { wish: true, ..wish }));
            }
        }
    }

    /// `body` as a query over the row, which has the columns that `expression` mentions.
    fn over_row(&mut self, row: SeedId, body: Template, expression: &str) -> Template {
        let Row { table, .. } = self.rows[row];
        let (computed, plain): (Vec<_>, Vec<_>) =
            table.columns.iter().partition(|it| is_computed(it));
        let computed = computed.into_iter().filter(|column| mentions(expression, &column.name));
        let computed = computed
            .filter_map(|it| Some(format!(", ({}) AS {}", it.default.as_ref()?, ident(&it.name))))
            .join("");
        let mut test = vec![sql("(SELECT ")];
        test.extend(body);
        test.push(sql(format!(" FROM (SELECT *{computed} FROM (SELECT ")));
        let named = |column: &&Column| {
            mentions(expression, &column.name) || mentions(&computed, &column.name)
        };
        for (place, column) in plain.into_iter().filter(named).enumerate() {
            let slot = self.rows[row].cells.get(column.name.as_str()).copied();
            let slot = slot.unwrap_or_else(|| self.add_optional(row, column));
            let cast = match self.slots[slot].sql_type == column.sql_type {
                true => String::new(),
                false => format!("::text::{}", column.sql_type),
            };
            test.extend([sql(if place > 0 { ", " } else { "" }), Piece::Slot(slot)]);
            test.push(sql(format!("{cast} AS {}", ident(&column.name))));
        }
        test.push(sql(format!(") AS given) AS {})", ident(&table.name.name))));
        test
    }

    fn add_optional(&mut self, row: SeedId, column: &'a Column) -> SlotId {
        let absent = if column.generation.is_some() { "1" } else { "NULL" };
        let default = column.default.as_deref().unwrap_or(absent).to_owned();
        let slot = self.add_slot(&column.sql_type, Origin::Optional(default), Value::Omitted);
        self.rows[row].cells.insert(&column.name, slot);
        slot
    }

    fn constraint(&self, test: Template, mut source: String, name: String) -> Constraint {
        let mut slots = slots_in(&test).unique().collect_vec();
        let mut next = 0;
        while let Some(&slot) = slots.get(next) {
            if let Choice::Computed(template) = &self.slots[slot].choice {
                source += &format!(" {}", text_of(template));
                slots = slots.into_iter().chain(slots_in(template)).unique().collect();
            }
            next += 1;
        }
        let called =
            qualified_calls(&source).flat_map(|name| self.known.schema.functions_named(name));
        for function in self.known.summarize(Uses::calling(called.copied())).functions {
            source += &format!(";{}", function.definition);
        }
        Constraint { test, source, slots, wish: false, name }
    }
}

/// The SQL of a template, with a parameter for each slot.
pub(super) fn text_of(template: &[Piece]) -> String {
    let text = |piece: &Piece| match piece {
        Piece::Sql(text) => text.clone(),
        Piece::Slot(slot) => format!("${}", slot + 1),
        Piece::Insertion(..) | Piece::Quoted(_) => String::new(),
    };
    template.iter().map(text).collect()
}
