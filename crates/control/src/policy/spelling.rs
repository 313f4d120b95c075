//! The steps that policies name, so that another spelling of one does not get around its rule.

use itertools::Itertools;
use partywall_tenancy::fold_name;
use serde_json::{Value, json};

/// The names and `like` patterns that `context.action` is compared with.
#[derive(Default)]
pub(super) struct Spellings(Vec<Spelling>);

/// The text between wildcards, of which a name has none.
struct Spelling {
    parts: Vec<String>,
    folded: Vec<String>,
}

impl Spellings {
    /// Takes a policy, or any part of one, in Cedar's JSON form.
    pub(super) fn collect(&mut self, node: &Value) {
        match node {
            Value::Array(items) => items.iter().for_each(|item| self.collect(item)),
            Value::Object(members) => {
                let (left, right) = (&node["left"], &node["right"]);
                if yields(left).any(is_action) || yields(right).any(is_action) {
                    for name in
                        yields(left).chain(yields(right)).filter_map(|it| it["Value"].as_str())
                    {
                        self.add(vec![name.to_owned()]);
                    }
                    if let Some(pattern) = node["pattern"].as_array() {
                        let parts = pattern.split(|it| it == "Wildcard");
                        self.add(
                            parts
                                .map(|it| {
                                    it.iter().filter_map(|it| it["Literal"].as_str()).collect()
                                })
                                .collect(),
                        );
                    }
                }
                members.values().for_each(|member| self.collect(member));
            }
            _ => {}
        }
    }

    fn add(&mut self, parts: Vec<String>) {
        self.0.push(Spelling { folded: parts.iter().map(|part| fold_name(part)).collect(), parts });
    }

    pub(super) fn names(&self, action: &str) -> bool {
        self.0.iter().any(|it| it.parts == [action])
    }

    /// A name or pattern that the action misses only by letter case or blanks.
    pub(super) fn near_miss(&self, action: &str) -> Option<String> {
        let folded = fold_name(action);
        let missed =
            self.0.iter().find(|it| matches(&it.folded, &folded) && !matches(&it.parts, action));
        missed.map(|it| it.parts.iter().join("*"))
    }
}

fn is_action(expression: &Value) -> bool {
    let access = &expression["."];
    access["attr"] == "action" && access["left"] == json!({"Var": "context"})
}

/// The expressions that an operand may be or hold: itself, the members of a set, or the arms of an `if`.
fn yields(operand: &Value) -> Box<dyn Iterator<Item = &Value> + '_> {
    match (operand["Set"].as_array(), &operand["if-then-else"]) {
        (Some(members), _) => Box::new(members.iter().flat_map(yields)),
        (None, Value::Null) => Box::new([operand].into_iter()),
        (None, choice) => Box::new(yields(&choice["then"]).chain(yields(&choice["else"]))),
    }
}

fn matches(parts: &[String], text: &str) -> bool {
    let [first, middle @ .., last] = parts else { return parts == [text] };
    let inner = text.strip_prefix(first.as_str()).and_then(|rest| rest.strip_suffix(last.as_str()));
    let rest = inner.and_then(|inner| {
        middle.iter().try_fold(inner, |rest, part| Some(rest.split_once(part.as_str())?.1))
    });
    rest.is_some()
}
