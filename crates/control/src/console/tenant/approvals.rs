//! The approvals inbox, and what became of each step.

use axum::Router;
use axum::extract::Form;
use axum::http::{StatusCode, Uri};
use axum::response::{IntoResponse, Redirect, Response};
use axum::routing::{get, post};
use maud::{Markup, html};
use partywall_page::{Tone, badge, empty, facts, notice, section, table};
use partywall_tenancy::Payload;
use serde::Deserialize;
use uuid::Uuid;

use super::{Visitor, graphs, tasks};
use crate::approvals::{self, Approval, Inbox, Remark};
use crate::console::json::exact;
use crate::console::parts::{or_dash, tabs, typed};
use crate::console::view::{quoting, sentence};
use crate::console::{Section, View, age, json, pager, state, time};
use crate::gate::Action;
use crate::http::page::Order;
use crate::plane::Plane;
use crate::record::{Record, Time, column, record};
use crate::states::ApprovalState;
use crate::{Page, Paging, Path, Query, Result};

pub(super) const SECTION: Section = Section { label: "Approvals", path: "/console/approvals" };
const ALL: &str = "/console/approvals/all";

const INBOX_PAGE: u32 = 20;
/// A longer input is read on the approval's own page, and decided there.
const INBOX_INPUT_BYTES: usize = 1000;

pub(super) fn routes() -> Router<Plane> {
    Router::new()
        .route(SECTION.path, get(inbox))
        .route(ALL, get(all))
        .route("/console/approvals/{id}", get(show))
        .route("/console/approvals/{id}/approve", post(decide::<true>))
        .route("/console/approvals/{id}/deny", post(decide::<false>))
}

pub(crate) fn path(id: Uuid) -> String {
    format!("{}/{id}", SECTION.path)
}

/// The figure beside the inbox's link, if any wait and the visitor may know.
pub(super) async fn waiting(visitor: &Visitor) -> Option<String> {
    const SQL: &str = concat!(
        "SELECT id FROM policy.approvals WHERE ",
        approvals::visible!(),
        "AND state = 'pending' AND expires_at > now() LIMIT 100"
    );
    if !visitor.may(Action::ApprovalRead, "").await {
        return None;
    }
    let rows = visitor.caller.read(Action::ApprovalRead, "", SQL, &[]).await.ok()?;
    let items = rows.iter().map(|row| column(row, "id")).collect::<Result<_>>().ok()?;
    let visible =
        visitor.caller.visible(Action::ApprovalRead, Page { items, next: None }, Uuid::to_string);
    match visible.await.ok()?.items.len() {
        0 => None,
        count if rows.len() == 100 => Some(format!("{}+", count.min(99))),
        count => Some(count.to_string()),
    }
}

fn listing(is_inbox: bool, list: Markup, pager: Markup) -> View {
    let tabs =
        tabs("Which approvals", [("Waiting", SECTION.path, is_inbox), ("All", ALL, !is_inbox)]);
    View::new(SECTION.label, html! { (tabs) (list) (pager) })
        .lede("Steps that a policy holds until a person decides. Each approval allows one step.")
}

