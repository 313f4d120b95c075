//! Named Cedar documents: a tenant's own, and the platform's, which it can read.

use axum::Json;
use axum::http::StatusCode;
use partywall_store::{Param, Transaction};
use partywall_tenancy::limits::check_name;
use serde::{Deserialize, Serialize};
use serde_json::json;
use utoipa::ToSchema;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::{Engine, parse, validate};
use crate::gate::{Action, Caller, Work, account, revise};
use crate::http::page::{Page, Paging};
use crate::plane::Plane;
use crate::record::{Record, Time, column, digest, record};
use crate::{Body, Error, Path, Query, Result};

const MOST_DOCUMENTS: i64 = 100;
/// Of all of one owner's documents. Every replica holds them parsed.
const MOST_BYTES: i64 = 512 << 10;

/// The documents of `$1` and of the platform, after the cursor `$2`.
pub(crate) const LIST: &str = "
    SELECT * FROM policy.policies WHERE tenant_id IN ($1, 'platform') AND tenant_id || '/' || name > $2
    ORDER BY tenant_id || '/' || name LIMIT $3";

record! {
    PolicyDocument {
        /// The tenant, or `platform`.
        tenant_id: String,
        name: String,
        cedar: String,
        updated_by: String,
        updated_at: Time,
    }
}

impl PolicyDocument {
    pub(crate) fn cursor(&self) -> String {
        format!("{}/{}", self.tenant_id, self.name)
    }
}

#[derive(Serialize, Deserialize, ToSchema)]
pub(crate) struct PolicyText {
    /// One or more Cedar policies, of at most 64 KiB.
    pub(crate) cedar: String,
}

/// Text that has passed validation.
pub(crate) struct Valid {
    text: String,
    warnings: Vec<String>,
}

#[derive(Serialize, ToSchema)]
pub(crate) struct StoredPolicy {
    #[serde(flatten)]
    pub(crate) document: PolicyDocument,
    /// What is valid but likely a mistake, such as an action that the control plane never asks about.
    warnings: Vec<String>,
}

impl PolicyText {
    pub(crate) async fn validate(self) -> Result<Valid> {
        let text = self.cedar.trim_start_matches('\u{feff}').to_owned();
        account::compute().await?;
        let warnings = parse::with_stack(|| validate::validate(&text))??;
        Ok(Valid { text, warnings })
    }
}

/// Stores a document of the transaction's key. The caller holds a lock that puts that key's writers in line.
pub(crate) async fn store(
    transaction: &mut Transaction,
    name: &str,
    Valid { text, warnings }: Valid,
    by: &str,
) -> Result<StoredPolicy> {
    const SQL: &str = "
        INSERT INTO policy.policies (tenant_id, name, cedar, updated_by) VALUES ($1, $2, $3, $4)
        ON CONFLICT (tenant_id, name) DO UPDATE SET cedar = $3, updated_by = $4, updated_at = now() RETURNING *";
    const WITHIN: &str = "SELECT count(*) <= $2 AND sum(octet_length(cedar)) <= $3 AS within FROM policy.policies WHERE tenant_id = $1";
    check_name("name", name)?;
    let document = PolicyDocument::found(&transaction.query(SQL, &[&name, &text, &by]).await?)?;
    match &transaction.query(WITHIN, &[&MOST_DOCUMENTS, &MOST_BYTES]).await?[..] {
        [row] if column(row, "within")? => Ok(StoredPolicy { document, warnings }),
        _ => Err(Error::invalid(format!(
            "there can be at most {MOST_DOCUMENTS} policies, of {MOST_BYTES} bytes in all"
        ))),
    }
}

pub(crate) async fn remove(transaction: &mut Transaction, name: &str) -> Result<()> {
    let sql = "DELETE FROM policy.policies WHERE tenant_id = $1 AND name = $2 RETURNING name";
    transaction.query(sql, &[&name]).await?.first().map(drop).ok_or_else(Error::not_found)
}

/// Storing a policy that decides nothing would mislead its author.
pub(crate) fn not_in_force() -> Error {
    Error::conflict("an outside decision point is in use (--pdp-url), so policies are kept there")
}

async fn begin_change(caller: &Caller, name: &str) -> Result<Work> {
    let mut work = caller.begin(Action::PolicyWrite, name).await?;
    if let Engine::Outside(_) = caller.plane().engine {
        return Err(not_in_force());
    }
    revise(&mut work.transaction).await?;
    Ok(work)
}

pub(crate) async fn list(caller: &Caller, paging: &Paging) -> Result<Page<PolicyDocument>> {
    let params: [&dyn Param; _] = [&paging.after_name(), &paging.fetch()?];
    paging.page(&caller.read(Action::PolicyRead, "", LIST, &params).await?, PolicyDocument::cursor)
}

pub(super) fn routes() -> OpenApiRouter<Plane> {
    OpenApiRouter::new().routes(routes!(get_policies)).routes(routes!(
        get_policy,
        put_policy,
        delete_policy
    ))
}

/// List the tenant's policies and the platform's
#[utoipa::path(get, path = "/v1/policies", tag = "policy", params(Paging),
    responses((status = OK, body = Page<PolicyDocument>)))]
async fn get_policies(caller: Caller, paging: Query<Paging>) -> Result<Json<Page<PolicyDocument>>> {
    list(&caller, &paging.0).await.map(Json)
}

/// Show one of the tenant's policies
#[utoipa::path(get, path = "/v1/policies/{name}", tag = "policy", params(("name" = String, Path)),
    responses((status = OK, body = PolicyDocument)))]
async fn get_policy(caller: Caller, Path(name): Path<String>) -> Result<Json<PolicyDocument>> {
    let sql = "SELECT * FROM policy.policies WHERE tenant_id = $1 AND name = $2";
    PolicyDocument::found(&caller.read(Action::PolicyRead, &name, sql, &[&name]).await?).map(Json)
}

/// Add or replace a policy, in force for the next decision
#[utoipa::path(put, path = "/v1/policies/{name}", tag = "policy", params(("name" = String, Path)),
    request_body = PolicyText, responses((status = OK, body = StoredPolicy)))]
async fn put_policy(
    caller: Caller,
    Path(name): Path<String>,
    text: Body<PolicyText>,
) -> Result<Json<StoredPolicy>> {
    let text = text.0.validate().await?;
    let mut work = begin_change(&caller, &name).await?;
    let stored = store(&mut work.transaction, &name, text, &work.entry.actor).await?;
    work.entry.detail =
        Some(json!({"sha256": hex::encode(digest(stored.document.cedar.as_bytes()))}));
    work.commit().await?;
    Ok(Json(stored))
}

/// Remove one of the tenant's policies
#[utoipa::path(delete, path = "/v1/policies/{name}", tag = "policy", params(("name" = String, Path)),
    responses((status = NO_CONTENT)))]
async fn delete_policy(caller: Caller, Path(name): Path<String>) -> Result<StatusCode> {
    let mut work = begin_change(&caller, &name).await?;
    remove(&mut work.transaction, &name).await?;
    work.commit().await.map(|()| StatusCode::NO_CONTENT)
}
