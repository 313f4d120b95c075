//! Publishing versions, which never change afterwards, and a tenant's settings.

use partywall_store::{Param, Transaction};
use partywall_tenancy::limits::{check_name, check_text};
use partywall_tenancy::{InstanceId, PLATFORM, Payload, present};
use serde::{Deserialize, Serialize};
use serde_json::json;
use utoipa::ToSchema;

use super::{DETAIL, DefinitionDetail};
use crate::gate::{Action, Caller};
use crate::record::{Record, record};
use crate::stored::{self, Before};
use crate::{Error, Result};

const RESERVED: &str = "os-agt-";

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, ToSchema, strum::IntoStaticStr,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub(crate) enum Kind {
    #[default]
    Agent,
    Workflow,
}

/// `kind`, `domain_pack` and `business_instance_id` are fixed by the first version.
#[derive(Clone, Debug, Deserialize, ToSchema)]
pub(crate) struct NewVersion {
    #[serde(default)]
    pub(crate) kind: Kind,
    pub(crate) name: String,
    /// If it is left out, that of the earlier version stays.
    pub(crate) description: Option<String>,
    pub(crate) domain_pack: Option<String>,
    /// Only graphs of this instance may use it. The credential's instance wins.
    pub(crate) business_instance_id: Option<InstanceId>,
    /// Any JSON, which a task that names the definition gets. A workflow's has the `tasks` of a graph.
    pub(crate) spec: Payload,
}

#[derive(Clone, Debug, Serialize, ToSchema)]
pub(crate) struct Published {
    pub(crate) id: String,
    pub(crate) version: i32,
}

record! { Latest { version: i32, same_place: bool, same_spec: bool, } }

impl NewVersion {
    fn validate(&self, id: &str) -> Result<()> {
        check_name("id", id)?;
        check_name("name", &self.name)?;
        self.description.iter().try_for_each(|text| check_text("description", text))?;
        self.domain_pack.iter().try_for_each(|pack| check_name("domain_pack", pack))?;
        Ok(self.spec.check("spec")?)
    }

    /// Adds this version under the transaction's key: a tenant's, or the platform's.
    pub(crate) async fn store(
        &self,
        transaction: &mut Transaction,
        id: &str,
        by: &str,
    ) -> Result<Published> {
        const TURN: &str =
            "SELECT FROM pg_advisory_xact_lock(hashtextextended($1 || ' registry', 0))";
        const LATEST: &str = "
            SELECT v.version, v.spec::text = $6 AS same_spec,
                   (d.kind, d.domain_pack, d.business_instance_id) IS NOT DISTINCT FROM ($3, $4, $5) AS same_place
            FROM registry.definitions d
            JOIN registry.versions v ON v.tenant_id = d.tenant_id AND v.definition_id = d.id AND v.version = d.latest_version
            WHERE d.tenant_id = $1 AND d.id = $2";
        const CREATE: &str = "
            INSERT INTO registry.definitions (tenant_id, id, name, description, kind, domain_pack, business_instance_id)
            VALUES ($1, $2, $3, coalesce($4, ''), $5, $6, $7)";
        const UPDATE: &str = "
            UPDATE registry.definitions SET name = $3, description = coalesce($4, description), latest_version = $5, updated_at = now()
            WHERE tenant_id = $1 AND id = $2";
        const VERSION: &str = "
            INSERT INTO registry.versions (tenant_id, definition_id, version, domain_pack, business_instance_id, spec, created_by)
            VALUES ($1, $2, $3, $4, $5, $6::json, $7)";
        self.validate(id)?;
        let (kind, pack, spec) = (<&str>::from(self.kind), &self.domain_pack, self.spec.as_str());
        let instance = self.business_instance_id.as_ref().map(InstanceId::as_str);
        transaction.query(TURN, &[]).await?;
        let latest =
            Latest::all(&transaction.query(LATEST, &[&id, &kind, pack, &instance, &spec]).await?)?
                .pop();
        let version = match &latest {
            None => {
                transaction
                    .query(CREATE, &[&id, &self.name, &self.description, &kind, pack, &instance])
                    .await?;
                1
            }
            Some(latest) if latest.same_place => {
                let version = latest.version + i32::from(!latest.same_spec);
                transaction.query(UPDATE, &[&id, &self.name, &self.description, &version]).await?;
                version
            }
            Some(_) => {
                return Err(Error::conflict(format!(
                    "the kind, domain pack and instance of `{id}` cannot change"
                )));
            }
        };
        if latest.is_none_or(|latest| !latest.same_spec) {
            transaction.query(VERSION, &[&id, &version, pack, &instance, &spec, &by]).await?;
        }
        Ok(Published { id: id.to_owned(), version })
    }
}

