//! A workflow in the registry, as the graph that its `spec` holds.

use partywall_tenancy::{NewTask, Payload, read_request};
use serde::Deserialize;

use super::request::validate_tasks;
use crate::gate::Work;
use crate::record::{Record, column, json};
use crate::registry::{self, DefinitionDetail, Resolved};
use crate::{Error, Result};

pub(super) struct Workflow {
    pub(super) name: String,
    pub(super) version: i32,
    pub(super) author: String,
    pub(super) tasks: Vec<NewTask>,
}

/// A `spec` may have other members for its own purposes. A task may not.
#[derive(Deserialize, serde::Serialize)]
struct Spec<T> {
    tasks: T,
}

impl Workflow {
    /// The version in use, if a graph of `instance` may use it.
    pub(super) async fn read(work: &mut Work, id: &str, instance: Option<&str>) -> Result<Self> {
        let version =
            Resolved::usable(&registry::resolve(work, vec![id]).await?, id, instance)?.version;
        let rows = work.query(registry::DETAIL, &[&id, &Some(version)]).await?;
        let DefinitionDetail { definition, spec, .. } = DefinitionDetail::found(&rows)?;
        let refused = |why: &str| Error::invalid(format!("the definition `{id}` {why}"));
        if definition.kind != "workflow" {
            return Err(refused("is an agent, and not a workflow"));
        }
        let only_tasks: Spec<Payload> = serde_json::from_str(spec.as_str())
            .map_err(|_| refused("has no `tasks` in its `spec`"))?;
        let invalid = |why: &str| refused(&format!("holds no valid graph: {why}"));
        let Spec::<Vec<NewTask>> { tasks } = read_request(json(&only_tasks)?.as_bytes())
            .map_err(|error| invalid(&error.to_string()))?;
        validate_tasks(&tasks).map_err(|error| invalid(&error.problem().detail))?;
        Ok(Self { name: definition.name, version, author: column(&rows[0], "created_by")?, tasks })
    }
}
