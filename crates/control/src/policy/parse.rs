//! From a policy's text to a tree that is shallow enough for any thread's stack.
//!
//! Cedar recurses once for each level, and takes `a || b || c` as `(a || b) || c`. Such chains are regrouped
//! in halves, which changes neither the order of evaluation nor the result.

use cedar_policy::{ParseErrors, Policy, PolicySet};
use serde_json::{Value, json};

use crate::{Error, Result};

const DEPTH: usize = 32;
/// Before regrouping. It leaves room for a chain of 1,000 terms.
const WRITTEN_DEPTH: usize = 1000 + DEPTH;
/// Address space only: a page is in memory while a parse needs it.
const STACK_BYTES: usize = 512 << 20;

/// Runs `work` on a stack that is deep enough for policies as they are written. It blocks.
pub(super) fn with_stack<T: Send>(work: impl FnOnce() -> T + Send) -> Result<T> {
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, work);
        let ended = thread.map_err(Error::internal)?.join();
        ended.map_err(|_| Error::internal(anyhow::anyhow!("parsing a policy panicked")))
    })
}

/// The result must not leave [`with_stack`].
pub(super) fn as_written(text: &str) -> Result<PolicySet, Box<ParseErrors>> {
    Ok(PolicySet::from_str_with_depth_limit(text, WRITTEN_DEPTH)?)
}

/// Call it within [`with_stack`].
pub(super) fn shallow(text: &str) -> anyhow::Result<PolicySet> {
    if let Ok(policies) = PolicySet::from_str_with_depth_limit(text, DEPTH) {
        return Ok(policies);
    }
    let mut policies = PolicySet::new();
    for policy in as_written(text)?.policies() {
        let mut json = policy.to_json()?;
        for condition in json["conditions"].as_array_mut().into_iter().flatten() {
            anyhow::ensure!(
                regroup(&mut condition["body"]) <= DEPTH,
                "an expression is nested more than {DEPTH} deep"
            );
        }
        let id = Some(policy.id().clone());
        policies.add(Policy::from_json_with_depth_limit(id, json, DEPTH)?)?;
    }
    Ok(policies)
}

/// Takes an expression in Cedar's JSON form, and gives its depth afterwards.
fn regroup(expression: &mut Value) -> usize {
    if let Some(operator) = ["||", "&&"].into_iter().find(|it| expression.get(it).is_some()) {
        let mut terms = Vec::new();
        flatten(expression.take(), operator, &mut terms);
        let depth;
        (*expression, depth) = halve(terms, operator);
        return depth;
    }
    let operands: Vec<&mut Value> = match expression
        .as_object_mut()
        .and_then(|it| it.iter_mut().next())
    {
        Some((operator, Value::Object(members))) if operator != "Value" => {
            members.values_mut().collect()
        }
        Some((operator, Value::Array(items))) if operator != "Value" => items.iter_mut().collect(),
        _ => Vec::new(),
    };
    operands.into_iter().filter(|it| it.is_object()).map(|it| 1 + regroup(it)).max().unwrap_or(0)
}

fn flatten(mut expression: Value, operator: &str, terms: &mut Vec<Value>) {
    match expression.get_mut(operator) {
        Some(pair) => {
            flatten(pair["left"].take(), operator, terms);
            flatten(pair["right"].take(), operator, terms);
        }
        None => terms.push(expression),
    }
}

fn halve(mut terms: Vec<Value>, operator: &str) -> (Value, usize) {
    if let [only] = &mut terms[..] {
        let depth = regroup(only);
        return (only.take(), depth);
    }
    let right = terms.split_off(terms.len() / 2);
    let ((left, left_depth), (right, right_depth)) =
        (halve(terms, operator), halve(right, operator));
    let mut joined = json!({});
    (joined[operator]["left"], joined[operator]["right"]) = (left, right);
    (joined, 1 + left_depth.max(right_depth))
}
