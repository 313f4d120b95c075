//! Triggers and rewrite rules.

use itertools::Itertools;
use pg_query::{
    NodeEnum,
    protobuf::{Node, RuleStmt},
};

use super::{Change, Machine, Record, Rows, Type, Value, Via, frame::Frame, parse};
use crate::{
    Access,
    catalog::{Command, Relation, RelationKind, RewriteRule, Timing, Trigger},
    logic::Formula,
};

/// Triggers in C that set only the column named by their first argument.
const STAMPING: &[&str] = &[
    "moddatetime",
    "insert_username",
    "tsvector_update_trigger",
    "tsvector_update_trigger_column",
    "suppress_redundant_updates_trigger",
];

/// From this version on, an `AFTER` trigger runs as the role that was active when its event happened.
const ROLE_OF_EVENT: u32 = 180_000;

pub(super) struct Fired {
    pub record: Record,
    /// A trigger returned NULL, so the row is left alone.
    pub skipped: Formula,
    pub fails: Formula,
}

/// The `WHEN` clause, if it has one.
fn when_clause(trigger: &Trigger) -> Result<Option<Box<Node>>, std::sync::Arc<str>> {
    match parse::statements(&trigger.definition)?.first() {
        Some(NodeEnum::CreateTrigStmt(definition)) => Ok(definition.when_clause.clone()),
        _ => Err(format!("the trigger {}", trigger.name).into()),
    }
}

fn is_copy(trigger: &Trigger, other: &Trigger) -> bool {
    let condition =
        |own: &Trigger| own.definition.split_once(" WHEN (").map(|(_, rest)| rest.to_owned());
    *trigger == Trigger { definition: trigger.definition.clone(), ..other.clone() }
        && condition(trigger) == condition(other)
}

impl Fired {
    fn of(record: Record) -> Self {
        Self { record, skipped: Formula::FALSE, fails: Formula::FALSE }
    }
}

fn rule_definition(rule: &RewriteRule) -> Option<RuleStmt> {
    let parsed = parse::statements(&rule.definition).ok()?;
    if let NodeEnum::RuleStmt(definition) = parsed.first()? {
        Some((**definition).clone())
    } else {
        None
    }
}

impl<'a> Machine<'a> {
    /// Whether the trigger's function can touch a table or a setting.
    pub(crate) fn reaches_beyond_row(&self, trigger: &Trigger) -> bool {
        self.schema.trigger_function(trigger).is_some_and(|function| {
            let summary = self.program.summary(self.schema, function);
            !summary.relations.is_empty() || !summary.sets.is_empty() || summary.unknown.is_some()
        })
    }

    pub(super) fn has_trigger(
        &self,
        relation: &Relation,
        timing: Timing,
        command: Command,
    ) -> bool {
        relation
            .triggers
            .iter()
            .any(|trigger| trigger.timing == timing && trigger.fires_on(command))
    }

    /// A trigger for each statement fires even where the policies admit no row.
    pub(crate) fn fire_without_rows(&mut self, table: &'a Relation, command: Command) {
        let triggers = table.triggers.iter().filter(|own| !own.row && own.fires_on(command));
        for trigger in triggers.filter(|own| own.old_table.is_none() && own.new_table.is_none()) {
            let Some(function) = self.schema.trigger_function(trigger) else { continue };
            let called = &self.program.summary(self.schema, function).functions;
            if self.is_elevated() || called.iter().any(|own| own.definer) {
                let (mark, change) = (self.mark(), Change::new(command, None, Vec::new()));
                let mut fired = Fired::of(Record::default());
                self.nested("statement trigger", trigger, |machine| {
                    machine.fire_one(table, trigger, Formula::TRUE, &change, &mut fired);
                });
                self.attribute(mark, table, &trigger.name);
            }
        }
    }

    pub(super) fn has_instead_rule(&self, relation: &Relation, command: Command) -> bool {
        let rules = relation.rules.iter().filter(|rule| rule.command == command);
        rules.into_iter().any(|rule| rule_definition(rule).is_none_or(|found| found.instead))
    }

    pub(super) fn fire(
        &mut self,
        table: &'a Relation,
        timing: Timing,
        change: &Change<'_, 'a>,
        record: Record,
    ) -> Fired {
        self.fire_unless(Formula::FALSE, table, timing, change, record)
    }

