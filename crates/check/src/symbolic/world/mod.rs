//! The rows of a run, whose they are, and what holds of them in any database. Nothing here runs SQL.

mod decisive;
mod facts;
mod misses;
mod ownership;
mod places;
mod rows;
mod users;

use super::{Algebra, Cases, Effect, Machine, Session};
use crate::{catalog::Schema, model::Model};
pub(crate) use decisive::MAX_GROWTH;
pub(crate) use facts::Premises;
pub(super) use facts::{Fact, Facts};
pub(super) use rows::History;
pub(crate) use rows::{Row, RowId, State};
pub(crate) use users::Breach;

/// The part of a [`Machine`] that rows need.
pub(crate) struct World<'m, 'a> {
    schema: &'a Schema<'a>,
    model: &'a Model<'a>,
    algebra: &'m mut Algebra<'a>,
    session: &'m Session<'a>,
    rows: &'m mut Vec<Row<'a>>,
    history: &'m mut History<'a>,
    facts: &'m mut Facts,
    effects: &'m [Effect<'a>],
    premises: Premises,
    /// Whether a policy is what asks for a row.
    in_policy: bool,
}

impl<'a> Machine<'a> {
    pub(crate) fn world(&mut self) -> World<'_, 'a> {
        let (schema, model, premises, in_policy) =
            (self.schema, self.model, self.premises, self.frame.in_policy);
        let Self { algebra, session, rows, history, facts, effects, .. } = self;
        World {
            schema,
            model,
            algebra,
            session,
            rows,
            history,
            facts,
            effects,
            premises,
            in_policy,
        }
    }
}

impl<'a> Cases<'a> for World<'_, 'a> {
    fn algebra(&mut self) -> &mut Algebra<'a> {
        self.algebra
    }
}
