//! Policy. Every question is an AuthZEN request, put to the built-in Cedar engine or to an outside one.

mod authzen;
mod cedar;
mod cost;
pub(crate) mod documents;
mod outside;
mod parse;
mod question;
mod spelling;
mod validate;

use partywall_store::Transaction;
use partywall_tenancy::{Role, TenantId};
use url::Url;
use utoipa_axum::router::OpenApiRouter;

use self::cedar::Cedar;
pub(crate) use self::cedar::{Rules, Texts};
use self::outside::Outside;
pub(crate) use self::question::Question;
use crate::Result;
use crate::gate::account;
use crate::plane::Plane;

/// The policy that a new tenant starts with.
pub(crate) const STARTER: &str = "// Lets this tenant's data planes take any step. Replace it, or add a `forbid`.\n\
    permit (principal, action == Action::\"step\", resource);\n";

/// Why a tool's call is refused, even if a policy permits every step.
const UNNAMED_TOOL: &str = "no policy permits this call of the tool by name";

pub(crate) fn routes() -> OpenApiRouter<Plane> {
    authzen::routes().merge(documents::routes())
}

/// An engine's answer.
#[derive(Clone, Debug)]
pub(crate) struct Ruling {
    pub(crate) allowed: bool,
    /// The engine gave no answer, which denies.
    pub(crate) failed: bool,
    pub(crate) reason: String,
}

impl Ruling {
    fn allow(reason: String) -> Self {
        Self { allowed: true, failed: false, reason }
    }

    pub(crate) fn deny(reason: String) -> Self {
        Self { allowed: false, failed: false, reason }
    }

    pub(crate) fn by_role(role: Role) -> Self {
        Self::allow(format!("permitted by the role `{role}`"))
    }

    fn failure(reason: String) -> Self {
        Self { allowed: false, failed: true, reason }
    }
}

pub(crate) enum Engine {
    Cedar(Cedar),
    Outside(Outside),
}

impl Engine {
    pub(crate) fn new(url: Option<&Url>, token: Option<String>) -> anyhow::Result<Self> {
        Ok(match url {
            Some(url) => Self::Outside(Outside::new(url, token)?),
            None => Self::Cedar(Cedar::new()),
        })
    }

    /// The policies of the transaction's tenant, under the platform's.
    pub(crate) async fn read(&self, transaction: &mut Transaction) -> Result<Texts> {
        match self {
            Self::Cedar(_) => Texts::read(transaction).await,
            Self::Outside(_) => Ok(Texts::default()),
        }
    }

    pub(crate) async fn parse(&self, tenant: &TenantId, texts: Texts) -> Result<Rules> {
        match self {
            Self::Cedar(cedar) => cedar.parse(tenant, texts).await,
            Self::Outside(_) => Ok(Rules::default()),
        }
    }

    /// Whether asking could refuse an action of the API that the caller's role includes.
    pub(crate) fn has_a_say(&self, rules: &Rules, action: &str) -> bool {
        matches!(self, Self::Outside(_)) || rules.may_forbid(action)
    }

    /// Fails only if the tenant's share of processor time is in use.
    pub(crate) async fn decide(&self, rules: &Rules, question: &Question) -> Result<Ruling> {
        Ok(match self {
            Self::Cedar(_) => match rules.cost(question) {
                ..=cost::LIGHT => rules.decide(question),
                cost if cost <= cost::MOST => account::compute().await.map(|()| rules.decide(question))?,
                _ => Ruling::failure(format!("{}, which denies", cost::REFUSAL)),
            },
            // It may round the number, or pass over a rule that fails on its text.
            Self::Outside(_) if question.beyond_doubles => Ruling::deny(
                "a number has more digits than the decision point is sure to keep; send it as a string".into(),
            ),
            Self::Outside(outside) => outside.decide(question).await,
        })
    }
}
