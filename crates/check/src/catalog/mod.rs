//! What PostgreSQL's catalog says about a database. It serialises as the snapshot.
//!
//! All SQL text here is deparsed with an empty `search_path`, so a name without a schema is in
//! `pg_catalog`. Only function bodies given as strings are as their author wrote them. Objects of
//! `pg_catalog`, `information_schema`, TOAST and temporary schemas are left out.

mod platform;
mod queries;
mod read;
mod schema;
#[cfg(test)]
mod tests;

use std::{collections::BTreeMap, fmt};

use serde::{Deserialize, Serialize};

pub(crate) use platform::{AUTH_ROLE, OPERATION, Service, TOPIC};
pub(crate) use read::{read, read_in_transaction};
pub(crate) use schema::Schema;

/// The grantee, and the policy role, that means everyone. No real role can have this name.
pub(crate) const PUBLIC: &str = "public";

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Catalog {
    /// Such as 150018.
    pub server_version: u32,
    /// The role that read the catalog.
    pub reader: String,
    pub database: Database,
    /// Every role of the cluster, the `pg_…` ones too.
    pub roles: Vec<Role>,
    pub namespaces: Vec<Namespace>,
    /// Tables, views, materialized views and foreign tables, ordered by name.
    pub relations: Vec<Relation>,
    /// Ordered by name and argument types.
    pub functions: Vec<Function>,
    /// Enums, domains and composite types.
    pub types: Vec<UserType>,
    /// Operators defined outside `pg_catalog`.
    pub operators: Vec<Operator>,
    /// Casts that call a function outside `pg_catalog` and outside any extension.
    pub casts: Vec<Cast>,
    /// Functions and relations of `pg_catalog` on which a privilege was granted after `initdb`.
    pub system_grants: Vec<SystemGrant>,
    /// Ordered by name.
    pub sequences: Vec<Sequence>,
    /// Foreign servers and foreign-data wrappers.
    pub servers: Vec<Server>,
    /// The roles that own a large object, or hold a privilege on one.
    pub large_object_holders: Vec<String>,
    /// The functions of `pg_catalog` that were marked `LEAKPROOF` after `initdb`.
    pub altered_leakproof: Vec<String>,
    /// The buckets that Supabase Storage serves without policies. `None` if they could not be read.
    #[serde(default)]
    pub public_buckets: Option<Vec<String>>,
}

/// A schema-qualified name. It displays quoted where SQL needs it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Name {
    pub schema: String,
    pub name: String,
}

impl Name {
    /// The schema and the bare name of a displayed name, both still as SQL spells them.
    pub(crate) fn split(displayed: &str) -> (&str, &str) {
        let mut is_quoted = false;
        let is_separator = |c| {
            is_quoted ^= c == '"';
            c == '.' && !is_quoted
        };
        displayed.split_once(is_separator).unwrap_or(("", displayed))
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", crate::sql::ident(&self.schema), crate::sql::ident(&self.name))
    }
}

/// Setting names, in lower case, and their values.
pub(crate) type Settings = BTreeMap<String, String>;

/// One entry of an access list. A missing list is expanded to its default, so the owner appears.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Grant {
    pub grantee: String,
    pub privileges: Vec<Privilege>,
}

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    Hash,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    strum::Display,
    strum::EnumIter,
    strum::EnumString,
)]
#[serde(rename_all = "UPPERCASE")]
#[strum(serialize_all = "UPPERCASE")]
pub(crate) enum Privilege {
    Select,
    Insert,
    Update,
    Delete,
    Truncate,
    References,
    Trigger,
    Maintain,
    Execute,
    Usage,
    Create,
    Connect,
    Temporary,
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize, strum::Display,
)]
#[serde(rename_all = "UPPERCASE")]
#[strum(serialize_all = "UPPERCASE")]
pub(crate) enum Command {
    Select,
    Insert,
    Update,
    Delete,
}

impl Command {
    pub(crate) const ALL: [Self; 4] = [Self::Select, Self::Insert, Self::Update, Self::Delete];

