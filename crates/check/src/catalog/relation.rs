//! Tables and views, with their columns, policies, constraints and triggers.

use serde::{Deserialize, Serialize};

use super::{Command, Grant, Name, Privilege};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum RelationKind {
    Table,
    Partitioned,
    View,
    MaterializedView,
    Foreign,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Relation {
    pub name: Name,
    pub kind: RelationKind,
    pub owner: String,
    pub grants: Vec<Grant>,
    /// Whether it belongs to an extension.
    pub extension: bool,
    pub row_security: bool,
    pub force_row_security: bool,
    /// Whether Supabase Realtime is sent its deletions.
    #[serde(default)]
    pub published: bool,
    /// Whether a comment or a statement in the files speaks of its having no row security.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_left_open: bool,
    /// In order, without dropped ones.
    pub columns: Vec<Column>,
    pub policies: Vec<Policy>,
    pub checks: Vec<Check>,
    /// With those that a partition inherits, but not the internal copies that point at each
    /// partition of a partitioned parent.
    pub foreign_keys: Vec<ForeignKey>,
    /// With those behind primary keys, unique and exclusion constraints.
    pub indexes: Vec<Index>,
    /// Those that fire in an ordinary session, in firing (name) order, without internal ones.
    pub triggers: Vec<Trigger>,
    /// Those that fire in an ordinary session, without a view's own `_RETURN`.
    pub rules: Vec<RewriteRule>,
    /// The partitioned table or inheritance parents.
    pub parents: Vec<Name>,
    /// For a partition, `pg_get_partition_constraintdef`, or `true` if it has none.
    pub partition_constraint: Option<String>,
    /// For views and materialized views.
    pub view: Option<View>,
    /// The lines of its comment that start with `@`, which tell PostGraphile how to serve it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tags: Vec<String>,
}

impl Relation {
    /// Whether it stores rows of its own or stands for partitions that do.
    pub(crate) fn is_table(&self) -> bool {
        self.view.is_none()
    }

    pub(crate) fn column(&self, name: &str) -> Option<&Column> {
        self.columns.iter().find(|column| column.name == name)
    }

    pub(crate) fn primary_key(&self) -> Option<&Index> {
        self.indexes.iter().find(|index| index.primary)
    }

    /// The columns of each unique index that covers every row and has no expression.
    pub(crate) fn unique_keys(&self) -> impl Iterator<Item = Vec<&str>> {
        let whole = self.indexes.iter().filter(|index| index.unique && index.predicate.is_none());
        whole.filter_map(Index::columns)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Column {
    pub name: String,
    /// As `format_type` gives it, with the modifier: `character varying(21)`, `public.mood[]`.
    pub sql_type: String,
    /// False for a `NOT NULL … NOT VALID` constraint.
    pub not_null: bool,
    /// The default, or for a generated column its expression.
    pub default: Option<String>,
    pub generation: Option<Generation>,
    /// Whether its collation lets different strings compare equal.
    pub nondeterministic: bool,
    /// Column privileges only.
    pub grants: Vec<Grant>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Generation {
    IdentityAlways,
    IdentityByDefault,
    /// Stored or virtual.
    Computed,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Policy {
    pub name: String,
    pub permissive: bool,
    /// `None` is `FOR ALL`.
    pub command: Option<Command>,
    pub roles: Vec<String>,
    pub using: Option<String>,
    pub check: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Check {
    pub name: String,
    /// The bare expression. In a domain's check the value is `VALUE`.
    pub expression: String,
    /// Whether existing rows are known to satisfy it. Constraints `NOT ENFORCED` are left out.
    pub validated: bool,
    /// `NO INHERIT`: it does not bind the rows of child tables.
    pub local_only: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct ForeignKey {
    pub name: String,
    pub columns: Vec<String>,
    pub parent: Name,
    pub parent_columns: Vec<String>,
    pub match_full: bool,
    pub on_delete: Action,
    pub on_update: Action,
    /// The columns that `ON DELETE SET NULL` or `SET DEFAULT` would set.
    pub reset_on_delete: Vec<String>,
    pub deferrable: bool,
    pub initially_deferred: bool,
    pub validated: bool,
    /// False when it is `NOT ENFORCED` or its triggers are disabled.
    pub enforced: bool,
    /// As `pg_get_constraintdef` gives it.
    pub definition: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Action {
    #[serde(rename = "no_action")]
    Nothing,
    Restrict,
    Cascade,
    SetNull,
    SetDefault,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Index {
    pub name: String,
    /// Such as `btree` or `gin`.
    pub method: String,
    pub unique: bool,
    pub primary: bool,
    /// Whether it backs a constraint of the same name.
    pub constraint: bool,
    pub deferrable: bool,
    pub initially_deferred: bool,
    pub nulls_not_distinct: bool,
    /// Without `INCLUDE` columns.
    pub keys: Vec<IndexKey>,
    pub predicate: Option<String>,
    /// `pg_get_constraintdef` if it backs a constraint, else `pg_get_indexdef`.
    pub definition: String,
}

impl Index {
    /// Whether it refuses a row because of another.
    pub(crate) fn can_clash(&self) -> bool {
        self.unique || self.is_exclusion()
    }

    pub(crate) fn is_exclusion(&self) -> bool {
        self.keys.iter().any(|key| key.operator.is_some())
    }

    /// The key columns, unless one of the keys is an expression.
    pub(crate) fn columns(&self) -> Option<Vec<&str>> {
        self.keys.iter().map(|key| key.column.as_deref()).collect()
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct IndexKey {
    /// The column's bare name; `None` for an expression.
    pub column: Option<String>,
    /// The key as SQL, whether column or expression.
    pub expression: String,
    /// In an exclusion constraint (or `WITHOUT OVERLAPS` key), the operator's bare name.
    pub operator: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Trigger {
    pub name: String,
    pub function: Name,
    pub timing: Timing,
    /// `FOR EACH ROW`.
    pub row: bool,
    /// `INSERT`, `UPDATE`, `DELETE` or `TRUNCATE`.
    pub events: Vec<Privilege>,
    /// Those of `UPDATE OF`.
    pub columns: Vec<String>,
    pub arguments: Vec<String>,
    pub deferrable: bool,
    pub initially_deferred: bool,
    /// The names of its transition tables.
    pub old_table: Option<String>,
    pub new_table: Option<String>,
    /// As `pg_get_triggerdef` gives it. PostgreSQL has no other way to print the `WHEN` clause.
    pub definition: String,
}

impl Trigger {
    pub(crate) fn fires_on(&self, command: Command) -> bool {
        self.events.contains(&command.privilege())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "UPPERCASE")]
pub(crate) enum Timing {
    Before,
    After,
    #[strum(serialize = "INSTEAD OF")]
    Instead,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct RewriteRule {
    pub name: String,
    pub command: Command,
    /// As `pg_get_ruledef` gives it.
    pub definition: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct View {
    /// As `pg_get_viewdef` gives it, not pretty-printed.
    pub query: String,
    pub security_invoker: bool,
    pub security_barrier: bool,
    pub check_option: Option<CheckOption>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum CheckOption {
    Local,
    Cascaded,
}
