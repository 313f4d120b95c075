//! Turns the classes of an example into the slots of a scenario.

use std::collections::HashMap;

use indexmap::IndexSet;

use rustc_hash::FxHashSet;

use crate::{
    logic::{Example, Formula, HOLE, Node, Shape, Term},
    options::{CLAIMS, Input},
    symbolic::{Cut, Kind, Machine, Value},
    witness::{Choice, Piece, Slot, SlotId, Template, slots_in},
};

pub(in crate::prove) struct Values<'m, 'a> {
    pub machine: &'m mut Machine<'a>,
    pub example: &'m Example,
    pub slots: Vec<Slot>,
    pub conditions: Vec<Template>,
    /// The exact type of each term that is a column or an argument.
    pub sql_types: HashMap<Term, &'a str>,
    of_class: HashMap<Term, SlotId>,
    retyped: HashMap<(SlotId, &'a str), SlotId>,
}

pub(in crate::prove) fn sql(text: impl Into<String>) -> Piece {
    Piece::Sql(text.into())
}

/// A value that is defined by itself, as in `name = lower(btrim(name))`, is chosen and then tested.
pub(super) fn break_cycles(slots: &mut [Slot], conditions: &mut Vec<Template>) {
    let inputs = |slot: &Slot| match &slot.choice {
        Choice::Computed(template) => slots_in(template).collect(),
        _ => Vec::new(),
    };
    for slot in 0..slots.len() {
        let (mut reached, mut next) = (IndexSet::<SlotId>::from_iter(inputs(&slots[slot])), 0);
        while let Some(&other) = reached.get_index(next) {
            reached.extend(inputs(&slots[other]));
            next += 1;
        }
        if reached.contains(&slot)
            && let Choice::Computed(template) =
                std::mem::replace(&mut slots[slot].choice, Choice::Free)
        {
            conditions
                .push([template, vec![sql(" IS NOT DISTINCT FROM "), Piece::Slot(slot)]].concat());
        }
    }
}

impl<'m, 'a> Values<'m, 'a> {
    pub(super) fn new(machine: &'m mut Machine<'a>, example: &'m Example) -> Self {
        let mut sql_types = HashMap::new();
        for row in machine.rows.clone().iter().filter(|row| example.holds(row.exists)) {
            sql_types.extend(
                row.table.columns.iter().map(|column| {
                    (machine.algebra.field(row.term, &column.name), &*column.sql_type)
                }),
            );
        }
        Self {
            machine,
            example,
            slots: Vec::new(),
            conditions: Vec::new(),
            sql_types,
            of_class: HashMap::new(),
            retyped: HashMap::new(),
        }
    }

    pub(in crate::prove) fn add(&mut self, sql_type: &str, choice: Choice) -> SlotId {
        self.slots.push(Slot { sql_type: sql_type.to_owned(), choice });
        self.slots.len() - 1
    }

    pub(super) fn holds(&self, formula: Formula) -> bool {
        self.example.evaluate(&self.machine.algebra, formula)
    }

    /// The term that the value is in this example.
    pub(super) fn term_of(&mut self, value: &Value) -> Term {
        let case = value.terms().find(|(when, _)| self.holds(*when));
        case.map_or(Term::NULL, |(_, term)| term)
    }

    pub(super) fn key_type(&self) -> &'a str {
        self.machine.model.key_columns.first().map_or("text", |column| &column.sql_type)
    }

    fn sql_type(&self, members: &[Term]) -> String {
        let (machine, session) = (&*self.machine, &self.machine.session);
        let exact = members.iter().find_map(|term| self.sql_types.get(term)).copied();
        let link = machine.model.links.first().and_then(|link| link.table.column(link.column));
        let known = members
            .iter()
            .filter_map(|term| machine.algebra.types.get(term))
            .find(|ty| !ty.sql.is_empty());
        match exact {
            _ if members.contains(&session.tenant) => self.key_type().to_owned(),
            _ if machine.schema.is_supabase
                && members.iter().any(|term| {
                    *machine.algebra.shape(*term) == Shape::Input(Input::setting(CLAIMS, &["sub"]))
                }) =>
            {
                "uuid".to_owned()
            }
            Some(exact) => exact.to_owned(),
            None if members.iter().any(|term| self.machine.algebra.identifies(*term)) => {
                link.map_or("uuid", |column| &column.sql_type).to_owned()
            }
            None => known.map_or_else(|| "text".to_owned(), |ty| ty.exact_sql()),
        }
    }

