//! The built-in engine. A `forbid` beats every `permit`, so no tenant outranks the platform.
//!
//! Cedar skips a policy that fails to evaluate. Here that denies.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Weak};

use anyhow::Context as _;
use cedar_policy::{
    ActionConstraint, Authorizer, Context, Effect, Entities, Entity, EntityId, EntityUid, PolicyId,
    PolicySet, Request, RestrictedExpression as Literal,
};
use itertools::Itertools;
use moka::sync::Cache;
use partywall_store::Transaction;
use partywall_tenancy::TenantId;
use serde_json::{Number, Value};

use super::cost::{Cost, Sizes};
use super::question::{Party, Properties};
use super::spelling::Spellings;
use super::{Question, Ruling, STARTER, UNNAMED_TOOL, parse};
use crate::gate::account;
use crate::record::{Record, digest, record};
use crate::{Error, Result};

const PLATFORMS: &str = "the platform's ";
/// About how much memory a byte of a policy takes once it is parsed.
const PARSED_BYTES: usize = 48;
const MOST_DOCUMENTS: u64 = 100_000;

/// A document's owner, unless it is the platform's text, and the digest of that text.
type DocumentKey = (Option<TenantId>, [u8; 32]);

pub(crate) struct Cedar {
    /// The documents that some [`Rules`] still hold, so that a change parses only what has changed.
    parsed: Cache<DocumentKey, Weak<Parsed>>,
}

#[derive(Default)]
struct Parsed {
    forbids: PolicySet,
    permits: PolicySet,
    /// The actions that a `forbid` names; `None` stands for all.
    forbidden: HashSet<Option<String>>,
    steps: Spellings,
    costs: Vec<Cost>,
    /// The length of its text, unless all tenants share it.
    own_bytes: usize,
}

/// Every policy that applies to one tenant, the platform's first, each under the words that a ruling names it by.
#[derive(Clone, Default)]
pub(crate) struct Rules(Arc<[(String, Arc<Parsed>)]>);

record! { Stored { shared: bool, name: String, cedar: String, } }

/// The same policies, as they are stored.
#[derive(Default)]
pub(crate) struct Texts(Vec<Stored>);

impl Texts {
    pub(super) async fn read(transaction: &mut Transaction) -> Result<Self> {
        const SQL: &str = "
            SELECT tenant_id = 'platform' AS shared, name, cedar FROM policy.policies
            WHERE tenant_id IN ($1, 'platform') ORDER BY shared DESC, name";
        let rows = transaction.query(SQL, &[]).await?;
        account::has_read(&rows);
        Stored::all(&rows).map(Self)
    }
}

impl Cedar {
    pub(super) fn new() -> Self {
        let lru = moka::policy::EvictionPolicy::lru();
        Self { parsed: Cache::builder().max_capacity(MOST_DOCUMENTS).eviction_policy(lru).build() }
    }

    pub(super) async fn parse(&self, tenant: &TenantId, texts: Texts) -> Result<Rules> {
        let mut rules = Vec::new();
        for Stored { shared, name, cedar } in texts.0 {
            let owner = (!shared && cedar != STARTER).then(|| tenant.clone());
            let parsed = self.document((owner, digest(cedar.as_bytes())), &cedar).await?;
            rules.push((
                format!("{}policy `{name}`", if shared { PLATFORMS } else { "the " }),
                parsed,
            ));
        }
        Ok(Rules(rules.into()))
    }

    async fn document(&self, key: DocumentKey, text: &str) -> Result<Arc<Parsed>> {
        let known = || self.parsed.get(&key)?.upgrade();
        if known().is_none() {
            account::compute().await?;
        }
        // Another request may have parsed it while this one waited.
        if let Some(parsed) = known() {
            return Ok(parsed);
        }
        let parsed = parse::with_stack(|| Parsed::new(text))?.map_err(Error::internal)?;
        let own_bytes = if key.0.is_some() { text.len() } else { 0 };
        let parsed = Arc::new(Parsed { own_bytes, ..parsed });
        self.parsed.insert(key, Arc::downgrade(&parsed));
        Ok(parsed)
    }
}

