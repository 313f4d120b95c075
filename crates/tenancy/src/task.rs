//! A task as it is submitted or spawned, and what makes a list of them valid.

use std::collections::{HashMap, HashSet};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::limits::{check_name, check_range, check_time};
use crate::{Invalid, Payload};

const WEEK: i32 = 7 * 24 * 3600;

// Defaults are left out, so that a spawn does not grow on its way through an agent.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct NewTask {
    /// Unique within the graph.
    pub key: String,
    pub action: String,
    #[serde(default, skip_serializing_if = "Payload::is_null")]
    pub input: Payload,
    /// The keys of the tasks that must succeed first.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub needs: Option<Vec<String>>,
    /// The id of an enabled definition in the registry.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub agent: Option<String>,
    #[serde(default = "number::<3>", skip_serializing_if = "is::<3>")]
    #[schema(minimum = 1, maximum = 100)]
    pub max_attempts: i32,
    /// The pause after the first failure. It doubles each time, up to an hour.
    #[serde(default = "number::<1>", skip_serializing_if = "is::<1>")]
    #[schema(minimum = 0, maximum = 3600)]
    pub backoff_seconds: i32,
    /// The longest that one attempt may take.
    #[serde(default = "number::<3600>", skip_serializing_if = "is::<3600>")]
    #[schema(minimum = 1, maximum = 604800)]
    pub timeout_seconds: i32,
    /// Of the tenant's ready tasks, the highest goes first. The default is 0.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub priority: Option<i32>,
    /// It does not start before this time.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>, format = DateTime)]
    pub not_before: Option<Timestamp>,
    /// It starts only while fewer than `concurrency_limit` of the tenant's tasks with this key are running.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub concurrency_key: Option<String>,
    /// The default is 1.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schema(minimum = 1, maximum = 10000)]
    pub concurrency_limit: Option<i32>,
}

fn number<const N: i32>() -> i32 {
    N
}

fn is<const N: i32>(value: &i32) -> bool {
    *value == N
}

impl NewTask {
    /// The keys that it needs, each once.
    pub fn needs(&self) -> impl Iterator<Item = &str> {
        let mut seen = HashSet::new();
        self.needs.iter().flatten().map(String::as_str).filter(move |key| seen.insert(*key))
    }

    fn validate(&self) -> Result<(), Invalid> {
        check_name("key", &self.key)?;
        check_name("action", &self.action)?;
        self.input.check("input")?;
        self.needs().try_for_each(|key| check_name("needs", key))?;
        self.agent.iter().try_for_each(|agent| check_name("agent", agent))?;
        check_range("max_attempts", self.max_attempts, 1..=100)?;
        check_range("backoff_seconds", self.backoff_seconds, 0..=3600)?;
        check_range("timeout_seconds", self.timeout_seconds, 1..=WEEK)?;
        self.not_before.iter().try_for_each(|time| check_time("not_before", *time))?;
        match (&self.concurrency_key, self.concurrency_limit) {
            (None, None) => Ok(()),
            (None, Some(_)) => Err(Invalid::new("concurrency_limit", "needs a `concurrency_key`")),
            (Some(key), limit) => {
                check_name("concurrency_key", key)?;
                check_range("concurrency_limit", limit.unwrap_or(1), 1..=10_000)
            }
        }
    }

    /// Validates the list `field`: each task, their keys, and that they form no cycle.
    /// A need that names none of them is left to the caller.
    pub fn validate_all(
        field: &'static str,
        tasks: &[Self],
        most_needs: usize,
    ) -> Result<(), Invalid> {
        if tasks.iter().flat_map(|task| &task.needs).map(Vec::len).sum::<usize>() > most_needs {
            return Err(Invalid::new(
                field,
                format!("must have at most {most_needs} needs in all"),
            ));
        }
        let mut positions = HashMap::new();
        for (position, task) in tasks.iter().enumerate() {
            task.validate().map_err(|invalid| invalid.within(field, position))?;
            if positions.insert(task.key.as_str(), position).is_some() {
                return Err(Invalid::stated(format!("two tasks have the key `{}`", task.key)));
            }
        }
        let needs_of =
            |task: &Self| task.needs().filter_map(|key| positions.get(key).copied()).collect();
        let edges: Vec<Vec<usize>> = tasks.iter().map(needs_of).collect();
        let Some(cycle) = find_cycle(&edges) else { return Ok(()) };
        let keys: Vec<_> = cycle.into_iter().map(|it| format!("`{}`", tasks[it].key)).collect();
        Err(Invalid::stated(format!("the graph has a cycle: {}", keys.join(" needs "))))
    }
}

/// Depth first, with the path on the heap. The cycle's first task is also its last.
fn find_cycle(edges: &[Vec<usize>]) -> Option<Vec<usize>> {
    let (mut seen, mut on_path) = (vec![false; edges.len()], vec![false; edges.len()]);
    let mut unexplored: Vec<_> = edges.iter().map(|needs| needs.iter().copied()).collect();
    for start in 0..edges.len() {
        let mut path = vec![start];
        while let Some(&task) = path.last() {
            (seen[task], on_path[task]) = (true, true);
            match unexplored[task].next() {
                Some(next) if on_path[next] => {
                    return Some(
                        path.into_iter().skip_while(|it| *it != next).chain([next]).collect(),
                    );
                }
                Some(next) if !seen[next] => path.push(next),
                Some(_) => {}
                None => {
                    on_path[task] = false;
                    path.pop();
                }
            }
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::find_cycle;

    #[test]
    fn a_diamond_is_no_cycle() {
        assert_eq!(find_cycle(&[vec![1, 2], vec![3], vec![3], vec![]]), None);
    }

    #[test]
    fn a_cycle_is_named_without_the_path_that_led_to_it() {
        assert_eq!(find_cycle(&[vec![1], vec![2], vec![1]]), Some(vec![1, 2, 1]));
        assert_eq!(find_cycle(&[vec![], vec![1]]), Some(vec![1, 1]));
    }
}
