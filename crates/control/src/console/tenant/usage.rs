//! A month's usage against the plan.

use axum::Router;
use axum::routing::get;
use jiff::civil::Date;
use jiff::tz::TimeZone;
use jiff::{Timestamp, ToSpan};
use maud::{Markup, html};
use partywall_page::{Tone, facts, notice, number, section, stat, stats, table};
use serde::Deserialize;

use super::{Visitor, chart};
use crate::console::parts::{typed, use_of};
use crate::console::{Section, View};
use crate::gate::Action;
use crate::plane::Plane;
use crate::record::{Record, record};
use crate::states::TenantState;
use crate::{Error, Metric, Query, Result, usage};

pub(super) const SECTION: Section = Section { label: "Usage", path: "/console/usage" };

const METRICS: [(Metric, &str); 2] =
    [(Metric::Executions, "Executions"), (Metric::Events, "Events")];

pub(super) fn routes() -> Router<Plane> {
    Router::new().route(SECTION.path, get(show))
}

#[derive(Deserialize)]
struct Period {
    month: Option<String>,
}

record! {
    Used {
        day: i32,
        metric: String,
        quantity: i64,
    }
}

/// For each of [`METRICS`], the quantity of each day from the month's first to `last`.
async fn daily(visitor: &Visitor, last: Date) -> Result<[Vec<i64>; 2]> {
    const SQL: &str = "
        SELECT extract(day FROM day)::integer AS day, metric, sum(quantity)::bigint AS quantity FROM metering.usage u
        WHERE tenant_id = $1 AND u.day BETWEEN $2::date AND $3::date GROUP BY 1, 2";
    let (from, to) = (last.first_of_month().to_string(), last.to_string());
    let used = Used::all(&visitor.caller.read(Action::UsageRead, "", SQL, &[&from, &to]).await?)?;
    Ok(METRICS.map(|(metric, _)| {
        let on = |day| used.iter().find(|it| it.day == day && it.metric == <&str>::from(metric));
        (1..=last.day().into()).map(|day| on(day).map_or(0, |it| it.quantity)).collect()
    }))
}

async fn show(visitor: Visitor, Query(period): Query<Period>) -> Result<View> {
    let today = TimeZone::UTC.to_datetime(Timestamp::now()).date();
    let month = match typed(period.month.as_ref()) {
        None => today.first_of_month(),
        Some(month) => Date::strptime("%Y-%m-%d", format!("{month}-01"))
            .ok()
            .filter(|first| first.year() >= 2000 && *first <= today)
            .ok_or_else(|| {
                Error::invalid("write `month` as YYYY-MM, and no later than this one")
            })?,
    };
    let is_current = month == today.first_of_month();
    let current = usage::entitlement(&visitor.caller).await?;
    let days = daily(&visitor, month.last_of_month().min(today)).await?;
    let (plan, fleet) = (&current.entitlement, &visitor.caller.plane().fleet);
    let quota = |metric| fleet.as_ref().and_then(|fleet| fleet.quota(plan, metric));
    let instance = visitor.profile.principal.scope().business_instance_id.as_ref();
    let limit = |limit: Option<i64>| html! { (limit.map_or_else(|| "No limit".into(), number)) };
    let link = |month: Date| format!("{}?month={}", SECTION.path, month.strftime("%Y-%m"));
    let (earlier, later) = (month.saturating_sub(1.month()), month.saturating_add(1.month()));

    let body = html! {
        @if plan.state == TenantState::Suspended { (notice(Tone::Warn, "The operator has suspended this tenant.")) }
        (stats(html! {
            @for (metric, label) in METRICS {
                @let used = current.used.get(<&str>::from(metric)).copied().unwrap_or(0);
                (stat(format!("{label} this month"), number(used), use_of(used, quota(metric), number)))
            }
        }))
        section {
            div.title.spaced {
                h2 { (month.strftime("%B %Y")) }
                a.button.pushed href=(link(earlier)) { (earlier.strftime("%B")) }
                @if !is_current { a.button href=(link(later)) { (later.strftime("%B")) } }
            }
            @if let Some(instance) = instance { p.muted { "The charts count only " code { (instance) } "." } }
            div.columns {
                @for ((metric, label), days) in METRICS.into_iter().zip(&days) {
                    // The limit is today's, and the whole tenant's.
                    (chart::running_total(label, month, days, quota(metric).filter(|_| is_current && instance.is_none())))
                }
            }
            details { summary { "The figures for each day" } (by_day(month, &days)) }
        }
        (section(html! { "Plan: " bdi { (plan.plan) } }, facts([
            ("Executions a month", limit(quota(Metric::Executions))),
            ("Events a month", limit(quota(Metric::Events))),
            ("Business instances", limit(quota(Metric::Instances))),
            ("Requests a second, on each replica", limit(plan.limits.requests_per_second.map(i64::from))),
        ])))
    };
    let lede = "An execution is one attempt at a task, and an event counts once. Days and months are in UTC.";
    Ok(View::new(SECTION.label, body).lede(lede))
}

fn by_day(month: Date, [executions, events]: &[Vec<i64>; 2]) -> Markup {
    let rows = html! {
        @for ((day, executions), events) in month.series(1.day()).zip(executions).zip(events) {
            tr { th scope="row" { (day) } td.number data-label="Executions" { (number(*executions)) } td.number data-label="Events" { (number(*events)) } }
        }
    };
    table("Usage by day", &["Day", "#Executions", "#Events"], rows)
}
