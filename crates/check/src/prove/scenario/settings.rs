//! The settings that the session of a scenario has in an example.

use super::values::{Values, sql};
use crate::{
    catalog::AUTH_ROLE,
    logic::{Shape, Term},
    options::{CLAIMS, Input},
    witness::{Choice, Piece, Setting},
};

impl Values<'_, '_> {
    fn setting(&mut self, input: &Input, text: &str) -> Setting {
        Setting {
            input: input.clone(),
            value: self.add("text", Choice::Fixed(text.to_owned())),
            listed: false,
        }
    }

    fn context_settings(&mut self) -> Vec<Setting> {
        let (model, mut settings) = (self.machine.model, Vec::new());
        let session = &self.machine.session;
        let [bound, set, has_json, blank] =
            [session.bound, session.set, session.has_json, session.blank_claim]
                .map(|flag| self.holds(flag));
        for (context, (identity, indirect)) in model.contexts.iter().zip(session.identities.clone())
        {
            let Input::Setting { name, path } = &context.input else { continue };
            let brought = self.machine.brings(identity);
            settings.push(match (bound && self.holds(brought), set) {
                (true, _) => {
                    let mut value =
                        self.slot(if indirect { identity } else { self.machine.session.tenant });
                    if !indirect && self.machine.algebra.braced {
                        let literal = vec![sql("ARRAY["), Piece::Slot(value), sql("]::text")];
                        value = self.add("text", Choice::Computed(literal));
                    }
                    Setting {
                        input: context.input.clone(),
                        value,
                        listed: !indirect && self.machine.session.listed,
                    }
                }
                (false, false) => continue,
                _ if path.is_empty() || (has_json && blank) => self.setting(&context.input, ""),
                _ => self.setting(&Input::setting(name, &[]), if has_json { "{}" } else { "" }),
            });
        }
        settings
    }

    pub(super) fn settings(&mut self) -> Vec<Setting> {
        if self.machine.session.role == AUTH_ROLE {
            return Vec::new();
        }
        let (model, mut settings) = (self.machine.model, self.context_settings());
        let parts = |input: &Input| match input {
            Input::Setting { name, path } => [std::slice::from_ref(name), path].concat(),
            Input::CurrentUser => Vec::new(),
        };
        for term in self.example.classes.terms() {
            let Shape::Input(input @ Input::Setting { .. }) =
                self.machine.algebra.shape(term).clone()
            else {
                continue;
            };
            let holds_context = model
                .contexts
                .iter()
                .any(|context| parts(&context.input).starts_with(&parts(&input)));
            if !holds_context
                && self.example.constant(&self.machine.algebra, term) != Some(Term::NULL)
            {
                settings.push(Setting { input, value: self.slot(term), listed: false });
            }
        }
        if model.access == crate::Access::Api {
            settings
                .push(self.setting(&Input::setting(CLAIMS, &["role"]), self.machine.session.role));
        }
        let inputs: Vec<_> = settings.iter().map(|setting| parts(&setting.input)).collect();
        settings.retain(|setting| {
            let own = parts(&setting.input);
            !inputs.iter().any(|other| other.len() > own.len() && other.starts_with(&own))
        });
        for (name, meant) in self.machine.session.aliases.clone() {
            let (alias, value) = (
                Input::setting(&name, &[]),
                settings.iter().find(|setting| setting.input == meant).map(|setting| setting.value),
            );
            let reads_whole = self.machine.session.reads_whole_json;
            if let Some(value) = value
                .filter(|_| !reads_whole && !settings.iter().any(|setting| setting.input == alias))
            {
                settings.push(Setting { input: alias, value, listed: false });
            }
        }
        settings
    }
}
