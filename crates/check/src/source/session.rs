//! Runs scripts in a scratch server, one statement at a time.

use std::collections::BTreeSet;
use std::io::Cursor;
use std::path::Path;
use std::sync::LazyLock;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use futures_util::SinkExt;
use itertools::Itertools;
use partywall_embedded::Server;
use tokio_postgres::error::{DbError, SqlState};
use tokio_postgres::{Client, SimpleQueryMessage};

use super::origins::{self, Marks};
use super::repair::{self, Remedy, Repairs, Skip};
use super::scratch::Recipe;
use super::script::{Pattern, Script, Statement, Step, pattern};
use super::supabase::{self, Supabase};
use super::{migrate, server_log};
use crate::progress::Progress;
use crate::{Location, sql};

const STATEMENT_SECONDS: u64 = 120;
/// Each repair fixes one thing, and a statement may name many missing roles.
const MAX_REPAIRS: usize = 200;
const TRANSACTION_CONTROL: &str =
    "begin|start|commit|end|rollback|abort|savepoint|release|set transaction";
/// Of tables outside the given schemas.
const COUNT_TABLES: &str = "SELECT pg_catalog.count(*) FROM pg_catalog.pg_class WHERE oid >= 16384
    AND relkind IN ('r', 'p', 'v', 'm', 'f') AND relnamespace::regnamespace::text <> ALL ($1)";

static SETS_LOCALLY: Pattern =
    LazyLock::new(|| pattern(r"(?i)\bset_config\s*\([^;]*,\s*'?t(?:rue)?'?\s*\)|\bset\s+local\b"));

#[derive(Clone, Copy, PartialEq)]
enum Transaction {
    None,
    /// Opened by us around a file, as its migration tool would.
    Ours,
    /// Opened by the file.
    Theirs,
}

/// What a report needs to know of a load.
#[derive(Default)]
pub(super) struct Record {
    pub assumptions: Vec<String>,
    pub skips: Vec<Skip>,
    pub marks: Marks,
    /// The first statement that failed for no known reason.
    pub failure: Option<String>,
    /// Whether a newer PostgreSQL may run one that failed.
    pub may_need_newer: bool,
    /// How many `CREATE TABLE` statements failed.
    pub lost_tables: usize,
    /// The other databases that have tables, unless the user has chosen one.
    pub unexamined: Vec<String>,
}

pub(super) struct Session<'a> {
    server: &'a Server,
    client: Client,
    visited: BTreeSet<String>,
    transaction: Transaction,
    forgives_syntax: bool,
    /// Whether each file has a psql to itself.
    is_sqitch: bool,
    /// False once the source has run: what is added after it must run as written.
    may_repair: bool,
    has_old_dump: bool,
    supabase: Option<Supabase>,
    repairs: Repairs,
    record: Record,
}

impl<'a> Session<'a> {
    pub(super) async fn open(server: &'a Server, recipe: &Recipe) -> Result<Self> {
        let is_old = |script: &Script| matches!(script.dumped_from, Some(1..15));
        let mut session = Self {
            server,
            client: connect(server, "postgres").await?,
            visited: BTreeSet::new(),
            transaction: Transaction::None,
            forgives_syntax: recipe.forgives_syntax,
            is_sqitch: recipe.tools.contains(&super::files::Tool::Sqitch),
            may_repair: true,
            has_old_dump: recipe.tools.is_empty() && recipe.scripts.iter().any(is_old),
            supabase: recipe.supabase.clone(),
            repairs: Repairs::new(recipe),
            record: Record::default(),
        };
        if session.has_old_dump {
            let note = "The dump is from before PostgreSQL 15, so anybody may create in the schema public unless it revokes that.";
            session.record.assumptions.push(note.to_owned());
        }
        if let Some(supabase) = &recipe.supabase {
            supabase.create_roles(&session.client).await?;
            // They bring a default search path.
            session.client = connect(server, "postgres").await?;
            session.record.assumptions.extend(supabase.assumptions());
        }
        session.furnish().await?;
        Ok(session)
    }

