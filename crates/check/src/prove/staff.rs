//! Roles that may be meant for staff, and that inherit all that a tenant's role can do.
//!
//! Where that role's statement is full of suspicions, theirs would be too, and finding examples is
//! most of a check's time. So they take over its faults. That never closes an obligation.

use indexmap::IndexMap;
use itertools::Itertools;

use super::{Claim, Proof, Prover};
use crate::{
    Rule, Topic,
    catalog::Command,
    duties::{Actor, Obligation, Right, Thing},
    program::{Follow, Uses},
    sql::ident,
};

/// With fewer suspicions, a proof is cheap enough to make for each role.
const MIN_SUSPICIONS: usize = 3;

impl<'a> Prover<'a> {
    /// `places` in groups that differ only in the role, with staff last.
    pub(super) fn group(
        &self,
        obligations: &[Obligation<'a>],
        places: &[usize],
    ) -> Vec<Vec<usize>> {
        let mut groups = IndexMap::<_, Vec<usize>>::new();
        for &place in places.iter().sorted_by_key(|own| self.is_staff(obligations[**own].actor)) {
            let key = match (obligations[place].thing, obligations[place].right) {
                _ if self.staff.is_empty() => Err(place),
                (Thing::Function(own), Right::Privilege(right)) => Ok((address(own), right)),
                (Thing::Relation(own), Right::Privilege(right)) => Ok((address(own), right)),
                _ => Err(place),
            };
            groups.entry(key).or_default().push(place);
        }
        groups.into_values().collect()
    }

    fn is_staff(&self, actor: Actor<'a>) -> bool {
        self.staff.contains(&actor)
    }

    /// Leaves open all that the statement may write, and the definer functions that it may run.
    fn unexamined(&self, obligation: Obligation<'a>) -> Proof<'a> {
        let (schema, program) = (self.schema, &self.model.program);
        let is_used = |own: &Command| obligation.right == Right::Privilege(own.privilege());
        let summary = match (obligation.thing, Command::ALL.into_iter().find(is_used)) {
            (Thing::Function(own), _) => program.summary(schema, own),
            (Thing::Relation(own), Some(command)) => {
                program.summarize(schema, Uses::writing(own, command), Follow::All)
            }
            _ => Uses::default(),
        };
        let writes = summary.commands().filter(|(_, command)| *command != Command::Select);
        let may_forge = writes.map(|(table, _)| &table.name).unique().collect_vec();
        let definers = summary.functions.iter().filter(|own| own.definer).map(|own| &own.name);
        let actor = obligation.actor;
        let deed = format!("{actor} may reach more than the roles whose leaks it inherits");
        let claim = Claim::new(Rule::NotUnderstood, actor, ident(actor.role), deed)
            .affecting(definers.chain(may_forge.iter().copied()))
            .affecting([obligation.object()])
            .asking(Topic::StaffRoles, actor.role);
        Proof { may_forge, ..Proof::open(claim) }
    }

    /// The proofs of one group. After an interrupt, the rest are left out.
    pub(super) fn prove_group(
        &self,
        obligations: &[Obligation<'a>],
        group: &[usize],
    ) -> Vec<(usize, Proof<'a>)> {
        let mut proofs = Vec::<(usize, Proof)>::new();
        for &place in group {
            let actor = obligations[place].actor;
            let mut tenants = proofs.iter().filter(|(other, _)| {
                let other = obligations[*other].actor;
                self.is_staff(actor)
                    && !self.is_staff(other)
                    && self.schema.inherits(actor.role, other.role)
            });
            let faulty = tenants
                .rfind(|(_, own)| own.suspects_harm() && own.suspicions.len() >= MIN_SUSPICIONS);
            let proof = match faulty {
                Some((first, proof)) => Some(Proof {
                    same_as: Some(*first),
                    notes: proof.notes.questions(),
                    ..self.unexamined(obligations[place])
                }),
                None => self.prove_unless_interrupted(&obligations[place]),
            };
            let Some(proof) = proof else { break };
            proofs.push((place, proof));
        }
        proofs
    }
}

fn address<T>(object: &T) -> usize {
    std::ptr::from_ref(object).addr()
}
