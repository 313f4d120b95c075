//! Gathers the findings that only the schema's author can settle into questions.

use indexmap::{IndexMap, IndexSet};
use itertools::Itertools;

use crate::{Finding, Question, config::answers, model::Subject};

/// How many subjects a question names before it counts the rest.
const NAMED: usize = 8;
/// The longest list that a declaration has on one line.
const WIDTH: usize = 100;

/// Gives each such finding the id of its question.
pub(super) fn ask(findings: &mut [Finding]) -> Vec<Question> {
    let mut subjects = IndexMap::<_, IndexSet<Subject>>::new();
    for finding in findings {
        let Some(subject @ (topic, name)) = &finding.asks else { continue };
        let (topic, key) = topic.question_key(name);
        let entry = subjects.entry((topic, key.to_owned()));
        finding.question = Some(id(entry.index()));
        entry.or_default().insert(subject.clone());
    }
    let questions = subjects.into_iter().enumerate().map(|(place, ((topic, _), subjects))| {
        let subjects = subjects.into_iter().collect_vec();
        let names = subjects.iter().map(|(_, name)| name).unique();
        let (text, _) = topic.question(&super::first_of(names, NAMED));
        let declaration = answers::entry("declare", &subjects, None, WIDTH);
        Question { id: id(place), text, declaration, subjects }
    });
    questions.collect()
}

fn id(place: usize) -> String {
    format!("q{}", place + 1)
}