impl Parsed {
    fn new(text: &str) -> anyhow::Result<Self> {
        let mut parsed = Self::default();
        for policy in parse::shallow(text).context("a stored policy does not parse")?.policies() {
            let (actions, json) = (named_actions(policy.action_constraint()), policy.to_json()?);
            parsed.costs.push(Cost::of(&json, actions.as_deref()));
            if actions
                .as_ref()
                .is_none_or(|all| all.iter().any(|it| it.id().unescaped() == Question::STEP))
            {
                parsed.steps.collect(&json);
            }
            if policy.effect() == Effect::Permit {
                parsed.permits.add(policy.clone())?;
                continue;
            }
            match actions {
                Some(actions) => parsed
                    .forbidden
                    .extend(actions.iter().map(|it| Some(it.id().unescaped().to_owned()))),
                None => parsed.forbidden.extend([None]),
            }
            parsed.forbids.add(policy.clone())?;
        }
        Ok(parsed)
    }
}

pub(super) fn named_actions(constraint: ActionConstraint) -> Option<Vec<EntityUid>> {
    match constraint {
        ActionConstraint::Any => None,
        ActionConstraint::In(actions) => Some(actions),
        ActionConstraint::Eq(action) => Some(vec![action]),
    }
}

impl Rules {
    /// About how much memory only this tenant's policies take.
    pub(crate) fn bytes(&self) -> usize {
        self.0.iter().map(|(name, parsed)| name.len() + parsed.own_bytes * PARSED_BYTES).sum()
    }

    /// The most steps that deciding can take.
    pub(super) fn cost(&self, question: &Question) -> u64 {
        let mut sizes = Sizes::of(question);
        let costs = self.0.iter().flat_map(|(_, parsed)| &parsed.costs);
        let once =
            costs.fold(sizes.translation(), |sum, cost| sum.saturating_add(cost.on(&mut sizes)));
        once.saturating_mul(if question.is_unapproved_tool() { 2 } else { 1 })
    }

    pub(super) fn may_forbid(&self, action: &str) -> bool {
        let mut forbidden = self.0.iter().flat_map(|(_, parsed)| &parsed.forbidden);
        forbidden.any(|name| name.as_deref().is_none_or(|name| name == action))
    }

    pub(super) fn decide(&self, question: &Question) -> Ruling {
        if let Some(misspelt) = question.step().and_then(|action| self.misspelling(action)) {
            return Ruling::deny(misspelt);
        }
        self.evaluate(question).unwrap_or_else(|error| Ruling::failure(format!("{error:#}")))
    }

    /// A policy may name two spellings on purpose. A tenant's cannot excuse one that misses the platform's.
    fn misspelling(&self, action: &str) -> Option<String> {
        let same_owner = |a: &(String, _), b: &(String, _)| {
            a.0.starts_with(PLATFORMS) == b.0.starts_with(PLATFORMS)
        };
        let mut unnamed = (self.0.chunk_by(same_owner))
            .take_while(|policies| !policies.iter().any(|(_, parsed)| parsed.steps.names(action)))
            .flatten();
        unnamed.find_map(|(name, parsed)| {
            let missed = parsed.steps.near_miss(action)?;
            Some(format!(
                "the action differs only by letter case or blanks from `{missed}` in {name}"
            ))
        })
    }

    fn evaluate(&self, question: &Question) -> anyhow::Result<Ruling> {
        let asked = translate(question).context("the request cannot be converted for Cedar")?;
        if let Some((name, _)) = self.matching(&asked, |it| &it.forbids)?.first() {
            return Ok(Ruling::deny(format!("forbidden by {name}")));
        } else if let Some(role) = question.by_role {
            return Ok(Ruling::by_role(role));
        }
        let mut permits = self.matching(&asked, |it| &it.permits)?;
        let mut refusal = "permitted by no policy";
        if question.is_unapproved_tool() {
            let unnamed = translate(&question.of_unnamed_tool())?;
            let blanket: HashSet<_> =
                self.matching(&unnamed, |it| &it.permits)?.into_iter().collect();
            permits.retain(|permit| !blanket.contains(permit));
            refusal = UNNAMED_TOOL;
        }
        Ok(match permits.first() {
            Some((name, _)) => Ruling::allow(format!("permitted by {name}")),
            None => Ruling::deny(refusal.into()),
        })
    }

