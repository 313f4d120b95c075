//! A scenario on its way to a script: its slots with their values, and its rows with what they lack.

use indexmap::IndexMap;
use itertools::Itertools;

use super::{
    Choice, Piece, Scenario, SeedId, SlotId,
    known::{Kind, Known},
    text::{mentions, qualified_calls},
};
use crate::{
    catalog::{Column, Generation, Relation},
    model::Ownership,
    options::Input,
    sql::{dollar_quoted, ident, literal},
};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Value {
    Undecided,
    /// The column is left to its default.
    Omitted,
    Null,
    Text(String),
    /// An expression, for a value that must move with the clock.
    Sql(String),
}

impl Value {
    pub(super) fn text(&self) -> Option<&str> {
        match self {
            Self::Text(text) => Some(text),
            _ => None,
        }
    }
}

/// Ordered by how readily a slot gives way to a constraint.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Origin {
    /// A column that a check mentions and that may stay out, with its default as SQL.
    Optional(String),
    Filled,
    Scenario,
}

#[derive(Clone, Debug)]
pub(super) struct Variable {
    pub sql_type: String,
    pub choice: Choice,
    pub origin: Origin,
    pub value: Value,
    /// Values that collided with another row.
    pub banned: Vec<Value>,
}

impl Variable {
    pub(super) fn is_movable(&self) -> bool {
        self.is_tenant() || matches!(self.choice, Choice::Free)
    }

    pub(super) fn is_tenant(&self) -> bool {
        matches!(self.choice, Choice::OwnTenant | Choice::OtherTenant)
    }
}

#[derive(Clone, Debug)]
pub(super) struct Row<'a> {
    pub table: &'a Relation,
    pub cells: IndexMap<&'a str, SlotId>,
    pub tenant: SlotId,
    pub stored: bool,
    /// The row for whose sake it was added.
    pub cause: Option<SeedId>,
    /// Whether it was added with nothing of the scenario in its key, so that it can be any row's parent.
    pub anonymous: bool,
    pub parents: Vec<SeedId>,
    /// For a row that the database has already, a condition that finds it.
    pub found: Option<String>,
}

/// The scenario's slots and rows come first, at their own places.
#[derive(Clone)]
pub(super) struct Plan<'p, 'a> {
    pub known: &'p Known<'a>,
    pub scenario: &'p Scenario<'a>,
    pub slots: Vec<Variable>,
    pub rows: Vec<Row<'a>>,
    /// The rows that are needed, in the order in which they came to be.
    pub live: Vec<SeedId>,
    /// The bounds of the partition that is made for a partitioned table that has none.
    pub new_partition: &'static str,
    /// The tables whose earlier rows are deleted first, since they fail the attack before ours can.
    pub emptied: Vec<&'a Relation>,
}

impl<'p, 'a> Plan<'p, 'a> {
    pub(super) fn new(known: &'p Known<'a>, scenario: &'p Scenario<'a>) -> Self {
        let slots = scenario.slots.iter().map(|slot| Variable {
            sql_type: slot.sql_type.clone(),
            choice: slot.choice.clone(),
            origin: Origin::Scenario,
            value: match &slot.choice {
                Choice::Null => Value::Null,
                Choice::Fixed(text) => Value::Text(text.clone()),
                _ => Value::Undecided,
            },
            banned: Vec::new(),
        });
        let rows = scenario.rows.iter().map(|seed| Row {
            cells: seed.cells.clone(),
            stored: seed.stored,
            ..Row::new(seed.table, seed.tenant)
        });
        let (slots, rows) = (slots.collect(), rows.collect());
        let mut plan = Self {
            known,
            scenario,
            slots,
            rows,
            live: Vec::new(),
            new_partition: "DEFAULT",
            emptied: Vec::new(),
        };
        for setting in scenario.settings.iter().filter(|it| it.input == Input::CurrentUser) {
            plan.fix(setting.value, scenario.role.to_owned());
        }
        plan
    }

    pub(super) fn fix(&mut self, slot: SlotId, text: String) {
        self.slots[slot].value = Value::Text(text.clone());
        self.slots[slot].choice = Choice::Fixed(text);
    }

    pub(super) fn add_slot(&mut self, sql_type: &str, origin: Origin, value: Value) -> SlotId {
        let choice = if value == Value::Null { Choice::Null } else { Choice::Free };
        let sql_type = sql_type.to_owned();
        self.slots.push(Variable { sql_type, choice, origin, value, banned: Vec::new() });
        self.slots.len() - 1
    }