    /// The slot of a value that must stay out of its domain until the statement casts it.
    pub(super) fn slot_as(&mut self, term: Term, sql_type: &str) -> SlotId {
        let slot = self.slot(term);
        sql_type.clone_into(&mut self.slots[slot].sql_type);
        slot
    }

    /// NULL and constants join terms of any type, so each type gets a slot of its own.
    pub(super) fn slot(&mut self, term: Term) -> SlotId {
        let slot = self.slot_of_class(term);
        let Slot { sql_type, choice } = self.slots[slot].clone();
        let own = self.sql_types.get(&term).copied().filter(|own| *own != sql_type);
        match (own, &choice) {
            (Some(own), Choice::Null | Choice::Fixed(_)) => {
                let known = self.retyped.get(&(slot, own)).copied();
                let retyped = known.unwrap_or_else(|| self.add(own, choice));
                self.retyped.insert((slot, own), retyped);
                retyped
            }
            _ => slot,
        }
    }

    fn slot_of_class(&mut self, term: Term) -> SlotId {
        let class = self.example.classes.of(term);
        if let Some(slot) = self.of_class.get(&class) {
            return *slot;
        }
        let members = self.example.members(term);
        let sql_type = self.sql_type(&members);
        let slot = self.add(&sql_type, Choice::Free);
        self.of_class.insert(class, slot);
        let machine = &*self.machine;
        let is_bool = members
            .iter()
            .any(|term| machine.algebra.types.get(term).is_some_and(|ty| ty.kind == Kind::Bool));
        let fixed = match self.example.constant(&machine.algebra, term) {
            Some(constant) => Some(
                machine
                    .algebra
                    .text(constant)
                    .map_or(Choice::Null, |text| Choice::Fixed(text.to_owned())),
            ),
            None if members.contains(&machine.session.tenant) => Some(Choice::OwnTenant),
            None if let Some((table, column)) =
                members.iter().find_map(|term| machine.counted_for(*term)) =>
            {
                let [table, column] =
                    [&table.name.to_string(), &column.name].map(|name| crate::sql::literal(name));
                let last =
                    format!("pg_sequence_last_value(pg_get_serial_sequence({table}, {column}))");
                Some(Choice::Computed(vec![sql(format!("coalesce({last}, 0) + 1"))]))
            }
            None if is_bool => Some(Choice::Fixed("false".to_owned())),
            None => None,
        };
        let mut choice = fixed
            .or_else(|| self.derived(&members))
            .or_else(|| self.json_object(&members))
            .or_else(|| self.joined(&members));
        for &member in &members {
            if let Some(applied) = self.application(member) {
                let is_own_argument = self
                    .machine
                    .algebra
                    .arguments(member)
                    .iter()
                    .any(|argument| members.contains(argument));
                match choice {
                    None if !is_own_argument
                        && !members.iter().any(|term| self.machine.algebra.identifies(*term)) =>
                    {
                        choice = Some(Choice::Computed(applied))
                    }
                    Some(Choice::Null) => {
                        self.conditions.push([applied, vec![sql(" IS NULL")]].concat())
                    }
                    Some(Choice::Fixed(ref text)) => {
                        let test = format!(" IS NOT DISTINCT FROM {}", crate::sql::literal(text));
                        self.conditions.push([applied, vec![sql(test)]].concat());
                    }
                    _ => {
                        let is_text = self
                            .machine
                            .algebra
                            .types
                            .get(&member)
                            .is_some_and(|ty| ty.kind == Kind::Text);
                        let cast = sql(if is_text && !self.is_text(slot) { "::text" } else { "" });
                        self.conditions.push(
                            [applied, vec![sql(" IS NOT DISTINCT FROM "), Piece::Slot(slot), cast]]
                                .concat(),
                        );
                    }
                }
            }
        }
        self.slots[slot].choice = choice.unwrap_or(Choice::Free);
        slot
    }

    fn is_text(&self, slot: SlotId) -> bool {
        let sql_type = &self.slots[slot].sql_type;
        sql_type == "text" || sql_type.starts_with("character") || sql_type.ends_with("citext")
    }

