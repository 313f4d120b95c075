//! The connections that witnesses run on.
//!
//! A setting that was once set reads `''` for the rest of its session, not NULL. So a script gets a
//! connection on which no setting but its own was ever set, as it would in a new psql.

use std::{
    collections::{BTreeSet, HashMap},
    pin::pin,
    sync::LazyLock,
};

use anyhow::{Context, Result};
use futures_util::TryStreamExt;
use itertools::Itertools;
use regex::Regex;
use tokio_postgres::{Client, SimpleQueryMessage, SimpleQueryStream, error::SqlState};

use crate::{catalog::Schema, model::Model, program::Uses, source::Database, sql::literal};

const MOST_CONNECTIONS: usize = 4;
const MOST_REMEMBERED: usize = 50_000;
/// Rows past this many are only counted.
const MOST_ROWS: usize = 10_000;
pub(super) const LIMITS: &str =
    "SET LOCAL statement_timeout = '10s'; SET LOCAL lock_timeout = '2s'";

static MAY_SET: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?i)set_config|\bset\s+(local\s+|session\s+)?[\w\x22]+\.")
        .expect("the pattern is a constant")
});

pub(super) type Reply = Result<Answer, Failure>;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Answer {
    pub rows: Vec<Vec<Option<String>>>,
    /// How many rows it gave or wrote.
    pub count: u64,
}

impl Answer {
    pub(super) fn is_true(&self) -> bool {
        self.rows == [[Some("t".to_owned())]]
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Failure {
    pub code: SqlState,
    pub message: String,
    /// `DETAIL` and `HINT`.
    pub detail: String,
    pub schema: String,
    pub table: String,
    pub constraint: String,
}

impl Failure {
    /// Whether a row breaks a constraint by itself, whatever other rows there are.
    pub(super) fn is_about_values(&self) -> bool {
        [SqlState::NOT_NULL_VIOLATION, SqlState::CHECK_VIOLATION].contains(&self.code)
    }

    /// Whether it says more about the machine, or about a setting that is missing, than about the rows.
    pub(super) fn is_accident(&self) -> bool {
        [SqlState::LOCK_NOT_AVAILABLE, SqlState::UNDEFINED_OBJECT].contains(&self.code)
            || ["08", "40", "53", "57"].iter().any(|class| self.code.code().starts_with(class))
    }
}

impl From<tokio_postgres::Error> for Failure {
    fn from(error: tokio_postgres::Error) -> Self {
        let reported = error.as_db_error();
        let field = |text: Option<&str>| text.unwrap_or_default().to_owned();
        Self {
            code: error.code().cloned().unwrap_or(SqlState::CONNECTION_FAILURE),
            message: reported.map_or_else(|| error.to_string(), |it| it.message().to_owned()),
            detail: reported.iter().flat_map(|it| [it.detail(), it.hint()]).flatten().join(" "),
            schema: field(reported.and_then(|it| it.schema())),
            table: field(reported.and_then(|it| it.table())),
            constraint: field(reported.and_then(|it| it.constraint())),
        }
    }
}

/// What the connection's user may do.
#[derive(Clone, Copy, Debug)]
pub(super) struct Powers {
    pub superuser: bool,
    pub bypass_rls: bool,
    /// Whether the database is our own, where a lock hinders nobody.
    pub scratch: bool,
}

impl Powers {
    /// What a script that we cannot run takes for granted.
    pub(super) const ASSUMED: Self = Self { superuser: true, bypass_rls: true, scratch: false };
}

struct Session {
    client: Client,
    /// The settings that have been set in it.
    used: BTreeSet<String>,
}

pub(super) struct Sessions<'a> {
    database: Database,
    schema: &'a Schema<'a>,
    /// How many runners share the rations of one check.
    pub runners: usize,
    /// The one used last comes last.
    open: Vec<Session>,
    /// The settings that the schema's own functions set.
    set_by_schema: BTreeSet<String>,
    powers: Option<Powers>,
    tested: HashMap<String, bool>,
    /// How often no values were found that meet a constraint.
    pub unmet: usize,
}

impl<'a> Sessions<'a> {
    pub(super) fn new(database: &Database, schema: &'a Schema<'a>, model: &Model<'a>) -> Self {
        let catalog = schema.catalog;
        let uses = catalog.functions.iter().map(|function| model.program.uses(schema, function));
        let mut set_by_schema: BTreeSet<_> = uses.flat_map(custom_settings).collect();
        set_by_schema.retain(|name| !catalog.database.settings.contains_key(name));
        Self {
            database: database.handle(),
            schema,
            runners: 1,
            open: Vec::new(),
            set_by_schema,
            powers: None,
            tested: HashMap::new(),
            unmet: 0,
        }
    }

    pub(super) async fn powers(&mut self) -> Result<Powers> {
        if let Some(powers) = self.powers {
            return Ok(powers);
        }
        let ask =
            "SELECT rolsuper, rolbypassrls FROM pg_catalog.pg_roles WHERE rolname = session_user";
        let row =
            self.any().await?.query_typed_one(ask, &[]).await.context("cannot run witnesses")?;
        let superuser: bool = row.try_get(0)?;
        let bypass_rls = superuser || row.try_get(1)?;
        Ok(*self.powers.insert(Powers { superuser, bypass_rls, scratch: self.database.scratch }))
    }

