//! The platform's definitions, which a tenant's tasks and settings refer to wherever it goes.

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};
use tokio_postgres::GenericClient;

/// Each is the JSON text of a list of rows. A spec is a string in it, so that it keeps every byte.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PlatformRows {
    definitions: String,
    versions: String,
}

const VERSIONS: &str = "
    json_to_recordset($1::text::json) AS theirs(
        definition_id text, version integer, domain_pack text, spec text, created_by text, created_at timestamptz)";

impl PlatformRows {
    pub async fn read(client: &impl GenericClient) -> Result<Self> {
        const SQL: &str = "
            SELECT (SELECT coalesce(json_agg(d), '[]')::text FROM registry.definitions d WHERE tenant_id = 'platform'),
                   (SELECT coalesce(json_agg(v), '[]')::text FROM (
                        SELECT definition_id, version, domain_pack, spec::text, created_by, created_at
                        FROM registry.versions WHERE tenant_id = 'platform') v)";
        let row = client.query_one(SQL, &[]).await?;
        Ok(Self { definitions: row.try_get(0)?, versions: row.try_get(1)? })
    }

    /// Publishes the versions that this database lacks, and gives their number. One that it has must be the same.
    pub async fn adopt(&self, client: &impl GenericClient) -> Result<u64> {
        const DEFINITIONS: &str = "
            INSERT INTO registry.definitions AS ours
            SELECT * FROM json_populate_recordset(NULL::registry.definitions, $1::text::json) WHERE tenant_id = 'platform'
            ON CONFLICT (tenant_id, id) DO UPDATE SET latest_version = excluded.latest_version
            WHERE ours.latest_version < excluded.latest_version";
        let differing = format!(
            "SELECT format('version %s of `%s`', version, definition_id)
             FROM {VERSIONS} JOIN registry.versions ours USING (definition_id, version)
             WHERE ours.tenant_id = 'platform' AND ours.spec::text <> theirs.spec"
        );
        let differing = client.query(&differing, &[&self.versions]).await?;
        let differing: Vec<&str> =
            differing.iter().map(|row| row.try_get(0)).collect::<Result<_, _>>()?;
        ensure!(
            differing.is_empty(),
            "the two cells have published different platform definitions as {}",
            differing.join(", ")
        );
        let versions = format!(
            "INSERT INTO registry.versions (tenant_id, definition_id, version, domain_pack, spec, created_by, created_at)
             SELECT 'platform', definition_id, version, domain_pack, spec::json, created_by, created_at FROM {VERSIONS}
             ON CONFLICT DO NOTHING"
        );
        client.execute(DEFINITIONS, &[&self.definitions]).await?;
        Ok(client.execute(&versions, &[&self.versions]).await?)
    }
}
