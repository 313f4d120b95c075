//! The tenants of this control plane, with their use of their plans.

use axum::extract::State;
use axum::http::Uri;
use maud::{Markup, html};
use partywall_page::{code_block, empty, number, stat, stats, table};
use partywall_store::Param;
use partywall_tenancy::{PLATFORM, TenantId};
use serde::Deserialize;

use crate::console::parts::typed;
use crate::console::{Section, View, pager, state, use_of};
use crate::record::{Record, Time, record};
use crate::search::{contains, pattern};
use crate::states::{TenantPresence, TenantState};
use crate::{Operator, Paging, Query, Result};

pub(super) const SECTION: Section = Section { label: "Tenants", path: "/operator/tenants" };

const STATES: [&str; 4] = ["active", "suspended", "arriving", "closing"];

record! {
    Listed {
        tenant_id: TenantId,
        name: String,
        state: TenantState,
        presence: Option<TenantPresence>,
        plan: String,
        created_at: Time,
        executions: i64,
        executions_per_month: Option<i64>,
        events: i64,
        events_per_month: Option<i64>,
    }
}

record! {
    Totals {
        tenants: i64,
        suspended: i64,
        plans: Vec<String>,
        executions: i64,
        events: i64,
    }
}

#[derive(Deserialize)]
pub(super) struct Search {
    find: Option<String>,
    state: Option<String>,
    plan: Option<String>,
}

pub(super) async fn list(
    State(operator): State<Operator>,
    here: Uri,
    Query(search): Query<Search>,
    Query(paging): Query<Paging>,
) -> Result<View> {
    macro_rules! used {
        ($filter:literal) => {
            concat!(
                "(SELECT coalesce(sum(quantity) FILTER (WHERE metric = 'executions'), 0)::bigint AS executions,
                         coalesce(sum(quantity) FILTER (WHERE metric = 'events'), 0)::bigint AS events
                  FROM metering.totals WHERE month = date_trunc('month', now() AT TIME ZONE 'UTC')::date ",
                $filter,
                ") used"
            )
        };
    }
    const LIST: &str = concat!(
        "SELECT t.tenant_id, t.name, t.state, a.state AS presence, t.created_at, e.plan,
                p.executions_per_month, p.events_per_month, used.*
         FROM tenancy.tenants t JOIN metering.entitlements e USING (tenant_id) LEFT JOIN tenancy.absences a USING (tenant_id)
         JOIN metering.plans p ON p.tenant_id = e.plan_scope AND p.name = e.plan, LATERAL ",
        used!("AND tenant_id = t.tenant_id"),
        " WHERE t.tenant_id > $2
            AND (coalesce(a.state, t.state) <> $5 OR e.plan <> $6) IS NOT TRUE
            AND ($4 IS NULL OR ", contains!("t.name", "$4"), " OR ", contains!("t.tenant_id", "$4"), ")
          ORDER BY t.tenant_id LIMIT $3"
    );
    const TOTALS: &str = concat!(
        "SELECT * FROM (SELECT count(*) AS tenants, count(*) FILTER (WHERE state = 'suspended') AS suspended,
                               coalesce(array_agg(DISTINCT plan), '{}') AS plans
                        FROM tenancy.tenants JOIN metering.entitlements USING (tenant_id)) counted, ",
        used!("")
    );
    let [find, state, plan] =
        [&search.find, &search.state, &search.plan].map(|it| typed(it.as_ref()));
    let params: [&dyn Param; _] =
        [&paging.after_name(), &paging.fetch()?, &find.map(pattern).transpose()?, &state, &plan];
    let rows = operator.pool().query(PLATFORM, LIST, &params).await?;
    let page = paging.page(&rows, |tenant: &Listed| tenant.tenant_id.clone())?;
    let totals = Totals::found(&operator.pool().query(PLATFORM, TOTALS, &[]).await?)?;

    let headings =
        ["Tenant", "State", "Plan", "Executions this month", "Events this month", "Created"];
    let body = html! {
        @if totals.tenants == 0 {
            (empty("No tenants yet", html! { "Add the first one." (code_block("partywall tenant create NAME")) }))
        } @else {
            (stats(html! {
                (stat("Tenants", number(totals.tenants), ""))
                (stat("Suspended", number(totals.suspended), ""))
                (stat("Executions this month", number(totals.executions), ""))
                (stat("Events this month", number(totals.events), ""))
            }))
            form.actions.spaced role="search" action=(SECTION.path) {
                label { "Name or ID" input type="search" name="find" value=[find]; }
                label { "State" (choice("state", STATES, state)) }
                label { "Plan" (choice("plan", totals.plans.iter().map(String::as_str), plan)) }
                button { "Find" }
            }
            @if page.items.is_empty() {
                (empty("No tenant matches", "It may be in another cell."))
            } @else {
                (table(SECTION.label, &headings, html! { @for tenant in &page.items { (row(tenant)) } }))
            }
            (pager(&here, page.next.as_deref()))
        }
    };
    Ok(View::new(SECTION.label, body)
        .lede("Who this control plane serves, and how much of their plans they use."))
}

fn choice<'a>(
    name: &str,
    options: impl IntoIterator<Item = &'a str>,
    chosen: Option<&str>,
) -> Markup {
    html! {
        select name=(name) {
            option value="" { "any" }
            @for it in options { option value=(it) selected[chosen == Some(it)] { (it) } }
        }
    }
}

fn row(tenant: &Listed) -> Markup {
    html! {
        tr {
            th.wrap scope="row" { (tenant.name) span.under.id title=(tenant.tenant_id) { (tenant.tenant_id) } }
            td { (tenant.presence.map_or_else(|| state(tenant.state), state)) }
            td.wrap data-label="Plan" { (tenant.plan) }
            (usage("Executions", tenant.executions, tenant.executions_per_month))
            (usage("Events", tenant.events, tenant.events_per_month))
            td.nowrap data-label="Created" { (tenant.created_at.0.strftime("%Y-%m-%d")) }
        }
    }
}

fn usage(label: &str, used: i64, limit: Option<i64>) -> Markup {
    html! {
        td.nowrap data-label=(label) {
            (number(used))
            @if limit.is_some() { span.under { (use_of(used, limit, number)) } }
        }
    }
}
