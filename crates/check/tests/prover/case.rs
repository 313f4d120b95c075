//! Reads the files of `tests/cases`, whose README gives the format.

use std::{collections::HashMap, fs, path::Path};

use futures_util::{StreamExt, stream};
use partywall_check::{Options, Report};

#[derive(Clone, PartialEq)]
pub(crate) struct Case {
    pub name: String,
    header: HashMap<String, String>,
    pub schema: String,
    pub witness: String,
    pub confirm: Option<String>,
}

impl Case {
    /// Every case, or those that `CASE` names, by name.
    pub(crate) fn all() -> Vec<Self> {
        let wanted = std::env::var("CASE").unwrap_or_default();
        let files =
            fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/cases")).unwrap();
        let paths = files.map(|file| file.unwrap().path());
        let paths =
            paths.filter(|path| path.extension().is_some_and(|extension| extension == "sql"));
        let mut cases: Vec<_> = paths
            .map(|path| Self::read(&path))
            .filter(|case| case.name.contains(&wanted))
            .collect();
        assert!(!cases.is_empty(), "no case is named like `{wanted}`");
        cases.sort_by(|a, b| a.name.cmp(&b.name));
        cases
    }

    fn read(path: &Path) -> Self {
        let text = fs::read_to_string(path).unwrap();
        let (header, rest) = text.split_once("\n\n").unwrap();
        let (schema, rest) = rest.split_once("\n-- witness\n").unwrap();
        let (witness, confirm) =
            rest.split_once("\n-- confirm\n").map_or((rest, None), |(a, b)| (a, Some(b)));
        let fields = header.lines().map(|line| line[3..].split_once(": ").unwrap());
        Self {
            name: path.file_stem().unwrap().to_string_lossy().into_owned(),
            header: fields.map(|(name, value)| (name.to_owned(), value.to_owned())).collect(),
            schema: schema.to_owned(),
            witness: witness.to_owned(),
            confirm: confirm.map(str::to_owned),
        }
    }

    /// Empty if the header has no such field.
    pub(crate) fn field(&self, name: &str) -> &str {
        self.header.get(name).map_or("", String::as_str)
    }

    pub(crate) fn leaks(&self) -> bool {
        self.field("verdict") == "leaks"
    }

    /// The words that say where the context is, and tenant A's user if that is what it holds.
    pub(crate) fn source(&self) -> (Vec<&str>, Option<&str>) {
        let (source, users) = self.field("context").split_once(" as ").unzip();
        let words = source.unwrap_or(self.field("context")).split(' ').collect();
        (words, users.and_then(|users| users.split(' ').next()))
    }

    /// The model that the header gives.
    pub(crate) fn options(&self) -> Options {
        let mut options = Options::default();
        options.tenant_keys = vec![self.field("key").to_owned()];
        options.contexts = vec![self.context()];
        options.roles = vec![self.field("role").to_owned()];
        options
    }

    /// The context as `--context` takes it.
    pub(crate) fn context(&self) -> partywall_check::Context {
        let (source, user) = self.source();
        let input = match source[..] {
            ["setting", name] => format!("setting:{name}"),
            ["claim", setting, path] => format!("json:{setting}:{path}"),
            _ => source.join(" "),
        };
        format!("{}{input}", if user.is_some() { "user:" } else { "" }).parse().unwrap()
    }
}

pub(crate) fn saved(text: &str) -> tempfile::NamedTempFile {
    let file = tempfile::NamedTempFile::with_suffix(".sql").unwrap();
    fs::write(&file, text).unwrap();
    file
}

/// Checks a schema, or a snapshot of one, as a file of its own.
pub(crate) async fn check(text: &str, options: &Options) -> anyhow::Result<Report> {
    partywall_check::check(&saved(text).path().to_string_lossy(), options).await
}

pub(crate) async fn snapshot(schema: &str) -> String {
    let file = saved(schema);
    partywall_check::snapshot(&file.path().to_string_lossy(), &Options::default()).await.unwrap()
}

/// Fails with every fault that `faults` finds in the cases, or in those that `CASE` names.
pub(crate) async fn assert_all(at_once: usize, faults: impl AsyncFn(&Case) -> Vec<String>) {
    let cases = Case::all();
    let runs = stream::iter(&cases).map(async |case| (case, faults(case).await));
    let mut failed: Vec<_> = runs.buffer_unordered(at_once).collect().await;
    failed.retain(|(_, faults)| !faults.is_empty());
    let mut lines: Vec<_> = failed
        .iter()
        .map(|(case, faults)| format!("{}: {}", case.name, faults.join("; ")))
        .collect();
    lines.sort();
    assert!(lines.is_empty(), "{} of {} cases:\n{}", lines.len(), cases.len(), lines.join("\n"));
}
