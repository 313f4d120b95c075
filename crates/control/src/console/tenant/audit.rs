//! Searching the audit trail.

use axum::Router;
use axum::http::Uri;
use axum::http::header::CONTENT_DISPOSITION;
use axum::response::IntoResponse;
use axum::routing::get;
use jiff::civil::{Date, DateTime};
use jiff::tz::TimeZone;
use maud::{Markup, html};
use partywall_page::{empty, table};
use partywall_tenancy::Verdict;
use serde::Deserialize;
use uuid::Uuid;

use super::{Visitor, audit_record};
use crate::audit::{self, AuditRecord, Export, Search, steps};
use crate::console::parts::{typed, with_query};
use crate::console::{Section, View, pager};
use crate::gate::Action;
use crate::http::page::Order;
use crate::plane::Plane;
use crate::policy::Question;
use crate::record::Time;
use crate::{Error, Paging, Query, Result};

pub(super) const SECTION: Section = Section { label: "Audit", path: "/console/audit" };
const EXPORT: &str = "/console/audit/export";
const WHOLE: &str = "/console/audit/whole";

const DECISIONS: [Verdict; 3] = [Verdict::Allow, Verdict::Deny, Verdict::AwaitingApproval];

pub(super) fn routes() -> Router<Plane> {
    Router::new()
        .route(SECTION.path, get(search))
        .route(EXPORT, get(export))
        .route(WHOLE, get(whole))
}

pub(super) fn of_graph(graph: Uuid) -> String {
    with_query(SECTION.path, [("graph_id", graph.to_string())])
}

/// As the form sends it, blank fields included.
#[derive(Deserialize)]
struct Filter {
    agent: Option<String>,
    date: Option<String>,
    actor: Option<String>,
    action: Option<String>,
    resource: Option<String>,
    graph_id: Option<String>,
    decision: Option<String>,
    since: Option<String>,
    until: Option<String>,
    routine: Option<String>,
}

impl Filter {
    fn search(&self) -> Result<Search> {
        let text = |field: &Option<String>| typed(field.as_ref()).map(str::to_owned);
        let decision = |word: &str| {
            let found = DECISIONS.into_iter().find(|it| word.eq_ignore_ascii_case(it.into()));
            found.ok_or_else(|| Error::invalid("`decision` is allow, deny or awaiting_approval"))
        };
        let date = |text: &str| {
            text.parse::<Date>().map_err(|_| Error::invalid("write `date` as 2026-01-31"))
        };
        let graph = |text: &str| {
            text.parse().map_err(|_| Error::invalid("`graph_id` must be a graph's whole ID"))
        };
        let action = text(&self.action);
        Ok(Search {
            agent: text(&self.agent),
            date: typed(self.date.as_ref()).map(date).transpose()?,
            actor: text(&self.actor),
            routine: Some(action.is_some() || self.routine.as_deref() == Some("true")),
            action,
            resource: text(&self.resource),
            graph_id: typed(self.graph_id.as_ref()).map(graph).transpose()?,
            decision: typed(self.decision.as_ref()).map(decision).transpose()?,
            since: instant("since", self.since.as_ref())?,
            until: instant("until", self.until.as_ref())?,
            order: Some(Order::Desc),
        })
    }

