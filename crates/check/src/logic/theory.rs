//! Decides whether a set of comparisons can hold together, and if not, which of them clash.

use std::{
    cell::OnceCell,
    collections::{VecDeque, hash_map::Entry},
};

use itertools::Itertools;
use rustc_hash::FxHashMap as HashMap;

use super::{Formula, IndexSet, Logic, Node, Order, Shape, Term};

/// Beyond this a constant is not exact as an `f64`, so it takes no part in order.
const EXACT_NUMBERS: f64 = 1e15;
const MAX_CLASHES: usize = 64;

/// Terms grouped by the equalities that hold between them.
#[derive(Clone)]
pub(crate) struct Classes {
    terms: IndexSet<Term>,
    leaders: Vec<usize>,
    /// A spanning forest of the merges. An edge without a literal joins two equal applications.
    edges: Vec<Vec<(usize, Option<Formula>)>>,
    /// The places of each leader's class, worked out when first asked for.
    groups: OnceCell<Vec<Vec<usize>>>,
}

/// `from` is below `to`, or if not `strict`, at most equal.
struct Step<'l> {
    order: &'l Order,
    from: Term,
    to: Term,
    strict: bool,
    literal: Option<Formula>,
}

/// The classes that `literals` imply, or subsets of them that cannot all hold.
///
/// A proposal often has many faults, and each one that is not told now costs another proposal.
pub(super) fn check(logic: &Logic, literals: &[Formula]) -> Result<Classes, Vec<Vec<Formula>>> {
    let terms = logic.terms_of(literals.iter().copied());
    let mut classes = Classes {
        leaders: (0..terms.len()).collect(),
        edges: vec![Vec::new(); terms.len()],
        groups: OnceCell::new(),
        terms,
    };
    let (mut unequal, mut steps) = (Vec::new(), Vec::new());
    for &literal in literals {
        match (logic.node(literal), literal.is_negated()) {
            (Node::Equal(left, right), false) => drop(classes.join(*left, *right, Some(literal))),
            (Node::Equal(left, right), true) => unequal.push((*left, *right, literal)),
            (Node::Less(order, left, right), negated) => {
                let (from, to) = if negated { (*right, *left) } else { (*left, *right) };
                steps.push(Step { order, from, to, strict: !negated, literal: Some(literal) });
            }
            (Node::And(_), _) => {}
        }
    }
    while classes.join_congruent(logic) {}

    let (mut constants, mut clashes) = (HashMap::default(), Vec::new());
    for &term in classes.terms.iter().filter(|term| logic.is_constant(**term)) {
        let other =
            constants.insert(classes.of(term), term).filter(|_| clashes.len() < MAX_CLASHES);
        clashes.extend(other.map(|other| classes.explain(logic, term, other)));
    }
    let joined = unequal.iter().filter(|(a, b, _)| classes.of(*a) == classes.of(*b));
    for &(left, right, literal) in joined.take(MAX_CLASHES) {
        clashes.push([classes.explain(logic, left, right), vec![literal]].concat());
    }
    if !clashes.is_empty() {
        return Err(clashes);
    }
    if !steps.is_empty() {
        steps.extend(numeric_steps(logic, &classes.terms));
        classes.check_order(logic, &steps, &unequal).map_err(|clash| vec![clash])?;
    }
    Ok(classes)
}

fn numeric_steps(logic: &Logic, terms: &IndexSet<Term>) -> Vec<Step<'static>> {
    let number = |term: &Term| Some((logic.text(*term)?.parse::<f64>().ok()?, *term));
    let mut numbers: Vec<_> =
        terms.iter().filter_map(number).filter(|(n, _)| n.abs() < EXACT_NUMBERS).collect();
    numbers.sort_by(|a, b| a.0.total_cmp(&b.0));
    numbers.dedup_by(|a, b| a.0 == b.0);
    let step = |pair: &[(f64, Term)]| Step {
        order: &Order::Numeric,
        from: pair[0].1,
        to: pair[1].1,
        strict: true,
        literal: None,
    };
    numbers.windows(2).map(step).collect()
}

impl Classes {
    /// The term that stands for the class of `term`.
    pub(crate) fn of(&self, term: Term) -> Term {
        self.terms.get_index_of(&term).map_or(term, |index| self.terms[self.leaders[index]])
    }

    pub(crate) fn contains(&self, term: Term) -> bool {
        self.terms.contains(&term)
    }

    pub(crate) fn terms(&self) -> impl Iterator<Item = Term> {
        self.terms.iter().copied()
    }

    /// The terms of this one's class, if it has one.
    pub(crate) fn members(&self, term: Term) -> impl Iterator<Item = Term> {
        let groups = self.groups.get_or_init(|| {
            let mut groups = vec![Vec::new(); self.leaders.len()];
            self.leaders.iter().enumerate().for_each(|(place, leader)| groups[*leader].push(place));
            groups
        });
        let group = self.terms.get_index_of(&term).map(|place| &groups[self.leaders[place]]);
        group.into_iter().flatten().map(|place| self.terms[*place])
    }

