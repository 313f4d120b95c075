//! One line of an export, and the canonical form of its record.

use std::fmt::Write;

use jiff::Timestamp;
use partywall_tenancy::Payload;
use serde::Deserialize;
use serde_json::Value;

use crate::Hash;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Line {
    pub(crate) tenant_id: String,
    pub(crate) sequence: i64,
    pub(crate) time: Timestamp,
    business_instance_id: Option<String>,
    actor: String,
    actor_name: Option<String>,
    pub(crate) action: String,
    resource: String,
    decision: String,
    reason: String,
    request_id: Option<String>,
    graph_id: Option<String>,
    step_action: Option<String>,
    agent: Option<String>,
    input: Option<Payload>,
    pub(crate) detail: Option<Payload>,
    salt: Option<String>,
    pub(crate) before_chain: bool,
    /// Its leaf, as the tree has it.
    pub(crate) hash: Option<Hash>,
    /// The subtrees of the records between the line before and this one.
    #[serde(default)]
    pub(crate) absent: Vec<Hash>,
    /// These two are on the last line.
    pub(crate) checkpoint: Option<String>,
    pub(crate) keys: Option<Value>,
}

impl Line {
    /// The same as the database's `audit.leaf`.
    pub(crate) fn leaf(&self) -> Hash {
        let (sequence, time) = (self.sequence.to_string(), self.time.as_nanosecond().to_string());
        let [input, detail] =
            [&self.input, &self.detail].map(|it| it.as_ref().map(Payload::compact));
        let fields = [
            Some(&*self.tenant_id),
            Some(&sequence),
            Some(&time),
            self.business_instance_id.as_deref(),
            Some(&self.actor),
            self.actor_name.as_deref(),
            Some(&self.action),
            Some(&self.resource),
            Some(&self.decision),
            Some(&self.reason),
            self.request_id.as_deref(),
            self.graph_id.as_deref(),
            self.step_action.as_deref(),
            self.agent.as_deref(),
            input.as_deref(),
            detail.as_deref(),
            self.salt.as_deref(),
            Some(if self.before_chain { "true" } else { "false" }),
        ];
        let mut form = String::new();
        for field in fields {
            let _ = match field {
                Some(text) => write!(form, "{}:{text}", text.len()),
                None => write!(form, "-"),
            };
        }
        Hash::leaf(form.as_bytes())
    }
}
