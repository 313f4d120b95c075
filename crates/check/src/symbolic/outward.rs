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
            "cron" => {
                let mut named = function.inputs().zip(arguments);
                let command = named.find(|(input, _)| input.name == "command");
                let mut texts = command.into_iter().flat_map(|(_, value)| value.terms());
                if texts.any(|(_, term)| !self.algebra.is_constant(term)) {
                    self.unknown_effect("a pg_cron job whose command is built at run time");
                }
            }
            _ => {}
        }
    }

    pub(crate) fn sends_requests(&self) -> bool {
        self.signals.iter().any(|own| &*own.wording == REQUEST)
    }
}
