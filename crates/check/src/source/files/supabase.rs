//! What a folder named `supabase` says about the project.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use anyhow::Result;
use globset::GlobBuilder;
use itertools::Itertools;

use super::paths::{name_of, sql_below};
use super::{Input, Plan};
use crate::source::script::{Pattern, Script, Step, pattern, read_text};

const SCHEMAS_DEPTH: usize = 6;

static PLATFORM: Pattern = LazyLock::new(|| {
    pattern(
        r#"(?i)(?:\b(?:to|from)|,)\s+"?(?:anon|authenticated|service_role)\b|\b(?:auth|extensions|storage|vault)"?\.|\bschema\s+"?extensions\b|\bsupabase_\w"#,
    )
});
static OPENS: Pattern = LazyLock::new(|| {
    pattern(
        r#"(?i)\bcreate\s+policy\s|\bdisable\s+row\s+level|\b(?:into|update)\s+"?storage"?\."?buckets\b"#,
    )
});
static OWN_ROLE: Pattern =
    LazyLock::new(|| pattern(r#"(?i)\bcreate\s+(?:role|user)\s+"?authenticated\b"#));

#[derive(Clone)]
pub(in crate::source) struct SupabaseFolder {
    pub folder: PathBuf,
    /// Whether it has the CLI's `config.toml`.
    pub is_configured: bool,
    /// The PostgreSQL version that the project says it runs on.
    pub major: Option<u32>,
    /// The declarative schema, in the order that it runs.
    pub schemas: Vec<PathBuf>,
    seeds: Vec<PathBuf>,
}

impl SupabaseFolder {
    /// Whether more than the folder's name says that `scripts` are for the platform.
    pub(in crate::source) fn is_project(&self, scripts: &[Script]) -> bool {
        let any = |own: &Pattern| {
            scripts.iter().flat_map(Script::statements).any(|it| own.is_match(&it.text))
        };
        self.is_configured || (any(&PLATFORM) && !any(&OWN_ROLE))
    }

    pub(super) fn at(folder: &Path) -> Option<Self> {
        if name_of(folder) != "supabase" || !folder.is_dir() {
            return None;
        }
        let file = folder.join("config.toml");
        let config: Option<toml::Table> = read_text(&file).ok().and_then(|text| text.parse().ok());
        let db = config.as_ref().and_then(|config| config.get("db"));
        let major = db.and_then(|db| db.get("major_version")?.as_integer()?.try_into().ok());
        let paths = db.and_then(|db| db.get("migrations")?.get("schema_paths")?.as_array());
        let paths = paths.into_iter().flatten().filter_map(toml::Value::as_str).collect_vec();
        let schemas = match paths.is_empty() {
            true => sql_below(&folder.join("schemas"), SCHEMAS_DEPTH),
            false => paths.iter().flat_map(|glob| matching(folder, glob)).unique().collect(),
        };
        let seed = db.and_then(|db| db.get("seed"));
        let seeds = match seed.and_then(|own| own.get("sql_paths")?.as_array()) {
            _ if seed.and_then(|own| own.get("enabled")?.as_bool()) == Some(false) => Vec::new(),
            Some(paths) => paths.iter().filter_map(toml::Value::as_str).collect(),
            None => vec!["seed.sql"],
        };
        let seeds = seeds.iter().flat_map(|glob| matching(folder, glob)).unique().collect();
        let (folder, is_configured) = (folder.to_owned(), file.is_file());
        Some(Self { folder, is_configured, major, schemas, seeds })
    }

    /// The statements of the seed files that open access. Production may not be seeded, so nothing
    /// in them is taken to close a leak.
    pub(super) fn add_seeds(&self, plan: &mut Plan) -> Result<()> {
        for file in &self.seeds {
            let text = read_text(file)?;
            if !OPENS.is_match(&text) {
                continue;
            }
            let mut script = Script::verbatim(&file.display().to_string(), &text)?;
            script.steps.retain(|step| {
                matches!(step, Step::Run(own) if own.is("create policy|alter table|insert|update")
                    && OPENS.is_match(&own.text) && !own.says("restrictive"))
            });
            plan.inputs.push(Input::Ready(script));
            let note =
                format!("The policies and buckets of the seed {} were added.", file.display());
            plan.assumptions.push(note);
        }
        Ok(())
    }
}

/// The SQL files that a pattern names, or that lie in a folder that it names.
fn matching(folder: &Path, glob: &str) -> Vec<PathBuf> {
    let glob = glob.trim_start_matches("./");
    let fixed = glob.split('/').take_while(|part| !part.contains(['*', '?', '[', '{'])).join("/");
    let (rest, start) = (glob[fixed.len()..].trim_matches('/'), folder.join(&fixed));
    if start.is_file() {
        return vec![start];
    }
    let matcher = GlobBuilder::new(rest).literal_separator(true).build();
    let matcher = matcher.map(|glob| glob.compile_matcher());
    let is_named = |file: &PathBuf| {
        let within = file.strip_prefix(&start).unwrap_or(file);
        within.ancestors().any(|path| matcher.as_ref().map_or(true, |own| own.is_match(path)))
    };
    sql_below(&start, SCHEMAS_DEPTH).into_iter().filter(is_named).collect()
}
