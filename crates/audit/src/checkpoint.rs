//! A signed head of a tenant's tree, in the format of C2SP's `tlog-checkpoint` and `signed-note`.

use anyhow::{Context, Result, ensure};
use aws_lc_rs::signature::{ED25519, UnparsedPublicKey};
use base64::Engine;
use base64::prelude::{BASE64_STANDARD as BASE64, BASE64_URL_SAFE_NO_PAD};
use jiff::Timestamp;
use partywall_tenancy::TenantId;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::Hash;

const ORIGIN: &str = "partywall/audit/";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Checkpoint {
    pub tenant: TenantId,
    /// The number of the last record that it covers.
    pub size: u64,
    pub root: Hash,
    pub signed_at: Timestamp,
}

/// The answer to `GET /v1/audit/checkpoint`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Extension {
    /// The signed note.
    pub checkpoint: String,
    /// That it extends the tree of the size that was asked about.
    pub proof: Vec<Hash>,
}

impl Checkpoint {
    /// The text that is signed.
    pub fn body(&self) -> String {
        format!("{ORIGIN}{}\n{}\n{}\n{}\n", self.tenant, self.size, self.root, self.signed_at)
    }

    /// Each pair is an Ed25519 public key, and its signature of the body.
    pub fn note(&self, signatures: &[(Vec<u8>, Vec<u8>)]) -> String {
        let line = |(key, signature): &(Vec<u8>, Vec<u8>)| {
            format!(
                "— {ORIGIN}{} {}\n",
                self.tenant,
                BASE64.encode([&self.key_id(key)[..], signature].concat())
            )
        };
        [self.body(), "\n".into()].into_iter().chain(signatures.iter().map(line)).collect()
    }

    fn key_id(&self, key: &[u8]) -> Vec<u8> {
        Hash::of(&[ORIGIN.as_bytes(), self.tenant.as_str().as_bytes(), b"\n\x01", key]).0[..4]
            .to_vec()
    }

    /// Reads a note, and does not look at its signatures.
    pub fn unverified(note: &str) -> Result<Self> {
        let read = || {
            let mut lines = note.split('\n');
            Some(Self {
                tenant: lines.next()?.strip_prefix(ORIGIN)?.parse().ok()?,
                size: lines.next()?.parse::<i64>().ok()?.try_into().ok()?,
                root: lines.next()?.to_owned().try_into().ok()?,
                signed_at: lines.next()?.parse().ok()?,
            })
        };
        let checkpoint = read().context("the checkpoint cannot be read")?;
        ensure!(note.starts_with(&(checkpoint.body() + "\n")), "the checkpoint cannot be read");
        Ok(checkpoint)
    }

    /// Reads a note that a key of this JSON Web Key Set has signed, and gives that key too.
    pub fn open(note: &str, keys: &Value) -> Result<(Self, String)> {
        let checkpoint = Self::unverified(note)?;
        let (body, prefix) = (checkpoint.body(), format!("— {ORIGIN}{} ", checkpoint.tenant));
        let signatures: Vec<_> = note
            .lines()
            .filter_map(|line| BASE64.decode(line.strip_prefix(&prefix)?).ok())
            .collect();
        let has_signed = |key: &&str| {
            let key = BASE64_URL_SAFE_NO_PAD.decode(key).unwrap_or_default();
            let id = checkpoint.key_id(&key);
            let mut own = signatures.iter().filter_map(|it| it.strip_prefix(&id[..]));
            own.any(|signature| {
                UnparsedPublicKey::new(&ED25519, &key).verify(body.as_bytes(), signature).is_ok()
            })
        };
        let signer = keys["keys"]
            .as_array()
            .into_iter()
            .flatten()
            .filter_map(|key| key["x"].as_str())
            .find(has_signed);
        let signer = signer.context("the checkpoint is not signed by a trusted key")?.to_owned();
        Ok((checkpoint, signer))
    }
}
