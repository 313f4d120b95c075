//! What files create and what they take for granted, at a glance. It guides the choice and order
//! of files; only PostgreSQL says what they mean.

use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::LazyLock;

use crate::source::script::{Pattern, pattern, read_text};

const NAME: &str = r#"(?:"?\w+"?\.)?"?(\w+)"#;

fn ascii(text: &str) -> regex::Regex {
    pattern(&format!("(?-u){text}"))
}

static COMMENT: Pattern = LazyLock::new(|| pattern(r"--[^\n]*|(?s:/\*.*?\*/)"));
static TABLE: Pattern = LazyLock::new(|| {
    ascii(&format!(
        r"\b(?:create\s+(?:unlogged\s+)?table\s+(?:if\s+not\s+exists\s+)?|rename\s+to\s+){NAME}"
    ))
});
static DEFINITION: Pattern = LazyLock::new(|| {
    ascii(&format!(
        r"\bcreate\s+(?:or\s+replace\s+)?(?:function|type|domain|schema|view|sequence|role|user)\s+(?:if\s+not\s+exists\s+)?{NAME}"
    ))
});
static NEED: Pattern = LazyLock::new(|| {
    ascii(&format!(
        r#"\b(?:alter\s+table\s+(?:if\s+exists\s+)?(?:only\s+)?|references\s+|(?:policy|index)\s+(?:"[ !#-~]+"|\w+)\s+on\s+|grant\s[\w\s,]+\son\s+(?:table\s+)?){NAME}"#
    ))
});
static POLICY: Pattern = LazyLock::new(|| ascii(r"\bcreate\s+policy\s"));
static ACCESS: Pattern = LazyLock::new(|| {
    ascii(
        r"\b(?:(?:grant|revoke|(?:create|alter|drop)\s+policy|security\s+definer)\s|row\s+level\s+security)",
    )
});
static FOREIGN: Pattern = LazyLock::new(|| {
    ascii(
        r"(?m)\)\s*engine\s*=|\bauto_?increment\b|\bn?varchar2\(|\bnvarchar\(|\[dbo\]|^go\s*$|create\s+table\s+(?:if\s+not\s+exists\s+)?`|\b(?:create|use)\s+(?:or\s+replace\s+)?(?:warehouse|application\s+role|keyspace)\b|\btimestamp_[nl]?tz\b|^pragma\s",
    )
});

#[derive(Clone, Default)]
pub(super) struct Outline {
    pub tables: HashSet<String>,
    /// Functions, types, schemas, views and roles.
    definitions: HashSet<String>,
    /// Tables that it alters, protects or refers to, and does not create.
    needs: HashSet<String>,
    words: HashSet<String>,
    pub has_policies: bool,
    /// Whether it has a policy, a grant or the like.
    pub sets_access: bool,
    /// Whether it is another database's dialect.
    pub is_foreign: bool,
}

impl Outline {
    /// A file that cannot be read counts as empty here, and is reported if it comes to be run.
    pub(super) fn of_files(files: &[PathBuf]) -> Self {
        Self::of(files.iter().filter_map(|file| read_text(file).ok()))
    }

    pub(super) fn of(texts: impl Iterator<Item = String>) -> Self {
        let mut outline = Self::default();
        let (mut with_tables, mut foreign) = (0, 0);
        for text in texts {
            let text = COMMENT.replace_all(&text, " ").to_ascii_lowercase();
            let names = |pattern: &Pattern| -> Vec<String> {
                pattern.captures_iter(&text).map(|found| found[1].to_owned()).collect()
            };
            let tables = names(&TABLE);
            with_tables += usize::from(!tables.is_empty());
            outline.tables.extend(tables);
            outline.definitions.extend(names(&DEFINITION));
            outline.needs.extend(names(&NEED));
            let words: HashSet<_> =
                text.split(|c: char| !c.is_alphanumeric() && c != '_').collect();
            outline.words.extend(words.into_iter().map(str::to_owned));
            outline.has_policies |= POLICY.is_match(&text);
            outline.sets_access |= ACCESS.is_match(&text);
            foreign += usize::from(FOREIGN.is_match(&text));
        }
        outline.is_foreign = 3 * foreign > with_tables && !outline.has_policies;
        outline.needs.retain(|name| !outline.tables.contains(name));
        outline
    }

    pub(super) fn is_ddl(&self) -> bool {
        self.sets_access || !self.tables.is_empty() || !self.definitions.is_empty()
    }

    pub(super) fn needs_tables_of(&self, other: &Self) -> bool {
        !self.needs.is_disjoint(&other.tables)
    }

    pub(super) fn uses_definitions_of(&self, other: &Self) -> bool {
        let is_used = |name: &String| self.words.contains(name) && !self.definitions.contains(name);
        other.definitions.iter().any(is_used)
    }

    /// Whether one is the other again, as a dump is its migrations.
    pub(super) fn repeats(&self, other: &Self) -> bool {
        let common = self.tables.intersection(&other.tables).count();
        common > 0 && 2 * common >= self.tables.len().min(other.tables.len())
    }

    fn names_tables_of(&self, other: &Self) -> bool {
        other.tables.iter().any(|name| self.words.contains(name) && !self.tables.contains(name))
    }
}

/// Keeps the order given, except that each part waits for those that it needs.
pub(super) fn in_order_of_need<T>(mut parts: Vec<(T, Outline)>) -> Vec<T> {
    type Waits = fn(&Outline, &Outline) -> bool;
    // A mere word may be a coincidence, so it counts only while it leaves some part free.
    let tests: [Waits; 3] = [
        |a, b| a.needs_tables_of(b) || a.uses_definitions_of(b) || a.names_tables_of(b),
        |a, b| a.needs_tables_of(b) || a.uses_definitions_of(b),
        Outline::needs_tables_of,
    ];
    let mut ordered = Vec::new();
    while !parts.is_empty() {
        // `GRANT … ON ALL TABLES` names nothing, and means those that exist by then.
        let is_blanket = |own: &Outline| own.tables.is_empty() && own.definitions.is_empty();
        let mut places: Vec<_> = (0..parts.len()).collect();
        places.sort_by_key(|place| is_blanket(&parts[*place].1));
        let free = |waits: &Waits| {
            let is_free =
                |own: &usize| !parts.iter().any(|(_, other)| waits(&parts[*own].1, other));
            places.iter().copied().find(is_free)
        };
        ordered.push(parts.remove(tests.iter().find_map(free).unwrap_or(0)).0);
    }
    ordered
}

/// Whether some file needs a table that only a later one creates.
pub(super) fn is_out_of_order(files: &[PathBuf]) -> bool {
    let outlines: Vec<_> = files.chunks(1).map(Outline::of_files).collect();
    let mut created = HashSet::new();
    outlines.iter().any(|own| {
        created.extend(&own.tables);
        let mut missing = own.needs.iter().filter(|name| !created.contains(name));
        missing.any(|name| outlines.iter().any(|other| other.tables.contains(name)))
    })
}
