//! From a token to a principal.

use jsonwebtoken::errors::ErrorKind;
use jsonwebtoken::jwk::{AlgorithmParameters, Jwk, PublicKeyUse};
use jsonwebtoken::{DecodingKey, Validation};
use partywall_tenancy::limits::check_name;
use partywall_tenancy::{InstanceId, Scope, TenantId};
use serde::Deserialize;
use serde_json::{Map, Value};

/// How far an issuer's clock may be ahead of ours, in seconds.
const CLOCK_SKEW: u64 = 60;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum TokenError {
    #[error("the token has expired")]
    Expired,
    #[error("the token is not signed by a trusted key")]
    Untrusted,
    #[error("the token is invalid: {0}")]
    Invalid(&'static str),
    #[error("the key set is invalid: {0}")]
    KeySet(String),
}

/// Somebody whose tenant has been verified.
#[derive(Clone, Debug)]
pub struct Principal {
    scope: Scope,
    issuer: String,
    subject: String,
    alias: Option<String>,
    token_id: Option<String>,
    expires_at: i64,
    /// The instance and the packs, as the settings hold them.
    narrowing: [String; 2],
}

impl Principal {
    pub(crate) fn new(
        scope: Scope,
        issuer: &str,
        subject: &str,
        token_id: Option<&str>,
        expires_at: i64,
    ) -> Self {
        let (issuer, subject, token_id) =
            (issuer.to_owned(), subject.to_owned(), token_id.map(str::to_owned));
        Self {
            narrowing: settings(&scope),
            scope,
            issuer,
            subject,
            alias: None,
            token_id,
            expires_at,
        }
    }

    pub fn tenant(&self) -> &TenantId {
        &self.scope.tenant_id
    }

    pub fn scope(&self) -> &Scope {
        &self.scope
    }

    pub fn issuer(&self) -> &str {
        &self.issuer
    }

    pub fn subject(&self) -> &str {
        &self.subject
    }

    /// The same person's subject in the issuer's other tokens, if it differs.
    ///
    /// In Okta's access tokens `sub` is the address, and `uid` is the `sub` of its ID tokens.
    pub fn alias(&self) -> Option<&str> {
        self.alias.as_deref()
    }

    /// This principal with its subject and its alias exchanged, if the alias is `name`.
    #[must_use]
    pub fn known_as(mut self, name: &str) -> Self {
        if let Some(alias) = self.alias.as_mut().filter(|alias| *alias == name) {
            std::mem::swap(alias, &mut self.subject);
        }
        self
    }

    /// The `jti` claim.
    pub fn token_id(&self) -> Option<&str> {
        self.token_id.as_deref()
    }

    /// The `exp` claim, in seconds since 1970. Whoever keeps a principal must watch it.
    pub fn expires_at(&self) -> i64 {
        self.expires_at
    }

    /// This principal, held to an instance and to packs as well. `None` if it is held to another instance.
    pub fn narrowed(
        &self,
        instance: Option<InstanceId>,
        packs: Option<Vec<String>>,
    ) -> Option<Self> {
        let mut scope = self.scope.clone();
        if let Some(instance) = instance
            && *scope.business_instance_id.get_or_insert_with(|| instance.clone()) != instance
        {
            return None;
        }
        if let Some(packs) = packs {
            scope
                .domain_packs
                .get_or_insert_with(|| packs.clone())
                .retain(|pack| packs.contains(pack));
        }
        Some(Self { narrowing: settings(&scope), scope, ..self.clone() })
    }

    pub(crate) fn narrowing(&self) -> &[String; 2] {
        &self.narrowing
    }
}

fn settings(scope: &Scope) -> [String; 2] {
    let quote = |pack: &String| format!("\"{}\"", pack.replace('\\', "\\\\").replace('"', "\\\""));
    let literal = |packs: &Vec<String>| {
        format!("{{{}}}", packs.iter().map(quote).collect::<Vec<_>>().join(","))
    };
    [
        scope.business_instance_id.as_ref().map(ToString::to_string).unwrap_or_default(),
        scope.domain_packs.as_ref().map(literal).unwrap_or_default(),
    ]
}

/// A signer of JWTs that we trust, for every tenant unless [`Issuer::only_for`] says otherwise.
///
/// A token needs `iss`, `aud`, `sub`, `exp` and `tenant_id`, and may have `business_instance_id` and `domain_packs`.
#[derive(Clone)]
pub struct Issuer {
    name: String,
    audience: String,
    keys: Vec<(Option<String>, DecodingKey)>,
    tenant: Option<TenantId>,
}

impl Issuer {
    /// `jwks` is a JSON Web Key Set. Keys for encryption or of unknown kinds are left out; a secret is refused.
    pub fn new(name: &str, audience: &str, jwks: &str) -> Result<Self, TokenError> {
        #[derive(Deserialize)]
        struct KeySet {
            keys: Vec<Value>,
        }
        let set: KeySet =
            serde_json::from_str(jwks).map_err(|error| TokenError::KeySet(error.to_string()))?;
        if set.keys.iter().any(|key| key.get("d").or(key.get("k")).is_some()) {
            return Err(TokenError::KeySet(
                "it holds a private or shared key; give only public keys".into(),
            ));
        }
        let keys: Vec<_> = (set.keys.into_iter())
            .filter_map(|key| serde_json::from_value::<Jwk>(key).ok())
            .filter(|key| !matches!(key.algorithm, AlgorithmParameters::OctetKey(_)))
            .filter(|key| {
                key.common.public_key_use.as_ref().is_none_or(|it| *it == PublicKeyUse::Signature)
            })
            .filter_map(|key| Some((key.common.key_id.clone(), DecodingKey::from_jwk(&key).ok()?)))
            .collect();
        if keys.is_empty() {
            return Err(TokenError::KeySet(
                "it holds no RSA, EC or Ed25519 key for signatures".into(),
            ));
        }
        Ok(Self { name: name.to_owned(), audience: audience.to_owned(), keys, tenant: None })
    }

    /// Trusts the issuer for one tenant, and refuses its word on any other.
    #[must_use]
    pub fn only_for(self, tenant: TenantId) -> Self {
        Self { tenant: Some(tenant), ..self }
    }

    /// The issuer and tenant that a token names, unverified: only good for choosing who verifies it.
    pub fn named_by(token: &str) -> Result<(String, TenantId), TokenError> {
        // A server may call this for every request, so the other claims are skipped.
        #[derive(Deserialize)]
        struct Named {
            iss: String,
            tenant_id: TenantId,
        }
        let named = jsonwebtoken::dangerous::insecure_decode_claims::<Named>(token).ok();
        let named = named.filter(|it| check_name("iss", &it.iss).is_ok());
        named
            .map(|it| (it.iss, it.tenant_id))
            .ok_or(TokenError::Invalid("it is not a JWT with a well-formed `iss` and `tenant_id`"))
    }

    pub fn verify(&self, token: &str) -> Result<Principal, TokenError> {
        self.verify_with_grace(token, 0)
    }

    /// Also takes a token that expired at most `grace_seconds` ago, in order to renew it.
    pub fn verify_with_grace(
        &self,
        token: &str,
        grace_seconds: u32,
    ) -> Result<Principal, TokenError> {
        self.principal(&self.signed_claims(token)?, grace_seconds)
    }

    /// Verifies the answer to an OpenID Connect sign-in that sent `nonce`. The audience is the client's id.
    ///
    /// From an issuer that is trusted for one tenant, such a token need not name that tenant.
    pub fn verify_id_token(&self, token: &str, nonce: &str) -> Result<Principal, TokenError> {
        let mut claims = self.signed_claims(token)?;
        if name(&claims, "nonce") != Some(nonce) {
            return Err(TokenError::Invalid("it answers another sign-in"));
        }
        if claims.get("azp").is_some_and(|party| *party != *self.audience) {
            return Err(TokenError::Invalid("it was issued to another client"));
        }
        if let Some(tenant) = &self.tenant {
            claims.entry("tenant_id").or_insert_with(|| tenant.as_str().into());
        }
        self.principal(&claims, 0)
    }

    fn principal(
        &self,
        claims: &Map<String, Value>,
        grace_seconds: u32,
    ) -> Result<Principal, TokenError> {
        let expires_at = claims
            .get("exp")
            .and_then(Value::as_f64)
            .ok_or(TokenError::Invalid("it has no `exp` claim"))?;
        let expires_at = expires_at as i64;
        if expires_at.saturating_add(grace_seconds.into()) <= jiff::Timestamp::now().as_second() {
            return Err(TokenError::Expired);
        }
        let scope = scope(claims)?;
        if self.tenant.as_ref().is_some_and(|tenant| *tenant != scope.tenant_id) {
            return Err(TokenError::Untrusted);
        }
        let subject = name(claims, "sub").ok_or(TokenError::Invalid("it has no `sub` claim"))?;
        let principal = Principal::new(scope, &self.name, subject, name(claims, "jti"), expires_at);
        // Elsewhere `uid` may be a name that users choose. Only Okta sends it with `cid`.
        let alias = name(claims, "cid").and(name(claims, "uid")).filter(|uid| *uid != subject);
        Ok(Principal { alias: alias.map(str::to_owned), ..principal })
    }

    fn signed_claims(&self, token: &str) -> Result<Map<String, Value>, TokenError> {
        let header = jsonwebtoken::decode_header(token).map_err(|_| TokenError::Untrusted)?;
        for (_, key) in self
            .keys
            .iter()
            .filter(|(id, _)| header.kid.is_none() || id.is_none() || *id == header.kid)
        {
            // The key, never the token, chooses the family of algorithms.
            let mut rules = Validation::new_for_family(key.family());
            rules.set_issuer(&[&self.name]);
            rules.set_audience(&[&self.audience]);
            rules.set_required_spec_claims(&["iss", "aud"]);
            (rules.validate_exp, rules.validate_nbf, rules.leeway) = (false, true, CLOCK_SKEW);
            match jsonwebtoken::decode(token, key, &rules).map_err(|error| error.into_kind()) {
                Ok(decoded) => return Ok(decoded.claims),
                Err(ErrorKind::InvalidAudience) => {
                    return Err(TokenError::Invalid("it is for another audience"));
                }
                Err(ErrorKind::ImmatureSignature) => {
                    return Err(TokenError::Invalid("it is not valid yet"));
                }
                Err(ErrorKind::MissingRequiredClaim(_)) => {
                    return Err(TokenError::Invalid("it lacks `iss` or `aud`"));
                }
                Err(_) => {}
            }
        }
        Err(TokenError::Untrusted)
    }
}

fn name<'a>(claims: &'a Map<String, Value>, claim: &'static str) -> Option<&'a str> {
    claims.get(claim)?.as_str().filter(|value| check_name(claim, value).is_ok())
}

fn scope(claims: &Map<String, Value>) -> Result<Scope, TokenError> {
    Scope::deserialize(claims)
        .map_err(|_| TokenError::Invalid("its `tenant_id` or scope is missing or malformed"))
}
