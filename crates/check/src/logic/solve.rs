//! The SAT solver proposes truth values; the theory refutes them or they become an example.

use rustc_hash::{FxHashMap as HashMap, FxHashSet as HashSet};

use super::{Classes, Formula, Logic, Node, Shape, Term, encoding::Encoding, theory};

/// How many formulas the proposals for one path may read in all, before its questions are given up.
const MAX_WORK: usize = 1_500_000;
const GAP_COST: u32 = 1_000;
const FLAG_COST: u32 = 20;

pub(crate) enum Answer {
    Impossible,
    Possible(Example),
    TooHard,
}

/// Comparisons that are consistent and enough to make the question true.
#[derive(Clone)]
pub(crate) struct Example {
    pub literals: Vec<Formula>,
    held: HashSet<Formula>,
    pub classes: Classes,
    /// How many of the literals, from the start, the question itself needs.
    direct: usize,
}

impl Example {
    pub(crate) fn holds(&self, literal: Formula) -> bool {
        literal == Formula::TRUE || self.held.contains(&literal)
    }

    pub(crate) fn mentions(&self, term: Term) -> bool {
        self.classes.contains(term)
    }

    /// The terms that are equal to this one, itself included.
    pub(crate) fn members(&self, term: Term) -> Vec<Term> {
        let others = self.classes.members(term).filter(|other| *other != term);
        [term].into_iter().chain(others).collect()
    }

    /// The constant, or NULL, that the term equals.
    pub(crate) fn constant(&self, logic: &Logic, term: Term) -> Option<Term> {
        [term]
            .into_iter()
            .chain(self.classes.members(term))
            .find(|member| logic.is_constant(*member))
    }

    /// The formula's truth if terms are equal only where the example says so.
    pub(crate) fn evaluate(&self, logic: &Logic, formula: Formula) -> bool {
        self.evaluate_once(logic, formula, &mut HashMap::default())
    }

    fn evaluate_once(
        &self,
        logic: &Logic,
        formula: Formula,
        known: &mut HashMap<usize, bool>,
    ) -> bool {
        let positive =
            known.get(&formula.index()).copied().unwrap_or_else(|| match logic.node(formula) {
                Node::Equal(left, right) => self.classes.of(*left) == self.classes.of(*right),
                Node::Less(..) => {
                    self.held.contains(&if formula.is_negated() { !formula } else { formula })
                }
                Node::And(parts) => {
                    parts.iter().all(|part| self.evaluate_once(logic, *part, known))
                }
            });
        known.insert(formula.index(), positive);
        positive != formula.is_negated()
    }

    /// A goal that makes the next example differ from this one, where it is vague if it is.
    pub(crate) fn exclusion(&self, logic: &mut Logic) -> Formula {
        let is_vague = |literal: &Formula| {
            logic.terms_of([*literal]).iter().any(|term| logic.gap_in(*term).is_some())
        };
        let (vague, exact): (Vec<_>, Vec<_>) =
            self.literals[..self.direct].iter().copied().partition(is_vague);
        !logic.and(if vague.is_empty() { exact } else { vague })
    }

    /// The first thing that the question's own literals only approximate.
    pub(crate) fn gap(&self, logic: &Logic) -> Option<String> {
        let terms = logic.terms_of(self.literals[..self.direct].iter().copied());
        let unknown = logic
            .terms_of(self.literals.iter().copied())
            .into_iter()
            .find(|term| logic.is_gap(*term));
        unknown.into_iter().chain(terms).find_map(|term| logic.gap_in(term))
    }
}

/// Answers any number of questions about one growing [`Logic`].
#[derive(Default)]
pub(crate) struct Solver {
    encoding: Encoding,
    /// Literals that the theory has found to clash. They outlive an encoding.
    clashes: Vec<Vec<Formula>>,
    /// How much of [`MAX_WORK`] is spent.
    pub work: usize,
}

impl Solver {
    pub(crate) fn solve(&mut self, logic: &Logic, goals: &[Formula]) -> Answer {
        if goals.contains(&Formula::FALSE) {
            return Answer::Impossible;
        }
        if self.has_given_up() {
            return Answer::TooHard;
        }
        if self.encoding.is_cluttered() {
            self.encoding = Encoding::default();
        }
        let before = self.encoding.size;
        let assumed = self.encoding.take_in(logic, goals, &self.clashes);
        self.work += self.encoding.size - before;
        loop {
            if !self.encoding.propose(&assumed) {
                return Answer::Impossible;
            }
            self.work += self.encoding.size;
            if self.has_given_up() {
                return Answer::TooHard;
            }
            let (literals, direct) = Reading::of(&self.encoding, logic).literals(goals);
            match theory::check(logic, &literals) {
                Ok(classes) => {
                    let held = literals.iter().copied().collect();
                    return Answer::Possible(Example { literals, held, classes, direct });
                }
                Err(clashes) => self.clashes.extend(clashes),
            }
            self.encoding.forbid(logic, &self.clashes);
        }
    }

