//! Event triggers, which any session sets off by logging in or by making a temporary table.

use crate::{
    Access, Assumption, Rule,
    duties::{Obligation, Right, Thing},
    prove::{Claim, Proof, Prover},
};

pub(super) fn prove<'a>(prover: &Prover<'a>, obligation: &Obligation<'a>) -> Option<Proof<'a>> {
    let (Thing::Function(function), Right::Event) = (obligation.thing, obligation.right) else {
        return None;
    };
    let (model, actor) = (prover.model, obligation.actor);
    let summary = model.program.summary(prover.schema, function);
    let tables =
        summary.relations.values().map(|(table, _)| table).filter(|own| model.is_owned(own));
    let tables: Vec<_> = tables.map(|table| &table.name).collect();
    Some(match model.access {
        Access::Api => Proof::proved(super::NOT_THROUGH_API),
        _ if function.extension => Proof::exempt(Assumption::ExtensionsBehave),
        _ if !function.definer => Proof::proved("it runs with the rights of whoever sets it off"),
        _ if tables.is_empty() && summary.unknown.is_none() => {
            Proof::proved("it touches no tenant table")
        }
        _ => {
            let deed = format!(
                "{actor} may set off {} as an event trigger, which can reach tenants' rows with its owner's rights",
                function.name
            );
            Proof::open(
                Claim::new(Rule::NotUnderstood, actor, &function.name, deed).affecting(tables),
            )
        }
    })
}
