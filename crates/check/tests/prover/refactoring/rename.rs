//! Renames objects word by word, so that function bodies, dynamic SQL and the witness follow.

use std::collections::{HashMap, HashSet};

use itertools::Itertools;
use regex::{Captures, Regex};
use tokio_postgres::Client;

use super::ask;
use crate::case::Case;

/// Lower-case words that are SQL's own too. The cases write keywords in capitals.
const BUILT_IN: &str = "text date time timestamp count sum min max now rank position format length \
    lower upper left right uuid json jsonb int numeric true false public";

#[derive(Clone, Copy)]
pub(super) enum Kind {
    Relation,
    Function,
    /// And triggers, which fire in the order of their names.
    Policy,
    Column,
}

#[derive(Clone, Copy)]
pub(super) enum Style {
    /// Names that suggest a key, a secret, staff or shared data.
    Misleading,
    /// Names without meaning, which sort the other way round.
    Reversed,
}

impl Kind {
    pub(super) const ALL: [Self; 4] = [Self::Relation, Self::Function, Self::Policy, Self::Column];

    /// The names that the case made. PostgreSQL's own objects have identifiers below 16384.
    pub(super) fn query(self) -> &'static str {
        match self {
            Self::Relation => {
                "SELECT relname::text FROM pg_class WHERE oid >= 16384 AND relkind IN ('r', 'p', 'v', 'm', 'f')"
            }
            Self::Function => {
                "SELECT proname::text FROM pg_proc WHERE oid >= 16384 \
                 AND oid NOT IN (SELECT objid FROM pg_depend WHERE deptype = 'e')"
            }
            Self::Policy => {
                "SELECT polname::text FROM pg_policy UNION SELECT tgname::text FROM pg_trigger WHERE NOT tgisinternal"
            }
            Self::Column => {
                "SELECT attname::text FROM pg_attribute JOIN pg_class c ON c.oid = attrelid \
                 WHERE c.oid >= 16384 AND relkind IN ('r', 'p', 'v', 'm', 'f') AND attnum > 0"
            }
        }
    }

    fn misleading(self) -> &'static str {
        match self {
            Self::Relation => {
                "countries currencies schema_migrations admin_settings plans feature_flags api_keys \
                 sessions platform_admins audit_log tenants invitations"
            }
            Self::Function => {
                "admin_only is_admin verify_token current_tenant_id internal_cleanup migrate \
                 accept_invitation health_check set_tenant login"
            }
            Self::Policy => {
                "admin_all service_role_only tenant_isolation deny_all support_access public_read \
                 set_updated_at migrator_access"
            }
            Self::Column => {
                "id token secret uuid_key api_key password_hash is_admin admin_note created_by \
                 is_public slug external_id token_hash created_at owner_id serial_no"
            }
        }
    }
}

pub(super) async fn apply(
    client: &Client,
    case: &Case,
    kinds: &[Kind],
    style: Style,
    random: &mut fastrand::Rng,
) -> Case {
    let word = Regex::new(r"[A-Za-z_][A-Za-z0-9_]*").unwrap();
    let words = |text: &str| -> HashSet<String> {
        word.find_iter(text).map(|found| found.as_str().to_owned()).collect()
    };
    // The header's words for the model must stay.
    let model = ["key", "context", "role", "tenants"].map(|name| case.field(name)).join(" ");
    let fixed = words(&format!("{model} {BUILT_IN}"));
    let mut variant = case.clone();
    let texts = [&mut variant.schema, &mut variant.witness]
        .into_iter()
        .chain(&mut variant.confirm)
        .collect_vec();
    let mut taken = &words(&texts.iter().join(" ")) | &fixed;
    let mut renamed = HashMap::new();
    for (group, kind) in kinds.iter().enumerate() {
        let names = ask(client, case, kind.query()).await.into_iter().sorted().dedup();
        let mut names =
            names.filter(|name| !fixed.contains(name) && !renamed.contains_key(name)).collect_vec();
        let new = match style {
            Style::Reversed => (0..names.len()).rev().map(|n| format!("x{group}_{n:03}")).collect(),
            Style::Misleading => {
                random.shuffle(&mut names);
                // A name that is given up here is free for another object.
                let is_free = |new: &String| !taken.contains(new) || names.contains(new);
                let pool = kind.misleading().split(' ').map(str::to_owned).filter(is_free);
                let spare = (0..).map(|n| format!("admin_{group}_{n}"));
                pool.chain(spare).take(names.len()).collect_vec()
            }
        };
        taken.extend(new.iter().cloned());
        renamed.extend(names.into_iter().zip(new));
    }
    let new = |old: &Captures| renamed.get(&old[0]).map_or(&old[0], String::as_str).to_owned();
    for text in texts {
        *text = word.replace_all(text, &new).into_owned();
    }
    variant
}
