//! Works out where the policies of Storage and Realtime look for a row's owner, by running them.

use itertools::Itertools;

use super::{Clause, Machine, RowId};
use crate::{
    catalog::{Policy, Relation, Schema, Service, TOPIC},
    logic::{Example, Formula, Shape, Term},
    model::{
        Col, Model, Ownership,
        places::{BUCKET, Holder, Part, Place, Tie, UPLOADERS},
    },
    options::Input,
    program::parse,
};

/// How many different ways to pass one policy are looked at.
const MAX_WAYS: usize = 4;
const ROLE: &str = "authenticated";

/// Each bucket that something names, and then the rest.
pub(crate) fn of<'a>(
    schema: &Schema<'a>,
    model: &Model<'a>,
    table: &'a Relation,
) -> Vec<Place<'a>> {
    let clauses = table.policies.iter().cartesian_product([Clause::Using, Clause::Check]);
    let mut runs = clauses
        .map(|(policy, clause)| Run::new(schema, model, table, policy, clause))
        .collect_vec();
    let is_storage = schema.service_of(table) == Some(Service::Storage);
    let public = schema.catalog.public_buckets.iter().flatten().filter(|_| is_storage).cloned();
    let named = runs.iter_mut().flat_map(Run::buckets).chain(public).sorted().dedup().collect_vec();
    let buckets = named.iter().cloned().map(Some).chain([None]);
    let place = |bucket: Option<String>| {
        let ties = runs.iter_mut().flat_map(|run| run.ties(bucket.as_deref(), &named));
        let mut ties = ties.fold(Vec::new(), |mut all, tie| {
            all.extend((!all.contains(&tie)).then_some(tie));
            all
        });
        // Who uploaded an object counts only where no path says whose it is.
        if !ties.iter().all(Tie::is_by_uploader) {
            ties.retain(|tie| !tie.is_by_uploader());
        }
        let ties = ties.into_iter().filter_map(|Tie { part, holder }| {
            let holder = match holder {
                Holder::Parent(col) => {
                    Holder::Parent(Col::of(schema.relation(&col.table.name)?, col.name())?)
                }
                Holder::Tenant => Holder::Tenant,
                Holder::User => Holder::User,
            };
            Some(Tie { part, holder })
        });
        Place { bucket, ties: ties.collect() }
    };
    buckets.map(place).collect()
}

/// One expression of one policy, run on a row.
struct Run<'a> {
    machine: Machine<'a>,
    row: RowId,
    passes: Formula,
}

impl<'a> Run<'a> {
    fn new(
        schema: &'a Schema<'a>,
        model: &'a Model<'a>,
        table: &'a Relation,
        policy: &'a Policy,
        clause: Clause,
    ) -> Self {
        let mut machine = Machine::new(schema, model, ROLE);
        let row = machine.world().stored_row(table);
        let record = machine.rows[row].values.clone();
        let applies = policy.roles.iter().any(|to| schema.inherits(ROLE, to))
            && (clause == Clause::Using || policy.check.is_some());
        let policies = Vec::from_iter(applies.then_some(policy));
        let conditions = machine.policy_conditions(table, &policies, clause, (&record, None));
        let ways =
            [machine.algebra.or(conditions), machine.session.bound, machine.rows[row].exists];
        let passes = machine.algebra.and(ways);
        let mut run = Self { machine, row, passes };
        run.note_buckets(policy);
        run
    }

    /// A policy for visitors names buckets too.
    fn note_buckets(&mut self, policy: &Policy) {
        let (table, record) =
            (self.machine.rows[self.row].table, self.machine.rows[self.row].values.clone());
        let texts = policy.using.iter().chain(&policy.check);
        for sql in texts
            .filter(|sql| self.passes == Formula::FALSE && !parse::columns(sql, table).is_empty())
        {
            self.machine.eval_on(sql, &table.name.name, &record);
        }
    }

    fn buckets(&mut self) -> Vec<String> {
        let logic = &mut self.machine.algebra;
        let field = logic.field(self.machine.rows[self.row].term, BUCKET);
        logic.compared_with(field).filter_map(|other| Some(logic.text(other)?.to_owned())).collect()
    }

