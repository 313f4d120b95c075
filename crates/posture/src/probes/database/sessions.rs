//! E3 on the real rows: what a session of the service's role reads with no context, or the wrong one.

use anyhow::{Context as _, Result, anyhow, bail, ensure};
use partywall_check::{Context, Report};
use postgres_protocol::escape::{escape_identifier, escape_literal};
use tokio_postgres::{Client, SimpleQueryMessage, error::SqlState};

use super::{BEGIN, Database, plans};
use crate::{
    Record,
    evidence::{Probe, Seen},
    words::count,
};

/// Contexts that are nobody's. Between them they suit keys of text, uuid and integer types.
const NOBODY: [&str; 2] = ["00000000-dead-4bad-8bad-000000000000", "-32749"];

/// Runs single statements as a role, each in a transaction that is rolled back.
pub(super) struct Sessions<'a> {
    pub database: &'a Database,
    /// A connection of its own, on which no context has ever been set.
    client: Client,
    context: Context,
    shared: String,
}

/// Who runs a statement: a role, and its context if it has one. No role is the one that connected.
#[derive(Clone, Copy, Default)]
pub(super) struct As<'a> {
    pub role: Option<&'a str>,
    pub context: Option<&'a str>,
}

pub(super) async fn run(
    database: &Database,
    report: &Report,
    tenant: Option<&str>,
    slow: &[String],
    record: &mut Record,
) {
    let at = &database.endpoint;
    let start = async || {
        ensure!(
            !database.roles.is_empty(),
            "no tenant-facing role was found: name one with --role"
        );
        let context = report.model.context.parse().map_err(|error: String| anyhow!(error))?;
        let shared = escape_literal(&report.model.shared_value);
        let sessions = Sessions { database, client: at.connect().await?, context, shared };
        let tenant = sessions.tenant_with_rows(tenant).await?;
        // The search may have set a context, which a connection never quite forgets.
        Ok((Sessions { client: at.connect().await?, ..sessions }, tenant))
    };
    match start().await {
        Ok((sessions, tenant)) => {
            record.add(Probe::NoContext, at, sessions.no_context().await);
            record.add(Probe::WrongContext, at, sessions.wrong_context(&tenant).await);
            record.add(Probe::QueryPlans, at, plans::compare(&sessions, &tenant, slow).await);
        }
        Err(error) => {
            for probe in [Probe::NoContext, Probe::WrongContext, Probe::QueryPlans] {
                record.add(probe, at, Err(anyhow!("{error:#}")));
            }
        }
    }
}

