//! A token hook or a pre-request function may take the session's tenant from a stored column.
//! Whoever can put another tenant there chooses their own context.

use itertools::Itertools;

use super::{Attempt, Claim, Entry, Examination};
use crate::{
    Rule,
    catalog::{Function, Schema},
    duties::Actor,
    logic::{Formula, Shape},
    model::{Col, Model, Ownership},
    options::{CLAIMS, Input},
    program::{
        flow::{Origin, Trace, Tracer},
        parse,
    },
    sql::literal,
    symbolic::{Effect, Kind, Record, RowId, Value},
};

/// A column other than a tenant key from which `maker` may take the tenant, with no test of it.
pub(in crate::prove) struct ContextSource<'a> {
    col: Col<'a>,
    maker: &'a Function,
}

pub(in crate::prove) fn context_sources<'a>(
    schema: &'a Schema<'a>,
    model: &'a Model<'a>,
) -> Vec<ContextSource<'a>> {
    let mut all = Vec::new();
    for context in model.contexts.iter().filter(|own| !own.indirect) {
        let Input::Setting { name, path } = &context.input else { continue };
        let before = schema.pre_request().filter(|_| model.prelude.is_none());
        let hooks = schema.token_hooks().filter(|_| name == CLAIMS);
        for maker in hooks.chain(before) {
            let mut attempt =
                Attempt::run(schema, model, Actor::of(&maker.owner), Entry::Call(maker));
            let result = attempt.run.as_ref().and_then(|run| run.outcome.values.clone());
            let machine = &mut attempt.machine;
            let made = match result.filter(|_| maker.returns == "jsonb").as_deref() {
                Some([event, ..]) => {
                    machine.edited_member(event, &[&["claims".to_owned()], &path[..]].concat())
                }
                _ => {
                    let setting = format!("current_setting({}, true)", literal(name));
                    machine.eval_on(&setting, "", &Record::default())
                }
            };
            let cols = drawn_on(&mut attempt, maker, &made).into_iter();
            let trace = Tracer::new(schema, &model.program).function(maker);
            let cols = cols.filter(|col| !is_examined(schema, model, &trace, *col));
            all.extend(cols.map(|col| ContextSource { col, maker }));
        }
    }
    all
}

/// The columns in `value`. If part of it is not understood, all those that `maker` names.
fn drawn_on<'a>(attempt: &mut Attempt<'a>, maker: &Function, value: &Value) -> Vec<Col<'a>> {
    let (machine, mut cols) = (&attempt.machine, Vec::new());
    let logic = &machine.algebra;
    let terms = logic.subterms(value.all_terms());
    let is_vague = terms.iter().any(|own| logic.is_gap(*own) || logic.is_pinned(*own));
    let bodies = machine.called.values().copied().chain([maker]).map(|own| &own.definition);
    let words = bodies.flat_map(|own| parse::loose_words(own)).collect_vec();
    for (row, column) in
        machine.rows.iter().flat_map(|row| row.table.columns.iter().map(move |own| (row, own)))
    {
        let field = Shape::Field(row.term, column.name.as_str().into());
        let is_used = terms.iter().any(|own| *logic.shape(*own) == field)
            || (is_vague && words.contains(&column.name.to_lowercase()));
        cols.extend(Col::of(row.table, &column.name).filter(|_| is_used));
    }
    cols.into_iter().sorted().dedup().collect()
}

/// Whether other obligations cover writes to `col`, or the traced function holds it against a membership.
fn is_examined<'a>(
    schema: &Schema<'a>,
    model: &Model<'a>,
    trace: &Trace<'a>,
    col: Col<'a>,
) -> bool {
    let is_key = |col: Col| model.is_key(col.table, col.name());
    let is_user =
        matches!(model.ownership(col.table), Ownership::PerUser(own) if *own == col.name());
    let is_tested = trace.comparisons.iter().any(|pair| match pair {
        (Origin::Column(own), Origin::Column(other)) => {
            *own == col && is_key(*other) && !model.is_root(other.table)
        }
        _ => false,
    });
    is_key(col) || is_user || is_tested || schema.is_supplied(col.table)
}

impl<'a> Examination<'_, 'a> {
    /// Leaves a write open if it may put another tenant where a context is taken from.
    pub(super) fn chosen_context(&mut self, effect: &Effect<'a>, old: Option<RowId>, new: RowId) {
        let (prover, table) = (self.prover, self.attempt.machine.rows[new].table);
        let sources = prover.context_sources.iter();
        for ContextSource { col, maker } in sources.filter(|own| own.col.table.name == table.name) {
            let machine = &mut self.attempt.machine;
            let value = machine.world().cell(new, col.name());
            let stays = old.map_or(Formula::FALSE, |old| {
                let before = machine.world().cell(old, col.name());
                machine.algebra.not_distinct(&before, &value)
            });
            let fits = machine.algebra.key_types.iter().any(|own| own.kind == value.ty.kind)
                || value.ty.kind.is_text()
                || matches!(value.ty.kind, Kind::Json | Kind::Array);
            let foreign = machine.world().whose_of_key(&value).foreign;
            if fits && !machine.impossible(&[effect.when, !stays, foreign]) {
                let actor = self.attempt.actor;
                let deed = format!(
                    "{actor} may put another tenant into {col}, from which {} may take the session's tenant",
                    maker.name
                );
                let tables = prover.owned_tables().filter(|own| !prover.schema.is_supplied(own));
                let claim = Claim::new(Rule::ClaimsCanBeChosen, actor, &table.name, deed);
                self.proof.leave_open(claim.affecting(tables.map(|own| &own.name)));
            }
        }
    }
}
