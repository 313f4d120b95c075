//! Reading and writing the rows of a table or view. `MERGE` meets the same policies and triggers.

use crate::{
    Assumption,
    catalog::{Command, Privilege},
    duties::{Obligation, Right, Thing},
    prove::{
        Proof, Prover,
        statement::{self, Entry},
    },
};

pub(super) fn prove<'a>(prover: &Prover<'a>, obligation: &Obligation<'a>) -> Option<Proof<'a>> {
    let Thing::Relation(relation) = obligation.thing else { return None };
    let entry = match obligation.right {
        Right::Privilege(Privilege::Select) => Entry::Relation(relation, Command::Select),
        Right::Privilege(Privilege::Insert) => Entry::Relation(relation, Command::Insert),
        Right::Privilege(Privilege::Update) => Entry::Relation(relation, Command::Update),
        Right::Privilege(Privilege::Delete) => Entry::Relation(relation, Command::Delete),
        // On a table, the row that it updates must pass the policies for `UPDATE`.
        Right::Upsert if relation.is_table() => {
            return Some(Proof::exempt(Assumption::PlainUpserts));
        }
        Right::Upsert => Entry::Upsert(relation),
        _ => return None,
    };
    Some(match prover.model.places(relation) {
        _ if relation.extension && !relation.is_table() => {
            Proof::exempt(Assumption::ExtensionsBehave)
        }
        [] => statement::prove(prover, obligation.actor, [entry]),
        places => statement::prove_in(prover, obligation.actor, entry, relation, places),
    })
}
