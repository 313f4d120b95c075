//! The built-in issuer's Ed25519 keys, kept in one file.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use aws_lc_rs::signature::{Ed25519KeyPair, KeyPair};
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD as BASE64;
use jiff::{SignedDuration, Timestamp};
use jsonwebtoken::{Algorithm, EncodingKey, Header};
use partywall_tenancy::TenantId;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{Issuer, Principal};

const FORMAT: u32 = 1;

#[derive(Debug, thiserror::Error)]
#[error("signing key {}: {reason}", path.display())]
pub struct KeyError {
    path: PathBuf,
    reason: String,
}

#[derive(Serialize, Deserialize)]
struct KeyFile {
    version: u32,
    /// The first one signs.
    keys: Vec<StoredKey>,
}

#[derive(Serialize, Deserialize)]
struct StoredKey {
    pkcs8: String,
    /// When a key that no longer signs stops verifying too.
    retires_at: Option<Timestamp>,
}

/// The keys of a signing-key file that were in force when it was read.
pub struct KeyRing {
    /// With their ids. There is at least one, and the first signs tokens.
    signers: Vec<(EncodingKey, String)>,
    jwks: Value,
    issuer: Issuer,
}

impl KeyRing {
    /// The `iss` claim of the built-in issuer's tokens.
    pub const ISSUER: &str = "partywall";
    /// Their `aud` claim.
    pub const AUDIENCE: &str = "partywall";

    /// Reads the file, and first creates it if it is absent or empty. Processes that race get the same key.
    pub fn open_or_create(path: &Path) -> Result<Self, KeyError> {
        let create = || -> io::Result<()> {
            let _lock = lock_folder_of(path)?;
            match Self::exists(path) {
                true => Ok(()),
                false => write(path, &KeyFile { version: FORMAT, keys: vec![generate()?] }),
            }
        };
        if !Self::exists(path) {
            create().map_err(|error| failed(path, &error))?;
        }
        Self::open(path)
    }

    /// Whether the file is there, and not empty.
    pub fn exists(path: &Path) -> bool {
        std::fs::metadata(path).is_ok_and(|found| found.len() > 0)
    }

    pub fn open(path: &Path) -> Result<Self, KeyError> {
        read(path).and_then(Self::from_file).map_err(|error| failed(path, &error))
    }

    /// Adds a key that signs from now on. The earlier ones verify for at most `overlap` more.
    pub fn rotate(path: &Path, overlap: SignedDuration) -> Result<Self, KeyError> {
        let rotate = || -> io::Result<Self> {
            let _lock = lock_folder_of(path)?;
            let mut file = read(path)?;
            let latest = Timestamp::now().checked_add(overlap).map_err(io::Error::other)?;
            for key in &mut file.keys {
                key.retires_at = Some(key.retires_at.map_or(latest, |planned| planned.min(latest)));
            }
            file.keys.retain(StoredKey::in_force);
            file.keys.insert(0, generate()?);
            write(path, &file)?;
            Self::from_file(file)
        };
        rotate().map_err(|error| failed(path, &error))
    }

    fn from_file(file: KeyFile) -> io::Result<Self> {
        let mut signers = Vec::new();
        let mut public = Vec::new();
        for key in file.keys.iter().filter(|key| key.in_force()) {
            let der =
                BASE64.decode(&key.pkcs8).map_err(|_| io::Error::other("a key is damaged"))?;
            let pair = Ed25519KeyPair::from_pkcs8(&der)
                .map_err(|_| io::Error::other("a key is damaged"))?;
            let x = BASE64.encode(pair.public_key());
            let id: String = x.chars().take(12).collect();
            public.push(json!({"kty": "OKP", "crv": "Ed25519", "alg": "EdDSA", "use": "sig", "kid": id, "x": x}));
            signers.push((EncodingKey::from_ed_der(&der), id));
        }
        if signers.is_empty() {
            return Err(io::Error::other("it holds no key in force"));
        }
        let jwks = json!({"keys": public});
        let issuer = Issuer::new(Self::ISSUER, Self::AUDIENCE, &jwks.to_string())
            .map_err(io::Error::other)?;
        Ok(Self { signers, jwks, issuer })
    }