    /// Runs the triggers in order, but no row trigger where `skipped` holds.
    pub(super) fn fire_unless(
        &mut self,
        skipped: Formula,
        table: &'a Relation,
        timing: Timing,
        change: &Change<'_, 'a>,
        record: Record,
    ) -> Fired {
        let mut fired = Fired::of(record);
        let fires = |own: &&Trigger| {
            own.timing == timing && own.fires_on(change.command) && (own.row || !change.is_move)
        };
        let mut triggers: Vec<_> =
            table.triggers.iter().filter(fires).map(|trigger| (table, trigger)).collect();
        for child in self.schema.descendants(table) {
            for trigger in child.triggers.iter().filter(fires) {
                if !triggers.iter().any(|(_, known)| is_copy(known, trigger)) {
                    triggers.push((child, trigger));
                }
            }
        }
        triggers.sort_by_key(|(_, trigger)| &trigger.name);
        for (holder, trigger) in triggers {
            let mark = self.mark();
            let mut conditions = vec![self.lists_any(change, &trigger.columns)];
            conditions.extend(trigger.row.then_some(!skipped));
            if holder.name != table.name || !self.covers_children(table, trigger, change.command) {
                conditions.push(self.algebra.gap_flag("which partition holds the row"));
            }
            // The session can use the row before such a trigger has had its say.
            if trigger.deferrable {
                let name = self.algebra.constant(&trigger.name);
                let ways = [self.premises.commits, self.algebra.property(name, "immediate?")];
                conditions.push(self.algebra.or(ways));
            }
            let applies = self.algebra.and(conditions);
            let mut frame = self.frame.for_catalog_sql();
            if let Some(user) = frame.cascading_for.take().filter(|_| timing == Timing::After) {
                frame.unforced = false;
                if self.schema.catalog.server_version < ROLE_OF_EVENT {
                    (frame.user, frame.rights) = (user, user);
                }
            }
            self.in_frame(frame, |machine| {
                machine.fire_one(holder, trigger, applies, change, &mut fired)
            });
            self.attribute(mark, holder, &trigger.name);
        }
        let mut record = Record::default();
        for column in &table.columns {
            let (value, ty) = (
                self.algebra.column(&fired.record, &column.name),
                self.algebra.column_type(column),
            );
            record.fields.push((column.name.as_str().into(), self.algebra.assigned(&value, &ty)));
        }
        Fired { record, ..fired }
    }

    /// A row trigger fires only for rows of the tables that have it, and have it enabled.
    fn covers_children(&self, table: &'a Relation, trigger: &Trigger, command: Command) -> bool {
        let stays_here = command == Command::Insert && table.kind != RelationKind::Partitioned;
        let has_it = |child: &&Relation| {
            child.kind == RelationKind::Partitioned
                || child.triggers.iter().any(|own| is_copy(trigger, own))
        };
        !trigger.row || stays_here || self.schema.descendants(table).iter().all(has_it)
    }

    /// When an update names one of the columns of `UPDATE OF`.
    fn lists_any(&mut self, change: &Change<'_, 'a>, columns: &[String]) -> Formula {
        if columns.is_empty() || change.command != Command::Update {
            return Formula::TRUE;
        }
        let listed = change.assignments.iter().filter(|own| columns.contains(&own.column));
        self.algebra.or(listed.map(|assignment| assignment.listed))
    }

    fn fire_one(
        &mut self,
        table: &'a Relation,
        trigger: &'a Trigger,
        applies: Formula,
        change: &Change<'_, 'a>,
        fired: &mut Fired,
    ) {
        let old = change.old.map(|old| &old.record).filter(|_| trigger.row);
        let new = Some(&fired.record).filter(|_| trigger.row && change.command != Command::Delete);
        let frame = self
            .frame
            .for_catalog_sql()
            .with_source("old", old.unwrap_or(&fired.record))
            .with_source("new", &fired.record);
        let wanted = self.in_frame(frame, |machine| match when_clause(trigger) {
            Ok(clause) => machine.condition(clause.as_deref()),
            Err(why) => machine.unknown_rows(&why).when,
        });
        let off = self.switches_triggers_off();
        let runs = self.algebra.and([applies, wanted, !off, !fired.skipped, !fired.fails]);
        let (arguments, timing) = (&trigger.arguments, trigger.timing);
        let function = self.schema.trigger_function(trigger).filter(|function| {
            !function.definition.is_empty() || !STAMPING.contains(&&*function.name.name)
        });
        let Some(function) = function else {
            if let Some(column) = arguments.first().filter(|column| table.column(column).is_some())
            {
                fired.record.set(
                    column,
                    self.algebra.opaque(
                        &format!("the column that {} sets", trigger.function),
                        Type::unknown(),
                    ),
                );
            }
            return;
        };
        let level = if trigger.row { "ROW" } else { "STATEMENT" };
        let texts = [
            ("tg_op", change.command.to_string()),
            ("tg_when", timing.to_string()),
            ("tg_level", level.to_owned()),
            ("tg_name", trigger.name.clone()),
            ("tg_table_name", table.name.name.clone()),
            ("tg_relname", table.name.name.clone()),
            ("tg_table_schema", table.name.schema.clone()),
        ];
        let is_partitioned = !self.schema.children(table).is_empty();
        let texts = texts.into_iter().filter(|(name, _)| {
            !(is_partitioned && (name.starts_with("tg_table") || *name == "tg_relname"))
        });
        let mut context: Vec<_> = texts
            .map(|(name, text)| (name, self.algebra.constant_of(&text, Type::text())))
            .collect();
        let numbered = arguments.iter().enumerate().map(|(place, text)| {
            (place.to_string().into(), self.algebra.constant_of(text, Type::text()))
        });
        context.push((
            "tg_argv",
            Value::record(Record { fields: numbered.collect(), unlisted: None }),
        ));
        let row = |record: Option<&Record>| record.cloned().map_or_else(Value::null, Value::record);
        context.extend([("old", row(old)), ("new", row(new))]);
        let outer = self.history.transitions.len();
        for (transition, is_new) in [(&trigger.old_table, false), (&trigger.new_table, true)] {
            let Some(transition) = transition else { continue };
            let rows = change.old.filter(|_| !is_new).map_or(&fired.record, |old| &old.record);
            self.history.transitions.push((transition, table, rows.clone()));
        }
        let returned = self.under(runs, |machine| machine.run_function(function, &[], context));
        self.history.transitions.truncate(outer);
        let fails = self.algebra.and([runs, returned.fails]);
        fired.fails = self.algebra.or([fired.fails, fails]);
        if trigger.row && timing != Timing::After {
            let result = self.first_column(&returned.rows.record);
            let null = self.algebra.is_null(&result);
            let skipped = self.algebra.and([runs, !returned.fails, null]);
            fired.skipped = self.algebra.or([fired.skipped, skipped]);
            let replaces = self.algebra.and([runs, !returned.fails, !null]);
            for (name, value) in
                fired.record.fields.clone().iter().filter(|_| change.command != Command::Delete)
            {
                let replaced = self.algebra.field_of(&result, name);
                fired.record.set(
                    name,
                    self.algebra.either(replaces, &replaced, value).typed(value.ty.clone()),
                );
            }
        }
    }

