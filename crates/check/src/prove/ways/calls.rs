//! Running a function: by name, behind an operator, as a trigger, or as the check of a domain.

use crate::{
    Access, Assumption, Rule,
    catalog::{Command, Function, FunctionKind, Privilege, Relation},
    duties::{Actor, Obligation, Right, Thing},
    model::postgraphile::{self, Usage},
    prove::{
        Claim, Proof, Prover,
        statement::{self, Entry},
    },
};

pub(super) fn prove<'a>(prover: &Prover<'a>, obligation: &Obligation<'a>) -> Option<Proof<'a>> {
    let actor = obligation.actor;
    Some(match (obligation.thing, obligation.right) {
        (Thing::Function(function), Right::Privilege(Privilege::Execute)) => {
            call(prover, actor, function)
        }
        (Thing::Type(_), Right::Privilege(Privilege::Usage))
            if prover.model.access == Access::Api =>
        {
            Proof::proved(super::NOT_THROUGH_API)
        }
        (Thing::Type(domain), Right::Privilege(Privilege::Usage)) => {
            statement::prove(prover, actor, [Entry::Cast(domain)])
        }
        _ => return None,
    })
}

fn call<'a>(prover: &Prover<'a>, actor: Actor<'a>, function: &'a Function) -> Proof<'a> {
    match &*function.returns {
        _ if function.extension && !function.definer => Proof::exempt(Assumption::ExtensionsBehave),
        _ if function.kind == FunctionKind::Aggregate => aggregate(prover, actor, function),
        "event_trigger" => Proof::proved("only an event can run it"),
        "trigger" => attach(prover, actor, function),
        // C, or an untrusted language, is bound by no privilege.
        _ if function.definition.is_empty()
            && !function.definer
            && !is_trusted(&function.language) =>
        {
            let deed = format!(
                "{actor} can call {}, which is written in {}",
                function.signature(),
                function.language
            );
            Proof::open(Claim::new(Rule::NotUnderstood, actor, &function.name, deed))
        }
        _ if adds_nothing(prover, actor.role, function) => {
            Proof::proved("it does only what its caller could do without it")
        }
        _ => {
            let mut proof = statement::prove_call(prover, actor, function);
            if function.inputs().any(|input| takes_any_type(&input.sql_type))
                && prover.model.access == Access::Sql
                && prover.schema.may_create_table(actor.role)
            {
                let deed = format!(
                    "{actor} can pass {} a value of a type of its own, whose casts and checks then run with other rights",
                    function.signature()
                );
                proof.leave_open(Claim::new(Rule::NotUnderstood, actor, &function.name, deed));
            }
            proof
        }
    }
}

fn takes_any_type(sql_type: &str) -> bool {
    !sql_type.contains('.')
        && (sql_type.trim_matches('"').starts_with("any") || sql_type.starts_with("record"))
}

fn is_trusted(language: &str) -> bool {
    language.starts_with("pl") && !language.ends_with('u')
}

/// Whether all that the function can do is within its caller's own reach, and so has obligations of its own.
fn adds_nothing<'a>(prover: &Prover<'a>, role: &str, function: &'a Function) -> bool {
    let (schema, model) = (prover.schema, prover.model);
    if function.definer {
        return false;
    }
    let summary = model.program.summary(schema, function);
    let functions = summary.functions.iter().filter(|own| own.returns != "trigger");
    let mut names = summary.relations.keys().copied().chain(functions.map(|own| &own.name));
    let sends_more = summary.unknown.is_some() || !summary.sets.is_empty();
    // A computed column is proved only for the rows that the API passes it.
    let is_column = |own: &Function| {
        model.postgraphile != Usage::None
            && own.definer
            && postgraphile::computed_on(schema, own).is_some()
    };
    let reaches_further =
        summary.functions.iter().any(|own| !model.serves_function(schema, own) || is_column(own))
            || summary.commands().any(|(own, command)| model.omits(own, command.privilege()))
            || (sends_more && model.access == Access::Api);
    !reaches_further
        && names.all(|name| {
            schema.may_use(role, &name.schema) && model.serves(schema, &name.schema) == Some(true)
        })
}

/// The role can put the function on a table of its own, and so choose the rows that it is given.
fn attach<'a>(prover: &Prover<'a>, actor: Actor<'a>, function: &'a Function) -> Proof<'a> {
    let schema = prover.schema;
    if !schema.may_create_table(actor.role) || !prover.model.may_send_ddl(schema, actor.role) {
        return Proof::proved("the role has no table of its own to attach it to");
    }
    if adds_nothing(prover, actor.role, function) {
        return Proof::proved("it does only what its caller could do without it");
    }
    let uses = |table: &&Relation| table.triggers.iter().any(|own| own.function == function.name);
    let shape = schema.catalog.relations.iter().find(uses);
    let entries = Command::ALL[1..].iter().map(|command| Entry::Attach(function, shape, *command));
    statement::prove(prover, actor, entries)
}

/// An aggregate runs its steps for a caller who could not call them.
fn aggregate<'a>(prover: &Prover<'a>, actor: Actor<'a>, aggregate: &'a Function) -> Proof<'a> {
    let schema = prover.schema;
    let mut proof = Proof::proved("its steps do only what its caller could do without it");
    for step in aggregate.steps.iter().flat_map(|name| schema.functions(name)) {
        if !step.extension
            && (!schema.may_call(actor.role, step) || !prover.model.serves_function(schema, step))
            && !adds_nothing(prover, actor.role, step)
        {
            let deed = format!(
                "{actor} reaches {} through the aggregate {}, which the prover cannot follow",
                step.signature(),
                aggregate.name
            );
            proof.leave_open(Claim::new(Rule::NotUnderstood, actor, &step.name, deed));
        }
    }
    proof
}
