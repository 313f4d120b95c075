//! Rights that give no row by themselves, but let a role change what a name means to others.

use crate::{
    catalog::Privilege,
    duties::{Obligation, Right, Thing},
    prove::{Proof, Prover},
};

pub(super) fn prove<'a>(_: &Prover<'a>, obligation: &Obligation<'a>) -> Option<Proof<'a>> {
    Some(Proof::proved(match (obligation.thing, obligation.right) {
        (Thing::Schema(_), Right::Privilege(Privilege::Usage))
        | (Thing::Database, Right::Privilege(Privilege::Connect)) => {
            "it only lets the role use its other privileges"
        }
        (
            Thing::Schema(_) | Thing::Database,
            Right::Privilege(Privilege::Create | Privilege::Temporary),
        ) => "each proof that runs a function asks whether its names can be shadowed",
        (Thing::Function(_), Right::Ownership) => {
            "each proof that runs it asks whether it can be replaced"
        }
        _ => return None,
    }))
}