    pub(super) async fn run(&mut self, script: &Script, progress: &Progress) -> Result<()> {
        if let Some(query) = &script.only_if
            && self.execute(query).await? == ["f"]
        {
            return Ok(());
        }
        let needs_one = |statement: &Statement| {
            statement.is("lock|set local|set constraints|declare|savepoint")
                || (statement.is("create temp|create temporary")
                    && statement.text.to_lowercase().contains("on commit"))
                || (statement.is("select|do") && SETS_LOCALLY.is_match(&statement.text))
        };
        let last = script.statements().last();
        // Its own `ROLLBACK` must not undo more than it would in psql.
        let has_own = script.statements().any(|statement| statement.is("begin|start"));
        // One statement is a transaction of its own.
        let is_wanted = (script.in_transaction || !self.may_repair) && script.steps.len() > 1;
        let is_needed = !has_own && script.statements().any(needs_one);
        if script.dumped_from.is_none() && last.is_some() && (is_wanted || is_needed) {
            self.client.batch_execute("BEGIN").await?;
            self.transaction = Transaction::Ours;
        }
        let mut has_user = false;
        for step in &script.steps {
            match step {
                Step::Run(statement) => {
                    self.execute(statement).await?;
                }
                Step::RunResults(query) => {
                    for text in self.execute(query).await? {
                        self.execute(&query.with_text(&text)).await?;
                    }
                }
                Step::Connect { database, user, location } => {
                    let place = || {
                        format!("{}:{}: cannot connect to {database}", location.file, location.line)
                    };
                    self.switch_to(database).await.with_context(place)?;
                    if let Some(user) = user {
                        let become_user = format!("SET SESSION AUTHORIZATION {}", sql::ident(user));
                        self.client.batch_execute(&become_user).await.with_context(place)?;
                        has_user = true;
                    }
                }
                Step::Program { command, folder } => self.run_program(command, folder).await?,
                Step::Archive(file) => bail!("{} was not turned into SQL", file.display()),
                Step::Outside { command, text, location } => {
                    let reason = format!("psql's \\{command} reaches outside the database");
                    let skip = Skip::outside(location.clone(), reason, command == "!");
                    self.record.skips.push(skip.writing(text));
                }
            }
            progress.advance();
        }

        if let Some(last) = last {
            self.end_transaction(last).await?;
        }
        self.start_afresh(script, has_user).await
    }

    async fn end_transaction(&mut self, last: &Statement) -> Result<()> {
        if self.transaction == Transaction::Theirs {
            let file = &last.location.file;
            self.record
                .assumptions
                .push(format!("{file} leaves a transaction open, which was committed."));
        }
        if self.transaction != Transaction::None {
            self.execute(&last.with_text("COMMIT")).await?;
        }
        Ok(())
    }

    /// The next file gets a fresh session's settings, with any new default of the database or role.
    async fn start_afresh(&mut self, script: &Script, has_user: bool) -> Result<()> {
        if script.statements().any(|statement| statement.is("alter database|alter role|alter user"))
        {
            self.client = connect(self.server, &self.repairs.database).await?;
        } else if has_user
            || !script
                .statements()
                .all(|own| own.is("create table|alter table|create index|grant|comment"))
        {
            self.client.batch_execute("RESET SESSION AUTHORIZATION; RESET ROLE; RESET ALL").await?;
            if self.is_sqitch {
                self.client.batch_execute("DISCARD TEMP").await?;
            }
        }
        Ok(())
    }

    /// Ends the source, and moves to the database to examine: `wanted`, or else the fullest.
    pub(super) async fn settle(&mut self, wanted: Option<&str>) -> Result<()> {
        self.may_repair = false;
        if self.visited.len() == 1 {
            return Ok(());
        }
        let platform = self.supabase.as_ref().map_or(Vec::new(), |_| supabase::SCHEMAS.to_vec());
        let mut filled = Vec::new();
        for name in &self.visited {
            let client = connect(self.server, name).await?;
            filled
                .push((client.query_one(COUNT_TABLES, &[&platform]).await?.get::<_, i64>(0), name));
        }
        let best =
            filled.iter().max_by_key(|(count, name)| (Some(name.as_str()) == wanted, *count));
        let chosen = best.map_or(&self.repairs.database, |(_, name)| name).clone();
        let others = filled.iter().filter(|(count, name)| *count > 0 && **name != chosen);
        let others = others.map(|(_, name)| (*name).clone()).collect_vec();
        if wanted != Some(&chosen) {
            self.record.unexamined = others;
        } else if !others.is_empty() {
            let note =
                format!("Only the database {chosen} was examined, and not {}.", others.join(", "));
            self.record.assumptions.push(note);
        }
        self.switch_to(&chosen).await
    }