    /// Whether only the caller's choice decides the class of `term`.
    fn is_open(&self, term: Term) -> bool {
        self.example.members(term).iter().all(|member| {
            (matches!(self.machine.algebra.shape(*member), Shape::Input(_) | Shape::Var(_))
                || self.is_json_member(*member)
                || self.is_segment(*member))
                && !self.machine.algebra.identifies(*member)
        })
    }

    /// Whether `term` is a segment of a text that is made from its segments.
    fn is_segment(&self, term: Term) -> bool {
        let logic = &self.machine.algebra;
        let Some((whole, Cut::Segment(separator, _))) = logic.cut_from(term) else { return false };
        let members = self.example.members(whole);
        let is_free = |own: &Term| {
            !logic.is_constant(*own)
                && !logic.identifies(*own)
                && (!matches!(logic.shape(*own), Shape::Apply(..)) || self.is_json_member(*own))
        };
        let mut cuts = self.example.classes.terms().filter_map(|own| logic.cut_from(own));
        let first = cuts.find(|(of, cut)| members.contains(of) && matches!(cut, Cut::Segment(..)));
        members.iter().all(is_free)
            && matches!(first, Some((_, Cut::Segment(own, _))) if own == separator)
    }

    /// A path with the segments that the example speaks of, and a file's name after them.
    fn joined(&mut self, members: &[Term]) -> Option<Choice> {
        let logic = &self.machine.algebra;
        let segments =
            self.example.classes.terms().filter_map(|term| match logic.cut_from(term)? {
                (whole, Cut::Segment(separator, place))
                    if members.contains(&whole) && self.is_segment(term) =>
                {
                    Some((separator, place, term))
                }
                _ => None,
            });
        let segments: Vec<_> = segments.collect();
        let &(separator, last, _) = segments.iter().max()?;
        let mut template = vec![sql(format!("concat_ws('{separator}'"))];
        for place in 1..=last + usize::from(separator == '/') {
            let slot = match segments.iter().find(|(_, own, _)| *own == place) {
                Some((.., term)) => self.slot(*term),
                None => self.add("text", Choice::Free),
            };
            template.extend([sql(", "), Piece::Slot(slot)]);
        }
        template.push(sql(")"));
        Some(Choice::Computed(template))
    }

    /// Whether `term` is a member of a JSON value that is made from its members.
    fn is_json_member(&self, term: Term) -> bool {
        let is_made = |whole: Term| {
            self.example.members(whole).iter().all(|member| {
                !self.machine.algebra.is_constant(*member)
                    && !self.machine.algebra.identifies(*member)
            })
        };
        self.machine
            .algebra
            .json_members
            .iter()
            .any(|&(whole, _, member)| member == term && is_made(whole))
    }

    fn json_object(&mut self, members: &[Term]) -> Option<Choice> {
        let mut wanted = self.machine.algebra.json_members.clone();
        wanted.retain(|(whole, _, member)| {
            members.contains(whole)
                && self.example.mentions(*member)
                && self.is_json_member(*member)
        });
        let pairs: Vec<_> = wanted
            .into_iter()
            .flat_map(|(_, key, member)| [key, member])
            .map(|term| Piece::Slot(self.slot(term)))
            .collect();
        let list = itertools::intersperse(pairs, sql(", "));
        let template: Vec<_> =
            [sql("jsonb_build_object(")].into_iter().chain(list).chain([sql(")")]).collect();
        (template.len() > 2).then_some(Choice::Computed(template))
    }

    /// Text that is parsed, or an array that is searched, is best made from what is wanted of it.
    fn derived(&mut self, members: &[Term]) -> Option<Choice> {
        let wanted = |whole: Term, part: Term| {
            (members.contains(&whole) && self.example.mentions(part)).then_some(part)
        };
        let parsed = self
            .machine
            .algebra
            .parsed_text
            .iter()
            .find_map(|&(parsed, text)| wanted(text, parsed));
        let sought = self
            .machine
            .algebra
            .searched_arrays
            .iter()
            .find_map(|&(array, element, _)| wanted(array, element));
        if let Some(parsed) = parsed.filter(|_| self.is_open(members[0])) {
            return Some(Choice::Computed(vec![
                sql("("),
                Piece::Slot(self.slot(parsed)),
                sql(")::text"),
            ]));
        }
        sought.map(|element| {
            Choice::Computed(vec![sql("ARRAY["), Piece::Slot(self.slot(element)), sql("]")])
        })
    }

