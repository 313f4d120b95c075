//! Calls of functions that are proved already, whose bodies are not run.

use super::{Action, Machine, Returned, Rows, Value};
use crate::{
    catalog::Function,
    logic::{Formula, HOLE, Shape, Term},
};

impl<'a> Machine<'a> {
    /// Whether the session and the database are still as every proof finds them at its start.
    pub(crate) fn has_only_read(&self) -> bool {
        let writes = |action: &Action| matches!(action, Action::Write { .. } | Action::Unknown(_));
        !self.session.changes_settings()
            && self.history.writes.is_empty()
            && self.history.unknown_writes == 0
            && !self.effects.iter().any(|effect| writes(&effect.action))
    }

    /// An unknown function of the arguments, which may fail and may repeat them in a message.
    pub(super) fn call_proved(
        &mut self,
        function: &'a Function,
        arguments: &[Value],
    ) -> Option<Returned> {
        let is_proved = self.proved.iter().any(|own| std::ptr::eq(*own, function));
        if !is_proved || !self.has_only_read() || self.result_columns(function).is_some() {
            return None;
        }
        let mut terms: Vec<_> = arguments.iter().map(|own| self.algebra.pin(own)).collect();
        // Even with no argument, the result must count as a value that may come from a row.
        terms.push(self.algebra.pin(&Value::null()));
        // Two calls may differ, as with `random()`. Only a second run repeats the numbers.
        self.history.proved_calls += 1;
        terms.push(self.algebra.constant(&self.history.proved_calls.to_string()));
        let (name, holes) = (function.signature(), HOLE.to_string().repeat(terms.len()));
        let [result, failure] = ["result", "failure"].map(|part| {
            self.algebra
                .term(Shape::Apply(format!("{part} of {name}{holes}").into(), terms.clone()))
        });
        let fails = self.algebra.equal(failure, Term::TRUE);
        self.signal(&format!("a notice of {name}"), Formula::TRUE, arguments.to_vec(), false);
        self.signal(&format!("an error of {name}"), fails, arguments.to_vec(), true);
        let ty = self.algebra.catalog_type(&function.returns);
        Some(Returned { rows: Rows::one("", self.algebra.nullable(result, ty)), fails })
    }
}
