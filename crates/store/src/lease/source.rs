//! Where a leased login comes from. No message here holds a password or a token.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::Deserialize;

use super::vault::Vault;
use crate::{Error, Result};

#[derive(Clone, PartialEq, Eq, Deserialize)]
pub(super) struct Secret {
    pub(super) username: String,
    pub(super) password: String,
}

/// The parameters of a database URL that say where its login is leased from.
#[derive(Default)]
pub(crate) struct Options {
    pub(crate) file: Option<String>,
    pub(crate) vault_url: Option<String>,
    pub(crate) vault_token_file: Option<String>,
}

pub(super) enum Source {
    File(PathBuf),
    Vault(Arc<Vault>),
}

impl Options {
    pub(super) fn source(self) -> Result<Option<Source>> {
        match (self.file, self.vault_url, self.vault_token_file) {
            (None, None, None) => Ok(None),
            (Some(file), None, None) => Ok(Some(Source::File(file.into()))),
            (None, Some(url), Some(token_file)) => {
                Ok(Some(Source::Vault(Vault::new(&url, token_file.into())?.into())))
            }
            _ => Err(Error::Url(
                "give either `credentials`, or both `vault_url` and `vault_token_file`".into(),
            )),
        }
    }
}

/// A JSON file, or a folder with a file for each of the two values, as Kubernetes mounts a secret.
pub(super) fn read_secret(path: &Path) -> Result<Secret> {
    if path.is_dir() {
        return Ok(Secret {
            username: read_line(&path.join("username"))?,
            password: read_line(&path.join("password"))?,
        });
    }
    serde_json::from_str(&read_line(path)?).map_err(|error| {
        Error::Lease(format!(
            "{}:{}: expected JSON with `username` and `password`",
            path.display(),
            error.line()
        ))
    })
}

pub(super) fn read_line(path: &Path) -> Result<String> {
    let text = std::fs::read_to_string(path)
        .map_err(|error| Error::Lease(format!("cannot read {}: {error}", path.display())))?;
    Ok(text.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']).to_owned())
}
