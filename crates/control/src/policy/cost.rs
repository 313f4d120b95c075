//! The most work that a policy can make of a question. Cedar cannot be interrupted, so this is reckoned first.
//!
//! The unit is one comparison of two characters. It depends only on the policy and the question, never on the load.

use std::collections::HashMap;

use cedar_policy::EntityUid;
use serde_json::Value;

use super::Question;
use super::question::Properties;

/// Up to here a decision is made on the spot.
pub(super) const LIGHT: u64 = 200_000;
pub(super) const MOST: u64 = 200_000_000;
/// Of all the questions in one request.
pub(super) const MOST_IN_BATCH: u64 = 5 * MOST;
pub(super) const REFUSAL: &str = "the policies would take too long on values of this size";

/// Of testing a policy's scope, of one operator, and of handling one value of the question.
const POLICY: u64 = 300;
const OPERATOR: u64 = 50;
const VALUE: u64 = 16;
/// Building a value for Cedar takes this many times as long as comparing it.
const TRANSLATION: u64 = 16;

/// Such as `context`, `input`, `amount`.
type Path = Box<[Box<str>]>;

/// Of one policy.
#[derive(Default)]
pub(super) struct Cost {
    /// The actions that it is about, unless it is about all.
    actions: Option<Vec<Box<str>>>,
    fixed: u64,
    /// Each part of the question that an operator may go through.
    reads: Vec<Path>,
    /// Each `like`: its text if that is a part of the question, and the comparisons for each character.
    matches: Vec<(Option<Path>, u64)>,
    longest_literal: u64,
}

impl Cost {
    /// Takes a policy in Cedar's JSON form.
    pub(super) fn of(policy: &Value, actions: Option<&[EntityUid]>) -> Self {
        let actions = actions.map(|all| all.iter().map(|it| it.id().unescaped().into()).collect());
        let mut cost = Self { actions, ..Self::default() };
        for condition in policy["conditions"].as_array().into_iter().flatten() {
            cost.add(&condition["body"]);
        }
        cost
    }

    fn add(&mut self, expression: &Value) {
        let Some((operator, operands)) = expression.as_object().and_then(|it| it.iter().next())
        else {
            return;
        };
        self.fixed += OPERATOR;
        if let Some(path) = path(expression) {
            self.fixed += OPERATOR * path.len() as u64;
            return self.reads.push(path.into());
        }
        match (&**operator, operands) {
            ("Value", literal) => {
                self.longest_literal = self.longest_literal.max(Size::of(literal).longest_text);
            }
            ("has", _) if path(&operands["left"]).is_some() => {}
            ("like", _) => {
                let text = path(&operands["left"]).map(Path::from);
                if text.is_none() {
                    self.add(&operands["left"]);
                }
                self.matches.push((text, 1 + longest_retried(&operands["pattern"])));
            }
            (_, Value::Array(items)) => items.iter().for_each(|item| self.add(item)),
            (_, Value::Object(members)) => members.values().for_each(|member| self.add(member)),
            _ => {}
        }
    }

    pub(super) fn on<'a>(&'a self, sizes: &mut Sizes<'a>) -> u64 {
        let scope = POLICY + self.actions.as_ref().map_or(0, Vec::len) as u64 * OPERATOR;
        let action = &*sizes.question.action.name;
        if self.actions.as_ref().is_some_and(|all| all.iter().all(|it| **it != *action)) {
            return scope;
        }
        let reads: u64 = self.reads.iter().map(|path| sizes.at(path).bulk).sum();
        let matches = self.matches.iter().map(|(path, each)| match path {
            Some(path) => each * sizes.at(path).longest_text,
            None => each * sizes.whole.longest_text.max(self.longest_literal),
        });
        scope + self.fixed + reads + matches.sum::<u64>()
    }
}

fn path(expression: &Value) -> Option<Vec<Box<str>>> {
    if let Some(variable) = expression["Var"].as_str() {
        return Some(vec![variable.into()]);
    }
    let access = expression.get(".")?;
    let mut path = path(&access["left"])?;
    path.push(access["attr"].as_str()?.into());
    Some(path)
}

/// What follows a wildcard is tried again at each character of the text.
fn longest_retried(pattern: &Value) -> u64 {
    let parts = pattern.as_array().map_or(&[][..], Vec::as_slice).split(|it| it == "Wildcard");
    let length = |part: &[Value]| -> usize {
        part.iter().filter_map(|it| it["Literal"].as_str()).map(|it| it.chars().count()).sum()
    };
    parts.skip(1).map(length).max().unwrap_or(0) as u64
}

#[derive(Clone, Copy, Default)]
struct Size {
    /// The cost of going through it once.
    bulk: u64,
    longest_text: u64,
}

impl Size {
    fn of(value: &Value) -> Self {
        match value {
            Value::String(text) => Self::of_text(text),
            Value::Array(items) => items.iter().map(Self::of).fold(Self::of_text(""), Self::and),
            Value::Object(members) => Self::of_members(members),
            // One that Cedar cannot hold becomes its digits.
            Value::Number(_) => Self { bulk: VALUE, longest_text: 32 },
            Value::Null | Value::Bool(_) => Self::of_text(""),
        }
    }

    fn of_text(text: &str) -> Self {
        Self { bulk: VALUE + text.len() as u64 / 4, longest_text: text.len() as u64 }
    }

    fn of_members(members: &Properties) -> Self {
        let sizes = members.iter().map(|(name, value)| Self::of_text(name).and(Self::of(value)));
        sizes.fold(Self::of_text(""), Self::and)
    }

    fn and(self, other: Self) -> Self {
        Self {
            bulk: self.bulk + other.bulk,
            longest_text: self.longest_text.max(other.longest_text),
        }
    }
}

/// Of a question and its parts, each of which is measured once.
pub(super) struct Sizes<'a> {
    question: &'a Question,
    whole: Size,
    parts: HashMap<&'a [Box<str>], Size>,
}

impl<'a> Sizes<'a> {
    pub(super) fn of(question: &'a Question) -> Self {
        let ids = Size::of_text(&question.subject.id).and(Size::of_text(&question.resource.id));
        let members = entities(question).into_iter().chain([&question.context]);
        Self {
            question,
            whole: members.map(Size::of_members).fold(ids, Size::and),
            parts: HashMap::new(),
        }
    }

    pub(super) fn translation(&self) -> u64 {
        TRANSLATION * self.whole.bulk
    }

    fn at(&mut self, path: &'a [Box<str>]) -> Size {
        let (question, whole) = (self.question, self.whole);
        *self.parts.entry(path).or_insert_with(|| {
            let [variable, name, rest @ ..] = path else { return whole };
            let within = |members: &Properties| {
                let value = rest.iter().try_fold(members.get(&**name)?, |it, name| it.get(&**name));
                value.map(Size::of)
            };
            match &**variable {
                "context" => within(&question.context).unwrap_or_default(),
                // One entity may be several of these.
                _ => entities(question)
                    .into_iter()
                    .filter_map(within)
                    .fold(Size::default(), Size::and),
            }
        })
    }
}

fn entities(question: &Question) -> [&Properties; 3] {
    [&question.subject.properties, &question.action.properties, &question.resource.properties]
}