    pub(crate) fn has_given_up(&self) -> bool {
        self.work > MAX_WORK
    }
}

fn failing(encoding: &Encoding, parts: &[Formula]) -> impl Iterator<Item = Formula> + Clone {
    parts.iter().map(|part| !*part).filter(|negation| encoding.holds(*negation))
}

/// Picks from a SAT model the few literals that matter, avoiding approximations where it can.
struct Reading<'s> {
    encoding: &'s Encoding,
    logic: &'s Logic,
    costs: HashMap<Formula, u32>,
    taken: HashSet<Formula>,
    literals: Vec<Formula>,
}

impl<'s> Reading<'s> {
    fn of(encoding: &'s Encoding, logic: &'s Logic) -> Self {
        Self {
            encoding,
            logic,
            costs: HashMap::default(),
            taken: HashSet::default(),
            literals: Vec::new(),
        }
    }

    /// An axiom whose flags nothing needs is left out: those flags may as well be false.
    fn literals(mut self, goals: &[Formula]) -> (Vec<Formula>, usize) {
        goals.iter().for_each(|goal| self.take(*goal));
        let direct = self.literals.len();
        loop {
            let before = self.literals.len();
            for axiom in self.encoding.axioms.iter().map(|place| &self.logic.axioms[*place]) {
                if axiom.when.iter().all(|flag| self.taken.contains(flag)) {
                    self.take(axiom.then);
                }
            }
            if self.literals.len() == before {
                return (self.literals, direct);
            }
        }
    }

    fn take(&mut self, formula: Formula) {
        if !self.taken.insert(formula) {
            return;
        }
        match self.logic.node(formula) {
            Node::And(parts) if formula.is_negated() => {
                let mut reasons = failing(self.encoding, parts);
                if !reasons.clone().any(|reason| self.taken.contains(&reason))
                    && let Some(cheapest) = reasons.by_ref().min_by_key(|reason| self.cost(*reason))
                {
                    self.take(cheapest);
                }
            }
            Node::And(parts) => parts.iter().for_each(|part| self.take(*part)),
            _ => self.literals.push(formula),
        }
    }

    fn cost(&mut self, formula: Formula) -> u32 {
        if let Some(cost) = self.costs.get(&formula) {
            return *cost;
        }
        let logic = self.logic;
        let vague =
            |term: &Term| logic.is_gap(*term) || matches!(logic.shape(*term), Shape::Apply(..));
        let cost = match logic.node(formula) {
            Node::And(parts) if formula.is_negated() => {
                failing(self.encoding, parts).map(|reason| self.cost(reason)).min().unwrap_or(0)
            }
            Node::And(parts) => {
                parts.iter().fold(0, |sum: u32, part| sum.saturating_add(self.cost(*part)))
            }
            Node::Equal(left, right) | Node::Less(_, left, right)
                if vague(left) || vague(right) =>
            {
                GAP_COST
            }
            _ if logic.costly.contains(&formula) => FLAG_COST,
            _ if formula.is_negated() => 1,
            _ => 2,
        };
        self.costs.insert(formula, cost);
        cost
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::logic::Order;

    fn possible(logic: &Logic, goals: &[Formula]) -> bool {
        matches!(Solver::default().solve(logic, goals), Answer::Possible(_))
    }

    #[test]
    fn equal_rows_have_equal_columns() {
        let mut logic = Logic::new();
        let (a, b) = (logic.var(), logic.var());
        let (of_a, of_b) = (logic.field(a, "key"), logic.field(b, "key"));
        let (same_row, same_key) = (logic.equal(a, b), logic.equal(of_a, of_b));
        assert!(!possible(&logic, &[same_row, !same_key]));
        assert!(possible(&logic, &[!same_row, same_key]));
    }

    #[test]
    fn a_question_costs_nothing_for_the_axioms_of_others() {
        let (mut logic, mut solver) = (Logic::new(), Solver::default());
        let mut flags = Vec::new();
        for _ in 0..1_500 {
            let (flag, first, second) = (logic.flag(), logic.flag(), logic.flag());
            logic.assume(&[flag], first);
            logic.assume(&[first], second);
            flags.push((flag, second));
        }
        for (flag, second) in flags {
            assert!(matches!(solver.solve(&logic, &[flag]), Answer::Possible(_)));
            assert!(matches!(solver.solve(&logic, &[flag, !second]), Answer::Impossible));
        }
    }

    #[test]
    fn order_respects_numeric_constants() {
        let mut logic = Logic::new();
        let (x, nine, ten) = (logic.var(), logic.constant("9"), logic.constant("10"));
        let (below_nine, below_ten) =
            (logic.less(Order::Numeric, x, nine), logic.less(Order::Numeric, x, ten));
        assert!(!possible(&logic, &[below_nine, !below_ten]));
        assert!(possible(&logic, &[!below_nine, below_ten]));
    }
}
