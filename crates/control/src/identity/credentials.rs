//! Credentials of the built-in issuer: issued, renewed and revoked. No token is stored.

use axum::http::{HeaderMap, StatusCode};
use axum::{Extension, Json, extract::State};
use partywall_store::{KeyRing, Param, Transaction};
use partywall_tenancy::limits::{HEADER_BYTES, check_name, check_range};
use partywall_tenancy::{Claims, InstanceId, Renewed, Role, TenantId};
use serde::{Deserialize, Serialize};
use serde_json::json;
use utoipa::ToSchema;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;
use uuid::Uuid;

use crate::audit::Entry;
use crate::gate::{Action, Caller, revise};
use crate::http::extract::bearer;
use crate::http::observe::RequestId;
use crate::http::page::{Order, Page, Paging, paged};
use crate::plane::Plane;
use crate::record::{Record, Time, column, record};
use crate::stored::{Before, Kind};
use crate::{Body, Error, Path, Query, Result};

const DAY: i32 = 24 * 3600;
const TOKEN_BYTES: usize = HEADER_BYTES * 3 / 4;

pub(crate) const LIST: &str = paged!(
    "SELECT * FROM identity.credentials WHERE tenant_id = $1 AND id > $2 ORDER BY id LIMIT $3"
);

/// What a token is to stand for.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct NewCredential {
    pub role: Role,
    /// The name in audit records and policies. The default is the role and a random suffix.
    pub subject: Option<String>,
    /// Holds the credential to this instance. A data plane's needs one, which defaults to the tenant's only instance.
    pub business_instance_id: Option<InstanceId>,
    /// Holds the credential to these domain packs.
    pub domain_packs: Option<Vec<String>>,
    /// The default is 30 days.
    #[schema(minimum = 1, maximum = 31622400)]
    pub lifetime_seconds: Option<i32>,
}

impl NewCredential {
    pub fn new(role: Role) -> Self {
        Self {
            role,
            subject: None,
            business_instance_id: None,
            domain_packs: None,
            lifetime_seconds: None,
        }
    }
}

record! {
    Credential {
        id: Uuid,
        tenant_id: TenantId,
        subject: String,
        role: Role,
        business_instance_id: Option<InstanceId>,
        domain_packs: Option<Vec<String>>,
        lifetime_seconds: i32,
        created_by: String,
        created_at: Time,
        /// When its latest token expires.
        expires_at: Time,
        revoked_at: Option<Time>,
    }
}

#[derive(Serialize, ToSchema)]
pub(crate) struct Issued {
    #[serde(flatten)]
    pub(crate) credential: Credential,
    /// Shown this once.
    pub(crate) token: String,
}

impl Credential {
    fn token(&self, keys: &KeyRing) -> Result<String> {
        let exp = self.expires_at.0.as_second();
        let claims = Claims {
            iss: KeyRing::ISSUER.into(),
            aud: KeyRing::AUDIENCE.into(),
            sub: self.subject.clone(),
            jti: self.id,
            iat: exp - i64::from(self.lifetime_seconds),
            exp,
            tenant_id: self.tenant_id.clone(),
            role: self.role,
            business_instance_id: self.business_instance_id.clone(),
            domain_packs: self.domain_packs.clone(),
        };
        keys.sign(&claims).map_err(Error::internal)
    }
}

/// Stores the credential for the transaction's tenant, and says so in `entry`, whose actor issues it.
pub(crate) async fn issue(
    transaction: &mut Transaction,
    entry: &mut Entry,
    keys: &KeyRing,
    new: &NewCredential,
    makers: Vec<String>,
) -> Result<Issued> {
    const SQL: &str = "
        INSERT INTO identity.credentials
            (tenant_id, id, subject, role, business_instance_id, domain_packs, lifetime_seconds, created_by, makers, expires_at)
        VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, date_trunc('second', now()) + ($7 + 1) * interval '1 second')
        RETURNING *";
    let lifetime = new.lifetime_seconds.unwrap_or(30 * DAY);
    let subject = new
        .subject
        .clone()
        .unwrap_or_else(|| format!("{}-{:08x}", new.role, rand::random::<u32>()));
    check_range("lifetime_seconds", lifetime, 1..=366 * DAY)?;
    check_name("subject", &subject)?;
    super::check_packs(new.domain_packs.as_ref())?;
    let instance = match &new.business_instance_id {
        None if new.role == Role::DataPlane => Some(only_instance(transaction).await?),
        named => named.as_ref().map(ToString::to_string),
    };
    let params: [&dyn Param; _] = [
        &Uuid::now_v7(),
        &subject,
        &<&str>::from(new.role),
        &instance,
        &new.domain_packs,
        &lifetime,
        &entry.actor,
        &makers,
    ];
    let credential = Credential::found(&transaction.query(SQL, &params).await?)?;
    entry.resources = vec![credential.id.to_string()];
    entry.detail =
        Some(json!({"subject": subject, "role": new.role, "business_instance_id": instance}));
    let token = credential.token(keys)?;
    if token.len() > TOKEN_BYTES {
        return Err(Error::invalid(format!(
            "`domain_packs` makes the token longer than {TOKEN_BYTES} bytes, which no request could carry"
        )));
    }
    revise(transaction).await?;
    Ok(Issued { token, credential })
}

