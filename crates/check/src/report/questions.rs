//! Gathers the findings that only the schema's author can settle into questions.

use indexmap::{IndexMap, IndexSet};
use itertools::Itertools;
use serde_json::Value;

use crate::{Finding, Question, Topic};

/// How many subjects a question names before it counts the rest.
const NAMED: usize = 8;

/// Gives each such finding the id of its question.
pub(super) fn ask(findings: &mut [Finding]) -> Vec<Question> {
    let mut subjects = IndexMap::<_, IndexSet<String>>::new();
    for finding in findings {
        let Some((topic, subject)) = &finding.asks else { continue };
        let is_one_for_all = matches!(topic, Topic::NoTenantData | Topic::PublicIds);
        let entry = subjects.entry((*topic, (!is_one_for_all).then(|| subject.clone())));
        finding.question = Some(id(entry.index()));
        entry.or_default().insert(subject.clone());
    }
    let questions = subjects.iter().enumerate().map(|(place, ((topic, _), subjects))| {
        let (text, reason) = topic.question(&super::first_of(subjects, NAMED));
        // JSON's string syntax is also TOML's.
        let list = subjects.iter().map(|subject| Value::from(&**subject)).join(", ");
        let declaration =
            format!("[[declare]]\n{topic} = [{list}]\nreason = {}\n", Value::from(reason));
        Question { id: id(place), text, declaration }
    });
    questions.collect()
}

fn id(place: usize) -> String {
    format!("q{}", place + 1)
}
