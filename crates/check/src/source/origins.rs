//! The file and line at which each object was made.
//!
//! PostgreSQL hands out object ids in order. Noting the next id before each statement therefore
//! places every object exactly, also one that a `DO` block made, or that has no written name.

use std::collections::{HashMap, HashSet};
use std::sync::LazyLock;

use anyhow::Result;
use tokio_postgres::Client;

use super::script::{Pattern, Statement, pattern};
use crate::Location;
use crate::catalog::Name;

/// A definer, because the files may switch to a role that cannot ask for an id.
pub(super) const INSTALL: &str = "CREATE OR REPLACE FUNCTION pg_catalog.partywall_next_oid() RETURNS oid
    LANGUAGE plpgsql SECURITY DEFINER AS $$
    BEGIN RETURN pg_catalog.pg_nextoid('pg_catalog.pg_am', 'oid', 'pg_catalog.pg_am_oid_index'); END $$;
    GRANT EXECUTE ON FUNCTION pg_catalog.partywall_next_oid() TO PUBLIC";
pub(super) const NEXT_OID: &str = "SELECT pg_catalog.partywall_next_oid()";
pub(super) const REMOVE: &str = "DROP FUNCTION IF EXISTS pg_catalog.partywall_next_oid()";

const OBJECTS: &str = "
    WITH part (oid, relation, name) AS (
        SELECT oid, oid, '' FROM pg_class WHERE relkind IN ('r', 'p', 'v', 'm', 'f')
        UNION ALL SELECT oid, polrelid, polname FROM pg_policy
        UNION ALL SELECT oid, conrelid, conname FROM pg_constraint
        UNION ALL SELECT indexrelid, indrelid, relname FROM pg_index JOIN pg_class ON pg_class.oid = indexrelid
        UNION ALL SELECT oid, tgrelid, tgname FROM pg_trigger WHERE NOT tgisinternal
        UNION ALL SELECT oid, ev_class, rulename FROM pg_rewrite)
    SELECT part.oid, nspname::text, relname::text, part.name::text
    FROM part JOIN pg_class ON pg_class.oid = relation JOIN pg_namespace ON pg_namespace.oid = relnamespace
    WHERE part.oid >= 16384
    UNION ALL SELECT pg_proc.oid, nspname, proname, '' FROM pg_proc JOIN pg_namespace ON pg_namespace.oid = pronamespace
    WHERE pg_proc.oid >= 16384
    UNION ALL SELECT oid, NULL, rolname, '' FROM pg_roles
    ORDER BY 1";