    /// Verifies what these keys signed.
    pub fn issuer(&self) -> &Issuer {
        &self.issuer
    }

    /// The public keys, as a JSON Web Key Set. The first one signs.
    pub fn jwks(&self) -> &Value {
        &self.jwks
    }

    /// Signs claims, which must serialise as a JSON object, as a JWT.
    pub fn sign(&self, claims: &impl Serialize) -> io::Result<String> {
        sign(&self.signers[0], claims)
    }

    /// Signs claims once with each key in force, for a reader who may know only an earlier one.
    pub fn sign_with_each(&self, claims: &impl Serialize) -> io::Result<Vec<String>> {
        self.signers.iter().map(|signer| sign(signer, claims)).collect()
    }

    /// For each key in force, its public key and its signature of the message.
    pub fn sign_bytes(&self, message: &[u8]) -> io::Result<Vec<(Vec<u8>, Vec<u8>)>> {
        let decode = |text: &str| BASE64.decode(text).map_err(io::Error::other);
        let sign = |(index, (key, _)): (usize, &(EncodingKey, String))| {
            let signature = jsonwebtoken::crypto::sign(message, key, Algorithm::EdDSA)
                .map_err(io::Error::other)?;
            Ok((
                decode(self.jwks["keys"][index]["x"].as_str().unwrap_or_default())?,
                decode(&signature)?,
            ))
        };
        self.signers.iter().enumerate().map(sign).collect()
    }

    /// A service acting for one tenant. Whoever holds these keys could sign itself that token anyway.
    pub fn act_for(&self, tenant: TenantId, service: &str) -> Principal {
        Principal::new(tenant.into(), Self::ISSUER, service, None, i64::MAX)
    }
}

impl StoredKey {
    fn in_force(&self) -> bool {
        self.retires_at.is_none_or(|time| time > Timestamp::now())
    }
}

fn sign((key, id): &(EncodingKey, String), claims: &impl Serialize) -> io::Result<String> {
    let mut header = Header::new(Algorithm::EdDSA);
    header.kid = Some(id.clone());
    jsonwebtoken::encode(&header, claims, key).map_err(io::Error::other)
}

fn generate() -> io::Result<StoredKey> {
    let der =
        Ed25519KeyPair::generate().and_then(|pair| pair.to_pkcs8v1()).map_err(io::Error::other)?;
    Ok(StoredKey { pkcs8: BASE64.encode(der.as_ref()), retires_at: None })
}

fn read(path: &Path) -> io::Result<KeyFile> {
    // The parser's message is left out, because it may quote a key.
    let file: KeyFile = serde_json::from_slice(&std::fs::read(path)?).map_err(|_| {
        io::Error::other(
            "not a partywall key file; name a file that does not exist, to have one made",
        )
    })?;
    if file.version > FORMAT {
        return Err(io::Error::other("written by a later version of partywall"));
    }
    Ok(file)
}

fn write(path: &Path, file: &KeyFile) -> io::Result<()> {
    let mut draft = tempfile::NamedTempFile::new_in(folder_of(path))?;
    draft.write_all(&serde_json::to_vec_pretty(file)?)?;
    draft.as_file().sync_all()?;
    draft.persist(path)?;
    std::fs::File::open(folder_of(path))?.sync_all()
}

fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

fn lock_folder_of(path: &Path) -> io::Result<std::fs::File> {
    std::fs::create_dir_all(folder_of(path))?;
    let folder = std::fs::File::open(folder_of(path))?;
    folder.lock()?;
    Ok(folder)
}

fn failed(path: &Path, error: &io::Error) -> KeyError {
    KeyError { path: path.to_owned(), reason: error.to_string() }
}
