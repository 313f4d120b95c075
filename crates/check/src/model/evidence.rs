//! What the policies, views and definer functions do with each value that a session brings.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    rc::Rc,
};

use super::{
    column::Col,
    names::{self, Likeness},
    places::UPLOADERS,
};
use crate::{
    catalog::{Function, Name, Policy, Relation, Schema, Service, TOPIC},
    options::Input,
    program::{
        Program,
        flow::{Origin, Trace, Tracer},
    },
};

#[derive(Default)]
pub(super) struct Evidence<'a> {
    /// Every input that anything reads.
    pub uses: BTreeMap<Input, Use<'a>>,
    /// A column that its table's policy joins to a parent, and the parent's column.
    pub joins: BTreeSet<(Col<'a>, Col<'a>)>,
    /// Each expression of each policy.
    pub policies: Vec<(&'a Relation, &'a Policy, Rc<Trace<'a>>)>,
    pub views: Vec<(&'a Relation, Rc<Trace<'a>>)>,
    pub definers: Vec<(&'a Function, Rc<Trace<'a>>)>,
}

#[derive(Default)]
pub(super) struct Use<'a> {
    /// The columns compared with the input itself.
    pub compared: BTreeSet<Col<'a>>,
    /// The columns that their own table's policy compares with the input, or with its user.
    pub guarded: BTreeSet<Col<'a>>,
    /// For a credential, the column that it is found in and the one that then gives the user.
    pub yields: BTreeMap<Col<'a>, Col<'a>>,
    /// The columns compared with the user whom a credential stands for.
    pub users: BTreeSet<Col<'a>>,
    pub lookups: BTreeSet<Lookup<'a>>,
}

/// A row is found by `entry`, and its `exit` is compared with `target`.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Lookup<'a> {
    pub entry: Col<'a>,
    pub exit: Col<'a>,
    pub target: Col<'a>,
}

/// A column in a comparison, and whether it is of the row that a policy is asked about.
#[derive(Clone, Copy)]
struct Side<'a> {
    col: Col<'a>,
    subject: bool,
}

/// The comparisons of one trace, applied to one table.
#[derive(Default)]
struct Comparisons<'t, 'a> {
    with_inputs: Vec<(&'t Input, Side<'a>)>,
    /// From a column of a table that is read, by that table.
    hops: BTreeMap<&'a Name, Vec<(Col<'a>, Side<'a>)>>,
}

impl<'t, 'a> Comparisons<'t, 'a> {
    fn new(schema: &Schema<'a>, trace: &'t Trace<'a>, table: Option<&'a Relation>) -> Self {
        // A path or a topic holds a tenant or a user, but is neither.
        let is_name = |side: &Side| {
            schema.service_of(side.col.table).is_some_and(|own| own != Service::Auth)
                && !UPLOADERS.contains(&side.col.name())
        };
        let side = |origin: &Origin<'a>| {
            let side = match origin {
                Origin::Column(col) => Side { col: *col, subject: false },
                Origin::Subject(name) => Side { col: Col::of(table?, name)?, subject: true },
                _ => return None,
            };
            Some(side).filter(|side| !is_name(side))
        };
        // A function that checks an argument and then filters by it compares the two.
        let mut by_argument: BTreeMap<usize, Vec<&Origin>> = BTreeMap::new();
        for (one, other) in &trace.comparisons {
            if let Origin::Argument(place) = one {
                by_argument.entry(*place).or_default().push(other);
            }
        }
        let through = by_argument.values().flat_map(|all| itertools::iproduct!(all, all));
        let through = through.filter(|(one, other)| one != other).map(|(a, b)| (*a, *b));
        let mut found = Self::default();
        for (one, other) in trace.comparisons.iter().map(|(a, b)| (a, b)).chain(through) {
            match (one, side(other)) {
                (Origin::Input(input), _) if input.is_in(TOPIC) => {}
                (Origin::Input(input), Some(side)) => found.with_inputs.push((input, side)),
                (Origin::Column(exit), Some(side)) => {
                    found.hops.entry(&exit.table.name).or_default().push((*exit, side));
                }
                _ => {}
            }
        }
        found
    }

    fn hops_from(&self, table: &Relation) -> &[(Col<'a>, Side<'a>)] {
        self.hops.get(&table.name).map_or(&[], Vec::as_slice)
    }
}

