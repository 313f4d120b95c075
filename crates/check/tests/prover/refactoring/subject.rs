//! A leaking case, and the test of whether a variant of it still leaks.

use anyhow::Result;
use partywall_check::Options;
use postgres_protocol::escape::escape_identifier;
use tokio_postgres::{Client, SimpleQueryMessage};

use crate::{case::Case, labels::context_of_a};

#[derive(Clone, PartialEq)]
pub(super) struct Texts {
    pub schema: String,
    pub witness: String,
    pub confirm: String,
}

impl Texts {
    pub(super) fn map(&self, change: impl Fn(&str) -> String) -> Self {
        let [schema, witness, confirm] =
            [&self.schema, &self.witness, &self.confirm].map(|text| change(text));
        Self { schema, witness, confirm }
    }
}

pub(super) struct Subject {
    pub name: String,
    pub texts: Texts,
    pub options: Options,
    pub role: String,
    /// The header's words for the model, which no change may rename.
    pub model: String,
    setting: Option<(String, String)>,
}

impl Subject {
    pub(super) fn of(case: &Case) -> Self {
        let mut options = Options::default();
        options.tenant_keys = vec![case.field("key").to_owned()];
        options.contexts = vec![case.context()];
        options.roles = vec![case.field("role").to_owned()];
        let setting = context_of_a(case).filter(|_| case.field("kind") != "no-context");
        Self {
            name: case.name.clone(),
            texts: Texts {
                schema: case.schema.clone(),
                witness: case.witness.clone(),
                confirm: case.confirm.clone().unwrap_or_else(|| "SELECT true".to_owned()),
            },
            options,
            role: case.field("role").to_owned(),
            model: ["key", "context", "role", "tenants"].map(|name| case.field(name)).join(" "),
            setting: setting.map(|(name, value)| (name.to_owned(), value)),
        }
    }

    pub(super) async fn leaks(&self, client: &Client, texts: &Texts) -> Result<bool> {
        let outcome = self.attempt(client, texts).await;
        client.batch_execute("ROLLBACK").await.unwrap();
        outcome
    }

    async fn attempt(&self, client: &Client, texts: &Texts) -> Result<bool> {
        let role = escape_identifier(&self.role);
        client.batch_execute(&format!("BEGIN; {}", texts.schema)).await?;
        client.batch_execute(&format!("SET LOCAL SESSION AUTHORIZATION {role}")).await?;
        if let Some((name, value)) = &self.setting {
            client.execute("SELECT set_config($1, $2, true)", &[name, value]).await?;
        }
        let shown = is_true(&client.simple_query(&texts.witness).await?);
        client.batch_execute("RESET SESSION AUTHORIZATION; RESET ROLE").await?;
        Ok(shown && is_true(&client.simple_query(&texts.confirm).await?))
    }

    /// The first column of a query on the loaded schema. `subject.role` and `subject.witness` are set.
    pub(super) async fn ask(&self, client: &Client, query: &str) -> Vec<String> {
        client.batch_execute(&format!("BEGIN; {}", self.texts.schema)).await.unwrap();
        // With no other schema in the path, PostgreSQL writes every name in full.
        let settings = "SELECT set_config('subject.role', $1, true), \
            set_config('subject.witness', $2, true), set_config('search_path', 'pg_catalog', true)";
        client.execute(settings, &[&self.role, &self.texts.witness]).await.unwrap();
        let rows = client.query(query, &[]).await;
        let rows = rows.unwrap_or_else(|error| panic!("{}: {error:?}", self.name));
        client.batch_execute("ROLLBACK").await.unwrap();
        rows.iter().map(|row| row.get(0)).collect()
    }
}

fn is_true(messages: &[SimpleQueryMessage]) -> bool {
    matches!(messages, [.., SimpleQueryMessage::Row(row), _] if row.get(0) == Some("t"))
}