    /// The SQL of a term that applies a function, unless its argument is made from its result.
    fn application(&mut self, term: Term) -> Option<Template> {
        let Shape::Apply(text, arguments) = self.machine.algebra.shape(term).clone() else {
            return None;
        };
        let inverted = self
            .machine
            .algebra
            .parsed_text
            .iter()
            .any(|(parsed, text)| *parsed == term && self.is_open(*text));
        if inverted
            || self.is_segment(term)
            || self.is_json_member(term)
            || self
                .machine
                .algebra
                .subterms([term])
                .iter()
                .any(|term| self.machine.algebra.is_gap(*term))
        {
            return None;
        }
        let mut template = Vec::new();
        for (part, argument) in text.split(HOLE).zip(arguments.into_iter().map(Some).chain([None]))
        {
            template.push(sql(part));
            template.extend(argument.map(|argument| Piece::Slot(self.slot(argument))));
        }
        Some(template)
    }

    /// States the comparisons that choosing different values does not settle by itself.
    pub(super) fn state_comparisons(&mut self) {
        let (logic, classes) = (&self.machine.algebra, &self.example.classes);
        let applied = classes.terms().filter(|term| matches!(logic.shape(*term), Shape::Apply(..)));
        let applied: FxHashSet<_> = applied.map(|term| classes.of(term)).collect();
        for &literal in &self.example.literals {
            let logic = &self.machine.algebra;
            let (left, operator, right) = match (logic.node(literal), literal.is_negated()) {
                (Node::Less(_, left, right), negated) => {
                    (*left, if negated { " >= " } else { " < " }, *right)
                }
                (Node::Equal(left, right), negated) => {
                    (*left, if negated { " IS DISTINCT FROM " } else { "" }, *right)
                }
                (Node::And(_), _) => continue,
            };
            let applies = |term| applied.contains(&self.example.classes.of(term));
            let is_value = |term| {
                logic.text(term).is_some_and(|text| {
                    !["", "true", "false", &self.machine.model.shared_value].contains(&text)
                })
            };
            let is_column = |term| {
                self.sql_types.contains_key(&term) && self.example.constant(logic, term).is_none()
            };
            let avoids_constant =
                (is_value(left) && is_column(right)) || (is_value(right) && is_column(left));
            let is_vague = [left, right].iter().any(|term| logic.is_gap(*term));
            let is_order = matches!(logic.node(literal), Node::Less(..));
            // The solver orders NULL like any value, where SQL does not compare it at all.
            let is_null = |term| self.example.constant(logic, term) == Some(Term::NULL);
            if is_order && (is_null(left) || is_null(right)) {
                continue;
            }
            if is_vague || !(is_order || avoids_constant || applies(left) || applies(right)) {
                continue;
            }
            let (typed, other) =
                if logic.is_constant(left) { (right, left) } else { (left, right) };
            let (typed_slot, other_text) =
                (self.slot(typed), self.machine.algebra.text(other).map(crate::sql::literal));

            // A value differs from any text that its type cannot spell.
            let kind = self.machine.algebra.catalog_type(&self.slots[typed_slot].sql_type).kind;
            let is_unspellable = self.machine.algebra.text(other).is_some_and(|text| match kind {
                Kind::Uuid => uuid::Uuid::try_parse(text).is_err(),
                Kind::Integer | Kind::Numeric => text.parse::<f64>().is_err(),
                _ => false,
            });
            if is_unspellable {
                continue;
            }
            let other = match other_text {
                Some(text) => sql(text),
                None if other == Term::NULL => sql("NULL"),
                None => Piece::Slot(self.slot(other)),
            };
            let sides = if typed == left {
                [Piece::Slot(typed_slot), other]
            } else {
                [other, Piece::Slot(typed_slot)]
            };
            let is_settled =
                matches!(self.slots[typed_slot].choice, Choice::Fixed(_) | Choice::Null)
                    && !is_order
                    && !matches!(sides, [Piece::Slot(_), Piece::Slot(_)]);
            if !operator.is_empty() && !is_settled {
                let is_mixed = matches!(sides, [Piece::Slot(a), Piece::Slot(b)] if self.is_text(a) != self.is_text(b));
                let ([left, right], cast) =
                    (sides, if is_mixed && !is_order { "::text" } else { "" });
                self.conditions.push(vec![
                    left,
                    sql(format!("{cast}{operator}")),
                    right,
                    sql(cast),
                ]);
            }
        }
    }
}
