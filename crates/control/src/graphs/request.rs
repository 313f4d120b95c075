//! A graph as it is submitted, and what makes one valid.

use std::collections::HashSet;

use partywall_tenancy::limits::{BATCH_ITEMS, check_name};
use partywall_tenancy::{InstanceId, NewTask, Payload};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::record::{digest, json};
use crate::{Error, Result};

const MOST_NEEDS: usize = 10_000;

/// It has either `tasks` and a `name`, or a `workflow`.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub(crate) struct NewGraph {
    /// The default is the workflow's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) name: Option<String>,
    /// From 1 to 1,000 tasks, with at most 10,000 needs between them and no cycle.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schema(min_items = 1, max_items = 1000)]
    pub(crate) tasks: Option<Vec<NewTask>>,
    /// The id of an enabled workflow in the registry, whose `spec` has the `tasks`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) workflow: Option<String>,
    /// Each task gets it as `graph_input`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) input: Option<Payload>,
    /// The credential's instance wins. With neither, any of the tenant's data planes may run the tasks.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) business_instance_id: Option<InstanceId>,
    /// Sending the same graph with the same key again gives the first one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) idempotency_key: Option<String>,
}

impl NewGraph {
    pub(crate) fn validate(&self) -> Result<()> {
        self.name.iter().try_for_each(|name| check_name("name", name))?;
        self.idempotency_key.iter().try_for_each(|key| check_name("idempotency_key", key))?;
        self.input.iter().try_for_each(|input| input.check("input"))?;
        match (&self.tasks, &self.workflow) {
            (Some(_), None) if self.name.is_none() => Err(Error::invalid("`name` is missing")),
            (Some(tasks), None) => validate_tasks(tasks),
            (None, Some(workflow)) => Ok(check_name("workflow", workflow)?),
            _ => Err(Error::invalid("a graph has either `tasks` or a `workflow`")),
        }
    }

    /// Digests of the idempotency key and of the request. They are stored, so these shapes must not change.
    pub(super) fn digests(&self) -> Result<Option<([u8; 32], [u8; 32])>> {
        #[derive(Serialize)]
        struct Graph<'a> {
            name: &'a Option<String>,
            tasks: Vec<Task<'a>>,
            business_instance_id: &'a Option<InstanceId>,
            idempotency_key: &'a str,
            #[serde(skip_serializing_if = "Option::is_none")]
            more: Option<String>,
        }
        #[derive(Serialize)]
        struct Task<'a> {
            key: &'a str,
            action: &'a str,
            input: &'a Payload,
            needs: &'a Option<Vec<String>>,
            agent: &'a Option<String>,
            max_attempts: i32,
            backoff_seconds: i32,
            timeout_seconds: i32,
            #[serde(skip_serializing_if = "Option::is_none")]
            more: Option<String>,
        }
        fn unless_absent<T: Serialize + Default + PartialEq>(members: T) -> Result<Option<String>> {
            (members != T::default()).then(|| json(&members)).transpose()
        }
        let Some(idempotency_key) = &self.idempotency_key else { return Ok(None) };
        let tasks = self.tasks.iter().flatten().map(|it| {
            Ok(Task {
                key: &it.key,
                action: &it.action,
                input: &it.input,
                needs: &it.needs,
                agent: &it.agent,
                max_attempts: it.max_attempts,
                backoff_seconds: it.backoff_seconds,
                timeout_seconds: it.timeout_seconds,
                more: unless_absent((
                    it.priority,
                    it.not_before,
                    it.concurrency_key.as_ref(),
                    it.concurrency_limit,
                ))?,
            })
        });
        let Self { name, business_instance_id, .. } = self;
        let (tasks, more) = (
            tasks.collect::<Result<_>>()?,
            unless_absent((self.workflow.as_ref(), self.input.as_ref()))?,
        );
        let request = json(&Graph { name, tasks, business_instance_id, idempotency_key, more })?;
        // With the instance, so that one instance cannot learn or take another's keys.
        let key = json(&(business_instance_id, idempotency_key))?;
        Ok(Some((digest(key.as_bytes()), digest(request.as_bytes()))))
    }
}

pub(super) fn validate_tasks(tasks: &[NewTask]) -> Result<()> {
    if !(1..=BATCH_ITEMS).contains(&tasks.len()) {
        return Err(Error::invalid(format!("a graph has from 1 to {BATCH_ITEMS} tasks")));
    }
    NewTask::validate_all("tasks", tasks, MOST_NEEDS)?;
    let keys: HashSet<&str> = tasks.iter().map(|task| &*task.key).collect();
    for task in tasks {
        if let Some(key) = task.needs().find(|key| !keys.contains(key)) {
            return Err(missing_need(task, key));
        }
    }
    Ok(())
}

pub(super) fn missing_need(task: &NewTask, key: &str) -> Error {
    Error::invalid(format!("task `{}` needs `{key}`, which is not in the graph", task.key))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_request_has_the_digest_that_the_first_release_stored() {
        let sent = r#"{"name": "n", "idempotency_key": "k", "tasks": [{"key": "a", "action": "b", "input": [1, 2]}]}"#;
        let stored = r#"{"name":"n","tasks":[{"key":"a","action":"b","input":[1, 2],"needs":null,"agent":null,"max_attempts":3,"backoff_seconds":1,"timeout_seconds":3600}],"business_instance_id":null,"idempotency_key":"k"}"#;
        let digests = serde_json::from_str::<NewGraph>(sent).unwrap().digests().unwrap();
        assert_eq!(digests, Some((digest(br#"[null,"k"]"#), digest(stored.as_bytes()))));
    }
}
