//! Pieces that many pages have.

use std::collections::HashMap;

use axum::http::Uri;
use jiff::Timestamp;
use maud::{Markup, Render, html};
use partywall_page::{Tone, badge, meter, span};
use url::form_urlencoded;

/// An instant, to the second.
pub fn time(at: Timestamp) -> Markup {
    html! { time datetime=(format!("{at:.0}")) { (at.strftime("%Y-%m-%d %H:%M:%S UTC")) } }
}

/// `5 minutes ago` or `in 3 hours`, for a page that is kept up to date.
pub fn age(at: Timestamp) -> Markup {
    let seconds = Timestamp::now().as_second() - at.as_second();
    let words = match seconds {
        -2..10 => "just now".to_owned(),
        ..-2 => format!("in {}", span(seconds.unsigned_abs())),
        _ => format!("{} ago", span(seconds.unsigned_abs())),
    };
    html! {
        time datetime=(format!("{at:.0}")) title=(at.strftime("%Y-%m-%d %H:%M:%S UTC")) { (words) }
    }
}

pub(super) fn tone(state: impl AsRef<str>) -> Tone {
    match state.as_ref() {
        "succeeded" | "approved" | "used" | "allowed" | "allow" | "active" | "isolated"
        | "erased" => Tone::Good,
        "failed" | "denied" | "deny" | "rejected" | "timed_out" | "leaks" => Tone::Bad,
        "awaiting_approval" | "parked" | "stopped" | "unknown" | "suspended" | "unproven"
        | "deleted" => Tone::Warn,
        "running" | "arriving" | "closing" => Tone::Busy,
        _ => Tone::Quiet,
    }
}

/// The badge of one of the API's states.
pub fn state(state: impl AsRef<str>) -> Markup {
    badge(tone(&state), state.as_ref().replace('_', " "))
}

/// A value, or a dash for none.
pub fn or_dash(value: Option<impl Render>) -> Markup {
    value.map_or_else(|| html! { span.muted.none { "–" } }, |value| value.render())
}

pub(super) fn with_query<K: AsRef<str>, V: AsRef<str>>(
    path: &str,
    pairs: impl IntoIterator<Item = (K, V)>,
) -> String {
    match form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs).finish() {
        query if query.is_empty() => path.to_owned(),
        query => format!("{path}?{query}"),
    }
}

/// Links to the first and the next page of the list at `here`, with its filters kept.
pub fn pager(here: &Uri, next: Option<&str>) -> Markup {
    let (cursor, filters): (Vec<_>, Vec<_>) =
        form_urlencoded::parse(here.query().unwrap_or_default().as_bytes())
            .partition(|(name, _)| name == "after");
    let link = |after: Option<&str>| {
        let filters = filters.iter().map(|(name, value)| (&**name, &**value));
        with_query(here.path(), filters.chain(after.map(|after| ("after", after))))
    };
    html! {
        @if next.is_some() || !cursor.is_empty() {
            nav.pager aria-label="Pages" {
                @if !cursor.is_empty() { a.button href=(link(None)) { "First page" } }
                @if next.is_some() { a.button rel="next" href=(link(next)) { "Next page" } }
            }
        }
    }
}

/// Links to the views of one page: each a label, an address, and whether it is the one shown.
pub(super) fn tabs<T: Render>(label: &str, tabs: impl IntoIterator<Item = (T, T, bool)>) -> Markup {
    html! {
        nav.tabs aria-label=(label) {
            @for (label, path, current) in tabs {
                a href=(path) aria-current=[current.then_some("true")] { (label) }
            }
        }
    }
}

/// A tenant's name above its id. One that has left this cell has no name here.
pub fn named(names: &HashMap<String, String>, id: &str) -> Markup {
    html! {
        @match names.get(id) {
            Some(name) => { bdi { (name) } span.under.id title=(id) { (id) } },
            None => span.id title=(id) { (id) },
        }
    }
}

/// What somebody typed into a field, unless it is blank.
pub(super) fn typed(field: Option<&String>) -> Option<&str> {
    field.map(|text| text.trim()).filter(|text| !text.is_empty())
}

/// How near to a limit something is, with a word for it from four fifths on.
fn load(used: f64, limit: f64) -> (Tone, Option<&'static str>) {
    if used >= limit {
        (Tone::Bad, Some("at the limit"))
    } else if used >= 0.8 * limit {
        (Tone::Warn, Some("near the limit"))
    } else {
        (Tone::Busy, None)
    }
}

/// A bar for how much of a limit is used, and the same in words.
pub fn use_of(used: i64, limit: Option<i64>, show: fn(i64) -> String) -> Markup {
    let Some(limit) = limit else { return html! { "No limit" } };
    let (tone, word) = load(used as f64, limit as f64);
    html! {
        (meter(tone, used as f64, limit as f64))
        @if limit > 0 { (i128::from(used) * 100 / i128::from(limit)) "% " } "of " (show(limit))
        @if let Some(word) = word { " " (badge(tone, word)) }
    }
}
