//! The live decision that each side-effecting step needs.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use uuid::Uuid;

use crate::limits::{WAIT_SECONDS, check_name, check_range};
use crate::{Exact, Invalid, Lease, Payload, present};

/// The body of `POST /v1/decisions`.
///
/// Without a `lease`, repeating a `step_id` resumes that step. A denial is final. An allowed step is
/// allowed again, and spends no second approval, for as long as policy still allows it. The same id
/// with another action, input, flow or subject gets 409.
///
/// With a `lease` the step is the task's, and every attempt finds it again: by its `key`, or without
/// one by its action, input and place among those alike. It may have several runs.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct StepRequest {
    /// If the task already has this step, the answer gives the id that it has.
    pub step_id: Uuid,
    /// What the workload is about to do. Policies see it as `context.action`.
    pub action: String,
    pub correlation_id: String,
    /// The particulars. Policies see an object here as `context.input`, and an approver is shown it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub input: Option<Payload>,
    /// The task that the step is part of. The step is denied unless this lease is the task's current one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub lease: Option<Lease>,
    /// The subject that asked the workload for this, who may therefore not approve it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub on_behalf_of: Option<String>,
    /// A model chose this call of a tool. It needs an approval unless a policy permits it by name.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub tool: bool,
    /// How long to hold the request open while the step awaits approval.
    #[serde(default)]
    #[schema(maximum = 30)]
    pub wait_seconds: u32,
    /// Names the step within its task.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub key: Option<String>,
    /// Tells a repeat of one call from the next step that is alike. The default is the run's id.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub call_id: Option<Uuid>,
    /// Names this run of a task's step in its report. The default is `step_id`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub run_id: Option<Uuid>,
    /// The task's step may run again when nobody knows how its last run ended.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub repeatable: bool,
    /// The task's step has no side effect, so it runs again unless it has recorded a result.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub read_only: bool,
    /// If the task is parked, its worker stays to wait, and so goes first after the approval.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub waiting: bool,
}

impl StepRequest {
    /// Everything that the control plane asks of the request on its own. Gives the input as policy sees it.
    pub fn validate(&self) -> Result<Exact, Invalid> {
        check_name("action", &self.action)?;
        check_name("correlation_id", &self.correlation_id)?;
        self.on_behalf_of.iter().try_for_each(|subject| check_name("on_behalf_of", subject))?;
        self.key.iter().try_for_each(|key| check_name("key", key))?;
        check_range("wait_seconds", self.wait_seconds, 0..=WAIT_SECONDS)?;
        let of_a_task = [
            ("key", self.key.is_some()),
            ("call_id", self.call_id.is_some()),
            ("run_id", self.run_id.is_some()),
            ("repeatable", self.repeatable),
            ("read_only", self.read_only),
            ("waiting", self.waiting),
        ];
        match of_a_task.into_iter().find(|(_, given)| *given && self.lease.is_none()) {
            Some((member, _)) => {
                Err(Invalid::new(member, "is for a task's step, so give `lease` too"))
            }
            None => self.input.as_ref().map_or(Ok(Exact::default()), |it| Exact::read(it, "input")),
        }
    }

    pub fn run(&self) -> Uuid {
        self.run_id.unwrap_or(self.step_id)
    }
}

/// A name without what a reader would not tell apart: letter case, blanks and invisible characters.
pub fn fold_name(name: &str) -> String {
    let is_blank = |c: &char| {
        c.is_whitespace()
            || matches!(c, '\u{ad}' | '\u{34f}' | '\u{61c}' | '\u{115f}' | '\u{1160}' | '\u{180e}'
                | '\u{200b}'..='\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{2060}'..='\u{206f}'
                | '\u{2800}' | '\u{3164}' | '\u{fe00}'..='\u{fe0f}' | '\u{feff}' | '\u{ffa0}'
                | '\u{e0000}'..='\u{e0fff}')
    };
    let visible = name.chars().filter(|c| !is_blank(c));
    visible.flat_map(char::to_uppercase).flat_map(char::to_lowercase).collect()
}

/// The answer to `POST /v1/decisions`: always 200, and sent after it is in the audit index.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct StepDecision {
    /// The same for every run of a task's step.
    pub step_id: Uuid,
    /// The run that was asked about, for a task's step.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub run_id: Option<Uuid>,
    pub decision: Verdict,
    /// Why it is denied.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub refusal: Option<Refusal>,
    /// For people: the policy, approval or lease that decided.
    pub reason: String,
    /// The approval that the step awaits, used or was refused.
    #[serde(default)]
    pub approval_id: Option<Uuid>,
    /// When that approval lapses.
    #[serde(default)]
    #[schema(value_type = Option<String>, format = DateTime)]
    pub expires_at: Option<Timestamp>,
    /// An earlier run may have acted.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub resumed: bool,
    /// What the run that succeeded has recorded.
    #[serde(default, deserialize_with = "present", skip_serializing_if = "Option::is_none")]
    pub result: Option<Payload>,
    /// That of the task's graph.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub traceparent: Option<String>,
    /// For a task's step, to be sent with its reports. It lets a control plane that was restored recognise the step.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub memo: Option<Payload>,
}

/// Why a step must not go ahead.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Refusal {
    Policy,
    /// A person denied its approval, or that expired. Its task has failed.
    Approval,
    /// The attempt is over.
    Lease,
    /// An earlier run did it.
    Succeeded,
    /// Nobody knows whether an earlier run did it. Its task has stopped for a person.
    Unknown,
    /// It is under way, or was done with another action or input.
    Conflict,
}

/// The body of `POST /v1/step-reports`.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct StepReports {
    pub reports: Vec<StepReport>,
}

/// How one run of a task's step ended.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct StepReport {
    pub step_id: Uuid,
    pub run_id: Uuid,
    pub outcome: RunOutcome,
    /// What later attempts get in place of running the step.
    #[serde(default, deserialize_with = "present", skip_serializing_if = "Option::is_none")]
    pub result: Option<Payload>,
    /// That of its decision.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub memo: Option<Payload>,
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema, strum::IntoStaticStr,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum RunOutcome {
    Succeeded,
    Failed,
    Unknown,
    /// The workload was never told to go ahead, whatever was decided.
    Unstarted,
    /// Reported only to a control plane that has gone back.
    Denied,
}

/// The answer to `POST /v1/step-reports`.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct StepReceipts {
    /// For each report, in the order sent, whether it changed what is known of its step.
    pub results: Vec<bool>,
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema, strum::IntoStaticStr,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Verdict {
    Allow,
    Deny,
    AwaitingApproval,
}
