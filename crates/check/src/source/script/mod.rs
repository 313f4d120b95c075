//! Reading SQL files into steps, with placeholders filled and psql's commands followed.

mod split;
mod variables;

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use anyhow::{Context, Result, anyhow, bail, ensure};
use itertools::Itertools;
use regex::Regex;

use crate::Location;
use split::{End, Piece, Splitter};
use variables::Variables;

const MAX_MEGABYTES: u64 = 512;
const MAX_INCLUDE_DEPTH: usize = 16;
const MAX_INCLUDES: usize = 10_000;
/// Enough to tell a statement's kind. The last of them is the statement's last word.
const WORDS_KEPT: usize = 12;
/// Commands that only change what psql prints.
const COSMETIC: &str =
    "restrict unrestrict echo qecho warn timing pset encoding x a t o out p print unset conninfo l";

pub(super) type Pattern = LazyLock<Regex>;

#[expect(clippy::expect_used, reason = "every pattern is a constant, or escaped")]
pub(super) fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("a valid pattern")
}

static DUMP_HEADER: Pattern = LazyLock::new(|| {
    pattern(
        r"(?m)^-- (?:Dumped from database version (\d+)|PostgreSQL database (?:cluster )?dump)|^SELECT pg_catalog.set_config\('search_path', '', false\)",
    )
});
static FROM_STDIN: Pattern = LazyLock::new(|| pattern(r"(?i)\bfrom\s+stdin\b"));
static ARGUMENT: Pattern =
    LazyLock::new(|| pattern(r#"'((?:[^']|'')*)'|"((?:[^"]|"")*)"|([^\s;]+)"#));

/// SQL from a file, or made from one.
#[derive(Clone)]
pub(super) struct Text {
    pub file: PathBuf,
    /// Where in the file it starts.
    pub line: usize,
    pub sql: String,
}

impl Text {
    pub(super) fn read(file: &Path) -> Result<Self> {
        Ok(Self { file: file.to_owned(), line: 1, sql: read_text(file)? })
    }
}

/// What a migration tool runs in one go.
#[derive(Clone)]
pub(super) struct Unit {
    pub texts: Vec<Text>,
    pub in_transaction: bool,
    /// A query that says whether to run it.
    pub only_if: Option<Text>,
}

#[derive(Clone, Default)]
pub(super) struct Script {
    pub steps: Vec<Step>,
    pub in_transaction: bool,
    pub only_if: Option<Statement>,
    /// For a dump, the major version that it came from, or 0 if it does not say.
    pub dumped_from: Option<u32>,
}

impl Script {
    /// SQL that a program wrote, in which nothing is a placeholder.
    pub(super) fn verbatim(name: &str, text: &str) -> Result<Self> {
        let texts = vec![Text { file: name.into(), line: 1, sql: text.to_owned() }];
        Reader::new(&BTreeMap::new()).script(&Unit { texts, in_transaction: false, only_if: None })
    }

    pub(super) fn of(step: Step) -> Self {
        Self { steps: vec![step], ..Self::default() }
    }

    pub(super) fn statements(&self) -> impl Iterator<Item = &Statement> {
        self.queries().map(|(statement, _)| statement)
    }

    /// Each statement, and whether what it selects is run too.
    pub(super) fn queries(&self) -> impl Iterator<Item = (&Statement, bool)> {
        self.steps.iter().filter_map(|step| match step {
            Step::Run(statement) => Some((statement, false)),
            Step::RunResults(statement) => Some((statement, true)),
            _ => None,
        })
    }

    pub(super) fn has_grants(&self) -> bool {
        self.statements().any(|statement| statement.is("grant"))
    }
}

#[derive(Clone)]
pub(super) enum Step {
    Run(Statement),
    /// `\gexec`: each value that the query returns is a statement.
    RunResults(Statement),
    Connect {
        database: String,
        user: Option<String>,
        location: Location,
    },
    /// A psql command that reaches outside the database.
    Outside {
        command: String,
        text: String,
        location: Location,
    },
    /// The command of `--migrate`.
    Program {
        command: String,
        folder: PathBuf,
    },
    /// A dump that is not text. It is turned into SQL once a PostgreSQL has been chosen.
    Archive(PathBuf),
}

#[derive(Clone)]
pub(super) struct Statement {
    pub location: Location,
    pub text: String,
    /// Its first unquoted words in lower case, each followed by a space.
    head: String,
    pub copy_data: Option<String>,
}

impl Statement {
    /// Whether it starts with any of the phrases, which are separated by `|`.
    pub(super) fn is(&self, phrases: &str) -> bool {
        phrases
            .split('|')
            .any(|phrase| self.head.strip_prefix(phrase).is_some_and(|rest| rest.starts_with(' ')))
    }

    /// Whether `word` is among its first words.
    pub(super) fn says(&self, word: &str) -> bool {
        self.head.split(' ').any(|said| said == word)
    }

    /// The same kind of statement, in other words.
    pub(super) fn reworded(&self, text: String) -> Self {
        Self { text, ..self.clone() }
    }

    /// Other SQL to run at the same place.
    pub(super) fn with_text(&self, text: &str) -> Self {
        let head = text
            .split_whitespace()
            .take(WORDS_KEPT)
            .map(|word| word.to_lowercase() + " ")
            .collect();
        Self { location: self.location.clone(), text: text.to_owned(), head, copy_data: None }
    }
}

/// Whether `pg_dump` wrote it, even if its header was cut off.
pub(super) fn looks_dumped(text: &str) -> bool {
    DUMP_HEADER.is_match(text) || text.contains("SET row_security = off;")
}

pub(crate) fn read_text(path: &Path) -> Result<String> {
    let name = path.display().to_string();
    let (limit, mut bytes) = (MAX_MEGABYTES << 20, Vec::new());
    let too_large =
        || format!("{name} is over the limit of {MAX_MEGABYTES} MiB; dump with --schema-only");
    ensure!(!path.metadata().is_ok_and(|found| found.len() > limit), too_large());
    File::open(path)
        .and_then(|file| file.take(limit + 1).read_to_end(&mut bytes))
        .with_context(|| format!("cannot read {name}"))?;
    ensure!(bytes.len() as u64 <= limit, too_large());
    decode(&name, &bytes)
}

pub(super) fn decode(name: &str, bytes: &[u8]) -> Result<String> {
    // A byte order mark overrides this, as in the UTF-16 that PowerShell's `>` writes.
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    if let Some(at) = text.find(|c| c == '\0' || (is_malformed && c == char::REPLACEMENT_CHARACTER))
    {
        let line = 1 + text[..at].matches('\n').count();
        bail!(
            "{name}:{line}: this is not UTF-8 text; save the file as UTF-8, or unpack it if it is compressed"
        );
    }
    Ok(text.replace("\r\n", "\n").replace('\r', "\n"))
}

pub(super) struct Reader {
    variables: Variables,
    without_semicolon: Vec<String>,
    includes: usize,
}

impl Reader {
    pub(super) fn new(variables: &BTreeMap<String, String>) -> Self {
        let variables = Variables { given: variables.clone(), ..Variables::default() };
        Self { variables, without_semicolon: Vec::new(), includes: 0 }
    }

    /// Gives placeholders their values. It sees every unit before any is read.
    pub(super) fn preview(&mut self, unit: &Unit) {
        for text in unit.texts.iter().filter(|text| !DUMP_HEADER.is_match(&text.sql)) {
            self.variables.guess_from(&text.sql);
        }
    }

    pub(super) fn script(&mut self, unit: &Unit) -> Result<Script> {
        let headers =
            unit.texts.iter().flat_map(|text| DUMP_HEADER.captures_iter(&text.sql).take(3));
        let major = |found: regex::Captures| found.get(1)?.as_str().parse().ok();
        let dumped_from = headers.map(|found| major(found).unwrap_or(0)).max();
        let (mut steps, mut guard) = (Vec::new(), Script::default());
        unit.texts.iter().try_for_each(|text| self.read(text, 0, &mut steps))?;
        unit.only_if.iter().try_for_each(|text| self.read(text, 0, &mut guard.steps))?;
        let only_if = guard.statements().next().cloned();
        Ok(Script { steps, in_transaction: unit.in_transaction, only_if, dumped_from })
    }

    pub(super) fn assumptions(&self) -> impl Iterator<Item = String> {
        let places = self.without_semicolon.join(", ");
        let semicolons = (!places.is_empty())
            .then(|| format!("A DO block with no semicolon ends with its body: {places}."));
        self.guesses().into_iter().chain(semicolons)
    }

    /// A sentence about the placeholders that were given no value.
    pub(super) fn guesses(&self) -> Option<String> {
        let guessed = self.variables.guessed.iter();
        let pairs = guessed.map(|(name, value)| format!("{name}={value}")).join(", ");
        (!pairs.is_empty()).then(|| {
            format!("Placeholders were given made-up values, which --var overrides: {pairs}. Each is taken to differ from every other name.")
        })
    }

    fn read(&mut self, source: &Text, depth: usize, steps: &mut Vec<Step>) -> Result<()> {
        let (path, text) = (&source.file, self.variables.fill(&source.sql));
        let mut splitter = Splitter::new(&text);
        while let Some((line, piece)) = splitter.next(&mut self.variables) {
            let line = line + source.line - 1;
            let location = Location { file: path.display().to_string(), line };
            let place = format!("{}:{line}", location.file);
            match piece {
                Piece::Sql { text, words, end } => {
                    let head = words.join(" ") + " ";
                    let mut statement = Statement { location, text, head, copy_data: None };
                    if statement.is("copy") && FROM_STDIN.is_match(&statement.text) {
                        statement.copy_data = Some(splitter.copy_data().to_owned());
                    }
                    if end == End::NoSemicolon {
                        self.without_semicolon.push(place.clone());
                    }
                    steps.push(match end {
                        End::Command("gexec" | "gexec;") => Step::RunResults(statement),
                        End::Normal | End::NoSemicolon | End::Command("g" | "gx") => {
                            Step::Run(statement)
                        }
                        End::Command(command) => return Err(unsupported(&place, command)),
                    });
                }
                Piece::Command("q" | "quit") => break,
                Piece::Command(command) => {
                    let mut words = ARGUMENT
                        .captures_iter(command)
                        .map(|found| self.argument(&found))
                        .collect_vec();
                    words.retain(|word| !word.starts_with("-reuse-previous"));
                    match words.iter().map(String::as_str).collect_vec().as_slice() {
                        ["set", name, value @ ..] if !command.contains('`') => {
                            self.variables.given.insert((*name).to_owned(), value.concat());
                        }
                        // The value would come from a shell, so the name stays a placeholder.
                        ["set" | "getenv", ..] => {}
                        ["c" | "connect", database, rest @ ..] => {
                            let database = database
                                .strip_prefix("dbname=")
                                .map_or(*database, |name| name.trim_matches('\''));
                            let user =
                                rest.first().filter(|user| **user != "-").map(ToString::to_string);
                            steps.push(Step::Connect {
                                database: database.to_owned(),
                                user,
                                location,
                            });
                        }
                        [kind @ ("i" | "ir" | "include" | "include_relative"), name] => {
                            self.includes += 1;
                            ensure!(
                                depth < MAX_INCLUDE_DEPTH && self.includes <= MAX_INCLUDES,
                                "{place}: includes go over {MAX_INCLUDE_DEPTH} deep, or number over {MAX_INCLUDES}"
                            );
                            let from_here =
                                matches!(*kind, "i" | "include") && Path::new(name).exists();
                            let included =
                                if from_here { name.into() } else { path.with_file_name(name) };
                            let text = Text::read(&included).context(place)?;
                            self.variables.guess_from(&text.sql);
                            self.read(&text, depth + 1, steps)?;
                        }
                        [name @ ("!" | "copy"), ..] => {
                            if *name == "copy" && FROM_STDIN.is_match(command) {
                                splitter.copy_data();
                            }
                            let text = command.to_string();
                            steps.push(Step::Outside {
                                command: (*name).to_owned(),
                                text,
                                location,
                            });
                        }
                        [name, ..]
                            if name.starts_with('d') || COSMETIC.split(' ').contains(name) => {}
                        _ => bail!(unsupported(&place, command)),
                    }
                }
            }
        }
        Ok(())
    }

    fn argument(&self, found: &regex::Captures) -> String {
        match (found.get(1), found.get(2)) {
            (Some(text), _) => text.as_str().replace("''", "'"),
            (_, Some(name)) => name.as_str().replace("\"\"", "\""),
            _ => {
                let variable =
                    found[0].strip_prefix(':').map(|name| name.trim_matches(['\'', '"']));
                variable
                    .and_then(|name| self.variables.given.get(name))
                    .map_or(&found[0], String::as_str)
                    .to_owned()
            }
        }
    }
}

fn unsupported(place: &str, command: &str) -> anyhow::Error {
    let name = command.split_whitespace().next().unwrap_or_default();
    anyhow!(
        "{place}: psql's \\{name} is not supported here; load the file with psql, and check the database's URL"
    )
}