    pub(crate) fn privilege(self) -> Privilege {
        match self {
            Self::Select => Privilege::Select,
            Self::Insert => Privilege::Insert,
            Self::Update => Privilege::Update,
            Self::Delete => Privilege::Delete,
        }
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Database {
    pub name: String,
    pub owner: String,
    pub grants: Vec<Grant>,
    /// From `ALTER DATABASE … SET`, over those of `ALTER ROLE ALL … SET`.
    pub settings: Settings,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Role {
    pub name: String,
    pub superuser: bool,
    pub bypass_rls: bool,
    pub create_role: bool,
    pub replication: bool,
    pub login: bool,
    pub member_of: Vec<Membership>,
    /// From `ALTER ROLE … IN DATABASE … SET`, over those of `ALTER ROLE … SET`.
    pub settings: Settings,
}

impl Role {
    /// Those of its attributes that lead around row security.
    pub(crate) fn powers(&self) -> impl Iterator<Item = &'static str> {
        let attributes = [
            (self.superuser, "SUPERUSER"),
            (self.bypass_rls, "BYPASSRLS"),
            (self.create_role, "CREATEROLE"),
            (self.replication, "REPLICATION"),
        ];
        attributes.into_iter().filter_map(|(held, name)| held.then_some(name))
    }
}

/// On PostgreSQL 15, `inherit` is the member's `rolinherit` and `set` is always true.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Membership {
    pub role: String,
    pub inherit: bool,
    pub set: bool,
    pub admin: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Namespace {
    pub name: String,
    pub owner: String,
    pub grants: Vec<Grant>,
}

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

/// A function, procedure or aggregate. Those of extensions are included, but not the constructors
/// that come with a range type.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Function {
    pub name: Name,
    pub kind: FunctionKind,
    pub owner: String,
    pub grants: Vec<Grant>,
    pub extension: bool,
    pub language: String,
    pub definer: bool,
    pub strict: bool,
    pub leakproof: bool,
    pub volatility: Volatility,
    /// The functions that an aggregate runs, without asking whether its caller may.
    pub steps: Vec<Name>,
    /// All of them in order, output and `TABLE` ones too.
    pub arguments: Vec<Argument>,
    /// As `format_type` gives it: `trigger`, `void`, `record`, `public.invoices`.
    pub returns: String,
    pub returns_set: bool,
    pub settings: Settings,
    /// For SQL and PL/pgSQL functions, `pg_get_functiondef`; empty for any other.
    pub definition: String,
    /// The lines of its comment that start with `@`, which tell PostGraphile how to serve it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tags: Vec<String>,
}

impl Function {
    pub(crate) fn inputs(&self) -> impl Iterator<Item = &Argument> {
        self.arguments.iter().filter(|argument| argument.input)
    }

    /// The name with its argument types, as `GRANT` and `ALTER ROUTINE` take it.
    pub(crate) fn signature(&self) -> String {
        let types: Vec<_> = self.inputs().map(|argument| argument.sql_type.as_str()).collect();
        format!("{}({})", self.name, types.join(", "))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum FunctionKind {
    Function,
    Procedure,
    /// Aggregate and window functions.
    Aggregate,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Volatility {
    Immutable,
    Stable,
    Volatile,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Argument {
    /// Empty if it has none.
    pub name: String,
    pub sql_type: String,
    pub input: bool,
    pub output: bool,
    pub variadic: bool,
    pub default: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct UserType {
    pub name: Name,
    pub owner: String,
    #[serde(flatten)]
    pub kind: UserTypeKind,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub(crate) enum UserTypeKind {
    Enum {
        labels: Vec<String>,
    },
    Composite {
        columns: Vec<Column>,
    },
    Domain {
        base: String,
        not_null: bool,
        default: Option<String>,
        checks: Vec<Check>,
        /// Whether its collation lets different strings compare equal.
        nondeterministic: bool,
    },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Operator {
    pub name: Name,
    pub function: Name,
    pub extension: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Cast {
    /// Both as `format_type` gives them.
    pub from: String,
    pub to: String,
    pub function: Name,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Sequence {
    pub name: Name,
    pub owner: String,
    pub grants: Vec<Grant>,
    /// The columns that take their default or identity from it, each with its table.
    pub feeds: Vec<(Name, String)>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Server {
    pub name: String,
    pub grants: Vec<Grant>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct SystemGrant {
    /// The bare name, such as `pg_read_file`, `pg_statistic` or `session_replication_role`.
    pub object: String,
    pub grantee: String,
}
