//! Calls whose work is done later, outside the session: pg_net's requests and pg_cron's jobs.

use super::{Machine, Value};
use crate::{catalog::Function, logic::Formula, program::builtins};

const REQUEST: &str = "a request to another server";

impl Machine<'_> {
    pub(super) fn note_outward_call(&mut self, function: &Function, arguments: &[Value]) {
        match &*function.name.schema {
            // The caller may choose the address, or run the server.
            "net" if builtins::acts_outside(&function.name.name) => {
                self.signal(REQUEST, Formula::TRUE, arguments.to_vec(), false);
            }
            // Jobs are no tenant's, and run with the rights of whoever schedules them.
            "cron" => self.unknown_effect(&format!("a call of {}", function.name)),
            _ => {}
        }
    }

    /// For each request to another server, when it is made.
    pub(crate) fn requests(&self) -> Vec<Formula> {
        self.signals.iter().filter(|own| &*own.wording == REQUEST).map(|own| own.when).collect()
    }
}
