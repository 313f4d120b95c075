//! Each case's own witness shows on PostgreSQL what its header says.

use anyhow::{Result, bail};
use partywall_embedded::{Installation, Options, Server};
use postgres_protocol::escape::escape_identifier;
use serde_json::json;
use tokio_postgres::{Client, NoTls, SimpleQueryMessage, error::SqlState};

use crate::case::{Case, assert_all};

/// Any other error means that the case is broken, so a typo cannot pass for isolation.
const REFUSALS: [SqlState; 5] = [
    SqlState::INSUFFICIENT_PRIVILEGE,
    SqlState::FOREIGN_KEY_VIOLATION,
    SqlState::CHECK_VIOLATION,
    SqlState::WITH_CHECK_OPTION_VIOLATION,
    SqlState::RAISE_EXCEPTION,
];

#[tokio::test]
async fn postgresql_agrees_with_every_label() {
    let installation = Installation::find(&Options::default()).await.unwrap();
    let server = Server::scratch(&installation).await.unwrap();
    // One at a time, since the cases' roles have the same names.
    assert_all(1, async |case| {
        let (client, connection) = server.config().user("postgres").connect(NoTls).await.unwrap();
        tokio::spawn(connection);
        let outcome = leaks(&client, case, &case.schema).await;
        client.batch_execute("ROLLBACK").await.unwrap();
        match outcome {
            Ok(leaked) if leaked == case.leaks() => Vec::new(),
            Ok(leaked) => vec![format!("the witness gave {leaked}")],
            Err(error) => vec![format!("broken: {error:#}")],
        }
    })
    .await;
}

/// Whether the case's witness works on `schema`. It leaves a transaction open.
pub(crate) async fn leaks(client: &Client, case: &Case, schema: &str) -> Result<bool> {
    let role = escape_identifier(case.field("role"));
    client.batch_execute(&format!("BEGIN; {schema}")).await?;
    // Not SET ROLE, under which a witness could switch to any role at all.
    client.batch_execute(&format!("SET LOCAL SESSION AUTHORIZATION {role}")).await?;
    if let Some((name, value)) = context_of_a(case).filter(|_| case.field("kind") != "no-context") {
        client.execute("SELECT set_config($1, $2, true)", &[&name, &value]).await?;
    }
    let shown = match client.simple_query(&case.witness).await {
        Err(error) if error.code().is_some_and(|code| REFUSALS.contains(code)) => false,
        answer => truth(&answer?)?,
    };
    match &case.confirm {
        Some(confirm) if shown => {
            client.batch_execute("RESET SESSION AUTHORIZATION; RESET ROLE").await?;
            truth(&client.simple_query(confirm).await?)
        }
        _ => Ok(shown),
    }
}

pub(crate) fn context_of_a(case: &Case) -> Option<(&str, String)> {
    let (source, user) = case.source();
    let value = user.or(case.field("tenants").split(' ').next())?;
    match source[..] {
        ["setting", name] => Some((name, value.to_owned())),
        ["claim", name, path] => {
            let claims = path.rsplit('.').fold(json!(value), |inner, key| json!({ key: inner }));
            Some((name, claims.to_string()))
        }
        _ => None,
    }
}

/// The answer of the last statement.
fn truth(messages: &[SimpleQueryMessage]) -> Result<bool> {
    match messages {
        [.., SimpleQueryMessage::Row(row), _] if row.get(0) == Some("t") => Ok(true),
        [.., SimpleQueryMessage::Row(row), _] if matches!(row.get(0), Some("f") | None) => {
            Ok(false)
        }
        _ => bail!("the last statement must answer true or false"),
    }
}
