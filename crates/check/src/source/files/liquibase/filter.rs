//! The contexts and labels with which a project runs its changelog.

use super::node::Node;
use crate::source::files::settings::Setting;

const CONTEXTS: [&str; 3] = ["context", "contexts", "contextFilter"];

#[derive(Default)]
pub(super) struct Filter {
    /// In lower case. With none, every changeset runs.
    contexts: Option<String>,
    has_labels: bool,
}

impl Filter {
    pub(super) fn of(settings: &[Setting]) -> Self {
        let given = |names: [&str; 2]| {
            let is_named = |key: &str| {
                let last = key.rsplit('.').next().unwrap_or(key).replace('-', "").to_lowercase();
                names.contains(&&*last)
            };
            let found = settings.iter().find(|own| is_named(&own.key))?;
            Some(found.value.to_lowercase()).filter(|value| !value.is_empty())
        };
        Self {
            contexts: given(["contexts", "contextfilter"]),
            has_labels: given(["labels", "labelfilter"]).is_some(),
        }
    }

    /// Whether `node` has a context or label that only the lack of a filter lets through.
    pub(super) fn is_lacking_for(&self, node: &Node) -> bool {
        (self.contexts.is_none() && CONTEXTS.iter().any(|key| node.get(key).is_some()))
            || (!self.has_labels && node.get("labels").is_some())
    }

    /// Whether `node` runs. `None` if that is not known here.
    pub(super) fn admits(&self, node: &Node) -> Option<bool> {
        if self.has_labels && node.get("labels").is_some() {
            return None;
        }
        let Some(wanted) = CONTEXTS.iter().find_map(|key| node.get(key)) else { return Some(true) };
        let wanted = wanted.to_lowercase().replace(" or ", ",").replace("not ", "!");
        let Some(given) = &self.contexts else { return Some(!wanted.trim().starts_with('@')) };
        if wanted.contains('(') || given.contains(['$', '@', '!']) {
            return None;
        }
        let holds = |term: &str| {
            let name = term.trim_matches([' ', '!', '@']);
            given.split(',').any(|own| own.trim() == name) != term.contains('!')
        };
        Some(wanted.split(',').any(|way| way.split(" and ").all(holds)))
    }
}
