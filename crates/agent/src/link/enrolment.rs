//! What the journal keeps of the link: the address, the renewed token and the pinned key.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use aws_lc_rs::signature::{ED25519, UnparsedPublicKey};
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD as BASE64;
use partywall_audit::Checkpoint;
use partywall_tenancy::{Claims, Role, TenantId, Whereabouts};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use url::Url;

use crate::journal::{Journal, from_json, to_json};
use crate::secret::{Digest, Secret, digest};

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Enrolment {
    /// What `--control-plane` last said. Only a change of it overrides a redirect.
    given_url: Url,
    /// What the token file last held. Only a change of it enrols again.
    given_token: Digest,
    pub(crate) url: Url,
    pub(super) renewed: Option<Secret>,
    /// The keys whose word on the tenant's whereabouts is taken, as a JSON Web Key Set.
    pinned: Option<Value>,
    /// How often the tenant had moved when that word was last taken.
    moves: i32,
    /// So that a restart during an outage does not open the agent again.
    #[serde(default)]
    pub(super) offboarded: bool,
}

impl Enrolment {
    pub(crate) async fn load(journal: &Journal, url: &Url, token: &Secret) -> Result<Self> {
        const SQL: &str = "SELECT coalesce(enrolment, 'null') FROM journal";
        let stored: Option<Self> =
            journal.read(|db| db.query_row(SQL, [], |row| from_json(row, 0))).await?;
        let mut enrolment = stored.unwrap_or_else(|| Self {
            given_url: url.clone(),
            given_token: Digest::default(),
            url: url.clone(),
            renewed: None,
            pinned: None,
            moves: 0,
            offboarded: false,
        });
        if enrolment.given_url != *url {
            (enrolment.given_url, enrolment.url) = (url.clone(), url.clone());
        }
        enrolment.take_token(token);
        Ok(enrolment)
    }

    /// Enrols again if the token is a new one, and says whether it was.
    pub(super) fn take_token(&mut self, token: &Secret) -> bool {
        let given = digest(&[token.expose()]);
        let new = given != self.given_token;
        if new {
            (self.given_token, self.renewed, self.pinned, self.moves) = (given, None, None, 0);
        }
        new
    }

    /// Enrols: pins the published key that signed the token, unless one is pinned. Says whether it did.
    pub(super) fn pin(&mut self, published: &Value, token: &Secret) -> bool {
        if self.pinned.is_some() {
            return false;
        }
        let mut keys = published["keys"].as_array().into_iter().flatten();
        let signer = keys.find(|key| signed(key, token.expose()).is_some());
        self.pinned = signer.map(|key| json!({"keys": [key]}));
        self.pinned.is_some()
    }

    /// What a pinned key says of the tenant.
    pub(super) fn verify(&self, signatures: &[String], tenant: &TenantId) -> Result<Whereabouts> {
        let pinned = self.pinned.as_ref().unwrap_or(&Value::Null);
        Ok(Whereabouts::verify(signatures, pinned, tenant, self.moves)?)
    }

    /// A head of the tenant's audit tree that a pinned key has signed.
    pub(super) fn open_checkpoint(&self, note: &str, tenant: &TenantId) -> Result<Checkpoint> {
        let (checkpoint, _) = Checkpoint::open(note, self.pinned.as_ref().unwrap_or(&Value::Null))?;
        ensure!(checkpoint.tenant == *tenant, "the checkpoint belongs to another tenant");
        Ok(checkpoint)
    }

    /// A redirect that is new, or that corrects the address in the one last followed.
    pub(super) fn verify_redirect(
        &self,
        signatures: &[String],
        tenant: &TenantId,
    ) -> Result<Whereabouts> {
        let pinned = self.pinned.as_ref().unwrap_or(&Value::Null);
        let corrects = |said: &Whereabouts| {
            let url = said.url.as_deref().and_then(|url| url.parse::<Url>().ok());
            said.moves > 0 && said.moves == self.moves && url.is_some_and(|url| url != self.url)
        };
        match Whereabouts::verify(signatures, pinned, tenant, self.moves - 1) {
            Ok(said) if corrects(&said) => Ok(said),
            _ => self.verify(signatures, tenant),
        }
    }

    pub(super) fn accept(&mut self, verified: Whereabouts) {
        (self.pinned, self.moves) = (Some(verified.keys), verified.moves);
    }

    pub(crate) fn token(&self, given: Secret) -> Secret {
        self.renewed.clone().unwrap_or(given)
    }

    pub(super) async fn save(&self, journal: &Journal) -> crate::Result<()> {
        let text = to_json(self);
        journal
            .write(move |writing| {
                writing.execute("UPDATE journal SET enrolment = ?1", [&text]).map(drop)
            })
            .await
    }
}

/// `Some` if this Ed25519 JSON Web Key signed the token.
fn signed(key: &Value, token: &str) -> Option<()> {
    let (message, signature) = token.rsplit_once('.')?;
    let key = UnparsedPublicKey::new(&ED25519, BASE64.decode(key["x"].as_str()?).ok()?);
    key.verify(message.as_bytes(), &BASE64.decode(signature).ok()?).ok()
}

/// Reads a data plane's token, whether or not it has expired.
pub(crate) fn read_token(path: &Path) -> Result<(Secret, Claims)> {
    let token = Secret::read(path)?;
    let claims = Claims::unverified(token.expose()).with_context(|| path.display().to_string())?;
    ensure!(
        claims.role == Role::DataPlane,
        "{}: the token's role is {}; issue one with --role data-plane",
        path.display(),
        claims.role
    );
    Ok((token, claims))
}