pub(super) async fn publish(caller: &Caller, id: &str, mut new: NewVersion) -> Result<Published> {
    new.validate(id)?;
    let mut work = caller.begin(Action::DefinitionWrite, id).await?;
    let existing = super::resolve(&mut work, vec![id]).await?.remove(id);
    if existing.map_or(id.to_ascii_lowercase().starts_with(RESERVED), |it| it.scope == PLATFORM) {
        return Err(work
            .deny("this id belongs to a platform definition; change its settings, or choose another id")
            .await);
    }
    if let Some(packs) = &work.profile.principal.scope().domain_packs
        && !new.domain_pack.as_ref().is_some_and(|pack| packs.contains(pack))
    {
        return Err(work
            .deny("this credential writes only the definitions of its own domain packs")
            .await);
    }
    new.business_instance_id = work.instance().or(new.business_instance_id);
    let before = Before::writing(&mut work, stored::Kind::Definitions).await?;
    let published = new.store(&mut work.transaction, id, &work.entry.actor).await?;
    before.expect_room(&mut work).await?;
    work.entry.detail = Some(json!({"version": published.version}));
    work.commit().await?;
    Ok(published)
}

/// A member that is left out stays as it is, and `null` clears it.
#[derive(Clone, Debug, Deserialize, ToSchema)]
pub(crate) struct DefinitionSettings {
    pub(crate) enabled: Option<bool>,
    /// New tasks get this version instead of the latest.
    #[serde(default, deserialize_with = "present")]
    pub(crate) pinned_version: Option<Option<i32>>,
    #[serde(default, deserialize_with = "present")]
    pub(crate) overrides: Option<Option<Payload>>,
}

pub(super) async fn configure(
    caller: &Caller,
    id: &str,
    settings: &DefinitionSettings,
) -> Result<DefinitionDetail> {
    const SQL: &str = "
        INSERT INTO registry.settings AS s (tenant_id, definition_scope, definition_id, enabled, pinned_version, overrides)
        VALUES ($1, $2, $3, coalesce($4, true), $5, $6::json)
        ON CONFLICT (tenant_id, definition_scope, definition_id)
        DO UPDATE SET enabled = coalesce($4, s.enabled), pinned_version = CASE WHEN $7 THEN $5 ELSE s.pinned_version END,
                      overrides = CASE WHEN $8 THEN $6::json ELSE s.overrides END";
    settings.overrides.iter().flatten().try_for_each(|overrides| overrides.check("overrides"))?;
    let mut work = caller.begin(Action::DefinitionSet, id).await?;
    let scope =
        super::resolve(&mut work, vec![id]).await?.remove(id).ok_or_else(Error::not_found)?.scope;
    let overrides = settings.overrides.iter().flatten().next().map(Payload::as_str);
    let params: [&dyn Param; _] = [
        &scope,
        &id,
        &settings.enabled,
        &settings.pinned_version.flatten(),
        &overrides,
        &settings.pinned_version.is_some(),
        &settings.overrides.is_some(),
    ];
    let before = Before::writing(&mut work, stored::Kind::Definitions).await?;
    work.query(SQL, &params).await?;
    before.expect_room(&mut work).await?;
    let detail = DefinitionDetail::found(&work.query(DETAIL, &[&id, &None::<i32>]).await?)?;
    work.entry.detail = Some(
        json!({"enabled": detail.definition.enabled, "pinned_version": detail.definition.pinned_version}),
    );
    work.commit().await?;
    Ok(detail)
}