static NAME: Pattern = LazyLock::new(|| pattern(r#""([^"]+)"|\w+"#));
static RENAME: Pattern = LazyLock::new(|| {
    pattern(r#"(?i)("[^"]+"|\w+)\s*(?:\([^()]*\))?\s+rename\s+to\s+("[^"]+"|\w+)"#)
});
/// These keep an object's id, yet its text is now theirs.
static REDEFINITION: Pattern = LazyLock::new(|| {
    let name = r#"(?:"[^"]+"|\w+)"#;
    pattern(&format!(
        r"(?i)^(?:create\s+or\s+replace\s+(?:function|procedure|view)|alter\s+policy\s+({name})\s+on)\s+(?:({name})\.)?({name})"
    ))
});

/// Every word and quoted name in `sql`, as PostgreSQL folds it. Those in strings count too.
pub(super) fn names_in(sql: &str) -> impl Iterator<Item = String> {
    NAME.captures_iter(sql).map(|found| {
        found.get(1).map_or_else(|| found[0].to_lowercase(), |name| name.as_str().to_owned())
    })
}

/// The statements that have run, each with the next object id at its start.
#[derive(Default)]
pub(super) struct Marks {
    statements: Vec<(u32, Location, String)>,
    grants: Vec<(Location, String)>,
    /// Indexes of the statements that are ours, and not the files'.
    made_up: HashSet<usize>,
    /// Indexes of the marks that stand for a program, which has no lines.
    programs: HashSet<usize>,
}

impl Marks {
    pub(super) fn wants(statement: &Statement) -> bool {
        statement.is("create|alter|do|select|call|import|reindex")
    }

    pub(super) fn note(&mut self, next_oid: Option<u32>, statement: &Statement) {
        let Statement { location, text, .. } = statement;
        match next_oid {
            Some(oid) => self.statements.push((oid, location.clone(), text.clone())),
            None if statement.is("grant") => self.grants.push((location.clone(), text.clone())),
            None => {}
        }
    }

    /// What is made from `next_oid` on is a program's.
    pub(super) fn note_program(&mut self, next_oid: u32) {
        self.programs.insert(self.statements.len());
        self.statements.push((next_oid, Location { file: String::new(), line: 0 }, String::new()));
    }

    /// The old and new name of each thing that was renamed.
    pub(super) fn renames(&self) -> Vec<(String, String)> {
        let bare = |name: &str| names_in(name).last().unwrap_or_default();
        let texts = self.statements.iter().map(|(.., text)| text);
        let texts = texts.filter(|text| text.to_lowercase().contains("rename"));
        let found = texts.flat_map(|text| RENAME.captures_iter(text));
        found.map(|found| (bare(&found[1]), bare(&found[2]))).collect()
    }

    /// What the last statement made is a stand-in, which has no place in the files.
    pub(super) fn disown_last(&mut self) {
        self.made_up.extend(self.statements.len().checked_sub(1));
    }

    pub(super) async fn resolve(self, client: &Client) -> Result<Origins> {
        let mut redefined = HashMap::new();
        for (index, (_, _, text)) in self.statements.iter().enumerate() {
            if let Some(found) = REDEFINITION.captures(text) {
                let name = |group| found.get(group).and_then(|name| names_in(name.as_str()).next());
                redefined.insert(
                    (name(2), name(3).unwrap_or_default(), name(1).unwrap_or_default()),
                    index,
                );
            }
        }
        let mut places = HashMap::new();
        for row in client.query(OBJECTS, &[]).await? {
            let (oid, schema, name, part): (u32, Option<String>, String, String) =
                (row.get(0), row.get(1), row.get(2), row.get(3));
            let created = self.statements.partition_point(|(next, ..)| *next < oid).checked_sub(1);
            let changed = [schema.clone(), None]
                .map(|schema| redefined.get(&(schema, name.clone(), part.clone())).copied());
            if let Some(index) = created.max(changed[0]).max(changed[1])
// A made-up role stays at its first mention.
 && (schema.is_none() || !self.made_up.contains(&index))
            {
                let object = match schema {
                    Some(schema) => Name { schema, name }.to_string(),
                    None => name,
                };
                places.insert((object, part), index);
            }
        }
        Ok(Origins { places, marks: self })
    }
}

#[derive(Default)]
pub(super) struct Origins {
    /// From an object and its part, which may be empty, to an index into `marks.statements`.
    places: HashMap<(String, String), usize>,
    marks: Marks,
}

impl Origins {
    /// Whether the source made `object`, with a file or a program.
    pub(super) fn has(&self, object: &str) -> bool {
        self.places.contains_key(&(object.to_owned(), String::new()))
    }

    pub(super) fn locate(&self, object: &str, part: Option<&str>) -> Option<Location> {
        let find = |object: &str, part: &str| {
            let index = self.places.get(&(object.to_owned(), part.to_owned()))?;
            self.marks.statements.get(*index).filter(|_| !self.marks.programs.contains(index))
        };
        if let Some(part) = part
            && let Some((_, location, text)) = find(object, part)
        {
            let below =
                text.lines().position(|line| names_in(line).any(|name| name == part)).unwrap_or(0);
            return Some(Location { line: location.line + below, ..location.clone() });
        }
        let (_, location, _) = find(object, "").or_else(|| find(object.split_once('(')?.0, ""))?;
        Some(location.clone())
    }

    pub(super) fn locate_grant(&self, object: &Name, role: &str) -> Option<Location> {
        let last_naming = |wanted: &[&str]| {
            let mut grants = self.marks.grants.iter().rev();
            grants.find(|(_, text)| {
                wanted.iter().all(|wanted| names_in(text).any(|name| name == *wanted))
            })
        };
        let grant = last_naming(&[&object.name, role])
            .or_else(|| last_naming(&["all", "in", &object.schema, role]));
        grant.map(|(location, _)| location.clone())
    }
}