async fn only_instance(transaction: &mut Transaction) -> Result<String> {
    let sql = "SELECT business_instance_id FROM tenancy.instances WHERE tenant_id = $1 LIMIT 2";
    match &transaction.query(sql, &[]).await?[..] {
        [only] => column(only, "business_instance_id"),
        _ => Err(Error::invalid(
            "the tenant has several instances, so a data plane's credential must name its own",
        )),
    }
}

/// Every token of the credential is refused from the commit on, on every replica.
pub(crate) async fn revoke(transaction: &mut Transaction, id: Uuid) -> Result<()> {
    const SQL: &str = "
        UPDATE identity.credentials SET revoked_at = coalesce(revoked_at, now()) WHERE tenant_id = $1 AND id = $2 RETURNING id";
    transaction.query(SQL, &[&id]).await?.first().ok_or_else(Error::not_found)?;
    revise(transaction).await
}

async fn renew(caller: &Caller) -> Result<Renewed> {
    const SQL: &str = "
        UPDATE identity.credentials
        SET expires_at = date_trunc('second', now()) + (lifetime_seconds + 1) * interval '1 second'
        WHERE tenant_id = $1 AND id = $2 AND revoked_at IS NULL RETURNING *";
    let id = caller.credential_id().ok_or_else(Error::not_found)?;
    let mut work = caller.begin(Action::CredentialRenew, &id.to_string()).await?;
    let credential = Credential::found(&work.query(SQL, &[&id]).await?)?;
    let token = credential.token(&caller.plane().keys.current())?;
    work.commit().await?;
    let renew_after_seconds = (credential.lifetime_seconds / 3).clamp(1, DAY / 4).unsigned_abs();
    Ok(Renewed { token, expires_at: credential.expires_at.0, renew_after_seconds })
}

pub(super) fn routes() -> OpenApiRouter<Plane> {
    OpenApiRouter::new()
        .routes(routes!(get_credentials, post_credential))
        .routes(routes!(delete_credential))
        .routes(routes!(post_renew))
}

/// List credentials
#[utoipa::path(get, path = "/v1/credentials", tag = "identity", params(Paging),
    responses((status = OK, body = Page<Credential>)))]
async fn get_credentials(
    caller: Caller,
    Query(paging): Query<Paging>,
) -> Result<Json<Page<Credential>>> {
    let rows = caller
        .read_page(
            Action::CredentialRead,
            "",
            LIST,
            &[&paging.after_id(Order::Asc)?, &paging.fetch()?],
        )
        .await?;
    paging.page(&rows, |credential: &Credential| credential.id).map(Json)
}

/// Issue a credential and its token
#[utoipa::path(post, path = "/v1/credentials", tag = "identity", request_body = NewCredential,
    responses((status = CREATED, body = Issued)))]
async fn post_credential(
    caller: Caller,
    new: Body<NewCredential>,
) -> Result<(StatusCode, Json<Issued>)> {
    let mut work = caller.begin(Action::CredentialIssue, "").await?;
    let before = Before::writing(&mut work, Kind::Credentials).await?;
    let makers = work.as_maker();
    let issued = issue(
        &mut work.transaction,
        &mut work.entry,
        &caller.plane().keys.current(),
        &new.0,
        makers,
    )
    .await?;
    before.expect_room(&mut work).await?;
    work.commit().await?;
    Ok((StatusCode::CREATED, Json(issued)))
}

/// Revoke a credential
#[utoipa::path(delete, path = "/v1/credentials/{id}", tag = "identity", params(("id" = Uuid, Path)),
    responses((status = NO_CONTENT)))]
async fn delete_credential(caller: Caller, id: Path<Uuid>) -> Result<StatusCode> {
    let mut work = caller.begin(Action::CredentialRevoke, &id.0.to_string()).await?;
    revoke(&mut work.transaction, id.0).await?;
    work.commit().await.map(|()| StatusCode::NO_CONTENT)
}

/// Get a fresh token for a data plane's own credential
///
/// The token sent may have expired up to 90 days ago.
#[utoipa::path(post, path = "/v1/credentials/renew", tag = "identity", responses((status = OK, body = Renewed)))]
async fn post_renew(
    State(plane): State<Plane>,
    Extension(request): Extension<RequestId>,
    headers: HeaderMap,
) -> Result<Json<Renewed>> {
    renew(&Caller::authenticate_to_renew(&plane, bearer(&headers)?, Some(request)).await?)
        .await
        .map(Json)
}
