//! A small schema drawn from a seed, with its rows and the statements to try on it.

use std::collections::BTreeSet;

use itertools::Itertools;
use partywall_check::{Access, Options};

use super::grammar::Draw;

pub(super) const ROLES: &str = "CREATE ROLE app LOGIN;\nCREATE ROLE keeper;\n";

/// What the context holds. A file has one model, so its units are of one family.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Family {
    Tenant,
    User,
}

impl Family {
    pub(super) fn of(seed: u64) -> Self {
        if seed % 4 == 3 { Self::User } else { Self::Tenant }
    }

    /// The setting, and its value for A.
    pub(super) fn context(self) -> (&'static str, &'static str) {
        match self {
            Self::Tenant => ("app.tenant_id", "1"),
            Self::User => ("app.user_id", "11"),
        }
    }

    pub(super) fn options(self) -> Options {
        let prefix = if self == Self::User { "user:" } else { "" };
        let mut options = Options::default();
        options.tenant_keys = vec!["tenant_id".to_owned()];
        options.contexts = vec![format!("{prefix}setting:{}", self.context().0).parse().unwrap()];
        options.roles = vec!["app".to_owned()];
        options.access = Some(Access::Sql);
        options
    }
}

/// One transaction of A's.
#[derive(Clone)]
pub(super) struct Script {
    pub has_context: bool,
    pub steps: Vec<String>,
}

pub(super) struct Unit {
    pub seed: u64,
    pub family: Family,
    pub sql: String,
    pub features: BTreeSet<String>,
    draw: Draw,
}

impl Unit {
    /// A second slip that is found would hide a first that is missed, so most units have at most one.
    pub(super) fn draw(seed: u64) -> Self {
        let sound = Self::with_slips(seed, Vec::new());
        let mut random = fastrand::Rng::with_seed(!seed);
        let count = random.choice([0, 0, 0, 1, 1, 1, 1, 1, 1, 2]).unwrap();
        Self::with_slips(seed, (0..count).map(|_| random.usize(..sound.draw.offered)).collect())
    }

    fn with_slips(seed: u64, slips: Vec<usize>) -> Self {
        let (family, mut draw) = (Family::of(seed), Draw::new(seed, slips));
        if family == Family::User {
            draw.expand("{MEMBERS=yes}");
        }
        let (context, objects) = (draw.expand("{context}"), draw.expand("{objects}"));
        let needs = draw.values("NEEDS").iter().unique().map(|name| format!("{{needed_{name}}}\n"));
        let needed = draw.expand(&needs.collect::<String>());
        let sql = format!(
            "CREATE SCHEMA @;\nGRANT USAGE ON SCHEMA @ TO app;\n{context}\n{needed}{objects}"
        );
        let lines = sql.lines().filter(|line| !line.trim().is_empty());
        let sql = in_schema(seed, &lines.flat_map(|line| [line, "\n"]).collect::<String>());
        Self { seed, family, sql, features: draw.features.clone(), draw }
    }

    pub(super) fn slips(&self) -> Vec<&str> {
        self.features.iter().map(String::as_str).filter(|feature| feature.contains('!')).collect()
    }

    /// Whether the object is in one of this unit's schemas.
    pub(super) fn owns(&self, object: &str) -> bool {
        object.split(['.', '_']).next() == Some(&in_schema(self.seed, "@"))
    }

    fn qualified(&self, variable: &str) -> impl Iterator<Item = String> {
        self.draw.values(variable).iter().map(|name| in_schema(self.seed, &format!("@.{name}")))
    }

    pub(super) fn sequences(&self) -> Vec<String> {
        self.qualified("SEQUENCES").collect()
    }

    /// Each table, with the test for the rows that are not A's.
    pub(super) fn tables(&self) -> Vec<(String, &'static str)> {
        let keyed = self.qualified("TABLES").map(|table| (table, "tenant_id <> 1"));
        let others = [
            ("MEMBERS", "@.members", "tenant_id <> 1"),
            ("PROFILES", "@.profiles", "user_id <> 11"),
            ("CHILD", "@.labels", "right(ref::text, 3) IN ('3', '4', '003', '004')"),
        ];
        let others = others.into_iter().filter(|(flag, ..)| !self.draw.values(flag).is_empty());
        keyed.chain(others.map(|(_, table, test)| (in_schema(self.seed, table), test))).collect()
    }

    /// Stores the rows of a world in `grammar/rows.txt`, without firing triggers.
    pub(super) fn rows(&self, world: &str) -> String {
        let mut draw = self.draw.clone();
        let values = draw.expand(&format!("{{rows_{world}}} {{rows_of_a}}"));
        // Last table first: a constraint may look at an earlier one, whose rows could have come later.
        let inserts = self.draw.values("TABLES").iter().rev().map(|table| {
            format!(
                "INSERT INTO @.{table} (tenant_id, id, ref, name, qty) OVERRIDING SYSTEM VALUE \
                 VALUES {values};\n"
            )
        });
        // A constraint may ask for the context.
        let (setting, value) = self.family.context();
        let sql = format!(
            "SET LOCAL {setting} = '{value}'; SET LOCAL session_replication_role = replica;\n{}\n{}\
             SET LOCAL session_replication_role = origin;\n",
            draw.expand(&format!("{{others_{world}}}")),
            inserts.collect::<String>(),
        );
        in_schema(self.seed, &sql)
    }

    /// For each of `rounds`, scripts for every way in. Each ends by reading all that A may read.
    pub(super) fn scripts(&self, rounds: usize) -> Vec<Vec<Script>> {
        let mut draw = self.draw.clone();
        if std::env::var_os("TWO_WORLDS_STRICT").is_some() {
            draw.expand("{STRICT=yes}");
        }
        let each = |variable, pattern: &str| {
            self.draw.values(variable).iter().map(|name| pattern.replace('%', name)).collect_vec()
        };
        let read =
            ["RELATIONS", "SHOWN"].map(|names| each(names, "SELECT '%', t::text FROM @.% t"));
        let read = read.concat().join(" UNION ALL ");
        let calls = [
            each("FUNCTIONS", "{F=%}{RESULT=}{on_function}"),
            each("RECORDS", "{F=%}{RESULT= AS (a text, b int)}{on_function}"),
        ];
        let round = |round| {
            let staples = if round < rounds / 2 { "{on_their_rows}" } else { "{on_own_rows}" };
            let aims = [
                each("RELATIONS", &format!("{{R=%}}{staples}")),
                each("RELATIONS", "{R=%}{on_relation}"),
                each("FOCUS", "{R=%}{on_relation}"),
                calls.concat(),
                calls.concat(),
                each("MEMBERS", "{on_people}"),
                each("CHILD", "{on_child}"),
            ];
            let script = |aim: &String| {
                let text = in_schema(self.seed, &format!("{}\n{read}", draw.expand(aim)));
                let has_context = draw.expand("{has_context}") == "yes";
                Script { has_context, steps: text.lines().map(str::to_owned).collect() }
            };
            aims.iter().flatten().map(script).collect()
        };
        (0..rounds).map(round).collect()
    }
}

fn in_schema(seed: u64, text: &str) -> String {
    text.replace('@', &format!("u{seed}"))
}