    /// Returns the name of the database to examine.
    pub(super) async fn finish(mut self) -> Result<(String, Record)> {
        self.client.batch_execute(origins::REMOVE).await?;
        if let Some(supabase) = &self.supabase {
            supabase.finish(&self.client).await?;
        }
        self.record.assumptions.extend(self.repairs.assumptions());
        Ok((self.repairs.database, self.record))
    }

    async fn run_program(&mut self, command: &str, folder: &Path) -> Result<()> {
        self.record.marks.note_program(self.client.query_one(origins::NEXT_OID, &[]).await?.get(0));
        let logged = self.server.log()?.len();
        let complaints = migrate::run(command, folder, &self.client).await?;
        // It may have made a database of its own.
        let mut tables = 0;
        let databases =
            values(&self.client, "SELECT datname FROM pg_database WHERE NOT datistemplate").await?;
        for name in &databases {
            let client = connect(self.server, name).await?;
            tables +=
                client.query_one(COUNT_TABLES, &[&Vec::<&str>::new()]).await?.get::<_, i64>(0);
            self.visited.insert(name.clone());
        }
        let log = self.server.log()?;
        let mut failures = server_log::failures(log.get(logged..).unwrap_or(&log), &databases);
        failures.extend(complaints);
        if let Some(first) = failures.first() {
            let count = crate::report::count(failures.len(), "statement");
            let reason = format!(
                "the --migrate command went on after {count} failed; the first error was: {first}"
            );
            self.record.skips.push(Skip::outside(Location::default(), reason, true));
        }
        ensure!(tables > 0, migrate::left_empty());
        self.client = connect(self.server, &self.repairs.database).await?;
        Ok(())
    }

    async fn switch_to(&mut self, database: &str) -> Result<()> {
        if std::mem::replace(&mut self.transaction, Transaction::None) == Transaction::Ours {
            self.client.batch_execute("COMMIT").await?;
        }
        if database != "-" {
            self.repairs.database = database.to_owned();
        }
        let database = &self.repairs.database;
        let admin = connect(self.server, "postgres").await?;
        if admin
            .query_opt("SELECT FROM pg_database WHERE datname = $1", &[database])
            .await?
            .is_none()
        {
            admin
                .batch_execute(&format!(
                    "CREATE DATABASE {} TEMPLATE template0",
                    sql::ident(database)
                ))
                .await?;
        }
        self.client = connect(self.server, database).await?;
        self.furnish().await
    }

    /// Prepares the current database on the first visit.
    async fn furnish(&mut self) -> Result<()> {
        if self.visited.insert(self.repairs.database.clone()) {
            self.client.batch_execute(origins::INSTALL).await?;
            if self.has_old_dump {
                self.client.batch_execute("GRANT CREATE ON SCHEMA public TO PUBLIC").await?;
            }
            if let Some(supabase) = &self.supabase {
                supabase.create_schemas(&self.client).await?;
            }
        }
        Ok(())
    }

    /// Runs a statement, repairing what it can. Returns the values that it selects.
    async fn execute(&mut self, original: &Statement) -> Result<Vec<String>> {
        let mut remedy = self.may_repair.then(|| self.repairs.before(original)).flatten();
        let mut rewritten = None;
        for _ in 0..MAX_REPAIRS {
            match remedy {
                Some(Remedy::Ignore) => return Ok(Vec::new()),
                Some(Remedy::Skip(reason)) => {
                    self.record.skips.push(Skip::of(original, reason));
                    return Ok(Vec::new());
                }
                Some(Remedy::Rewrite(text)) => rewritten = Some(original.reworded(text)),
                Some(Remedy::First(preparation)) => {
                    let preparation = original.with_text(&preparation);
                    if let Err(error) = self.attempt(&preparation).await? {
                        return self.go_past(original, original, &error);
                    }
                    self.record.marks.disown_last();
                }
                Some(Remedy::LeaveTransaction) => {
                    let commit = original.with_text("COMMIT");
                    self.attempt(&commit)
                        .await?
                        .map_err(|error| repair::explain(&commit, &error))?;
                }
                None => {}
            }
            let statement = rewritten.as_ref().unwrap_or(original);
            let error = match self.attempt(statement).await? {
                Ok(values) => return Ok(values),
                Err(error) => error,
            };
            remedy = self.repairs.after(statement, &error, self.transaction == Transaction::Ours);
            if !self.may_repair {
                remedy = remedy.filter(|remedy| matches!(remedy, Remedy::LeaveTransaction));
            }
            if remedy.is_none() {
                return self.go_past(original, statement, &error);
            }
        }
        bail!(
            "{}:{}: this statement names over {MAX_REPAIRS} things that do not exist",
            original.location.file,
            original.location.line
        )
    }

