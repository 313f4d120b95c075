//! Unpacking a conda package whose hash has been checked.

use std::fs;
use std::io::{self, Cursor, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rattler_conda_types::package::{FileMode, PackageFile, PathsJson};
use regex::bytes::{Captures, NoExpand, Regex};
use zip::ZipArchive;

/// A package is a zip of two compressed tar files: its files, and facts about them.
pub(crate) fn unpack(package: &[u8], stem: &str, prefix: &Path) -> io::Result<()> {
    let (mut zip, info) = (ZipArchive::new(Cursor::new(package))?, tempfile::tempdir_in(prefix)?);
    for (part, folder) in [("pkg", prefix), ("info", info.path())] {
        untar(zip.by_name(&format!("{part}-{stem}.tar.zst"))?, folder)?;
    }
    for entry in PathsJson::from_package_directory(info.path())?.paths {
        let path = prefix.join(&entry.relative_path);
        if let Some(built) = entry.prefix_placeholder.filter(|_| !path.is_symlink()) {
            let content = relocate(&fs::read(&path)?, &built.placeholder, prefix, built.file_mode)?;
            // It may be read-only, or a hard link to a file that has an entry of its own.
            let permissions = fs::metadata(&path)?.permissions();
            fs::remove_file(&path)?;
            fs::write(&path, content)?;
            fs::set_permissions(&path, permissions)?;
        }
    }
    Ok(())
}

fn untar(compressed: impl Read, folder: &Path) -> io::Result<()> {
    tar::Archive::new(zstd::Decoder::new(compressed)?).unpack(folder)
}

/// Puts `prefix` where a file names the folder that it was built in. A program's strings keep their length.
fn relocate(content: &[u8], built_in: &str, prefix: &Path, mode: FileMode) -> io::Result<Vec<u8>> {
    let pattern = |text: &str| Regex::new(text).map_err(io::Error::other);
    let (folder, prefix) = (pattern(&regex::escape(built_in))?, prefix.as_os_str().as_bytes());
    let replace = |text: &[u8]| folder.replace_all(text, NoExpand(prefix)).into_owned();
    if mode == FileMode::Text {
        return Ok(replace(content));
    } else if prefix.len() > built_in.len() {
        let most = built_in.len();
        return Err(io::Error::other(format!(
            "the folder's path must be at most {most} bytes long"
        )));
    }
    let strings = pattern(&format!(r"{folder}(?-u:[^\x00])*"))?;
    let padded = |found: &Captures| {
        let mut string = replace(&found[0]);
        string.resize(found[0].len(), 0);
        string
    };
    Ok(strings.replace_all(content, padded).into_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_programs_strings_keep_their_places() {
        let content = b"\xff/built/a:/built/b\0next\0";
        let moved = |prefix: &str, mode| relocate(content, "/built", prefix.as_ref(), mode);
        assert_eq!(moved("/$0", FileMode::Binary).unwrap(), b"\xff/$0/a:/$0/b\0\0\0\0\0\0\0next\0");
        assert_eq!(moved("/longer", FileMode::Text).unwrap(), b"\xff/longer/a:/longer/b\0next\0");
        assert!(moved("/longer", FileMode::Binary).is_err());
    }
}
