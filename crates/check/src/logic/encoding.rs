//! The part of a [`Logic`] that the SAT solver has been told.
//!
//! A proposal gives every variable a value, so it costs as much as all that is encoded. A path with
//! cascades and triggers has hundreds of rows, of which one question is about a few. So an axiom
//! waits until something speaks of its flags, and what earlier questions needed is forgotten.

use batsat::{BasicSolver, Lit, SolverInterface, lbool};

use super::{Formula, Logic, Node};

/// Below this size, encoding anew costs more than it saves.
const SMALL: usize = 600;

#[derive(Default)]
pub(super) struct Encoding {
    sat: BasicSolver,
    /// By the place of the node.
    lits: Vec<Option<Lit>>,
    /// How many nodes are encoded, and how many the first question needed.
    pub size: usize,
    first_size: Option<usize>,
    /// The places of the axioms that are encoded, in order.
    pub axioms: Vec<usize>,
    waiting_axioms: Waiting,
    waiting_clashes: Waiting,
}

/// The places in a growing list that have not been taken yet.
#[derive(Default)]
struct Waiting {
    places: Vec<usize>,
    seen: usize,
}

impl Waiting {
    fn take(&mut self, length: usize, is_ready: impl Fn(usize) -> bool) -> Vec<usize> {
        self.places.extend(std::mem::replace(&mut self.seen, length)..length);
        self.places.extract_if(.., |place| is_ready(*place)).collect()
    }
}

fn has_all(lits: &[Option<Lit>], formulas: &[Formula]) -> bool {
    formulas.iter().all(|formula| lits[formula.index()].is_some())
}

impl Encoding {
    pub(super) fn is_cluttered(&self) -> bool {
        self.first_size.is_some_and(|first| self.size > SMALL.max(2 * first))
    }

    /// Encodes `goals` and all that bears on them, and gives their literals.
    pub(super) fn take_in(
        &mut self,
        logic: &Logic,
        goals: &[Formula],
        clashes: &[Vec<Formula>],
    ) -> Vec<Lit> {
        self.lits.resize(logic.nodes.len(), None);
        let assumed = goals.iter().map(|goal| self.encode(logic, *goal)).collect();
        loop {
            let is_ready = |place: usize| has_all(&self.lits, &logic.axioms[place].when);
            let ready = self.waiting_axioms.take(logic.axioms.len(), is_ready);
            if ready.is_empty() {
                break;
            }
            for axiom in ready.iter().map(|place| &logic.axioms[*place]) {
                self.require(logic, axiom.when.iter().map(|flag| !*flag).chain([axiom.then]));
            }
            self.axioms.extend(ready);
        }
        self.axioms.sort();
        self.forbid(logic, clashes);
        self.first_size.get_or_insert(self.size);
        assumed
    }

    /// Rules out each clash whose literals are encoded.
    pub(super) fn forbid(&mut self, logic: &Logic, clashes: &[Vec<Formula>]) {
        let is_ready = |place: usize| has_all(&self.lits, &clashes[place]);
        for place in self.waiting_clashes.take(clashes.len(), is_ready) {
            self.require(logic, clashes[place].iter().map(|literal| !*literal));
        }
    }

    /// Whether some truth values make `assumed` hold. [`Self::holds`] then gives them.
    pub(super) fn propose(&mut self, assumed: &[Lit]) -> bool {
        self.sat.solve_limited(assumed) != lbool::FALSE
    }

    pub(super) fn holds(&self, formula: Formula) -> bool {
        let is_true = |lit| self.sat.value_lit(lit) == lbool::TRUE;
        self.lits[formula.index()].is_some_and(is_true) != formula.is_negated()
    }

    fn require(&mut self, logic: &Logic, any: impl Iterator<Item = Formula>) {
        let mut clause = any.map(|formula| self.encode(logic, formula)).collect();
        self.sat.add_clause_reuse(&mut clause);
    }

    fn encode(&mut self, logic: &Logic, formula: Formula) -> Lit {
        let lit = self.lits[formula.index()].unwrap_or_else(|| {
            let lit = Lit::new(self.sat.new_var_default(), true);
            if let Node::And(parts) = logic.node(formula) {
                let mut some_part_fails = vec![lit];
                for part in parts {
                    let part = self.encode(logic, *part);
                    self.sat.add_clause_reuse(&mut vec![!lit, part]);
                    some_part_fails.push(!part);
                }
                self.sat.add_clause_reuse(&mut some_part_fails);
            }
            self.lits[formula.index()] = Some(lit);
            self.size += 1;
            lit
        });
        if formula.is_negated() { !lit } else { lit }
    }
}
