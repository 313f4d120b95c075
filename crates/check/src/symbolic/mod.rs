//! Runs SQL on symbolic rows: what a statement can read and write, and under which condition.
//!
//! Whatever is not understood becomes a free variable, so every real execution is among the
//! symbolic ones. A subquery is one row that stands for any of its rows.
//!
//! `algebra` has the values and `world` the rows. The other files are the interpreter, one kind of
//! SQL each, and `solve` asks the questions.

mod aggregate;
mod algebra;
mod alone;
mod builtins;
mod call;
mod cascade;
mod checks;
mod effects;
mod expr;
mod frame;
mod from;
mod json;
mod operators;
mod outcome;
mod outward;
mod overload;
pub(crate) mod places;
mod plpgsql;
mod policies;
mod proved;
mod query;
mod scan;
mod session;
mod signals;
mod solve;
mod statement;
mod triggers;
mod view_write;
mod world;
mod write;

use indexmap::IndexMap;

use crate::{
    catalog::{Function, Name, Policy, Relation, Schema},
    logic::{Formula, Logic, Solver},
    model::Model,
    program::{Program, parse},
};
pub(crate) use algebra::{Algebra, Cases, text::Cut};
use algebra::{types, value};
pub(crate) use alone::{Outcome, Run};
pub(crate) use builtins::is_generator;
pub(crate) use call::Returned;
pub(crate) use effects::{Action, Effect, Reading, Via};

use frame::Frame;
pub(crate) use frame::Shadowed;
pub(crate) use overload::Impostor;

use policies::Guard;
pub(crate) use policies::{Alternative, Clause};
pub(crate) use query::Rows;

pub(crate) use session::{Session, TRIGGER_SWITCH};
pub(crate) use signals::Signal;
pub(crate) use types::{Kind, Type};
pub(crate) use value::{Record, Value};
pub(crate) use view_write::SimpleView;
pub(crate) use world::{Breach, MAX_GROWTH, Premises, Row, RowId, State};
pub(crate) use write::{Assignment, Change, Target};

/// The most terms and formulas that one path may build.
const MAX_SIZE: usize = 60_000;
/// The most expressions and statements that one path may evaluate.
const MAX_STEPS: usize = 50_000;
/// How deeply functions, views, policies and triggers may nest.
pub(crate) const MAX_DEPTH: usize = 24;

pub(crate) const TOO_LARGE: &str = "more SQL than the prover follows on one path";

/// One tenant's session, running one statement.
pub(crate) struct Machine<'a> {
    pub schema: &'a Schema<'a>,
    pub model: &'a Model<'a>,
    pub program: &'a Program,
    pub algebra: Algebra<'a>,
    pub session: Session<'a>,
    pub rows: Vec<Row<'a>>,
    pub effects: Vec<Effect<'a>>,
    pub signals: Vec<Signal>,
    pub guards: Vec<Guard<'a>>,

    /// The relations and functions that were consulted on the way.
    pub consulted: IndexMap<&'a Name, &'a Relation>,
    pub called: IndexMap<*const Function, &'a Function>,
    pub premises: Premises,
    /// When each permissive policy of the statement's own tables passes its row.
    pub permits: Vec<(&'a Relation, &'a Policy, Formula)>,
    /// When each alternative of a policy passes its row, for the policies that are taken apart.
    pub alternatives: Vec<Alternative<'a>>,
    /// Functions in which the role could make a name mean something else, and how.
    pub shadowable: IndexMap<&'a Name, String>,
    /// The names that a temporary object would take over, each with the definer function that it would run in.
    pub shadowed: Vec<(&'a Function, Shadowed<'a>)>,
    pub impostors: Vec<Impostor<'a>>,
    /// Immutable functions that read a setting, and whose result a cached plan therefore keeps.
    pub frozen: Vec<&'a Function>,
    /// Functions that only read, and whose outcome depends on no other tenant's rows.
    pub proved: Vec<&'a Function>,

    frame: Frame<'a>,
    /// The condition under which execution has come here.
    path: Formula,
    /// What is being evaluated, outermost first, to stop recursion.
    active: Vec<(&'static str, *const ())>,
    /// The conditions in the values that the open expressions have been given so far.
    operands: Vec<Formula>,
    history: world::History<'a>,
    facts: world::Facts,
    solver: Solver,
}

impl<'a> Cases<'a> for Machine<'a> {
    fn algebra(&mut self) -> &mut Algebra<'a> {
        &mut self.algebra
    }
}

impl<'a> Machine<'a> {
    pub(crate) fn new(schema: &'a Schema<'a>, model: &'a Model<'a>, role: &'a str) -> Self {
        Self::switched(schema, model, role, role)
    }

    /// A session of `login` after `SET ROLE role`.
    pub(crate) fn switched(
        schema: &'a Schema<'a>,
        model: &'a Model<'a>,
        login: &'a str,
        role: &'a str,
    ) -> Self {
        let mut logic = Logic::new();
        let (session, premises) =
            (Session::new(&mut logic, schema, model, login, role), Premises::new(&mut logic));
        let mut machine = Self {
            schema,
            model,
            program: &model.program,
            algebra: Algebra::new(logic, schema, &session),
            session,
            premises,
            signals: Vec::new(),
            guards: Vec::new(),
            rows: Vec::new(),
            effects: Vec::new(),
            consulted: IndexMap::new(),
            called: IndexMap::new(),
            permits: Vec::new(),
            alternatives: Vec::new(),
            impostors: Vec::new(),
            shadowed: Vec::new(),
            frozen: Vec::new(),
            proved: Vec::new(),
            shadowable: IndexMap::new(),
            frame: Frame::of_session(role),
            path: Formula::TRUE,
            active: Vec::new(),
            operands: Vec::new(),
            history: world::History::default(),
            facts: world::Facts::default(),
            solver: Solver::default(),
        };
        machine.describe_tenant();
        machine
    }

    fn is_active<O>(&self, activity: &'static str, object: &O) -> bool {
        self.active.contains(&(activity, std::ptr::from_ref(object).cast()))
    }

    /// Runs `f` unless the same `activity` on `object` is under way or the nesting is too deep.
    fn nested<T, O>(
        &mut self,
        activity: &'static str,
        object: &O,
        f: impl FnOnce(&mut Self) -> T,
    ) -> Option<T> {
        let entry = (activity, std::ptr::from_ref(object).cast());
        if self.active.contains(&entry)
            || self.active.len() >= MAX_DEPTH
            || self.algebra.exhausted()
        {
            return None;
        }
        self.active.push(entry);
        let result = f(self);
        self.active.pop();
        Some(result)
    }

    /// Runs `f` as code that is reached only if `condition` holds.
    pub(crate) fn under<T>(&mut self, condition: Formula, f: impl FnOnce(&mut Self) -> T) -> T {
        let outer = self.path;
        self.path = self.algebra.and([outer, condition]);
        let result = f(self);
        self.path = outer;
        result
    }
}