    /// Leaves out a statement that failed as `sent`, unless the file is broken.
    fn go_past(
        &mut self,
        original: &Statement,
        sent: &Statement,
        error: &DbError,
    ) -> Result<Vec<String>> {
        let failure = repair::explain(sent, error);
        if !self.may_repair || (repair::is_syntax_error(error) && !self.forgives_syntax) {
            return Err(failure);
        }
        self.record.lost_tables +=
            usize::from(original.is("create table") && *error.code() != SqlState::DUPLICATE_TABLE);
        self.record.may_need_newer |= failure.is::<repair::NeedsNewer>();
        self.record.failure.get_or_insert_with(|| failure.to_string());
        self.record.skips.push(Skip::of(original, repair::summary(error)));
        Ok(Vec::new())
    }

    /// Runs a statement once. If PostgreSQL refuses it, an open transaction is still usable.
    async fn attempt(&mut self, statement: &Statement) -> Result<Result<Vec<String>, DbError>> {
        let is_guarded =
            self.transaction != Transaction::None && !statement.is(TRANSACTION_CONTROL);
        let client = &self.client;
        let maybe = async |is_wanted: bool, sql: &str| {
            if is_wanted { values(client, sql).await } else { Ok(Vec::new()) }
        };
        let pipeline = async {
            tokio::join!(biased;
                maybe(Marks::wants(statement), origins::NEXT_OID),
                maybe(is_guarded, "SAVEPOINT partywall"),
                send(client, statement),
            )
        };
        let place = || format!("{}:{}", statement.location.file, statement.location.line);
        let (next_oid, _, outcome) =
            tokio::time::timeout(Duration::from_secs(STATEMENT_SECONDS), pipeline).await.map_err(
                |_| anyhow!("{}: this statement ran for over {STATEMENT_SECONDS} seconds", place()),
            )?;
        match outcome {
            Ok(values) => {
                maybe(is_guarded, "RELEASE partywall").await.with_context(place)?;
                let next_oid = next_oid.ok().and_then(|values| values.first()?.parse().ok());
                self.record.marks.note(next_oid, statement);
                if statement.is("begin|start") {
                    self.transaction = Transaction::Theirs;
                } else if statement.is("commit|end|rollback|abort")
                    && !statement.says("to")
                    && !statement.says("chain")
                {
                    self.transaction = Transaction::None;
                }
                Ok(Ok(values))
            }
            Err(error) => {
                let refusal = error.as_db_error().cloned().ok_or(error).with_context(place)?;
                maybe(is_guarded, "ROLLBACK TO partywall; RELEASE partywall")
                    .await
                    .with_context(place)?;
                if statement.is("commit|end") {
                    self.transaction = Transaction::None;
                } else if self.transaction != Transaction::None && !is_guarded {
                    // A savepoint that is refused takes the transaction with it.
                    return Err(repair::explain(statement, &refusal));
                }
                Ok(Err(refusal))
            }
        }
    }
}

async fn connect(server: &Server, database: &str) -> Result<Client> {
    let (client, connection) =
        server.config().dbname(database).connect(tokio_postgres::NoTls).await?;
    tokio::spawn(connection);
    Ok(client)
}

async fn send(
    client: &Client,
    statement: &Statement,
) -> Result<Vec<String>, tokio_postgres::Error> {
    let Some(data) = &statement.copy_data else { return values(client, &statement.text).await };
    let mut sink = std::pin::pin!(client.copy_in(&statement.text).await?);
    for chunk in data.as_bytes().chunks(1 << 16) {
        sink.send(Cursor::new(chunk.to_vec())).await?;
    }
    sink.finish().await.map(|_| Vec::new())
}

async fn values(client: &Client, sql: &str) -> Result<Vec<String>, tokio_postgres::Error> {
    let mut values = Vec::new();
    for message in client.simple_query(sql).await? {
        if let SimpleQueryMessage::Row(row) = message {
            values.extend((0..row.len()).filter_map(|column| row.get(column).map(str::to_owned)));
        }
    }
    Ok(values)
}