    /// A row of the transition table of this name: the one that is written, or another of its statement.
    ///
    /// Each of those rows is examined in its turn, so this one stands for all in whose it is and what
    /// it refers to. It cannot stand for two at once.
    pub(super) fn transition_rows(&mut self, name: &str) -> Option<Rows> {
        let (_, table, mut record) =
            self.history.transitions.iter().rfind(|(own, ..)| *own == name)?.clone();
        let is_second =
            self.frame.levels.iter().any(|level| level.transitions.iter().any(|own| own == name));
        self.level().transitions.push(name.to_owned());
        let is_written = self.algebra.flag();
        let mut references = table.foreign_keys.iter().flat_map(|key| &key.columns).collect_vec();
        references.retain(|_| !is_second);

        for (column, value) in &mut record.fields {
            let is_kept =
                self.model.is_key(table, column) || references.iter().any(|own| **own == **column);
            if !is_kept {
                let other =
                    self.algebra.opaque("another row of a transition table", value.ty.clone());
                *value = self.algebra.either(is_written, value, &other);
            }
        }
        Some(Rows { when: self.algebra.flag(), record })
    }

    /// Runs the rules' actions, and returns when the original write still happens, unless it never does.
    pub(super) fn apply_rules(
        &mut self,
        relation: &'a Relation,
        change: &Change<'_, 'a>,
        new: &Record,
    ) -> Option<Formula> {
        let mut rules = relation.rules.iter().filter(|rule| rule.command == change.command);
        let is_callers =
            self.model.access == Access::Sql && self.active.iter().all(|(own, _)| *own != "call");
        if !is_callers
            || !rules.any(|rule| parse::words(&rule.definition).iter().any(|word| word == "new"))
        {
            return Some(self.run_rules(relation, change, new))
                .filter(|own| *own != Formula::FALSE);
        }
        // A rule pastes the caller's expression in at each `NEW`, and that may give another value each time.
        const WHY: &str = "a rule, which evaluates the caller's expression anew at each `NEW`";
        let varies = self.algebra.gap_flag(WHY);
        let mut varying = Record { unlisted: Some(WHY.into()), ..new.clone() };
        varying
            .fields
            .retain(|(name, _)| change.assignments.iter().all(|own| own.column != **name));
        let ways = [(!varies, new), (varies, &varying)].map(|(when, new)| {
            let remains = self.under(when, |machine| machine.run_rules(relation, change, new));
            self.algebra.and([when, remains])
        });
        Some(self.algebra.or(ways)).filter(|remains| *remains != Formula::FALSE)
    }

    fn run_rules(
        &mut self,
        relation: &'a Relation,
        change: &Change<'_, 'a>,
        new: &Record,
    ) -> Formula {
        let mut remains = Formula::TRUE;
        for rule in relation.rules.iter().filter(|rule| rule.command == change.command) {
            let frame = Frame {
                rights: &relation.owner,
                via: Via::Rule(relation),
                ..self.frame.for_catalog_sql()
            };
            let frame = frame
                .with_source("old", change.old.map_or(new, |old| &old.record))
                .with_source("new", new);
            let mark = self.mark();
            let replaced = self.in_frame(frame, |machine| {
                let Some(definition) = rule_definition(rule) else {
                    machine.unknown_effect(&format!("the rule {}", rule.name));
                    return Formula::FALSE;
                };
                let applies = machine.condition(definition.where_clause.as_deref());
                for action in definition.actions.iter().filter_map(|action| action.node.as_ref()) {
                    machine.under(applies, |machine| machine.statement(action));
                }
                if definition.instead { applies } else { Formula::FALSE }
            });
            self.attribute(mark, relation, &rule.name);
            remains = self.algebra.and([remains, !replaced]);
        }
        remains
    }
}
