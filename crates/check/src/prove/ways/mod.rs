//! The ways in. Each file decides the obligations of one kind, and passes over all others.
//!
//! To add one, write a file with a `prove` function and list it here. If the catalog has a right
//! that `duties` does not list yet, list it there first: it then stays open until a way takes it.

mod calls;
mod events;
mod large_objects;
mod leakproof;
mod names;
mod roles;
mod rows;
mod sequences;
mod services;
mod tables;
mod unserved;

use super::{Proof, Prover};
use crate::duties::Obligation;

type Way = for<'a> fn(&Prover<'a>, &Obligation<'a>) -> Option<Proof<'a>>;

pub(super) const ALL: [Way; 11] = [
    unserved::prove,
    services::prove,
    events::prove,
    rows::prove,
    calls::prove,
    tables::prove,
    sequences::prove,
    leakproof::prove,
    large_objects::prove,
    names::prove,
    roles::prove,
];

const NOT_THROUGH_API: &str = "the API sends no statement that uses it";
