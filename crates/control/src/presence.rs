//! Whether a tenant is in this cell, and the signed word on where it went.

use axum::Json;
use axum::http::StatusCode;
use partywall_store::Transaction;
use partywall_tenancy::{Payload, Problem, Signed, TenantId, Whereabouts};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use crate::gate::{Action, Caller};
use crate::plane::Plane;
use crate::record::{Record, column, record};
use crate::states::TenantPresence;
use crate::{Error, Result};

record! {
    Absence {
        tenant_id: TenantId,
        state: TenantPresence,
        url: Option<String>,
        keys: Option<Payload>,
        moves: Option<i32>,
    }
}

/// Fails unless this cell serves the tenant that the transaction is bound to.
pub(crate) async fn expect_here(plane: &Plane, transaction: &mut Transaction) -> Result<()> {
    let rows =
        transaction.query("SELECT * FROM tenancy.absences WHERE tenant_id = $1", &[]).await?;
    let Some(absence) = Absence::all(&rows)?.pop() else { return Ok(()) };
    Err(match (absence.state, absence.keys, absence.moves) {
        (TenantPresence::Arriving, ..) => Error::moving(),
        (TenantPresence::Moved, Some(keys), Some(moves)) => {
            let detail =
                format!("the tenant is now at {}", absence.url.as_deref().unwrap_or_default());
            let whereabouts = Whereabouts {
                aud: Whereabouts::AUDIENCE.into(),
                tenant_id: absence.tenant_id,
                url: absence.url,
                keys: serde_json::from_str(keys.as_str()).map_err(Error::internal)?,
                moves,
            };
            Error::new(StatusCode::MISDIRECTED_REQUEST, Problem::TENANT_MOVED, detail)
                .signed(sign(plane, &whereabouts)?)
        }
        _ => Error::new(
            StatusCode::GONE,
            Problem::OFFBOARDED,
            "the operator has offboarded this tenant",
        ),
    })
}

fn sign(plane: &Plane, whereabouts: &Whereabouts) -> Result<Vec<String>> {
    plane.keys.current().sign_with_each(whereabouts).map_err(Error::internal)
}

pub(crate) fn routes() -> OpenApiRouter<Plane> {
    OpenApiRouter::new().routes(routes!(get_whereabouts))
}

/// Show the keys that speak for the tenant, signed by each of them
///
/// A data plane that has pinned one of them learns the others from this, and so follows a rotation.
#[utoipa::path(get, path = "/v1/whereabouts", tag = "identity", responses((status = OK, body = Signed)))]
async fn get_whereabouts(caller: Caller) -> Result<Json<Signed>> {
    const SQL: &str = "
        SELECT coalesce(max(number), 0) AS moves FROM tenancy.moves
        WHERE tenant_id = $1 AND phase IN ('switched', 'done')";
    let rows = caller.read(Action::IdentityRead, "", SQL, &[]).await?;
    let whereabouts = Whereabouts {
        aud: Whereabouts::AUDIENCE.into(),
        tenant_id: caller.tenant().clone(),
        url: None,
        keys: caller.plane().keys.current().jwks().clone(),
        moves: rows.first().map_or(Ok(0), |row| column(row, "moves"))?,
    };
    Ok(Json(Signed { signatures: sign(caller.plane(), &whereabouts)? }))
}
