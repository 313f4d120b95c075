//! The name and explanation of every kind of finding, and the conformance rules.

mod conformance;
mod explain;
mod keys;

use serde::Serialize;

pub(crate) use conformance::conformance;

/// A cause of findings, in the order that reports rank them.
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
    strum::Display,
    strum::EnumIter,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
#[non_exhaustive]
pub enum Rule {
    /// The role is, or can become, one that row security does not bind.
    RoleBypassesRowSecurity,
    /// The role owns a table, its schema, or something that its policies depend on.
    RoleOwnsObject,
    /// No table in the schema has row security.
    NoRowSecurity,
    /// A reachable tenant table, partition or inheritance child has row security off.
    RowSecurityOff,
    /// The policies admit a read or write of another tenant's row.
    PolicyAdmitsOtherTenant,
    /// Rows are reachable with the context absent or empty.
    OpenWithoutContext,
    /// A cached plan keeps the tenant that an immutable function read.
    ContextFrozenInPlan,
    /// A view reads or writes with its owner's rights.
    ViewBypassesPolicies,
    /// A filtering view is no security barrier.
    ViewNotBarrier,
    /// A `LEAKPROOF` function runs on rows before row security does.
    ConditionRunsEarly,
    /// A materialized view stores other tenants' rows.
    MaterializedViewExposed,
    /// A definer function or procedure reaches another tenant's rows.
    DefinerFunctionLeaks,
    /// A trigger or rule carries a write or a read to another tenant's rows.
    TriggerCrossesTenants,
    /// The role can make another tenant's user a member, and then act on that user.
    MembershipCrossesTenants,
    /// A caller has a say in the signed claims that name its tenant.
    ClaimsCanBeChosen,
    /// The role can put its own table or function in place of one that a helper names.
    NameCanBeShadowed,
    /// The role may `TRUNCATE`, which ignores policies.
    TruncateGranted,
    /// The role may attach a trigger or a foreign key to a tenant table.
    DdlPrivilegeGranted,
    /// The role may set a sequence that other tenants draw from.
    SequenceWritable,
    /// A foreign key's action changes another tenant's rows.
    CascadeCrossesTenants,
    /// The role can write rows that every tenant shares.
    SharedRowWritable,
    /// A reachable table has no tenant key, and holds or may hold tenants' data.
    KeylessTableHoldsTenantData,
    /// A row can refer to another tenant's row.
    ReferenceCrossesTenants,
    /// A unique or exclusion constraint tells whether another tenant has a value.
    ConstraintRevealsValue,
    /// A public bucket is served without policies.
    BucketIsPublic,
    /// Realtime sends one tenant's data to subscribers of others.
    BroadcastCrossesTenants,
    /// Large objects are in use, and row security does not cover them.
    LargeObjectsShared,
    /// A role that reaches every tenant's rows may be one that tenants' sessions use.
    RoleLeftOut,
    /// A row that ties a user to a tenant may not be meant as a membership.
    MembershipUnclear,
    /// An expression or function is beyond the prover.
    NotUnderstood,
    /// The proof leans on a table whose rows the role can forge.
    LeansOnForgeableTable,
    /// There is no tenant-facing role, or it reaches nothing, so a proof would be empty.
    NoTenantRole,
    /// A statement that touches the object was not loaded.
    StatementSkipped,
    /// The positive control failed: a tenant does not see its own row.
    OwnRowsHidden,
    /// Under API access, privileges that only raw SQL could use.
    SqlOnlyPath,
    /// The role owns a table, bypasses row security, or is a member of a role that does.
    PrivilegedRole,
    /// A table has no tenant key.
    TenantKeyMissing,
    /// The tenant key can be NULL.
    TenantKeyNullable,
    /// Row security is not both enabled and forced.
    RowSecurityNotForced,
    /// No restrictive policy keeps the role to its tenant.
    NoRestrictivePolicy,
    /// The policies admit a row that is no tenant's with the context absent or empty.
    EmptyContextNotDenied,
    /// A privilege lacks its permissive policy, or a policy its privilege.
    PolicyPrivilegeMismatch,
    /// A table that is not mixed can hold the shared value.
    SharedValueAllowed,
    /// A foreign key does not hold both rows to one tenant.
    ForeignKeyOmitsTenant,
    /// A NULL switches a composite foreign key off.
    ForeignKeyNotNullSafe,
    /// An index does not lead with the tenant key.
    IndexNotTenantLeading,
    /// Row security keeps the planner from using an index.
    IndexUnusable,
    /// A definer function has more reach than it needs.
    DefinerFunction,
}
