//! What a user of two tenants can carry from one to the other, and what either can do to that user.

use itertools::Itertools;

use super::{Claim, Entry, Examination, Fact, members::allows_several};
use crate::{
    Rule, Topic,
    catalog::{Column, Command, Privilege, Relation},
    model::{Link, Ownership, names, policy_lookups},
    sql::ident,
    symbolic::{Action, Effect, RowId},
};

impl<'a> Examination<'_, 'a> {
    /// A user of two tenants can carry one's data into the other, and be changed by either.
    pub(super) fn shared_users(&mut self, link: &Link<'a>) {
        let (model, actor, object) =
            (self.prover.model, self.attempt.actor, self.attempt.step.entry.object());
        let effects = self.own_effects();
        let mut elsewhere = Vec::new();
        for effect in effects.iter().filter(|own| own.fired_by.is_none()) {
            let Action::Write { old, new } = effect.action else { continue };
            let machine = &mut self.attempt.machine;
            let rows = old.into_iter().chain(new).map(|row| machine.world().whose(row).foreign);
            let ways = rows.chain([effect.when]).collect_vec();
            elsewhere.push(machine.algebra.and(ways));
        }
        let elsewhere = self.attempt.machine.algebra.or(elsewhere);
        for effect in &effects {
            let Action::Write { old, new } = effect.action else { continue };
            let (machine, row) = (&mut self.attempt.machine, old.or(new).unwrap_or_default());
            let (table, own) = (machine.rows[row].table, machine.world().whose(row).own);
            let claim = |deed| Claim::new(Rule::MembershipCrossesTenants, actor, &object, deed);
            if matches!(model.places(table), [only] if only.ties.is_empty()) {
                continue;
            }
            if !matches!(model.ownership(table), Ownership::PerUser(_)) {
                let goals = [
                    effect.when,
                    own,
                    elsewhere,
                    machine.premises.no_forgery,
                    !machine.premises.one_tenant,
                ];
                if effect.fired_by.is_some() && old.is_none() && !machine.impossible(&goals) {
                    self.proof.leave_open(claim(format!(
                        "what a user of two tenants writes in one may be copied into the other's rows of {}",
                        table.name
                    )));
                }
            } else if old.is_some()
                && !model.is_declared(Topic::SingleTenantUsers, &table.name)
                && !machine.impossible(&[effect.when, !own, machine.premises.no_forgery])
            {
                let deed = format!(
                    "{actor} can change a colleague's row of {}, and {} lets that user be in other tenants too",
                    table.name, link.table.name
                );
                self.proof.leave_open(claim(deed).asking(Topic::SingleTenantUsers, &table.name));
            }
        }
    }

    /// A user's row is read by colleagues in each of their tenants, so it must take no tenant's data.
    pub(super) fn copies_for_colleagues(&mut self, effect: &Effect<'a>, new: RowId) {
        let (model, table) = (self.prover.model, self.attempt.machine.rows[new].table);
        let is_tenants = |own| model.is_owned_by_tenant(own);
        let Some((source, trigger)) = effect.fired_by.filter(|(own, _)| is_tenants(own)) else {
            return;
        };
        if !matches!(model.ownership(table), Ownership::PerUser(_))
            || !model.links.iter().any(|link| is_tenants(link.table) && allows_several(link))
            || model.is_declared(Topic::SingleTenantUsers, &table.name)
        {
            return;
        }
        let rank = if model.is_link(source) { self.copied_rank(effect, new) } else { None };
        if (rank.is_some()
            || (self.attempt.machine.carries_data(new) && self.knows(Fact::ColleagueRead, table)))
            && !self.attempt.machine.impossible(&[effect.when])
        {
            let (trigger, source, name) = (ident(trigger), &source.name, &table.name);
            let deed = match rank {
                Some(rank) => format!(
                    "{trigger} on {source} may copy a rank in one tenant to {name}.{}, which counts in all of the user's tenants",
                    ident(&rank.name)
                ),
                None => format!(
                    "{trigger} on {source} copies a tenant's data into {name}, which the user's colleagues in other tenants read"
                ),
            };
            let claim =
                Claim::new(Rule::MembershipCrossesTenants, self.attempt.actor, &table.name, deed);
            self.proof.leave_open(claim.asking(Topic::SingleTenantUsers, &table.name));
        }
    }

    /// A column such as `role` that the write sets, in a table that policies look users up in.
    fn copied_rank(&self, effect: &Effect<'a>, new: RowId) -> Option<&'a Column> {
        let (schema, rows) = (self.prover.schema, &self.attempt.machine.rows);
        let Action::Write { old, .. } = effect.action else { return None };
        let terms = |row: RowId, name: &str| {
            rows[row].values.get(name).map(|own| own.terms().collect_vec())
        };
        let table = rows[new].table;
        let mut ranks = table.columns.iter().filter(|own| {
            names::is_rank(&own.name)
                && old.is_none_or(|old| terms(old, &own.name) != terms(new, &own.name))
        });
        ranks.next().filter(|_| {
            policy_lookups(schema, self.prover.model).relations.contains_key(&table.name)
        })
    }

    /// A user's credential opens each of their tenants to a colleague who can read it.
    pub(super) fn secrets_for_colleagues(&mut self, table: &'a Relation) {
        let (schema, model, actor) = (self.prover.schema, self.prover.model, self.attempt.actor);
        let is_shown = |own: &&Column| {
            names::is_secret(&own.name)
                && schema.may_on_column(actor.role, table, own, Privilege::Select)
        };
        if let Some(secret) = table.columns.iter().find(is_shown)
            && self.attempt.step.entry == Entry::Relation(table, Command::Select)
            && model.links.iter().any(allows_several)
            && !model.is_declared(Topic::SingleTenantUsers, &table.name)
        {
            let deed = format!(
                "{actor} can read a colleague's {} in {}, which may open that user's other tenants",
                ident(&secret.name),
                table.name
            );
            let claim = Claim::new(Rule::MembershipCrossesTenants, actor, &table.name, deed);
            self.proof.leave_open(claim.asking(Topic::SingleTenantUsers, &table.name));
        }
    }
}
