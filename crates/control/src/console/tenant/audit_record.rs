//! One audit record, in words.

use maud::{Markup, html};
use partywall_page::{Tone, badge, shorten};
use partywall_tenancy::Verdict;
use serde::Deserialize;

use super::audit;
use crate::audit::{AuditRecord, steps};
use crate::console::json::exact;
use crate::console::view::quoting;
use crate::console::{json, state, time};
use crate::gate::Action;
use crate::policy::Question;

/// What the `detail` of a step's or an approval's record may have.
#[derive(Default, Deserialize)]
struct Told {
    action: Option<String>,
    state: Option<String>,
    outcome: Option<String>,
    graph_name: Option<String>,
    agent_name: Option<String>,
    agent_version: Option<i32>,
    decided_by: Option<String>,
    decider_name: Option<String>,
    comment: Option<String>,
}

/// `outcome` is how the step that it allowed has ended.
pub(super) fn row(record: &AuditRecord, outcome: Option<&str>) -> Markup {
    let is_decision = record.action == Action::ApprovalDecide.name();
    let is_of_step = is_decision || [Question::STEP, steps::END].contains(&record.action.as_str());
    let detail = record.detail.as_ref().filter(|_| is_of_step);
    let told: Told =
        detail.and_then(|it| serde_json::from_str(it.as_str()).ok()).unwrap_or_default();
    let step = record.step_action.as_ref().or(told.action.as_ref());
    html! {
        tr {
            th.wrap scope="row" {
                @match step {
                    Some(action) => {
                        @if is_decision { "Approval of " } @else if record.action == steps::END { "End of " }
                        code { (exact(action)) }
                    },
                    None => { (record.action) span.under.id title=(record.resource) { (record.resource) } },
                }
                @if let Some(input) = &record.input { span.under { code { (exact(&shorten(input.as_str(), 100))) } } }
                @if let Some((id, name)) = record.graph_id.zip(told.graph_name.as_ref()) {
                    span.under { "In " a href=(audit::of_graph(id)) { bdi { (name) } } }
                }
            }
            td {
                @match (told.state.as_ref().or(told.outcome.as_ref()), outcome) {
                    (Some(word), _) => (state(word)),
                    (None, Some(word)) => (state(word)),
                    (None, None) if is_of_step && record.decision == Verdict::Allow => {
                        (badge(Tone::Busy, "allowed")) span.under { "No outcome on record" }
                    },
                    (None, None) => (state(match record.decision { Verdict::Allow => "allowed", Verdict::Deny => "denied", other => other.into() })),
                }
            }
            td.wrap data-label="By" {
                (person(&record.actor, record.actor_name.as_ref()))
                @if let Some(agent) = &record.agent {
                    span.under {
                        "Agent " bdi { (told.agent_name.as_ref().unwrap_or(agent)) } " (" bdi { (agent) }
                        @if let Some(version) = told.agent_version { ", version " (version) } ")"
                    }
                }
            }
            td.wrap.wide {
                @match told.decided_by.as_ref().filter(|_| !is_decision && record.decision == Verdict::Allow) {
                    Some(by) if record.action == Question::STEP => { "Approved by " (person(by, told.decider_name.as_ref())) },
                    _ => (quoting(&record.reason)),
                }
                @if let Some(comment) = &told.comment { span.under { q { bdi { (comment) } } } }
                @if record.detail.is_some() || record.input.is_some() {
                    details {
                        summary { "Detail" }
                        @if is_of_step { p.under { "ID " (record.resource) } }
                        @for payload in record.input.iter().chain(&record.detail) { (json::block(payload)) }
                    }
                }
            }
            td { (time(record.time.0)) span.under { "No. " (record.sequence) @if record.before_chain { ", before the chain" } } }
        }
    }
}

/// The subject stays in sight, since anybody's name may be given to a user.
fn person(subject: &str, name: Option<&String>) -> Markup {
    html! {
        @match name.filter(|name| *name != subject) {
            Some(name) => { bdi { (name) } span.under.id title=(subject) { (subject) } },
            None => bdi { (subject) },
        }
    }
}
