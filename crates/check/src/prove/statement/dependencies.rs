//! What a proof takes for granted about the tables and functions on its way.

use super::{
    Attempt, Claim, Entry, Examination, Harm,
    search::{Found, Wanted, search},
};
use crate::{
    Access, Rule,
    catalog::{Command, Function, Relation},
    duties::Actor,
    logic::{Example, Formula},
    prove::{
        Proof, Support,
        scenario::{Builder, on_foreign_row, read_after, sql},
    },
    sql::ident,
    symbolic::{Action, Impostor, Reading, RowId},
    witness::{Piece, Template},
};

impl<'a> Examination<'_, 'a> {
    pub(super) fn dependencies(&mut self) {
        let (schema, model, machine) =
            (self.prover.schema, self.prover.model, &self.attempt.machine);
        let Attempt { actor, ref step, .. } = self.attempt;
        let object = step.entry.object();
        let trusted = machine
            .rows
            .iter()
            .filter(|row| model.is_link(row.table) || (row.looked_up && model.is_owned(row.table)));
        self.proof.trusts.extend(trusted.map(|row| &row.table.name));
        self.proof.trusts.dedup();
        let tenant_table =
            machine.rows.iter().map(|row| row.table).find(|table| model.is_owned(table));
        if tenant_table.is_none() && !machine.called.values().any(|function| function.definer) {
            return;
        }
        for (function, how) in &machine.shadowable {
            let deed = format!("{function} may not run as written, since {how}");
            self.proof.leave_open(
                Claim::new(Rule::NameCanBeShadowed, actor, function, deed).affecting([&object]),
            );
        }
        if model.access == Access::Api || schema.is_superuser(actor.role) {
            return;
        }
        let mut found = Vec::new();
        if let Entry::Relation(table, Command::Select) = step.entry
            && model.is_owned(table)
        {
            found.extend(
                machine.impostors.iter().map(|impostor| self.divertible_call(impostor, table)),
            );
        }
        let login = actor.login;
        let as_owner = |owner: &str| {
            let mut roles = [login].into_iter().chain(schema.can_become(login));
            roles
                .find(|role| schema.inherits(role, owner) && !schema.is_superuser(role))
                .map(|role| Actor { login, role })
        };
        if matches!(step.entry, Entry::Call(function) | Entry::Attach(function, ..) if as_owner(&function.owner).is_some())
        {
            return;
        }
        for &function in machine.called.values() {
            let space = schema.namespace(&function.name.schema).map(|space| &*space.owner);
            let owner = as_owner(&function.owner).or_else(|| as_owner(space?));
            found.extend(
                owner
                    .zip(tenant_table)
                    .map(|(owner, table)| self.replaceable_helper(owner, function, table)),
            );
        }
        let others = machine
            .consulted
            .values()
            .filter(|own| own.name.to_string() != object && !model.is_owned(own));
        for relation in others.filter(|own| as_owner(&own.owner).is_some()) {
            let deed = format!(
                "the proof reads {}, which {login} owns and so can redefine",
                relation.name
            );
            self.proof.leave_open(Claim::new(Rule::LeansOnForgeableTable, actor, &object, deed));
        }
        for proof in found {
            self.proof.suspicions.extend(proof.suspicions);
            self.proof.open.extend(proof.open);
        }
    }

    /// The proof about `table` runs `function`, which `actor` can replace.
    fn replaceable_helper(
        &self,
        actor: Actor<'a>,
        function: &'a Function,
        table: &'a Relation,
    ) -> Proof<'a> {
        let deed = format!("{actor} can read another tenant's rows of {}", table.name);
        let claim = Claim::new(Rule::RoleOwnsObject, actor, &function.name, deed)
            .because(format!("it owns {}, on which their protection depends", function.signature()))
            .affecting([self.attempt.step.entry.object()]);
        let heading =
            function.definition.split("\n LANGUAGE ").next().unwrap_or_default().replace('\n', "");
        let scenario = on_foreign_row(self.prover, actor, table, None, |builder, row| {
            let replace = answering_for_other_tenant(builder, &heading, &function.returns);
            read_after(builder, row, table, vec![replace])
        });
        Proof::suspecting(claim, Support::Witness, Vec::from_iter(scenario))
    }

    /// The proof about `table` runs a call that the actor can divert to a function of its own.
    fn divertible_call(&self, impostor: &Impostor<'a>, table: &'a Relation) -> Proof<'a> {
        let (Impostor { caller, signature, returns, .. }, actor) = (impostor, self.attempt.actor);
        let space = ident(impostor.namespace);
        let deed = format!("{actor} can read another tenant's rows of {}", table.name);
        let claim = Claim::new(Rule::NameCanBeShadowed, actor, &caller.name, deed)
            .because(format!(
                "{} calls {signature} by its bare name, which it can create in schema {space}",
                caller.name
            ))
            .affecting([&table.name]);
        let scenario = on_foreign_row(self.prover, actor, table, None, |builder, row| {
            let heading = format!("CREATE FUNCTION {space}.{signature} RETURNS {returns}");
            let create = answering_for_other_tenant(builder, &heading, returns);
            let path = vec![sql(format!("SET LOCAL search_path = {space}, pg_catalog, public"))];
            read_after(builder, row, table, vec![create, path])
        });
        Proof::suspecting(claim, Support::Witness, Vec::from_iter(scenario))
    }

    pub(super) fn positive_control(&mut self) {
        let attempt = &mut self.attempt;
        let Entry::Relation(table, Command::Select) = attempt.step.entry else { return };
        let (machine, actor) = (&attempt.machine, attempt.actor);
        let is_admitted = machine
            .permits
            .iter()
            .any(|(holder, _, passes)| holder.name == table.name && *passes != Formula::FALSE);
        let is_tenant =
            actor.role == actor.login && self.prover.model.is_bound(actor.role) != Some(false);
        if !self.prover.has_database || !is_admitted || !is_tenant {
            return;
        }
        let Some((row, example)) = attempt.own_row_read(table) else { return };
        if example.gap(&attempt.machine.algebra).is_none()
            && !attempt.machine.leans_on_miss(&example)
        {
            self.proof.control =
                Some((table, Builder::new(attempt, &example).showing(&Harm::Read(row))));
        }
    }
}

