//! The refactorings. One that finds nothing to change returns the case as it was.

use itertools::Itertools;
use regex::{Captures, Regex};
use tokio_postgres::Client;

use super::{
    ask,
    rename::{self, Kind, Style},
    reorder,
};
use crate::case::Case;

pub(super) enum Change {
    Rename(&'static [Kind], Style),
    Reorder,
    /// Appends the statements that a query returns, with this in the place of its `:variant`.
    Append(&'static str, &'static str),
    ExtractSetting,
    ExtractRaise,
}

const POLICY: &str = include_str!("extract_policy.sql");
const VIEW: &str = include_str!("wrap_in_view.sql");

pub(super) const CHANGES: [(&str, Change); 17] = [
    ("mislead-relations", Change::Rename(&[Kind::Relation], Style::Misleading)),
    ("mislead-functions", Change::Rename(&[Kind::Function], Style::Misleading)),
    ("mislead-policies", Change::Rename(&[Kind::Policy], Style::Misleading)),
    ("mislead-columns", Change::Rename(&[Kind::Column], Style::Misleading)),
    ("mislead-all", Change::Rename(&Kind::ALL, Style::Misleading)),
    ("reverse-objects", Change::Rename(&[Kind::Relation, Kind::Function], Style::Reversed)),
    ("reverse-columns", Change::Rename(&[Kind::Column], Style::Reversed)),
    ("reverse-all", Change::Rename(&Kind::ALL, Style::Reversed)),
    ("reorder", Change::Reorder),
    ("extract-policy-to-sql", Change::Append(POLICY, "sql")),
    ("extract-policy-to-plpgsql", Change::Append(POLICY, "plpgsql")),
    ("extract-body", Change::Append(include_str!("extract_body.sql"), "")),
    ("extract-trigger-write", Change::Append(include_str!("extract_trigger_write.sql"), "")),
    ("extract-setting", Change::ExtractSetting),
    ("extract-raise", Change::ExtractRaise),
    ("wrap-in-owners-view", Change::Append(VIEW, "owner")),
    ("wrap-in-invokers-view", Change::Append(VIEW, "invoker")),
];

impl Change {
    pub(super) async fn apply(&self, client: &Client, case: &Case, seed: u64) -> Case {
        // Each case gets other names and another order.
        let seed = case.name.bytes().fold(seed, |sum, byte| sum.rotate_left(5) ^ u64::from(byte));
        let mut random = fastrand::Rng::with_seed(seed);
        let old = &case.schema;
        let schema = match *self {
            Self::Rename(kinds, style) => {
                return rename::apply(client, case, kinds, style, &mut random).await;
            }
            Self::Reorder => {
                let query = [Kind::Relation, Kind::Function].map(Kind::query).join(" UNION ");
                reorder::apply(old, &ask(client, case, &query).await, &mut random)
            }
            Self::Append(query, variant) => {
                let query = query.replace(":variant", &format!("'{variant}'"));
                let added = ask(client, case, &query).await;
                [old].into_iter().chain(&added).join("\n")
            }
            Self::ExtractSetting => extract_setting(old),
            Self::ExtractRaise => extract_raise(old),
        };
        let mut variant = case.clone();
        variant.schema = schema;
        variant
    }
}

fn extract_setting(schema: &str) -> String {
    let helper = "CREATE FUNCTION public.read_setting(p_name text, p_optional boolean DEFAULT false) \
        RETURNS text LANGUAGE sql STABLE RETURN current_setting(p_name, p_optional);\n";
    let calls = Regex::new(r"(pg_catalog\.)?current_setting\(").unwrap();
    with_helper(helper, schema, &calls.replace_all(schema, "public.read_setting("))
}

fn extract_raise(schema: &str) -> String {
    let helper = "CREATE FUNCTION public.complain(p_message text) RETURNS void LANGUAGE plpgsql \
        SET search_path = pg_catalog, pg_temp AS $$ BEGIN RAISE EXCEPTION '%', p_message; END $$;\n";
    let raises = Regex::new(r"RAISE EXCEPTION ('[^']*')(,[^;=]*)?;").unwrap();
    let changed = raises.replace_all(schema, |raise: &Captures| {
        let values = raise.get(2).map_or("", |values| values.as_str());
        format!("PERFORM public.complain(format({}{values}));", raise[1].replace('%', "%s"))
    });
    with_helper(helper, schema, &changed)
}

fn with_helper(helper: &str, schema: &str, changed: &str) -> String {
    if changed == schema { schema.to_owned() } else { [helper, changed].concat() }
}
