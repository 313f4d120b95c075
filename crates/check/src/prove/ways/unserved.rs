//! What the API does not serve can be reached only through something that it does.

use crate::{
    Assumption, Rule, Topic,
    catalog::Privilege,
    duties::{Obligation, Right, Thing},
    prove::{Claim, Proof, Prover},
};

pub(super) fn prove<'a>(prover: &Prover<'a>, obligation: &Obligation<'a>) -> Option<Proof<'a>> {
    let (schema, model) = (prover.schema, prover.model);
    let (name, is_served) = match (obligation.thing, obligation.right) {
        (Thing::Function(own), Right::Privilege(_))
            if schema.is_platforms(&own.name.schema, &own.owner) =>
        {
            return Some(Proof::exempt(Assumption::PlatformBehaves));
        }
        (Thing::Function(own), Right::Privilege(_)) if !model.serves_function(schema, own) => {
            model.answers.rely_on(Topic::UnservedFunctions, &own.name);
            return Some(Proof::exempt(Assumption::Declared));
        }
        (Thing::Relation(own), Right::Privilege(privilege)) if model.omits(own, privilege) => {
            return Some(Proof::exempt(Assumption::Declared));
        }
        (Thing::Function(own), Right::Privilege(_)) => {
            (&own.name, model.serves(schema, &own.name.schema))
        }
        (Thing::Relation(own), Right::Privilege(privilege)) => {
            (&own.name, model.serves_table(schema, own, privilege))
        }
        (Thing::Relation(own), Right::Upsert) => {
            (&own.name, model.serves_table(schema, own, Privilege::Insert))
        }
        _ => return None,
    };
    match is_served {
        Some(true) => return None,
        Some(false) => return Some(Proof::proved("the API does not serve its schema")),
        None => {}
    }
    let mut proof = super::ALL[1..].iter().find_map(|way| way(prover, obligation))?;
    let suspected = proof.suspicions.drain(..).map(|mut own| own.candidates.swap_remove(0).claim);
    let first = suspected.chain(proof.open.drain(..).map(|own| own.claim)).next();
    if let Some(claim) = first {
        let deed = format!(
            "if the API serves the schema {}, it cannot be ruled out that {}",
            name.schema, claim.deed
        );
        let claim = Claim::new(Rule::NotUnderstood, obligation.actor, name, deed);
        proof.leave_open(claim.asking(Topic::UnservedSchemas, &name.schema));
        proof.probe = None;
    }
    Some(proof)
}