    /// Gives the cell a slot of its own.
    pub(super) fn fill(&mut self, row: SeedId, column: &'a Column, value: Value) -> SlotId {
        let slot = self.add_slot(&column.sql_type, Origin::Filled, value);
        self.rows[row].cells.insert(&column.name, slot);
        slot
    }

    /// The cell's slot, unless the column is left to its default.
    pub(super) fn cell(&self, row: SeedId, column: &str) -> Option<SlotId> {
        let slot = self.rows[row].cells.get(column).copied();
        slot.filter(|&slot| self.slots[slot].value != Value::Omitted)
    }

    pub(super) fn is_null(&self, slot: SlotId) -> bool {
        self.slots[slot].value == Value::Null
    }

    pub(super) fn same(&self, left: SlotId, right: SlotId) -> bool {
        let value = &self.slots[left].value;
        left == right
            || matches!(value, Value::Text(_) | Value::Sql(_)) && *value == self.slots[right].value
    }

    pub(super) fn is_pinned(&self, row: SeedId, column: &str) -> bool {
        self.scenario.rows.get(row).is_some_and(|seed| seed.cells.contains_key(column))
    }

    pub(super) fn is_required(&self, column: &Column) -> bool {
        column.not_null || self.known.shape(&column.sql_type).required
    }

    /// The scenario's slots for which `pick` holds of the choice that the prover made.
    pub(super) fn chosen(&self, pick: fn(&Choice) -> bool) -> Vec<SlotId> {
        self.scenario.slots.iter().positions(|slot| pick(&slot.choice)).collect()
    }

    /// The slots that say who the session is: its tenant, its user or credential, and the user
    /// whom that credential stands for.
    pub(super) fn identity(&self) -> Vec<SlotId> {
        let model = self.known.model;
        let mut slots = self.chosen(|choice| matches!(choice, Choice::OwnTenant));
        let settings = self.scenario.settings.iter();
        let contexts = settings.filter(|it| model.contexts.iter().any(|c| c.input == it.input));
        slots.extend(contexts.map(|setting| setting.value));
        for (slot, variable) in self.scenario.slots.iter().enumerate() {
            if let Choice::Computed(template) = &variable.choice
                && slots_in(template).any(|input| slots.contains(&input))
            {
                slots.push(slot);
            }
        }
        for (seed, link) in self.scenario.rows.iter().cartesian_product(&model.links) {
            let credential = seed.cells.get(link.column).filter(|slot| slots.contains(slot));
            if seed.table.name == link.table.name && credential.is_some() {
                slots.extend(link.yields.and_then(|user| seed.cells.get(user)));
            }
        }
        slots.retain(|&slot| !self.is_null(slot));
        slots
    }

    /// Puts the row's tenant into the key columns that the scenario leaves open.
    pub(super) fn fill_keys(&mut self, row: SeedId) {
        let Row { table, tenant, .. } = self.rows[row];
        let Ownership::Keyed(keys) = self.known.model.ownership(table) else { return };
        for (place, column) in keys.iter().filter_map(|key| table.column(key)).enumerate() {
            let must_differ = place > 0
                && table.checks.iter().any(|check| {
                    check.expression.contains("<>") && mentions(&check.expression, &column.name)
                });
            let open = self.cell(row, &column.name).is_none();
            if open && !must_differ && !(self.is_null(tenant) && self.is_required(column)) {
                self.rows[row].cells.insert(&column.name, tenant);
            }
        }
    }

    /// Fills the columns that need a value, and those whose default cannot be relied on.
    pub(super) fn fill_columns(&mut self, row: SeedId) {
        let Row { table, stored, .. } = self.rows[row];
        let primary = table.primary_key().and_then(|index| index.columns()).unwrap_or_default();
        for column in &table.columns {
            if self.cell(row, &column.name).is_some() || is_computed(column) {
                continue;
            }
            let needed = match column.default.as_deref() {
                // A sequence is not rolled back, may lag behind the rows, and needs a privilege.
                _ if column.generation.is_some() => stored,
                Some(default) if default.contains("nextval(") => true,
                Some(default) => {
                    stored && (primary.contains(&&*column.name) || reads_session(default))
                }
                None => self.is_required(column),
            };
            if needed {
                let value = if self.is_required(column) { Value::Undecided } else { Value::Null };
                self.fill(row, column, value);
            }
        }
    }

    /// The value for a place whose type is known.
    pub(super) fn bare(&self, slot: SlotId) -> String {
        let variable = &self.slots[slot];
        match (&variable.value, &variable.choice, &variable.origin) {
            (Value::Text(text), ..) if self.needs_no_quotes(slot, text) => text.clone(),
            (Value::Text(text), ..) => literal(text),
            (Value::Sql(sql), ..) | (Value::Omitted, _, Origin::Optional(sql)) => sql.clone(),
            (Value::Undecided, Choice::Computed(template), _) => self.render(template, false),
            _ => "NULL".to_owned(),
        }
    }

