//! The audit trail: denials, writes, steps and cross-tenant reads. The application role can only add to it.

mod entry;
mod export;
mod search;
pub(crate) mod steps;
mod tree;

use axum::Json;
use partywall_audit::{Extension, consistency_path};
use serde::Deserialize;
use utoipa::IntoParams;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

pub(crate) use self::entry::{AboutStep, Entry, mark};
pub use self::export::as_text;
pub(crate) use self::export::{Export, get_export};
pub(crate) use self::search::{AuditRecord, Search, search};
use self::tree::Tiles;
use crate::gate::{Action, Caller};
use crate::http::page::{Page, Paging};
use crate::plane::Plane;
use crate::{Query, Result};

pub(crate) fn routes() -> OpenApiRouter<Plane> {
    OpenApiRouter::new()
        .routes(routes!(get_audit))
        .routes(routes!(export::get_export))
        .routes(routes!(get_checkpoint))
}

/// Search the audit index
#[utoipa::path(get, path = "/v1/audit", tag = "audit", params(Search, Paging),
    responses((status = OK, body = Page<AuditRecord>)))]
async fn get_audit(
    caller: Caller,
    filter: Query<Search>,
    paging: Query<Paging>,
) -> Result<Json<Page<AuditRecord>>> {
    search(&caller, &filter.0, &paging.0).await.map(Json)
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Witnessed {
    /// That of the last head that the caller has.
    #[serde(default)]
    size: u64,
}

/// Show the signed head of the tenant's audit tree
///
/// The answer has the note as `checkpoint`, and as `proof` the hashes that show it to extend the tree of `size` records.
#[utoipa::path(get, path = "/v1/audit/checkpoint", tag = "audit", params(Witnessed),
    responses((status = OK, body = serde_json::Value)))]
async fn get_checkpoint(
    caller: Caller,
    Query(Witnessed { size }): Query<Witnessed>,
) -> Result<Json<Extension>> {
    let head = tree::grow(&caller, Action::AuditWitness, size).await?;
    let (path, mut proof) = (consistency_path(size, head.size), Vec::new());
    if !path.is_empty() {
        let mut work = caller.begin(Action::AuditWitness, "").await?;
        let tiles = Tiles::covering(&mut work, path.clone()).await?;
        work.commit_unrecorded().await?;
        proof.extend(path.into_iter().map(|leaves| tiles.root(leaves)));
    }
    Ok(Json(Extension { checkpoint: tree::sign(&caller.plane().keys.current(), &head)?, proof }))
}
