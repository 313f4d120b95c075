//! This cell's headroom, and what it was last told of the others'.

use axum::extract::State;
use maud::{Markup, html};
use partywall_control::console::{Section, View, or_dash, time, use_of};
use partywall_control::{Operator, Result};
use partywall_page::{
    Tone, badge, bytes, empty, facts, notice, number, section, stat, stats, table,
};

use crate::cell::{self, CellDeclaration, OtherCell};
use crate::file::{DEDICATED, SHARED};

pub(super) const SECTION: Section = Section { label: "Cells", path: "/operator/cells" };

pub(super) async fn show(State(operator): State<Operator>) -> Result<View> {
    let status = cell::status(&operator).await?;
    let (own, declared) = (&status.headroom, &status.headroom.declared);
    let headings = ["Cell", "Room", "Placement", "Tenants", "Size", "Overflow"];
    let others = html! {
        @if let (Some(at), false) = (status.declared_at, status.others.is_empty()) {
            p.muted {
                "As they were at " (time(at)) ". A cell has no credential to ask another; "
                code { "partywall fleet apply" } " tells it again."
            }
            (table("Other cells", &headings, html! { @for it in &status.others { (row(it)) } }))
        } @else {
            (empty("No other cell is known", "Each cell learns of the others when the fleet's file is applied."))
        }
    };
    let this = html! {
        (stats(html! {
            (stat("Tenants", number(own.tenants), use_of(own.tenants, declared.max_tenants, number)))
            (stat("Database", size(own.bytes), use_of(own.bytes, declared.max_bytes, size)))
            (stat("Room for", own.free.map_or_else(|| "Any number".into(), number), "More tenants"))
        }))
        (facts([
            ("Region", or_dash(declared.region.as_ref())),
            ("Placement", placement(declared)),
            ("Overflow, named when it is full", or_dash(declared.overflow.as_ref())),
        ]))
    };
    let body = html! {
        @if declared.name.is_none() {
            (notice(Tone::Warn, html! {
                "This cell has no declared size, so it takes any number of tenants. List it in "
                code { "fleet.toml" } " and run " code { "partywall fleet apply" } "."
            }))
        }
        (section(html! { "This cell" @if let Some(name) = &declared.name { ": " bdi { (name) } } }, this))
        (section("Other cells", others))
    };
    Ok(View::new(SECTION.label, body)
        .lede("A cell is one PostgreSQL cluster with a declared maximum size."))
}

fn size(value: i64) -> String {
    bytes(value.unsigned_abs())
}

fn placement(cell: &CellDeclaration) -> Markup {
    let level = cell.placement;
    let words = match level {
        SHARED => "shared",
        DEDICATED => "dedicated",
        _ => "dedicated, apart",
    };
    html! { "P" (level) ", " (words) }
}

fn row(cell: &OtherCell) -> Markup {
    let declared = &cell.declared;
    html! {
        tr {
            th.wrap scope="row" {
                (or_dash(declared.name.as_ref()))
                @if let Some(region) = &declared.region { span.under { (region) } }
            }
            td {
                @match cell.free {
                    _ if cell.tenants.is_none() => (badge(Tone::Warn, "unknown")),
                    Some(0) => (badge(Tone::Warn, "full")),
                    Some(free) => (badge(Tone::Good, format!("{} free", number(free)))),
                    None => (badge(Tone::Good, "no limit")),
                }
            }
            td.nowrap { (placement(declared)) }
            td.nowrap.wide data-label="Tenants" { (figure(cell.tenants, declared.max_tenants, number)) }
            td.nowrap.wide data-label="Size" { (figure(cell.bytes, declared.max_bytes, size)) }
            td.wrap data-label="Overflow" { (or_dash(declared.overflow.as_ref())) }
        }
    }
}

fn figure(used: Option<i64>, most: Option<i64>, show: fn(i64) -> String) -> Markup {
    html! {
        @match used {
            Some(used) => { (show(used)) span.under { (use_of(used, most, show)) } }
            None => span.muted { "did not answer" },
        }
    }
}