impl Sessions<'_> {
    /// The first value that `sql` gives. `None` if it gives no row, or if the server refuses it, as
    /// a policy may when it has no context.
    pub(super) async fn first(
        &self,
        who: As<'_>,
        before: &str,
        sql: &str,
    ) -> Result<Option<String>> {
        let mut setup = format!("{BEGIN}; {before}");
        if let Some((name, value)) = who.context.and_then(|value| self.context.setting_for(value)) {
            setup += &format!(
                "; SELECT pg_catalog.set_config({}, {}, true)",
                escape_literal(&name),
                escape_literal(&value)
            );
        }
        if let Some(role) = who.role {
            setup += &format!("; SET LOCAL ROLE {}", escape_identifier(role));
        }
        let ready = self.client.batch_execute(&setup).await;
        let answer = self.client.simple_query(sql).await;
        self.client.batch_execute("ROLLBACK").await?;
        ready.with_context(|| {
            format!("cannot act as {}", who.role.unwrap_or("the connected role"))
        })?;
        match answer {
            Ok(messages) => Ok(messages.iter().find_map(|message| match message {
                SimpleQueryMessage::Row(row) => Some(row.get(0).unwrap_or_default().to_owned()),
                _ => None,
            })),
            Err(error) if error.code().is_some_and(is_refusal) => Ok(None),
            Err(error) => Err(error.into()),
        }
    }

    /// The key of a row that is some tenant's, other than `besides`.
    async fn foreign_row(
        &self,
        who: As<'_>,
        (table, key): (&str, &str),
        besides: Option<&str>,
    ) -> Result<Option<String>> {
        let key = escape_identifier(key);
        let besides = besides.map_or(self.shared.clone(), escape_literal);
        let sql = format!(
            "SELECT {key}::text FROM {table} WHERE {key}::text NOT IN ({}, {besides}) LIMIT 1",
            self.shared
        );
        self.first(who, "", &sql).await
    }

    /// Reading nothing shows something only where there is something to read.
    async fn tenant_with_rows(&self, given: Option<&str>) -> Result<String> {
        let as_given = As { role: self.database.roles.first().map(String::as_str), context: given };
        for who in std::iter::once(As::default()).chain(given.map(|_| as_given)) {
            for table in self.database.keyed() {
                if let Some(tenant) = self.foreign_row(who, table, None).await? {
                    return Ok(tenant);
                }
            }
        }
        bail!(
            "the tables show no tenant's row, so an empty result would prove nothing: add rows, and connect as a role that sees them or give --tenant-a"
        )
    }

    /// One fault for each table in which a role with this context reads a row that is not its own.
    async fn faults(&self, context: Option<&str>, described: &str) -> Result<Vec<String>> {
        let mut faults = Vec::new();
        for role in &self.database.roles {
            for table in self.database.keyed() {
                if self
                    .foreign_row(As { role: Some(role), context }, table, context)
                    .await?
                    .is_some()
                {
                    faults.push(format!(
                        "{role} reads another tenant's row of {} with {described}",
                        table.0
                    ));
                }
            }
        }
        Ok(faults)
    }

    fn tables(&self) -> Result<String> {
        ensure!(
            self.context.setting_for("").is_some(),
            "the context is the role's name, which a session cannot leave out or get wrong"
        );
        Ok(count(self.database.keyed().count(), "table"))
    }

    async fn no_context(&self) -> Result<Seen> {
        let tables = self.tables()?;
        // Absent first: once a transaction has set it, a setting reads as empty for good.
        let mut faults = self.faults(None, "no context").await?;
        faults.extend(self.faults(Some(""), "an empty context").await?);
        Ok(Seen::unless(
            faults,
            format!("with the context absent or empty, no tenant's row is read in {tables}"),
        ))
    }

    async fn wrong_context(&self, tenant: &str) -> Result<Seen> {
        let tables = self.tables()?;
        let mut faults = Vec::new();
        for nobody in NOBODY {
            faults.extend(self.faults(Some(nobody), "a context that names no tenant").await?);
        }
        // Which user belongs to which tenant is the schema's own affair, and left to the proof.
        if !self.context.names_a_user() {
            faults.extend(self.faults(Some(tenant), "one tenant's context").await?);
            ensure!(
                !faults.is_empty() || self.sees_own_row(tenant).await?,
                "a tenant's own context reads nothing either, so the context may not be {}",
                self.context
            );
        }
        let faults = itertools::Itertools::unique(faults.into_iter());
        Ok(Seen::unless(
            faults,
            format!("with another's context, no tenant's row is read in {tables}"),
        ))
    }

    async fn sees_own_row(&self, tenant: &str) -> Result<bool> {
        for role in &self.database.roles {
            for table in self.database.keyed() {
                if self
                    .foreign_row(As { role: Some(role), context: Some(tenant) }, table, None)
                    .await?
                    .is_some()
                {
                    return Ok(true);
                }
            }
        }
        Ok(false)
    }
}

/// A missing privilege or setting, a context of the wrong type, or a helper's own exception.
fn is_refusal(code: &SqlState) -> bool {
    [SqlState::INSUFFICIENT_PRIVILEGE, SqlState::UNDEFINED_OBJECT].contains(code)
        || ["22", "28", "P0"].iter().any(|class| code.code().starts_with(class))
}
