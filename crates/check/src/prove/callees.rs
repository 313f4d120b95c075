//! Functions that are proved already, so that their callers need not run their bodies again.
//!
//! Running every body in place costs as much as the whole tree of calls, which can double with each
//! level. But a definer function that only reads, and that is proved for any arguments, tells its
//! caller nothing about another tenant. It can stand as an unknown function of its arguments.

use std::collections::HashMap;

use itertools::Itertools;

use super::{Closure, Proof, knowledge::Notes};
use crate::{
    catalog::{Function, Name, Privilege, Schema, Volatility},
    duties::{Actor, Obligation, Right, Thing},
    model::Model,
    program::address,
};

pub(super) struct Callees<'a> {
    /// By its address, the longest chain of calls that a function starts.
    depths: HashMap<usize, usize>,
    proved: HashMap<(Actor<'a>, usize), Premises<'a>>,
}

/// What a function's proof rests on, and so those of its callers too.
struct Premises<'a> {
    trusts: Vec<&'a Name>,
    notes: Notes<'a>,
    reaches_tenant_rows: bool,
}

fn called<'a>(obligation: &Obligation<'a>) -> Option<&'a Function> {
    match (obligation.thing, obligation.right) {
        (Thing::Function(function), Right::Privilege(Privilege::Execute)) => Some(function),
        _ => None,
    }
}

impl<'a> Callees<'a> {
    pub(super) fn new(schema: &Schema<'a>, model: &Model<'a>) -> Self {
        let mut callees = Self { depths: HashMap::new(), proved: HashMap::new() };
        for function in schema.catalog.functions.iter().filter(|own| own.definer) {
            callees.measure(schema, model, function);
        }
        callees
    }

    fn measure(&mut self, schema: &Schema<'a>, model: &Model<'a>, function: &Function) -> usize {
        if let Some(depth) = self.depths.get(&address(function)) {
            return *depth;
        }
        // A cycle ends here. Its members are then run in place.
        self.depths.insert(address(function), 0);
        let callees =
            model.program.uses(schema, function).functions.into_iter().filter(|own| own.definer);
        let depth = callees.map(|own| 1 + self.measure(schema, model, own)).max().unwrap_or(0);
        self.depths.insert(address(function), depth);
        depth
    }

    fn depth_of(&self, function: &Function) -> usize {
        self.depths.get(&address(function)).copied().unwrap_or(0)
    }

    /// Obligations are proved in this order.
    pub(super) fn depth(&self, obligation: &Obligation) -> usize {
        called(obligation).map_or(0, |function| self.depth_of(function))
    }

    pub(super) fn note(&mut self, obligation: &Obligation<'a>, proof: &Proof<'a>) {
        // One that calls nothing is cheap to run, and is often the guard that its caller's proof needs.
        let Some(function) = called(obligation).filter(|own| self.depth_of(own) > 0) else {
            return;
        };
        let key = (obligation.actor, address(function));
        // Its caller's search path, or a cached plan, would change what it does.
        let is_self_contained = function.settings.contains_key("search_path")
            && function.volatility != Volatility::Immutable;
        let is_proved = matches!(proof.closure, Some(Closure::Proved(_))) && proof.is_clean();
        // A computed column may be proved only for the rows that an API passes it.
        let takes_row = function.inputs().next().is_some_and(|own| own.sql_type.contains('.'));
        if is_proved && !takes_row && proof.only_reads && is_self_contained && !function.returns_set
        {
            let trusts = proof.trusts.iter().copied().unique().collect();
            let (notes, reaches_tenant_rows) = (proof.notes.questions(), proof.reaches_tenant_rows);
            self.proved.insert(key, Premises { trusts, notes, reaches_tenant_rows });
        } else {
            self.proved.remove(&key);
        }
    }

    /// Those of `functions` that are proved for the actor.
    pub(super) fn proved_among(
        &self,
        actor: Actor<'a>,
        mut functions: Vec<&'a Function>,
    ) -> Vec<&'a Function> {
        functions.retain(|own| self.proved.contains_key(&(actor, address(own))));
        functions
    }

    /// Makes `proof` rest on all that the proofs of `functions` do.
    pub(super) fn pass_on(
        &self,
        actor: Actor<'a>,
        functions: &[&'a Function],
        proof: &mut Proof<'a>,
    ) {
        for premises in functions.iter().filter_map(|own| self.proved.get(&(actor, address(own)))) {
            proof.trusts.extend(&premises.trusts);
            proof.notes.extend(premises.notes.questions());
            proof.reaches_tenant_rows |= premises.reaches_tenant_rows;
        }
    }
}
