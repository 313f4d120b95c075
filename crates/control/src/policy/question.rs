//! What an engine is asked. `validate` declares the same shapes to Cedar.

use partywall_tenancy::{Exact, Role, StepRequest, TenantId};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use utoipa::ToSchema;

use crate::gate::{Action, Profile};

pub(super) type Properties = Map<String, Value>;

/// A subject or a resource.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub(crate) struct Party {
    #[serde(rename = "type")]
    pub(super) kind: String,
    pub(super) id: String,
    #[serde(default)]
    #[schema(value_type = Object)]
    pub(super) properties: Properties,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub(crate) struct Verb {
    pub(super) name: String,
    #[serde(default, skip_serializing_if = "Map::is_empty")]
    #[schema(value_type = Object)]
    pub(super) properties: Properties,
}

/// An AuthZEN access evaluation request.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub(crate) struct Question {
    pub(super) subject: Party,
    pub(super) action: Verb,
    pub(super) resource: Party,
    #[serde(default)]
    #[schema(value_type = Object)]
    pub(super) context: Properties,
    /// The role that already permits it, so that a policy can only forbid.
    #[serde(skip)]
    pub(super) by_role: Option<Role>,
    /// It holds a number that a double would round.
    #[serde(skip)]
    pub(super) beyond_doubles: bool,
}

impl Question {
    pub(crate) const STEP: &str = "step";
    pub(crate) const CROSS_TENANT_READ: &str = "cross_tenant.read";

    pub(crate) fn of_action(profile: &Profile, action: Action, resource: &str) -> Self {
        let resource = (action.resource_kind(), resource, profile.principal.tenant());
        Self {
            by_role: Some(profile.role),
            ..Self::new(profile, action.name(), resource, json!({}))
        }
    }

    pub(crate) fn of_step(
        profile: &Profile,
        step: &StepRequest,
        input: &Exact,
        approved: bool,
    ) -> Self {
        let context = json!({
            "action": step.action,
            "approved": approved,
            "correlation_id": step.correlation_id,
            "on_behalf_of": step.on_behalf_of,
            "tool": step.tool,
        });
        let resource = (Self::STEP, &*step.step_id.to_string(), profile.principal.tenant());
        let mut question = Self::new(profile, Self::STEP, resource, context);
        if input.value.is_object() {
            question.context.insert("input".into(), input.value.clone());
            question.beyond_doubles = input.beyond_doubles;
        }
        question
    }

    /// What a step is about to do, if the question is about one.
    pub(super) fn step(&self) -> Option<&str> {
        self.context.get("action")?.as_str().filter(|_| self.action.name == Self::STEP)
    }

    /// Only a policy that names the tool can permit such a step.
    pub(super) fn is_unapproved_tool(&self) -> bool {
        let is = |member| self.context.get(member) == Some(&Value::Bool(true));
        self.step().is_some() && is("tool") && !is("approved")
    }

    /// The same call of a tool that no policy is meant for. Whatever permits that too does not name the tool.
    pub(super) fn of_unnamed_tool(&self) -> Self {
        let mut other = self.clone();
        other.context.insert("action".into(), "partywall-unnamed-tool".into());
        other
    }

    /// Put to the policies of `owner`, about a reader from another tenant.
    pub(crate) fn of_grant(reader: &Profile, owner: &TenantId, kind: &str, id: &str) -> Self {
        Self::new(reader, Self::CROSS_TENANT_READ, (kind, id, owner), json!({}))
    }

    /// A tenant's own question. Whatever it says about tenants is replaced by the one that asks.
    pub(super) fn asked_by(mut self, tenant: &TenantId) -> Self {
        for properties in
            [&mut self.subject.properties, &mut self.resource.properties, &mut self.context]
        {
            properties.insert("tenant_id".into(), tenant.as_str().into());
        }
        self.with_defaults()
    }

    fn new(
        profile: &Profile,
        action: &str,
        (kind, id, owner): (&str, &str, &TenantId),
        context: Value,
    ) -> Self {
        let scope = profile.principal.scope();
        let subject = Party {
            kind: if profile.role == Role::DataPlane { "service" } else { "user" }.into(),
            id: profile.principal.subject().into(),
            properties: properties(json!({
                "tenant_id": scope.tenant_id,
                "role": profile.role,
                "business_instance_id": scope.business_instance_id,
                "domain_packs": scope.domain_packs,
            })),
        };
        let id = if id.is_empty() { "*" } else { id };
        let resource = Party {
            kind: kind.into(),
            id: id.into(),
            properties: properties(json!({"tenant_id": owner})),
        };
        let action = Verb { name: action.into(), properties: Map::new() };
        let mut question = Self {
            subject,
            action,
            resource,
            context: properties(context),
            by_role: None,
            beyond_doubles: false,
        };
        question.context.insert("tenant_id".into(), owner.as_str().into());
        question.with_defaults()
    }

    /// These are always there, so that a policy about steps that names no action does not fail on the rest.
    fn with_defaults(mut self) -> Self {
        self.context.entry("action").or_insert_with(|| self.action.name.as_str().into());
        self.context.entry("input").or_insert_with(|| json!({}));
        self.context.entry("approved").or_insert(false.into());
        if self.action.name == Self::STEP {
            self.context.entry("tool").or_insert(false.into());
        }
        self
    }
}

/// The members of an object that are not null.
fn properties(object: Value) -> Properties {
    let Value::Object(mut members) = object else { return Map::new() };
    members.retain(|_, value| !value.is_null());
    members
}