    /// Merges two classes, and says whether they were apart.
    pub(crate) fn join(&mut self, left: Term, right: Term, literal: Option<Formula>) -> bool {
        let (Some(a), Some(b)) = (self.terms.get_index_of(&left), self.terms.get_index_of(&right))
        else {
            return false;
        };
        let (kept, dropped) = (self.leaders[a], self.leaders[b]);
        if kept != dropped {
            self.groups.take();
            self.leaders
                .iter_mut()
                .filter(|leader| **leader == dropped)
                .for_each(|leader| *leader = kept);
            self.edges[a].push((b, literal));
            self.edges[b].push((a, literal));
        }
        kept != dropped
    }

    fn join_congruent(&mut self, logic: &Logic) -> bool {
        let (mut signatures, mut changed) = (HashMap::default(), false);
        for index in 0..self.terms.len() {
            let term = self.terms[index];
            let (Shape::Field(_, head) | Shape::Apply(head, _)) = logic.shape(term) else {
                continue;
            };
            let arguments: Vec<_> =
                logic.arguments(term).iter().map(|argument| self.of(*argument)).collect();
            match signatures.entry((head, matches!(logic.shape(term), Shape::Field(..)), arguments))
            {
                Entry::Occupied(twin) => changed |= self.join(*twin.get(), term, None),
                Entry::Vacant(slot) => drop(slot.insert(term)),
            }
        }
        changed
    }

    /// The literals that make two terms of one class equal.
    fn explain(&self, logic: &Logic, left: Term, right: Term) -> Vec<Formula> {
        let (mut pairs, mut literals) = (IndexSet::from_iter([(left, right)]), Vec::new());
        let mut next = 0;
        while let Some(&(from, to)) = pairs.get_index(next) {
            next += 1;
            let (Some(from), Some(to)) =
                (self.terms.get_index_of(&from), self.terms.get_index_of(&to))
            else {
                continue;
            };
            let neighbours = |at: usize| {
                self.edges[at].iter().map(move |&(to, literal)| (to, (at, to, literal)))
            };
            for (a, b, literal) in path(from, to, neighbours).unwrap_or_default() {
                literals.extend(literal);
                if literal.is_none() {
                    let (a, b) = (logic.arguments(self.terms[a]), logic.arguments(self.terms[b]));
                    pairs.extend(a.iter().copied().zip(b.iter().copied()));
                }
            }
        }
        literals
    }

    /// No value is below itself, and two values that are each at most the other are equal.
    fn check_order(
        &self,
        logic: &Logic,
        steps: &[Step],
        unequal: &[(Term, Term, Formula)],
    ) -> Result<(), Vec<Formula>> {
        let ascent = |order: &Order, from: Term, to: Term| {
            let neighbours = |at: Term| {
                let onward = steps
                    .iter()
                    .filter(move |step| step.order == order && self.of(step.from) == at);
                onward.map(|step| (self.of(step.to), step))
            };
            let (mut at, mut literals) = (from, Vec::new());
            for step in path(self.of(from), self.of(to), neighbours)? {
                literals.extend(self.explain(logic, at, step.from).into_iter().chain(step.literal));
                at = step.to;
            }
            Some([literals, self.explain(logic, at, to)].concat())
        };
        for step in steps.iter().filter(|step| step.strict) {
            if let Some(back) = ascent(step.order, step.to, step.from) {
                return Err(back.into_iter().chain(step.literal).collect());
            }
        }
        let orders = steps.iter().map(|step| step.order).unique();
        for (order, &(left, right, literal)) in orders.cartesian_product(unequal) {
            if let Some(up) = ascent(order, left, right)
                && let Some(down) = ascent(order, right, left)
            {
                return Err([up, down, vec![literal]].concat());
            }
        }
        Ok(())
    }
}

/// The edges of a shortest path.
fn path<N, E, I>(from: N, to: N, neighbours: impl Fn(N) -> I) -> Option<Vec<E>>
where
    N: Copy + Eq + std::hash::Hash,
    I: Iterator<Item = (N, E)>,
{
    let (mut arrivals, mut queue) = (HashMap::default(), VecDeque::from([from]));
    while let Some(at) = queue.pop_front().filter(|at| *at != to) {
        for (next, edge) in neighbours(at).filter(|(next, _)| *next != from) {
            arrivals.entry(next).or_insert_with(|| {
                queue.push_back(next);
                (at, edge)
            });
        }
    }
    let (mut at, mut edges) = (to, Vec::new());
    while at != from {
        let (before, edge) = arrivals.remove(&at)?;
        edges.push(edge);
        at = before;
    }
    edges.reverse();
    Some(edges)
}
