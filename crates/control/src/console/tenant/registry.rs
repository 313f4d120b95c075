//! The registry: the platform's definitions and the tenant's own.

use axum::Router;
use axum::http::Uri;
use axum::routing::get;
use maud::{Markup, html};
use partywall_page::{Tone, badge, empty, facts, section, shorten, table};
use partywall_tenancy::PLATFORM;
use serde::Deserialize;

use super::Visitor;
use crate::console::parts::{or_dash, tabs, with_query};
use crate::console::{Section, View, json, pager, time};
use crate::plane::Plane;
use crate::registry::{self, Definition, Kind};
use crate::{Paging, Query, Result};

pub(super) const SECTION: Section = Section { label: "Registry", path: "/console/registry" };
const WORKFLOWS: &str = "/console/registry?kind=workflow";
const DEFINITION: &str = "/console/registry/definition";

pub(super) fn routes() -> Router<Plane> {
    Router::new().route(SECTION.path, get(list)).route(DEFINITION, get(show))
}

/// The id is in the query, where a browser leaves any text as it is.
pub(super) fn path(id: &str, version: Option<i32>) -> String {
    let version = version.map(|version| ("version", version.to_string()));
    with_query(DEFINITION, [("id", id.to_owned())].into_iter().chain(version))
}

#[derive(Deserialize)]
struct Shelf {
    #[serde(default)]
    kind: Kind,
}

async fn list(
    visitor: Visitor,
    here: Uri,
    Query(Shelf { kind }): Query<Shelf>,
    Query(paging): Query<Paging>,
) -> Result<View> {
    let page = registry::list(&visitor.caller, kind, &paging).await?;
    let rows = html! {
        @for it in &page.items {
            tr {
                th.wrap scope="row" { a href=(path(&it.id, None)) { (it.name) } span.under { (it.id) } }
                td { (availability(it)) }
                td.nowrap data-label="By" { (owner(it)) }
                td.wrap { (or_dash((!it.description.is_empty()).then(|| shorten(&it.description, 160)))) }
                td.number data-label="Version" {
                    (it.pinned_version.unwrap_or(it.latest_version))
                    @if it.pinned_version.is_some() { span.under { "pinned; latest " (it.latest_version) } }
                }
            }
        }
    };
    let is_agents = kind == Kind::Agent;
    let body = html! {
        (tabs("Kind", [("Agents", SECTION.path, is_agents), ("Workflows", WORKFLOWS, !is_agents)]))
        @if page.items.is_empty() {
            (empty(&format!("No {}s yet", <&str>::from(kind)), html! { "Add one with " code { "PUT /v1/definitions/{id}" } "." }))
        } @else {
            (table("Definitions", &["Name", "State", "Published by", "Description", "#Version"], rows))
        }
        (pager(&here, page.next.as_deref()))
    };
    Ok(View::new(SECTION.label, body).lede("The versioned definitions that tasks can name."))
}

fn availability(definition: &Definition) -> Markup {
    if definition.enabled { badge(Tone::Good, "enabled") } else { badge(Tone::Quiet, "disabled") }
}

fn owner(definition: &Definition) -> &'static str {
    if definition.tenant_id == PLATFORM { "The platform" } else { "This tenant" }
}

#[derive(Deserialize)]
struct Which {
    id: String,
    version: Option<i32>,
}

async fn show(
    visitor: Visitor,
    here: Uri,
    Query(which): Query<Which>,
    Query(paging): Query<Paging>,
) -> Result<View> {
    let detail = registry::get(&visitor.caller, &which.id, which.version).await?;
    let versions = registry::versions(&visitor.caller, &which.id, &paging).await?;
    let it = &detail.definition;
    let in_use = it.pinned_version.unwrap_or(it.latest_version);
    let rows = html! {
        @for version in &versions.items {
            tr {
                th.nowrap scope="row" {
                    a href=(path(&it.id, Some(version.version))) { "Version " (version.version) }
                    @if version.version == in_use { " " (badge(Tone::Good, "in use")) }
                }
                td.wrap data-label="By" { (version.created_by) }
                td { (time(version.created_at.0)) }
            }
        }
    };
    let body = html! {
        (facts([
            ("ID", html! { code { (it.id) } }),
            ("Published by", html! { (owner(it)) }),
            ("Domain pack", or_dash(it.domain_pack.as_ref())),
            ("For", html! { @match &it.business_instance_id { Some(id) => code { (id) }, None => "Every instance" } }),
        ]))
        (section(format!("Specification of version {}", detail.version), json::block(&detail.spec)))
        @if let Some(overrides) = &detail.overrides { (section("This tenant's overrides", json::block(overrides))) }
        (section("Versions", table("Versions", &["Version", "Published by", "Published"], rows)))
        (pager(&here, versions.next.as_deref()))
    };
    let shelf = if it.kind == "agent" { SECTION.path } else { WORKFLOWS };
    let view = View::new(&it.name, body).state(availability(it)).lede(&it.description);
    Ok(view.under(SECTION.label, shelf))
}
