//! `atlas.sum`, without which Atlas refuses a folder.

use std::path::Path;

use anyhow::Result;
use aws_lc_rs::digest::{Context, SHA256};
use base64::prelude::{BASE64_STANDARD, Engine};

use crate::source::files::paths::{entries, has_extension};

pub(super) const FILE: &str = "atlas.sum";

/// Each file's hash covers the names and contents of all up to it, and the first line covers those hashes.
pub(super) fn sum(folder: &Path) -> Result<String> {
    let encode = |context: &Context| BASE64_STANDARD.encode(context.clone().finish());
    let (mut running, mut total, mut lines) =
        (Context::new(&SHA256), Context::new(&SHA256), String::new());
    for file in entries(folder)?.iter().filter(|file| has_extension(file, &["sql"])) {
        let name = file.file_name().unwrap_or_default().to_string_lossy();
        running.update(name.as_bytes());
        running.update(&std::fs::read(file)?);
        let hash = encode(&running);
        total.update(format!("{name}{hash}").as_bytes());
        lines += &format!("{name} h1:{hash}\n");
    }
    Ok(format!("h1:{}\n{lines}", encode(&total)))
}
