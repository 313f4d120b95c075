//! What an uploaded policy must meet: it parses, and where it is about our actions, it type-checks.

use std::sync::LazyLock;

use cedar_policy::{EntityUid, Policy, PolicySet, Schema, ValidationMode, Validator};
use itertools::Itertools;
use miette::Diagnostic;

use super::cedar::named_actions;
use super::{Question, parse};
use crate::gate::Action;
use crate::{Error, Result};

const POLICY_BYTES: usize = 64 << 10;

/// Mirrors what [`Question`] builds. `input` is the workload's own, so a policy must test it with `has`.
static VALIDATOR: LazyLock<Validator> = LazyLock::new(|| {
    const CONTEXT: &str = "action: String, tenant_id: String, approved: Bool, input: {}";
    let declare = |action: &str, resources: &str, more: &str| {
        format!(
            r#"action "{action}" appliesTo {{ principal: [user, service], resource: [{resources}], context: {{ {CONTEXT}{more} }} }};"#
        )
    };
    let schema = format!(
        "entity user, service {{ tenant_id: String, role: String, business_instance_id?: String, domain_packs?: Set<String> }};
         entity {} {{ tenant_id: String }}; {} {} {}",
        Action::ALL.iter().map(|it| it.resource_kind()).filter(|kind| *kind != "user").unique().join(", "),
        Action::ALL.iter().map(|it| declare(it.name(), it.resource_kind(), "")).join(" "),
        declare(Question::STEP, "step", ", tool: Bool, correlation_id: String, on_behalf_of?: String"),
        declare(Question::CROSS_TENANT_READ, "task_graph, definition", ""),
    );
    Validator::new(
        Schema::from_cedarschema_str(&schema).expect("the schema is built from constants").0,
    )
});

/// Gives warnings about what is valid, but likely a mistake. Call it within [`parse::with_stack`].
pub(super) fn validate(text: &str) -> Result<Vec<String>> {
    if text.len() > POLICY_BYTES {
        return Err(Error::invalid(format!("`cedar` must be at most {POLICY_BYTES} bytes long")));
    }
    let policies = parse::as_written(text).map_err(|error| located(text, &*error, ""))?;
    if policies.num_of_templates() > 0 {
        return Err(Error::invalid(
            "`cedar` holds a policy template, which is not supported; write out the policy",
        ));
    }
    if policies.is_empty() {
        return Err(Error::invalid("`cedar` holds no policy"));
    }
    parse::shallow(text).map_err(|error| Error::invalid(format!("`cedar`: {error:#}")))?;
    // Other actions are the tenant's own, asked through AuthZEN, and we know nothing of their shape.
    let known = |action: &EntityUid| VALIDATOR.schema().actions().contains(action);
    let is_ours = |policy: &&Policy| {
        named_actions(policy.action_constraint())
            .as_ref()
            .is_some_and(|actions| actions.iter().all(known))
    };
    let ours = PolicySet::from_policies(policies.policies().filter(is_ours).cloned())
        .map_err(Error::internal)?;
    let outcome = VALIDATOR.validate(&ours, ValidationMode::Strict);
    match outcome.validation_errors().next() {
        Some(error) if error.to_string().contains("`input.") => Err(located(
            text,
            error,
            "; test for it first, as in `context.input has amount && ...`",
        )),
        Some(error) => Err(located(text, error, "")),
        None => {
            let named = policies.policies().filter_map(|it| named_actions(it.action_constraint()));
            let unknown = named.flatten().filter(|action| !known(action)).sorted().dedup();
            Ok(unknown.take(10).map(|action| never_asked(&action)).collect())
        }
    }
}

fn never_asked(action: &EntityUid) -> String {
    format!(
        "only your own AuthZEN requests can ask about {action}; \
         a step is Action::\"step\", with its name in context.action"
    )
}

fn located(text: &str, error: &dyn Diagnostic, advice: &str) -> Error {
    let offset =
        error.labels().and_then(|mut labels| labels.next()).map_or(0, |label| label.offset());
    let line = text.bytes().take(offset).filter(|byte| *byte == b'\n').count() + 1;
    let help = error
        .help()
        .map(|help| format!("; {help}"))
        .filter(|_| advice.is_empty())
        .unwrap_or_default();
    let mut message = format!("`cedar`, line {line}: {error}{help}{advice}");
    message.truncate(message.floor_char_boundary(1000));
    Error::invalid(message)
}
