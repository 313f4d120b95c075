//! Everything that a caller can ask for, and who may ask.

use partywall_tenancy::Role::{self, Admin, Approver, DataPlane, Member};

const ANYBODY: &[Role] = &[Admin, Member, Approver, DataPlane];
const PEOPLE: &[Role] = &[Admin, Member, Approver];

/// What an action needs besides a role.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Mark {
    /// The tenant and the credential are looked up again first, and nothing cached is used.
    Live,
    /// It reaches the whole tenant, so a credential held to an instance or to packs is refused.
    Whole,
    /// No policy is asked. Otherwise one could lock its author out, or keep a fact from being recorded.
    Exempt,
}

macro_rules! actions {
    ($($variant:ident $name:literal $roles:expr, [$($mark:ident),*];)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub(crate) enum Action {
            $($variant,)*
        }

        impl Action {
            pub(crate) const ALL: &[Self] = &[$(Self::$variant,)*];

            /// As policies and the audit index know it: the kind of resource, a dot and a verb.
            pub(crate) fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                }
            }

            pub(crate) fn roles(self) -> &'static [Role] {
                match self {
                    $(Self::$variant => $roles,)*
                }
            }

            pub(crate) fn is(self, mark: Mark) -> bool {
                let marks: &[Mark] = match self {
                    $(Self::$variant => &[$(Mark::$mark),*],)*
                };
                marks.contains(&mark)
            }
        }
    };
}

actions! {
    ApprovalDecide    "approval.decide"     &[Admin, Approver], [Live];
    ApprovalRead      "approval.read"       PEOPLE,             [];
    AuditRead         "audit.read"          &[Admin],           [];
    AuditWitness      "audit.witness"       &[Admin, DataPlane], [Exempt];
    CredentialIssue   "credential.issue"    &[Admin],           [Live, Whole];
    CredentialRead    "credential.read"     &[Admin],           [Whole];
    CredentialRenew   "credential.renew"    &[DataPlane],       [Live, Exempt];
    CredentialRevoke  "credential.revoke"   &[Admin],           [Live, Whole, Exempt];
    DataPlaneForget   "data_plane.forget"   &[Admin],           [Live];
    DataPlaneRead     "data_plane.read"     PEOPLE,             [];
    DataPlaneReport   "data_plane.report"   &[DataPlane],       [Exempt];
    DefinitionRead    "definition.read"     ANYBODY,            [];
    DefinitionSet     "definition.set"      &[Admin],           [Live, Whole];
    DefinitionWrite   "definition.write"    &[Admin],           [Live];
    EventDeliver      "event.deliver"       &[DataPlane],       [Exempt];
    EventRead         "event.read"          ANYBODY,            [];
    GrantRead         "grant.read"          &[Admin],           [Whole];
    GrantRevoke       "grant.revoke"        &[Admin],           [Live, Whole, Exempt];
    GrantUse          "grant.use"           ANYBODY,            [Live];
    GrantWrite        "grant.write"         &[Admin],           [Live, Whole];
    IdentityRead      "identity.read"       ANYBODY,            [Exempt];
    InstanceCreate    "instance.create"     &[Admin],           [Live, Whole];
    InstanceRead      "instance.read"       ANYBODY,            [];
    InstanceWrite     "instance.write"      &[Admin],           [Live];
    IssuerRead        "issuer.read"         &[Admin],           [Whole];
    IssuerWrite       "issuer.write"        &[Admin],           [Live, Whole];
    PolicyEvaluate    "policy.evaluate"     ANYBODY,            [Exempt];
    PolicyRead        "policy.read"         PEOPLE,             [Exempt];
    PolicyWrite       "policy.write"        &[Admin],           [Live, Whole, Exempt];
    RetentionRead     "retention.read"      PEOPLE,             [];
    RetentionWrite    "retention.write"     &[Admin],           [Live, Whole];
    SessionEnd        "session.end"         PEOPLE,             [Exempt];
    SessionRead       "session.read"        ANYBODY,            [Exempt];
    SessionStart      "session.start"       PEOPLE,             [Live, Exempt];
    StepDecide        "step.decide"         &[DataPlane],       [Exempt];
    StepReport        "step.report"         &[DataPlane],       [Exempt];
    TaskClaim         "task.claim"          &[DataPlane],       [];
    TaskReclaim       "task.reclaim"        &[Member, DataPlane], [Exempt];
    TaskReport        "task.report"         &[DataPlane],       [Exempt];
    TaskGraphCancel   "task_graph.cancel"   &[Admin, Member],   [Live];
    TaskGraphCreate   "task_graph.create"   &[Admin, Member, DataPlane], [];
    TaskGraphRead     "task_graph.read"     ANYBODY,            [];
    TaskGraphRetry    "task_graph.retry"    &[Admin, Member],   [Live];
    TriggerDelete     "trigger.delete"      &[Admin],           [Live, Whole];
    TriggerFire       "trigger.fire"        &[Member],          [Whole, Exempt];
    TriggerRead       "trigger.read"        PEOPLE,             [Whole];
    TriggerWrite      "trigger.write"       &[Admin],           [Live, Whole];
    UsageRead         "usage.read"          PEOPLE,             [];
    UserRead          "user.read"           &[Admin],           [Whole];
    UserWrite         "user.write"          &[Admin],           [Live, Whole];
}

impl Action {
    pub(crate) fn resource_kind(self) -> &'static str {
        self.name().split('.').next().unwrap_or_default()
    }
}
