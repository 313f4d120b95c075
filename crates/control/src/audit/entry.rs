//! Writing records. Each gets its number and its hash in the transaction of its effect.

use partywall_store::{Param, Row, Transaction};
use partywall_tenancy::limits::{NAME_BYTES, TEXT_BYTES};
use partywall_tenancy::{InstanceId, Mark, Payload, TenantId, Verdict};
use serde_json::Value;
use tokio_postgres::GenericClient;
use uuid::Uuid;

use crate::record::column;
use crate::{Error, Result};

/// What is about to be recorded: one record for each resource.
#[derive(Clone, Debug)]
pub(crate) struct Entry {
    pub(crate) business_instance_id: Option<InstanceId>,
    pub(crate) actor: String,
    pub(crate) actor_name: Option<String>,
    pub(crate) action: &'static str,
    pub(crate) resources: Vec<String>,
    /// For a step or its approval, one for each resource.
    pub(crate) steps: Vec<AboutStep>,
    pub(crate) decision: Verdict,
    pub(crate) reason: String,
    pub(crate) request_id: Option<Uuid>,
    pub(crate) detail: Option<Value>,
}

#[derive(Clone, Debug)]
pub(crate) struct AboutStep {
    pub(crate) action: String,
    pub(crate) graph_id: Option<Uuid>,
    /// The id of its task's definition.
    pub(crate) agent: Option<String>,
    pub(crate) input: Option<Payload>,
    pub(crate) detail: Value,
}

const INSERT: &str = "
    WITH counter AS (
        INSERT INTO tenancy.counters AS c (tenant_id, stream, value) VALUES ($1, 'audit', cardinality($2))
        ON CONFLICT (tenant_id, stream) DO UPDATE SET value = c.value + excluded.value
        RETURNING value - cardinality($2) AS before, clock_timestamp() AS at
    ), stored AS (
        INSERT INTO audit.records (tenant_id, sequence, time, business_instance_id, actor, actor_name, action, resource,
                                   decision, reason, request_id, graph_id, step_action, agent, input, detail, salt, hash)
        SELECT $1, before + n, at, $3, $4, $5, $6, resource, $7, $8, $9, graph, step, agent, input::json, coalesce(detail, $10)::json, $11,
               audit.leaf($1, before + n, at, $3, $4, $5, $6, resource, $7, $8, $9, graph, step, agent, input, coalesce(detail, $10), $11, false)
        FROM counter, unnest($2, $12, $13, $14, $15, $16) WITH ORDINALITY AS r(resource, graph, step, agent, input, detail, n)
        RETURNING sequence, hash
    )
    SELECT * FROM stored ORDER BY sequence DESC LIMIT 1";

impl Entry {
    pub(crate) fn new(actor: &str, action: &'static str, resource: &str) -> Self {
        Self {
            business_instance_id: None,
            actor: actor.to_owned(),
            actor_name: None,
            action,
            resources: vec![resource.to_owned()],
            steps: Vec::new(),
            decision: Verdict::Allow,
            reason: String::new(),
            request_id: None,
            detail: None,
        }
    }

    /// Writes and commits in one round trip, since the tenant's other writers wait for the counter meanwhile.
    pub(crate) async fn commit(&self, transaction: Transaction) -> Result<()> {
        self.commit_marked(transaction).await.map(drop)
    }

    /// The same, and gives the last record's mark.
    pub(crate) async fn commit_marked(&self, transaction: Transaction) -> Result<Option<Mark>> {
        let values = self.values();
        mark(
            &transaction
                .commit_with(INSERT, &values.iter().map(|it| &**it as _).collect::<Vec<_>>())
                .await?,
        )
    }

    pub(crate) async fn write(&self, transaction: &mut Transaction) -> Result<()> {
        let values = self.values();
        transaction.query(INSERT, &values.iter().map(|it| &**it as _).collect::<Vec<_>>()).await?;
        Ok(())
    }

    /// For a command that works straight on the database.
    pub(crate) async fn write_for(
        &self,
        client: &impl GenericClient,
        tenant: &TenantId,
    ) -> Result<()> {
        let (tenant, values) = (tenant.as_str(), self.values());
        let all = [&tenant as &dyn Param].into_iter().chain(values.iter().map(|it| &**it as _));
        let typed: Vec<_> = all.map(|it| (it as _, it.sql_type())).collect();
        client.query_typed(INSERT, &typed).await?;
        Ok(())
    }

    fn values(&self) -> [Box<dyn Param + Send + '_>; 15] {
        // A denial may quote what was asked for, and must be storable whatever that was.
        let storable =
            |text: &str, most| text[..text.floor_char_boundary(most)].replace('\0', "\u{fffd}");
        let steps = || self.steps.iter();
        let graphs: Vec<Option<Uuid>> = match self.action.starts_with("task_graph.") {
            true => self.resources.iter().map(|id| id.parse().ok()).collect(),
            false => steps().map(|it| it.graph_id).collect(),
        };
        [
            Box::new(self.resources.iter().map(|it| storable(it, NAME_BYTES)).collect::<Vec<_>>()),
            Box::new(self.business_instance_id.as_ref().map(InstanceId::as_str)),
            Box::new(self.actor.as_str()),
            Box::new(self.actor_name.as_deref()),
            Box::new(self.action),
            Box::new(<&str>::from(self.decision)),
            Box::new(storable(&self.reason, TEXT_BYTES)),
            Box::new(self.request_id),
            Box::new(self.detail.as_ref().map(Value::to_string)),
            Box::new(Uuid::from_u128(rand::random())),
            Box::new(graphs),
            Box::new(steps().map(|it| storable(&it.action, NAME_BYTES)).collect::<Vec<_>>()),
            Box::new(steps().map(|it| it.agent.as_deref()).collect::<Vec<_>>()),
            Box::new(
                steps()
                    .map(|it| it.input.as_ref().filter(|it| !it.is_null()).map(Payload::compact))
                    .collect::<Vec<_>>(),
            ),
            Box::new(steps().map(|it| it.detail.to_string()).collect::<Vec<_>>()),
        ]
    }
}

/// Of the first row, which has a record's `sequence` and `hash`.
pub(crate) fn mark(rows: &[Row]) -> Result<Option<Mark>> {
    let Some(row) = rows.first() else { return Ok(None) };
    let (sequence, hash) = (
        column(row, "sequence")?,
        row.try_get::<_, Option<&[u8]>>("hash").map_err(Error::internal)?,
    );
    Ok(hash.and_then(|hash| hash.first_chunk().copied()).map(|hash| Mark { sequence, hash }))
}
