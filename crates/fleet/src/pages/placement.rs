//! Which tenants should leave this cell, and why.

use std::collections::HashMap;

use axum::extract::State;
use maud::{Markup, html};
use partywall_control::console::{Section, View};
use partywall_control::{Operator, Result};
use partywall_page::{Tone, badge, counted, empty, number, table};
use partywall_posture::estate::triggers::{self, Kind};

use crate::triggers::{Group, evaluate};

pub(super) const SECTION: Section = Section { label: "Placement", path: "/operator/placement" };

pub(super) async fn show(State(operator): State<Operator>) -> Result<View> {
    let groups = evaluate(&operator).await?;
    let names = operator
        .names(groups.iter().flat_map(|it| &it.examples).map(String::as_str).collect())
        .await?;
    let moving: i64 =
        groups.iter().filter(|group| group.has_fired()).map(|group| group.tenants).sum();
    let body = html! {
        @if groups.is_empty() { (empty("No tenants yet", "The triggers are evaluated for each plan and residency that this cell holds.")) }
        @for it in &groups { (group(it, &names)) }
    };
    let lede = html! {
        "Five reasons to move a tenant to another cell, from live statistics and what " code { "fleet.toml" } " asks of each plan."
    };
    let view = View::new("Placement triggers", body).lede(lede);
    Ok(if moving > 0 {
        view.state(badge(Tone::Bad, format!("fired for {}", counted(moving, "tenant"))))
    } else {
        view
    })
}

fn group(group: &Group, names: &HashMap<String, String>) -> Markup {
    let rows = html! {
        @for trigger in &group.triggers {
            @let tone = match trigger.state {
                triggers::State::Clear => Tone::Good,
                triggers::State::Fired => Tone::Bad,
                triggers::State::Unknown => Tone::Warn,
            };
            tr {
                th.nowrap scope="row" { (name(trigger.kind)) }
                td { (badge(tone, trigger.state.to_string())) }
                td.wrap.wide.most { (trigger.detail) }
            }
        }
    };
    let more = group.tenants - group.examples.len() as i64;
    html! {
        section {
            h2 {
                (counted(group.tenants, "tenant")) " on " bdi { (group.plan) }
                @if let Some(region) = &group.residency { ", to be kept in " bdi { (region) } }
            }
            @if group.has_fired() {
                p.muted {
                    @for (index, tenant) in group.examples.iter().enumerate() {
                        @if index > 0 { ", " }
                        @if let Some(name) = names.get(tenant) { bdi { (name) } " " } code { (tenant) }
                    }
                    @if more > 0 { " and " (number(more)) " more" }
                }
            }
            (table(&format!("Triggers on {}", group.plan), &["Trigger", "State", "Because"], rows))
        }
    }
}

fn name(kind: Kind) -> &'static str {
    match kind {
        Kind::NoisyNeighbour => "Noisy neighbour",
        Kind::Residency => "Residency",
        Kind::PlanTier => "Plan tier",
        Kind::ErasureHorizon => "Erasure horizon",
        Kind::Ceiling => "Connection ceiling",
    }
}