    fn needs_no_quotes(&self, slot: SlotId, text: &str) -> bool {
        match self.known.shape(&self.slots[slot].sql_type).kind {
            Kind::Integer | Kind::Number => text.parse::<u64>().is_ok(),
            Kind::Boolean => text == "true" || text == "false",
            _ => false,
        }
    }

    /// The value as an expression of the slot's type.
    pub(super) fn typed(&self, slot: SlotId) -> String {
        let Variable { sql_type, value, .. } = &self.slots[slot];
        match value {
            Value::Text(text) if sql_type == "boolean" && self.needs_no_quotes(slot, text) => {
                text.clone()
            }
            Value::Text(text) => format!("{}::{sql_type}", literal(text)),
            Value::Null => format!("NULL::{sql_type}"),
            _ => format!("({})::{sql_type}", self.bare(slot)),
        }
    }

    /// The value for this column, whose type need not be the slot's.
    pub(super) fn for_column(&self, slot: SlotId, column: &Column) -> String {
        match &self.slots[slot].value {
            _ if self.slots[slot].sql_type == column.sql_type => self.bare(slot),
            Value::Text(text) => literal(text),
            Value::Null => "NULL".to_owned(),
            _ => format!("{}::text::{}", self.typed(slot), column.sql_type),
        }
    }

    /// With `tidy`, a value that stands alone after `=` goes without its cast.
    pub(super) fn render(&self, template: &[Piece], tidy: bool) -> String {
        let mut sql = String::new();
        for (place, piece) in template.iter().enumerate() {
            let ends_there = || match template.get(place + 1) {
                Some(Piece::Sql(next)) => next
                    .trim_start()
                    .starts_with(|c: char| c.is_alphabetic() || c == ',' || c == ')'),
                next => next.is_none(),
            };
            let after_name = |sql: &str| {
                let before = sql.strip_suffix(" = ");
                before.is_some_and(|it| it.ends_with(|c: char| c.is_alphanumeric() || c == '"'))
            };
            sql += &match piece {
                Piece::Sql(text) => text.clone(),
                Piece::Slot(slot) if tidy && after_name(&sql) && ends_there() => self.bare(*slot),
                Piece::Slot(slot) => self.typed(*slot),
                Piece::Quoted(inner) => dollar_quoted(&self.render(inner, tidy)),
                Piece::Insertion(row, names) => self.insertion(*row, |column| {
                    names.iter().find(|(_, own)| *own == column.name).map(|(name, _)| ident(name))
                }),
            };
        }
        sql
    }

    /// `(columns) VALUES (…)`, with the columns for which `name` gives a name.
    pub(super) fn insertion(
        &self,
        row: SeedId,
        name: impl Fn(&Column) -> Option<String>,
    ) -> String {
        let columns = self.rows[row].table.columns.iter().filter(|column| !is_computed(column));
        let cells = columns
            .filter_map(|column| Some((column, self.cell(row, &column.name)?, name(column)?)))
            .collect_vec();
        if cells.is_empty() {
            return "DEFAULT VALUES".to_owned();
        }
        let always = cells.iter().any(|(it, ..)| it.generation == Some(Generation::IdentityAlways));
        format!(
            "({}){} VALUES ({})",
            cells.iter().map(|(.., name)| name).join(", "),
            if always { " OVERRIDING SYSTEM VALUE" } else { "" },
            cells.iter().map(|&(column, slot, _)| self.for_column(slot, column)).join(", "),
        )
    }
}

impl<'a> Row<'a> {
    pub(super) fn new(table: &'a Relation, tenant: SlotId) -> Self {
        Self {
            table,
            cells: IndexMap::new(),
            tenant,
            stored: true,
            cause: None,
            anonymous: false,
            parents: Vec::new(),
            found: None,
        }
    }
}

pub(crate) fn slots_in(template: &[Piece]) -> std::vec::IntoIter<SlotId> {
    let slots = template.iter().flat_map(|piece| match piece {
        Piece::Slot(slot) => vec![*slot].into_iter(),
        Piece::Quoted(inner) => slots_in(inner),
        _ => Default::default(),
    });
    slots.collect_vec().into_iter()
}

pub(super) fn is_computed(column: &Column) -> bool {
    column.generation == Some(Generation::Computed)
}

/// Whether a default may depend on who inserts. Any function outside `pg_catalog` may.
fn reads_session(default: &str) -> bool {
    qualified_calls(default).next().is_some()
        || default.contains("current_setting")
        || default.contains("_USER")
}