    async fn any(&mut self) -> Result<&Client> {
        Ok(&self.suited(|_| true).await?.client)
    }

    async fn suited(&mut self, suits: impl Fn(&Session) -> bool) -> Result<&mut Session> {
        self.open.retain(|session| !session.client.is_closed());
        // The most used one that suits, so that the untouched ones stay so.
        let best =
            self.open.iter().positions(suits).max_by_key(|&place| self.open[place].used.len());
        let session = match best {
            Some(place) => self.open.remove(place),
            None => Session { client: self.database.connect().await?, used: BTreeSet::new() },
        };
        if self.open.len() == MOST_CONNECTIONS {
            self.open.remove(0);
        }
        Ok(self.open.push_mut(session))
    }

    /// Runs the statements in a transaction that is rolled back, and gives each one's reply.
    /// `settings` are those that they set before anything reads them.
    pub(super) async fn transact(
        &mut self,
        statements: &[&str],
        settings: &BTreeSet<String>,
    ) -> Result<Vec<Reply>> {
        let mut watched = self.set_by_schema.clone();
        // Parsing is slow, and most statements only store a row.
        for statement in statements.iter().filter(|own| MAY_SET.is_match(own)) {
            watched.extend(custom_settings(Uses::of_statements(self.schema, statement)));
        }
        let names = watched.iter().map(|name| literal(name)).join(", ");
        let close = format!(
            "ROLLBACK; SELECT name FROM pg_catalog.unnest(ARRAY[{names}]::text[]) AS name \
             WHERE pg_catalog.current_setting(name, true) = ''"
        );
        let open = format!("BEGIN; {LIMITS}");
        let all = [&[open.as_str()], statements, &[close.as_str()]].concat();
        // A session keeps the types of a PL/pgSQL function's variables as it first found them.
        let is_alone = statements.iter().any(|own| own.starts_with("CREATE DOMAIN "));
        let session = self.suited(|session| !is_alone && session.used.is_subset(settings)).await?;
        let mut replies = pipeline(&session.client, &all).await;
        match replies.pop() {
            Some(Ok(answer)) if !is_alone => {
                session.used.extend(answer.rows.into_iter().flatten().flatten())
            }
            _ => drop(self.open.pop()),
        }
        Ok(replies.into_iter().skip(1).collect())
    }

    /// Runs a query that can change nothing.
    pub(super) async fn read(&mut self, query: &str) -> Result<Reply> {
        Ok(self.read_each(&[query.to_owned()]).await?.swap_remove(0))
    }

    async fn read_each(&mut self, queries: &[String]) -> Result<Vec<Reply>> {
        let queries = queries.iter().map(|own| read_only(own)).collect_vec();
        let client = self.any().await?;
        Ok(pipeline(client, &queries.iter().map(String::as_str).collect_vec()).await)
    }

    /// Whether each expression is true. One that fails is not.
    pub(super) async fn test(&mut self, expressions: &[String]) -> Result<Vec<bool>> {
        if self.tested.len() > MOST_REMEMBERED {
            self.tested.clear();
        }
        let new =
            expressions.iter().filter(|it| !self.tested.contains_key(*it)).unique().collect_vec();
        for batch in new.chunks(200) {
            let columns = batch.iter().map(|expression| format!("({expression}) IS TRUE"));
            let together = self.read(&format!("SELECT {}", columns.clone().join(", "))).await?;
            let holds = match together.ok().and_then(|mut answer| answer.rows.pop()) {
                Some(row) => row.iter().map(|cell| cell.as_deref() == Some("t")).collect_vec(),
                None => {
                    let queries = columns.map(|column| format!("SELECT {column}")).collect_vec();
                    let replies = self.read_each(&queries).await?;
                    replies.iter().map(|reply| reply.as_ref().is_ok_and(Answer::is_true)).collect()
                }
            };
            self.tested.extend(batch.iter().map(|&expression| expression.clone()).zip(holds));
        }
        Ok(expressions
            .iter()
            .map(|expression| self.tested.get(expression) == Some(&true))
            .collect())
    }
}

/// Statements that are sent as one string make one transaction.
fn read_only(query: &str) -> String {
    format!("SET TRANSACTION READ ONLY; {LIMITS}; {query}")
}

/// Sends everything before it reads anything.
pub(super) async fn pipeline(client: &Client, statements: &[&str]) -> Vec<Reply> {
    let mut streams = Vec::new();
    for statement in statements {
        streams.push(client.simple_query_raw(statement).await);
    }
    let mut replies = Vec::new();
    for stream in streams {
        replies.push(collect(stream).await);
    }
    replies
}

async fn collect(stream: Result<SimpleQueryStream, tokio_postgres::Error>) -> Reply {
    let mut stream = pin!(stream?);
    let mut answer = Answer::default();
    while let Some(message) = stream.try_next().await? {
        match message {
            SimpleQueryMessage::Row(row) if answer.rows.len() < MOST_ROWS => {
                answer
                    .rows
                    .push((0..row.len()).map(|place| row.get(place).map(str::to_owned)).collect());
            }
            SimpleQueryMessage::CommandComplete(count) => answer.count += count,
            _ => {}
        }
    }
    Ok(answer)
}

fn custom_settings(uses: Uses) -> Vec<String> {
    uses.sets.into_iter().filter(|name| name.contains('.')).collect()
}