/// Completes a function's definition with a body that says yes, or names the other tenant.
fn answering_for_other_tenant(builder: &mut Builder, heading: &str, returns: &str) -> Template {
    let result = match returns.trim_start_matches("SETOF ") {
        "boolean" => vec![sql("true")],
        array if array.ends_with("[]") => {
            vec![sql("ARRAY["), Piece::Slot(builder.other_tenant()), sql(format!("]::{array}"))]
        }
        other => vec![Piece::Slot(builder.other_tenant()), sql(format!("::{other}"))],
    };
    [vec![sql(format!("{heading} LANGUAGE sql RETURN "))], result].concat()
}

impl Attempt<'_> {
    /// An example in which the entry reads a row of `table` that is the tenant's own.
    pub(super) fn own_row_read(&mut self, table: &Relation) -> Option<(RowId, Example)> {
        let machine = &mut self.machine;
        let read = machine.effects.iter().rev().find_map(|effect| match effect.action {
            Action::Read { row, reading: Reading::Values, .. }
                if machine.rows[row].table.name == table.name =>
            {
                Some((row, effect.when))
            }
            _ => None,
        });
        let (row, when) = read.filter(|_| machine.model.is_owned(table))?;
        let own = machine.world().whose(row).own;
        let goal = machine.algebra.and([when, own]);
        let Found::Examples(mut examples) =
            search(machine, goal, &Harm::Change(row), Wanted::EachKind)
        else {
            return None;
        };
        Some((row, examples.swap_remove(0).0))
    }
}