    /// Each policy of that part which applies, under its document's name.
    fn matching(
        &self,
        (request, entities): &(Request, Entities),
        part: fn(&Parsed) -> &PolicySet,
    ) -> anyhow::Result<Vec<(&str, PolicyId)>> {
        let mut matched = Vec::new();
        for (name, parsed) in self.0.iter().filter(|(_, parsed)| !part(parsed).is_empty()) {
            let response = Authorizer::new().is_authorized(request, part(parsed), entities);
            if let Some(error) = response.diagnostics().errors().next() {
                // The platform's policies are readable by every tenant, so this tells it nothing new.
                anyhow::bail!("{name} failed to evaluate, so the request is denied: {error}");
            }
            matched.extend(response.diagnostics().reason().map(|id| (name.as_str(), id.clone())));
        }
        Ok(matched)
    }
}

fn translate(question: &Question) -> anyhow::Result<(Request, Entities)> {
    let party = |party: &Party| uid(&party.kind, &party.id);
    let (principal, resource) = (party(&question.subject)?, party(&question.resource)?);
    let action = uid("Action", &question.action.name)?;
    // One entity may be both the principal and the resource. Then the subject's properties win.
    let mut attributes: HashMap<&EntityUid, HashMap<String, Literal>> = HashMap::new();
    for (uid, properties) in [
        (&action, &question.action.properties),
        (&resource, &question.resource.properties),
        (&principal, &question.subject.properties),
    ] {
        attributes.entry(uid).or_default().extend(members(properties)?);
    }
    let entity = |(uid, attributes): (&EntityUid, _)| {
        anyhow::Ok(Entity::new(uid.clone(), attributes, HashSet::new())?)
    };
    let entities = Entities::from_entities(
        attributes.into_iter().map(entity).collect::<Result<Vec<_>, _>>()?,
        None,
    )?;
    let context = Context::from_pairs(members(&question.context)?)?;
    Ok((Request::new(principal, action, resource, context, None)?, entities))
}

/// A type such as `task-list` is `task_list` to Cedar.
fn uid(kind: &str, id: &str) -> anyhow::Result<EntityUid> {
    let kind = kind.replace(|c: char| !c.is_ascii_alphanumeric() && c != ':', "_");
    Ok(EntityUid::from_type_name_and_id(kind.parse()?, EntityId::new(id)))
}

fn members(properties: &Properties) -> anyhow::Result<Vec<(String, Literal)>> {
    let member = |(name, value): (&String, _)| {
        Some(literal(value).transpose()?.map(|value| (name.clone(), value)))
    };
    properties.iter().filter_map(member).collect()
}

/// Built value by value, since Cedar's own JSON reader would take `__entity` in a tenant's data as a reference.
fn literal(value: &Value) -> anyhow::Result<Option<Literal>> {
    Ok(Some(match value {
        Value::Null => return Ok(None),
        Value::Bool(value) => Literal::new_bool(*value),
        Value::Number(value) => number(value),
        Value::String(value) => Literal::new_string(value.clone()),
        Value::Array(items) => {
            Literal::new_set(items.iter().map(literal).flatten_ok().collect::<Result<Vec<_>, _>>()?)
        }
        Value::Object(object) => Literal::new_record(members(object)?)?,
    }))
}

/// Cedar has no floats. A fraction is never dropped or rounded: `amount > 100` then fails on it, which denies.
fn number(value: &Number) -> Literal {
    let text = value
        .as_f64()
        .filter(|_| value.is_f64())
        .map_or_else(|| value.to_string(), |float| float.to_string());
    match (text.parse(), text.split_once('.')) {
        (Ok(whole), _) => Literal::new_long(whole),
        (_, Some((whole, fraction))) if whole.len() <= 14 && fraction.len() <= 4 => {
            Literal::new_decimal(text)
        }
        _ => Literal::new_string(text),
    }
}