    fn form(&self, search: &Search, is_searched: bool) -> Markup {
        let field = |at: Option<Time>| at.map(|at| at.0.strftime("%Y-%m-%dT%H:%M:%S").to_string());
        let has_more =
            search.resource.is_some() || search.since.is_some() || search.until.is_some();
        html! {
            form.card role="search" action=(SECTION.path) {
                div.fields {
                    label { "Agent or data plane" input name="agent" value=[&search.agent]; }
                    label { "Day (UTC)" input type="date" name="date" value=[search.date]; }
                    label { "Graph ID" input name="graph_id" value=[search.graph_id]; }
                    label { "Actor" input name="actor" value=[&search.actor]; }
                    label { "Action" input name="action" value=[&search.action] list="actions"; }
                    label {
                        "Decision"
                        select name="decision" {
                            option value="" { "any" }
                            @for decision in DECISIONS {
                                @let name = <&str>::from(decision);
                                option value=(name) selected[search.decision == Some(decision)] { (name.replace('_', " ")) }
                            }
                        }
                    }
                }
                details.spaced open[has_more] {
                    summary { "Resource and time" }
                    div.fields {
                        label { "Resource" input name="resource" value=[&search.resource]; }
                        label { "From (UTC)" input type="datetime-local" step="1" name="since" value=[field(search.since)]; }
                        label { "Before (UTC)" input type="datetime-local" step="1" name="until" value=[field(search.until)]; }
                    }
                }
                datalist #actions { @for action in Action::ALL { option value=(action.name()) {} } }
                div.actions {
                    button.primary { "Search" }
                    @if is_searched { a.button href=(SECTION.path) { "Clear" } }
                    label.check {
                        input type="checkbox" name="routine" value="true" checked[self.routine.as_deref() == Some("true")];
                        "With claims, reports and deliveries"
                    }
                    button.pushed formaction=(EXPORT) name="format" value="csv" { "Export as CSV" }
                }
            }
        }
    }
}

/// A time with an offset is taken as written, and one without as UTC.
fn instant(name: &str, field: Option<&String>) -> Result<Option<Time>> {
    let read = |text: &str| {
        text.parse().or_else(|_| TimeZone::UTC.to_timestamp(text.parse::<DateTime>()?)).map(Time)
    };
    let wrong = |_| Error::invalid(format!("write `{name}` as 2026-01-31 or 2026-01-31T09:30"));
    typed(field).map(read).transpose().map_err(wrong)
}

async fn search(
    visitor: Visitor,
    here: Uri,
    Query(filter): Query<Filter>,
    Query(paging): Query<Paging>,
) -> Result<View> {
    let search = filter.search()?;
    let page = audit::search(&visitor.caller, &search, &paging).await?;
    let allowed =
        page.items.iter().filter(|it| it.action == Question::STEP && it.decision == Verdict::Allow);
    let outcomes = steps::outcomes(
        &visitor.caller,
        allowed.clone().map(|it| (it.sequence, &*it.resource)).collect(),
    )
    .await?;
    let is_told = |end: &AuditRecord| {
        end.action == steps::END && allowed.clone().any(|it| it.resource == end.resource)
    };
    let rows = html! {
        @for record in page.items.iter().filter(|it| !is_told(it) || filter.routine.is_some()) {
            (audit_record::row(record, outcomes.get(&record.sequence).map(String::as_str)))
        }
    };
    let body = html! {
        (filter.form(&search, here.query().is_some()))
        @if page.items.is_empty() {
            (empty("No record matches", "A name, an action or an ID must match in full."))
        } @else {
            (table("Audit records", &["What", "Result", "Who", "Why", "Time"], rows))
        }
        (pager(&here, page.next.as_deref()))
    };
    let lede = html! {
        "Every write, step, denial and cross-tenant read, newest first. " code { "partywall audit verify" } " checks that "
        a href=(WHOLE) { "the whole trail" } " is unchanged."
    };
    Ok(View::new(SECTION.label, body).lede(lede))
}

async fn whole(visitor: Visitor, format: Query<Export>) -> Result<impl IntoResponse> {
    download(visitor, Search::default(), format).await
}

async fn export(
    visitor: Visitor,
    Query(filter): Query<Filter>,
    format: Query<Export>,
) -> Result<impl IntoResponse> {
    download(visitor, filter.search()?, format).await
}

async fn download(
    visitor: Visitor,
    search: Search,
    format: Query<Export>,
) -> Result<impl IntoResponse> {
    let file = audit::get_export(visitor.caller, Query(search), format).await?;
    let is_csv =
        file.headers().get("content-type").is_some_and(|it| it.as_bytes().starts_with(b"text/csv"));
    let name = if is_csv { "audit.csv" } else { "audit.jsonl" };
    Ok(([(CONTENT_DISPOSITION, format!("attachment; filename={name}"))], file))
}