async fn inbox(visitor: Visitor, here: Uri, Query(mut paging): Query<Paging>) -> Result<View> {
    const OLDEST: &str = "
        SELECT min(id::text COLLATE \"C\")::uuid AS id FROM policy.approvals
        WHERE tenant_id = $1 AND state = 'pending' AND expires_at > now()";
    paging.limit.get_or_insert(INBOX_PAGE);
    if paging.after.is_none() {
        // Starts just before the oldest that waits, so that no visit reads all that were ever decided.
        let rows = visitor.caller.read(Action::ApprovalRead, "", OLDEST, &[]).await?;
        let oldest: Option<Uuid> = rows.first().map_or(Ok(None), |row| column(row, "id"))?;
        let before = oldest.map_or(u128::MAX, |id| id.as_u128().saturating_sub(1));
        paging.after = Some(Uuid::from_u128(before).to_string());
    }
    let pending = Inbox { state: Some(ApprovalState::Pending), ..Inbox::default() };
    let page = approvals::list(&visitor.caller, &pending, &paging).await?;
    let may_decide = visitor.may(Action::ApprovalDecide, "").await;
    let list = html! {
        @if page.items.is_empty() && page.next.is_some() {
            (empty("Nothing for you on this page", "A policy hides its approvals from you."))
        } @else if page.items.is_empty() {
            (empty("Nothing is waiting", "A step appears here when a policy asks for its approval."))
        }
        @for approval in &page.items {
            @let is_short = approval.input.as_ref().is_none_or(|it| it.as_str().len() <= INBOX_INPUT_BYTES);
            article.card.request id={ "approval-" (approval.id) } {
                div.title {
                    h2 { a href=(path(approval.id)) { (exact(&approval.action)) } }
                    span.muted.pushed { "asked " (age(approval.requested_at.0)) }
                }
                (particulars(approval))
                @if is_short {
                    (input(approval)) (choice(&visitor, approval, may_decide))
                } @else {
                    a.button href=(path(approval.id)) { "Read its long input" }
                }
            }
        }
    };
    // Only while it is empty: a button must not move, or come to mean another step, under a pointer.
    Ok(listing(true, list, pager(&here, page.next.as_deref())).live(page.items.is_empty()))
}

async fn all(visitor: Visitor, here: Uri, Query(paging): Query<Paging>) -> Result<View> {
    let newest = Inbox { order: Some(Order::Desc), ..Inbox::default() };
    let page = approvals::list(&visitor.caller, &newest, &paging).await?;
    let rows = html! {
        @for it in &page.items {
            tr id={ "approval-" (it.id) } {
                th.wrap scope="row" { a href=(path(it.id)) { (exact(&it.action)) } span.under { (it.graph_name.as_ref().unwrap_or(&it.correlation_id)) } }
                td { (profile(it)) }
                td.wrap data-label="Asked by" { (requesters(it)) }
                td.wrap data-label="Decided by" { (or_dash(it.decided_by.as_ref())) }
                td { (age(it.requested_at.0)) }
            }
        }
    };
    let list = match page.items.is_empty() {
        true if page.next.is_some() => {
            empty("Nothing for you on this page", "A policy hides its approvals from you.")
        }
        true => empty("No approvals yet", "No policy has asked for one."),
        false => {
            table(SECTION.label, &["Action", "State", "Asked by", "Decided by", "Asked"], rows)
        }
    };
    Ok(listing(false, list, pager(&here, page.next.as_deref())).live(true))
}

fn profile(approval: &Approval) -> Markup {
    match approval.state {
        ApprovalState::Pending => badge(Tone::Warn, "waiting"),
        other => state(other),
    }
}

fn requesters(approval: &Approval) -> String {
    exact(&approval.requesters.join(", "))
}

fn particulars(approval: &Approval) -> Markup {
    let expiry = matches!(approval.state, ApprovalState::Pending | ApprovalState::Approved);
    let always = [
        ("Asked by", html! { (requesters(approval)) }),
        ("Held because", quoting(&approval.reason)),
        ("Correlation ID", html! { code { (exact(&approval.correlation_id)) } }),
    ];
    let task = approval.task_id.map(|id| {
        let words = if approval.state == ApprovalState::Pending {
            "Parked until you decide. A denial fails it."
        } else {
            "See its steps"
        };
        ("Task", html! { a href=(tasks::path(id)) { (words) } })
    });
    let graph = (approval.graph_id.zip(approval.graph_name.as_ref()))
        .map(|(id, name)| ("Task graph", html! { a href=(graphs::path(id)) { bdi { (name) } } }));
    html! {
        (earlier_denial(approval))
        (facts(always.into_iter().chain(graph).chain(task).chain(expiry.then(|| ("Expires", time(approval.expires_at.0))))))
    }
}

fn earlier_denial(approval: &Approval) -> Markup {
    #[derive(Deserialize)]
    struct Denial {
        approval_id: Uuid,
        action: String,
        decided_by: String,
        decided_at: Time,
        comment: Option<String>,
    }
    let denial = approval
        .earlier_denial
        .as_ref()
        .and_then(|it| serde_json::from_str::<Denial>(it.as_str()).ok());
    html! {
        @if let Some(denial) = denial {
            (notice(Tone::Bad, html! {
                a href=(path(denial.approval_id)) { "Denied before" } ", and the task has been retried since. " bdi { (denial.decided_by) } " denied "
                code { (exact(&denial.action)) } " " (age(denial.decided_at.0))
                @if let Some(comment) = &denial.comment { ": " q { bdi { (comment) } } } @else { "." }
            }))
        }
    }
}

fn input(approval: &Approval) -> Markup {
    approval
        .input
        .as_ref()
        .map_or_else(|| html! { p.muted { "The step has no input." } }, json::block)
}

fn choice(visitor: &Visitor, approval: &Approval, may_decide: bool) -> Markup {
    let action = exact(&approval.action);
    html! {
        @if approval.requesters.iter().any(|it| it == visitor.profile.principal.subject()) {
            p.muted { "You asked for this step, so somebody else must decide." }
        } @else if !may_decide {
            p.muted { "An approver or an administrator decides." }
        } @else if let Some(conflict) = approval.conflict_of_interest(&visitor.profile) {
            p.muted { (sentence(&conflict)) }
        } @else {
            form.actions method="post" action={ (path(approval.id)) "/approve" } {
                (visitor.form.field())
                // Enter in the comment presses a form's first button, which must decide nothing.
                button disabled hidden {}
                label { "Comment (optional)" input name="comment" maxlength="1000" autocomplete="off"; }
                button.primary aria-label={ "Approve " (action) } { "Approve" }
                button formaction={ (path(approval.id)) "/deny" } aria-label={ "Deny " (action) } { "Deny" }
            }
        }
    }
}

async fn decide<const APPROVE: bool>(
    visitor: Visitor,
    Path(id): Path<Uuid>,
    Form(remark): Form<Remark>,
) -> Result<Response> {
    let remark = Remark { comment: typed(remark.comment.as_ref()).map(str::to_owned) };
    match approvals::decide(&visitor.caller, id, APPROVE, &remark).await {
        Err(error) if error.problem().status == StatusCode::CONFLICT => {}
        outcome => return outcome.map(|_| Redirect::to(&path(id)).into_response()),
    }
    let approval = approvals::get(&visitor.caller, id).await?;
    let was_approved = approval.state != ApprovalState::Denied;
    let words = match &approval.decided_by {
        // The second click of two.
        Some(by) if by == visitor.profile.principal.subject() && was_approved == APPROVE => {
            return Ok(Redirect::to(&path(id)).into_response());
        }
        Some(by) => {
            html! { bdi { (by) } " had already " (if was_approved { "approved" } else { "denied" }) " this step" }
        }
        None => html! { "This approval was already " (approval.state) },
    };
    let late = notice(Tone::Warn, html! { (words) ", so your decision changed nothing." });
    Ok((StatusCode::CONFLICT, page(&visitor, &approval, late).await?.live(false)).into_response())
}

record! {
    Ending {
        kind: String,
        time: Time,
        data: Payload,
    }
}

/// What the data plane has reported of the step.
async fn endings(visitor: &Visitor, approval: &Approval) -> Result<Vec<Ending>> {
    const SQL: &str = "
        SELECT substr(type, 6) AS kind, time, data FROM runtime.events
        WHERE tenant_id = $1 AND correlation_id = $2 AND type LIKE 'step.%' AND strpos(data::text, $3) > 0
        ORDER BY sequence LIMIT 20";
    #[derive(Deserialize)]
    struct Named {
        step_id: Uuid,
    }
    if approval.state == ApprovalState::Pending || !visitor.may(Action::EventRead, "").await {
        return Ok(Vec::new());
    }
    let step = approval.step_id.to_string();
    let rows =
        visitor.caller.read(Action::EventRead, "", SQL, &[&approval.correlation_id, &step]).await?;
    let mut endings = Ending::all(&rows)?;
    endings.retain(|ending| {
        serde_json::from_str::<Named>(ending.data.as_str())
            .is_ok_and(|it| it.step_id == approval.step_id)
    });
    Ok(endings)
}

fn history(approval: &Approval, endings: &[Ending]) -> Markup {
    let line = |badge: Markup, words: Markup, at: Option<Time>| {
        html! { li { (badge) div { (words) } @if let Some(at) = at { (time(at.0)) } } }
    };
    let said = |words: &str| html! { (words) };
    html! {
        ol.history {
            (line(badge(Tone::Quiet, "asked"), said(&requesters(approval)), Some(approval.requested_at)))
            @if let Some(decider) = &approval.decided_by {
                @let words = html! {
                    bdi { (decider) } @if let Some(comment) = &approval.comment { ": " q { bdi { (comment) } } }
                    @if let Some(makers) = approval.decider_issued_by.as_ref().filter(|it| !it.is_empty()) {
                        span.under { "Access issued by " bdi { (exact(&makers.join(", "))) } }
                    }
                };
                (line(state(if approval.state == ApprovalState::Denied { ApprovalState::Denied } else { ApprovalState::Approved }), words, approval.decided_at))
            }
            @match approval.state {
                ApprovalState::Approved => (line(badge(Tone::Quiet, "not started"), said("The step starts when its data plane next asks."), None)),
                ApprovalState::Used if endings.is_empty() => (line(badge(Tone::Busy, "started"), said("The step was allowed. No outcome is on record yet."), None)),
                ApprovalState::Expired => (line(state(ApprovalState::Expired), said("The step was not allowed in time."), Some(approval.expires_at))),
                ApprovalState::Withdrawn => (line(state(ApprovalState::Withdrawn), said("The step ended without this approval."), None)),
                _ => {},
            }
            @for ending in endings {
                (line(state(&ending.kind), said("The step's outcome, as its data plane reported it."), Some(ending.time)))
            }
        }
    }
}

async fn show(visitor: Visitor, Path(id): Path<Uuid>) -> Result<View> {
    page(&visitor, &approvals::get(&visitor.caller, id).await?, html! {}).await
}

async fn page(visitor: &Visitor, approval: &Approval, news: Markup) -> Result<View> {
    let endings = endings(visitor, approval).await?;
    let is_pending = approval.state == ApprovalState::Pending;
    let may_decide =
        is_pending && visitor.may(Action::ApprovalDecide, &approval.id.to_string()).await;
    let body = html! {
        (news)
        div.card.request {
            (particulars(approval))
            (input(approval))
            @if is_pending { (choice(visitor, approval, may_decide)) }
        }
        (section("What happened", html! { div.card { (history(approval, &endings)) } }))
    };
    let is_open = is_pending
        || (matches!(approval.state, ApprovalState::Approved | ApprovalState::Used)
            && endings.is_empty());
    let view = View::new(exact(&approval.action), body).state(profile(approval));
    Ok(view.under(SECTION.label, SECTION.path).live(is_open))
}
