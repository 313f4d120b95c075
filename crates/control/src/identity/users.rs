//! Users. An outside issuer says who somebody is; only this table says what they may do.

use axum::Json;
use axum::http::StatusCode;
use partywall_store::Param;
use partywall_tenancy::limits::check_name;
use partywall_tenancy::{InstanceId, Role, present};
use serde::Deserialize;
use serde_json::json;
use utoipa::ToSchema;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;
use uuid::Uuid;

use crate::gate::{Action, Caller, Work, revise};
use crate::http::page::{Order, Page, Paging, paged};
use crate::plane::Plane;
use crate::record::{Record, Time, record};
use crate::stored::{Before, Kind};
use crate::{Body, Error, Path, Query, Result};

record! {
    User {
        id: Uuid,
        issuer_name: String,
        subject: String,
        name: Option<String>,
        role: Role,
        business_instance_id: Option<InstanceId>,
        domain_packs: Option<Vec<String>>,
        created_at: Time,
    }
}

struct UserRights {
    name: Option<String>,
    role: Role,
    business_instance_id: Option<InstanceId>,
    domain_packs: Option<Vec<String>>,
}

/// A member that is left out stays as it is, and `null` clears it.
#[derive(Deserialize, ToSchema)]
struct UserChange {
    #[serde(default, deserialize_with = "present")]
    name: Option<Option<String>>,
    role: Option<Role>,
    /// Holds the user to this instance.
    #[serde(default, deserialize_with = "present")]
    business_instance_id: Option<Option<InstanceId>>,
    /// Holds the user to these domain packs.
    #[serde(default, deserialize_with = "present")]
    domain_packs: Option<Option<Vec<String>>>,
}

#[derive(Deserialize, ToSchema)]
struct NewUser {
    /// The name of an issuer that is bound to the tenant.
    issuer_name: String,
    /// The `sub` claim of the user's tokens.
    subject: String,
    // Flattened, these would hide an unknown member.
    name: Option<String>,
    role: Role,
    /// Holds the user to this instance.
    business_instance_id: Option<InstanceId>,
    /// Holds the user to these domain packs.
    domain_packs: Option<Vec<String>>,
}

impl UserRights {
    /// In `sql`, `$2` is the id, `$3` to `$6` are these rights, `$7` is who makes them, and `more` follows.
    async fn store(
        &self,
        mut work: Work,
        id: Uuid,
        sql: &'static str,
        more: &[&dyn Param],
    ) -> Result<User> {
        self.name.iter().try_for_each(|name| check_name("name", name))?;
        super::check_packs(self.domain_packs.as_ref())?;
        let (role, instance) =
            (<&str>::from(self.role), self.business_instance_id.as_ref().map(InstanceId::as_str));
        let params: [&dyn Param; _] =
            [&id, &self.name, &role, &instance, &self.domain_packs, &work.as_maker()];
        let before = Before::writing(&mut work, Kind::Users).await?;
        let user = User::found(&work.query(sql, &[&params, more].concat()).await?)?;
        before.expect_room(&mut work).await?;
        work.entry.detail =
            Some(json!({"subject": user.subject, "role": role, "business_instance_id": instance}));
        revise(&mut work.transaction).await?;
        work.commit().await?;
        Ok(user)
    }
}

pub(super) fn routes() -> OpenApiRouter<Plane> {
    OpenApiRouter::new()
        .routes(routes!(get_users, post_user))
        .routes(routes!(put_user, delete_user))
}

/// List users
#[utoipa::path(get, path = "/v1/users", tag = "identity", params(Paging), responses((status = OK, body = Page<User>)))]
async fn get_users(caller: Caller, Query(paging): Query<Paging>) -> Result<Json<Page<User>>> {
    const SQL: &str = paged!(
        "SELECT * FROM identity.users WHERE tenant_id = $1 AND id > $2 ORDER BY id LIMIT $3"
    );
    let rows = caller
        .read_page(Action::UserRead, "", SQL, &[&paging.after_id(Order::Asc)?, &paging.fetch()?])
        .await?;
    paging.page(&rows, |user: &User| user.id).map(Json)
}

/// Give a role to a subject of one of the tenant's issuers
#[utoipa::path(post, path = "/v1/users", tag = "identity", request_body = NewUser,
    responses((status = CREATED, body = User)))]
async fn post_user(caller: Caller, Body(new): Body<NewUser>) -> Result<(StatusCode, Json<User>)> {
    const SQL: &str = "
        INSERT INTO identity.users (tenant_id, id, name, role, business_instance_id, domain_packs, makers, issuer_name, subject)
        VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9) RETURNING *";
    let NewUser { issuer_name, subject, name, role, business_instance_id, domain_packs } = new;
    check_name("issuer_name", &issuer_name)?;
    check_name("subject", &subject)?;
    let (id, rights) =
        (Uuid::now_v7(), UserRights { name, role, business_instance_id, domain_packs });
    let work = caller.begin(Action::UserWrite, &id.to_string()).await?;
    Ok((StatusCode::CREATED, Json(rights.store(work, id, SQL, &[&issuer_name, &subject]).await?)))
}

/// Change a user's name, role or scope
#[utoipa::path(put, path = "/v1/users/{id}", tag = "identity", params(("id" = Uuid, Path)),
    request_body = UserChange, responses((status = OK, body = User)))]
async fn put_user(
    caller: Caller,
    Path(id): Path<Uuid>,
    Body(change): Body<UserChange>,
) -> Result<Json<User>> {
    const LOCK: &str =
        "SELECT * FROM identity.users WHERE tenant_id = $1 AND id = $2 FOR NO KEY UPDATE";
    // Whoever gives a user other rights has made that user too.
    const SQL: &str = "
        UPDATE identity.users SET name = $3, role = $4, business_instance_id = $5, domain_packs = $6,
            makers = CASE WHEN (role, business_instance_id, domain_packs) IS NOT DISTINCT FROM ($4, $5, $6) THEN makers
                          ELSE makers || ARRAY(SELECT unnest($7) EXCEPT SELECT unnest(makers)) END
        WHERE tenant_id = $1 AND id = $2 RETURNING *";
    let mut work = caller.begin(Action::UserWrite, &id.to_string()).await?;
    let user = User::found(&work.query(LOCK, &[&id]).await?)?;
    let rights = UserRights {
        name: change.name.unwrap_or(user.name),
        role: change.role.unwrap_or(user.role),
        business_instance_id: change.business_instance_id.unwrap_or(user.business_instance_id),
        domain_packs: change.domain_packs.unwrap_or(user.domain_packs),
    };
    rights.store(work, id, SQL, &[]).await.map(Json)
}

/// Remove a user, whose tokens are refused from then on
#[utoipa::path(delete, path = "/v1/users/{id}", tag = "identity", params(("id" = Uuid, Path)),
    responses((status = NO_CONTENT)))]
async fn delete_user(caller: Caller, id: Path<Uuid>) -> Result<StatusCode> {
    let mut work = caller.begin(Action::UserWrite, &id.0.to_string()).await?;
    let sql = "DELETE FROM identity.users WHERE tenant_id = $1 AND id = $2 RETURNING id";
    work.query(sql, &[&id.0]).await?.first().ok_or_else(Error::not_found)?;
    revise(&mut work.transaction).await?;
    work.commit().await.map(|()| StatusCode::NO_CONTENT)
}