pub(super) fn gather<'a>(schema: &Schema<'a>, program: &Program) -> Evidence<'a> {
    let mut tracer = Tracer::new(schema, program);
    let mut evidence = Evidence::default();
    // Triggers and defaults show which inputs exist, but they guard nothing.
    let mut stamps = Vec::new();
    for relation in schema.catalog.relations.iter().filter(|relation| !relation.extension) {
        // What `fix` writes to check a reference says nothing about whose the rows are.
        let checks_reference = |own: &Policy| {
            own.name.starts_with("partywall_")
                && !own.permissive
                && own.using.as_deref() == Some("true")
        };
        for policy in relation.policies.iter().filter(|own| !checks_reference(own)) {
            let texts = policy.using.iter().chain(&policy.check);
            evidence.policies.extend(texts.map(|text| (relation, policy, tracer.expression(text))));
        }
        if !relation.is_table() {
            evidence.views.push((relation, tracer.view(relation)));
        }
        let defaults = relation.columns.iter().filter_map(|column| column.default.as_deref());
        let calls = defaults.filter(|text| text.contains('(') && !text.starts_with("nextval("));
        stamps.extend(calls.map(|text| tracer.expression(text)));
    }
    for function in schema
        .catalog
        .functions
        .iter()
        .filter(|own| !own.extension && !schema.is_platforms(&own.name.schema, &own.owner))
    {
        if function.returns == "trigger" {
            stamps.push(tracer.function(function));
        } else if function.definer {
            evidence.definers.push((function, tracer.function(function)));
        }
    }

    let policies = evidence.policies.iter().map(|(table, _, trace)| (trace, Some(*table)));
    let others = evidence.views.iter().map(|v| &v.1).chain(evidence.definers.iter().map(|f| &f.1));
    let traces: Vec<_> = policies.chain(others.map(|trace| (trace, None))).collect();
    for input in traces.iter().map(|(trace, _)| *trace).chain(&stamps).flat_map(|t| &t.inputs) {
        evidence.uses.entry(input.clone()).or_default();
    }
    let all: Vec<_> =
        traces.iter().map(|(trace, table)| Comparisons::new(schema, trace, *table)).collect();
    let mut guards: HashMap<&Name, BTreeSet<(&Input, Col)>> = HashMap::new();
    for (input, side) in all.iter().flat_map(|comparisons| &comparisons.with_inputs) {
        let usage = evidence.uses.entry((*input).clone()).or_default();
        usage.compared.insert(side.col);
        if side.subject {
            usage.guarded.insert(side.col);
            guards.entry(&side.col.table.name).or_default().insert((input, side.col));
        }
    }
    for comparisons in &all {
        let read = comparisons.with_inputs.iter().filter(|(_, side)| !side.subject);
        let mut entries: Vec<_> = read.map(|(input, side)| (*input, side.col)).collect();
        // A subquery with no filter of its own is filtered by the policies of the table it reads.
        if entries.is_empty() {
            entries.extend(comparisons.hops.keys().filter_map(|table| guards.get(table)).flatten());
        }
        for (input, entry) in entries {
            if let Some(usage) = evidence.uses.get_mut(input) {
                usage.follow(schema, comparisons, input, entry);
            }
        }
        let hops = comparisons.hops.values().flatten();
        let joins = hops.filter(|(parent, side)| side.subject && parent.is_unique());
        evidence.joins.extend(joins.map(|(parent, side)| (side.col, *parent)));
    }
    evidence
}

impl<'a> Use<'a> {
    /// Notes where the row that `input` finds by `entry` leads.
    fn follow(
        &mut self,
        schema: &Schema<'a>,
        comparisons: &Comparisons<'_, 'a>,
        input: &Input,
        entry: Col<'a>,
    ) {
        for &(exit, next) in comparisons.hops_from(entry.table) {
            if exit == entry || !yields_user(schema, comparisons, input, entry, exit, next) {
                self.look_up(schema, comparisons, Lookup { entry, exit, target: next.col });
                continue;
            }
            self.yields.insert(entry, exit);
            self.users.insert(next.col);
            if next.subject {
                self.guarded.insert(next.col);
                continue;
            }
            for &(exit, last) in comparisons.hops_from(next.col.table) {
                let lookup = Lookup { entry: next.col, exit, target: last.col };
                self.look_up(schema, comparisons, lookup);
            }
        }
    }

    /// Keeps a lookup if it could lead to a tenant, and is not just a join to a parent row.
    fn look_up(&mut self, schema: &Schema<'a>, all: &Comparisons<'_, 'a>, lookup: Lookup<'a>) {
        let Lookup { entry, exit, target } = lookup;
        if exit == entry || exit.names_users(schema) || target.names_users(schema) {
            return;
        }
        let likeness = exit.likeness().max(target.likeness());
        let entered_by_tenant = entry.likeness() >= likeness.max(Likeness::Likely);
        let joined_on_both = !target.shares_table_with(entry)
            && all.hops_from(entry.table).iter().any(|(from, to)| {
                *from == entry && to.col.shares_table_with(target) && !entry.names_users(schema)
            });
        let leads_to_tenant = match (entry.is_unique(), exit.is_unique()) {
            (true, true) => true,
            // Whoever owns a tenant's own row belongs to that tenant.
            (false, true) => likeness == Likeness::Certain && !entered_by_tenant,
            (_, false) => !entered_by_tenant && !joined_on_both,
        };
        if leads_to_tenant {
            self.lookups.insert(lookup);
        }
    }
}

/// Whether `entry` holds a credential or outside identity, and `exit` the user behind it.
fn yields_user<'a>(
    schema: &Schema<'a>,
    comparisons: &Comparisons<'_, 'a>,
    input: &Input,
    entry: Col<'a>,
    exit: Col<'a>,
    next: Side<'a>,
) -> bool {
    let finds_one = entry.is_unique() || names::is_credential(entry.name());
    // From a user's own row, any other user column leads to somebody else.
    let is_user_already = entry.names_users(schema) && !exit.is_identity();
    if !finds_one || is_user_already || entry.likeness() >= Likeness::Likely {
        return false;
    }
    let leads_on = |(onward, _): &(Col, Side)| {
        *onward != next.col && next.col.is_unique_with(*onward) && !onward.names_users(schema)
    };
    exit.names_users(schema)
        || next.col.names_users(schema)
        || exit.likeness() < Likeness::Certain
            && !names::is_user_input(input)
            && !next.subject
            && !next.col.shares_table_with(exit)
            && comparisons
                .hops_from(next.col.table)
                .iter()
                .filter(|(c, _)| c.name() != "id")
                .any(leads_on)
}
