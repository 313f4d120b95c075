//! Gets a source as it was at a git revision, without touching the working tree or its index.

use std::{
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, ensure};

/// What a source may draw on from outside itself: included SQL, changelogs, and its tool's settings.
const AROUND: &str = "*.sql *changelog* *sqitch.conf *.gmrc* *supabase/config.toml *Cargo.toml \
    *flyway.toml *flyway.conf *.sql.conf *liquibase.properties *application*.properties *application*.yml \
    *application*.yaml *package.json";

/// Writes `source`, and what it might draw on, under `folder`. `None` if it held no schema then.
/// A program may draw on anything.
pub(super) fn export(
    revision: &str,
    source: &Path,
    folder: &Path,
    is_program: bool,
) -> Result<Option<PathBuf>> {
    let source = source
        .canonicalize()
        .ok()
        .context("--base needs a file or folder in a git repository as the source")?;
    let inside = if source.is_dir() { &source } else { source.parent().unwrap_or(&source) };
    let top = git(inside, folder, &["rev-parse", "--show-toplevel"])?;
    let top = Path::new(top.trim_end_matches('\n')).canonicalize()?;
    let path = source.strip_prefix(&top).context("the source is outside its repository")?;

    let wanted = format!("{revision}^{{tree}}");
    let tree =
        git(&top, folder, &["rev-parse", "--verify", "--quiet", "--end-of-options", &wanted]);
    let tree = tree
        .ok()
        .with_context(|| format!("git has no revision `{revision}`; in CI, fetch it first"))?;
    git(&top, folder, &["read-tree", tree.trim()])?;
    let within = format!(":(top,literal){}", path.display());
    let around =
        if is_program { "*" } else { AROUND }.split(' ').map(|own| format!(":(top,icase){own}"));
    let wanted: Vec<_> = around.chain([within]).collect();
    let wanted = wanted.iter().map(String::as_str);
    let files =
        git(&top, folder, &["ls-files", "-z", "--"].into_iter().chain(wanted).collect::<Vec<_>>())?;

    let copy = folder.join("tree");
    let prefix = format!("--prefix={}/", copy.display());
    for some in files.split_terminator('\0').collect::<Vec<_>>().chunks(500) {
        git(&top, folder, &[&["checkout-index", &prefix, "--"], some].concat())?;
    }
    std::fs::create_dir_all(copy.join(".git"))?;
    let is_schema = |file: &str| {
        let name = file.to_lowercase();
        let is_changelog = name.contains("changelog")
            && [".xml", ".yaml", ".yml", ".json"].iter().any(|own| name.ends_with(own));
        Path::new(file).starts_with(path) && (is_program || is_changelog || name.ends_with("sql"))
    };
    let had_schema = !source.is_dir() || files.split_terminator('\0').any(is_schema);
    Ok(Some(copy.join(path)).filter(|old| had_schema && old.exists()))
}

/// What `file` held at `revision`: nothing, if it was not there. `None` if it is in no repository.
pub(super) fn text(revision: &str, file: &Path) -> Result<Option<String>> {
    let (file, scratch) = (file.canonicalize()?, tempfile::tempdir()?);
    let (folder, name) = file.parent().zip(file.file_name()).context("it is not a file")?;
    let git = |arguments: &[&str]| git(folder, scratch.path(), arguments).ok();
    let blob = format!("{revision}:./{}", name.to_string_lossy());
    let is_inside = git(&["rev-parse", "--show-toplevel"]).is_some();
    Ok(is_inside.then(|| git(&["cat-file", "blob", "--end-of-options", &blob]).unwrap_or_default()))
}

/// Runs git with an index of its own in `scratch`.
fn git(folder: &Path, scratch: &Path, arguments: &[&str]) -> Result<String> {
    let mut command = Command::new("git");
    // A hook's GIT_DIR would make `folder` the top of the working tree.
    command.current_dir(folder).env_remove("GIT_DIR").env("GIT_INDEX_FILE", scratch.join("index"));
    let output = command.args(arguments).output().context("cannot run git")?;
    ensure!(output.status.success(), "git: {}", String::from_utf8_lossy(&output.stderr).trim());
    Ok(String::from_utf8(output.stdout)?)
}