    /// For each way to pass the policy in this bucket, what says most about the row's owner.
    fn ties(&mut self, bucket: Option<&str>, named: &[String]) -> Vec<Tie<'a>> {
        let within = self.machine.world().is_in_bucket(self.row, bucket, named);
        let (mut goals, mut ties) = (vec![self.passes, within], Vec::new());
        for _ in 0..MAX_WAYS {
            let Some(example) = self.machine.spare_example(&goals) else { break };
            let found = self.ties_in(&example);
            let best = found.iter().min_by_key(|(tie, _)| (tie.is_by_uploader(), tie.holder));
            let logic = &mut self.machine.algebra;
            goals.push(match best {
                Some((_, Some((one, other)))) => !logic.equal(*one, *other),
                _ => example.exclusion(logic),
            });
            ties.extend(best.map(|(tie, _)| tie.clone()));
        }
        ties
    }

    /// Each with the two terms whose equality makes it, if it is that simple.
    fn ties_in(&self, example: &Example) -> Vec<(Tie<'a>, Option<(Term, Term)>)> {
        let (logic, mut found) = (&self.machine.algebra, Vec::new());
        for term in example.classes.terms().filter(|term| !logic.is_constant(*term)) {
            // A folder is the same part whether it is compared as text or as a uuid.
            let text = logic.parsed_text.iter().find(|(parsed, _)| *parsed == term);
            let Some(part) = self.part(text.map_or(term, |(_, text)| *text)) else { continue };
            if let Some((holder, other)) = self.holder(example, term) {
                found.push((Tie { part: part.clone(), holder }, Some((term, other))));
            }
            for (cut, id) in logic.ids_in(example, term) {
                let (sql, constants) = cut.spelt();
                let arguments =
                    [part.clone()].into_iter().chain(constants.into_iter().map(Part::Constant));
                let part = Part::Apply(sql.to_owned(), arguments.collect());
                found.extend(
                    self.holder(example, id).map(|(holder, _)| (Tie { part, holder }, None)),
                );
            }
        }
        found
    }

    /// `term`, if it is worked out from the row's name or uploader alone.
    fn part(&self, term: Term) -> Option<Part> {
        let (machine, row) = (&self.machine, &self.machine.rows[self.row]);
        let naming = machine.schema.service_of(row.table)?.naming_column();
        Some(match machine.algebra.shape(term) {
            Shape::Field(of, name)
                if *of == row.term && (&**name == naming || UPLOADERS.contains(&&**name)) =>
            {
                Part::Column(name.to_string())
            }
            Shape::Input(input) if *input == Input::setting(TOPIC, &[]) => {
                Part::Column(naming.to_owned())
            }
            Shape::Const(text) => Part::Constant(text.to_string()),
            Shape::Apply(sql, of) if of.iter().any(|own| !machine.algebra.is_constant(*own)) => {
                Part::Apply(
                    sql.to_string(),
                    of.iter().map(|own| self.part(*own)).collect::<Option<_>>()?,
                )
            }
            _ => return None,
        })
    }

    /// What `term` equals in the example.
    fn holder(&self, example: &Example, term: Term) -> Option<(Holder<'a>, Term)> {
        let Machine { algebra, session, model, rows, schema, .. } = &self.machine;
        let holder = |other: Term| match algebra.shape(other) {
            _ if other == session.tenant => Some(Holder::Tenant),
            _ if algebra.identifies(other) => Some(Holder::User),
            Shape::Field(of, name) => {
                let col = Col::of(rows.iter().find(|row| row.term == *of)?.table, name)?;
                let named =
                    col.references(schema).find(|own| model.is_owned(own.table)).unwrap_or(col);
                match model.ownership(named.table) {
                    _ if model.is_key(col.table, name) => Some(Holder::Tenant),
                    Ownership::PerUser(user) if *user == named.name() => Some(Holder::User),
                    _ if model.links_in(col.table).any(|link| link.column == &**name) => {
                        Some(Holder::User)
                    }
                    Ownership::Keyless | Ownership::DeclaredShared | Ownership::Placed(_) => None,
                    _ => Some(Holder::Parent(named)),
                }
            }
            _ => None,
        };
        let is_own = |other: &Term| self.part(*other).is_none();
        let others = example.members(term).into_iter().filter(is_own);
        others.filter_map(|other| Some((holder(other)?, other))).min()
    }
}
