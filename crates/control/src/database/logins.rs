//! Logins for the roles that serve, when the operator gives only an administrator's.

use std::num::NonZeroU32;

use anyhow::{Context, Result};
use aws_lc_rs::pbkdf2;
use partywall_store::{Endpoint, Error};
use tokio_postgres::error::SqlState;

pub(crate) const APP: &str = "partywall_app";
pub(crate) const OPERATIONS: &str = "partywall_operations";
pub(crate) const PUBLISHER: &str = "partywall_publisher";

/// Makes it slow to guess the administrator's password from a role's.
const ROUNDS: NonZeroU32 = NonZeroU32::new(50_000).expect("not zero");

pub(super) fn flag(role: &str) -> String {
    format!("--{}-database-url", role.trim_start_matches("partywall_"))
}

/// The role's password follows from the administrator's, so replicas agree on it and none stores it.
pub(crate) fn derived(admin: &Endpoint, role: &str) -> Endpoint {
    let password =
        admin.config().get_password().filter(|secret| !secret.is_empty()).map(|secret| {
            let mut derived = [0; 32];
            pbkdf2::derive(
                pbkdf2::PBKDF2_HMAC_SHA256,
                ROUNDS,
                role.as_bytes(),
                secret,
                &mut derived,
            );
            hex::encode(derived)
        });
    admin.clone().with_login(role, password.as_deref().unwrap_or_default())
}

/// The [`derived`] login, whose password is set if the server has another.
pub(super) async fn derive(admin: &Endpoint, role: &str) -> Result<Endpoint> {
    let login = derived(admin, role);
    let password = login.config().get_password().filter(|secret| !secret.is_empty());
    let connected = match (login.connect().await, password) {
        (Err(Error::Connect { source, .. }), Some(password))
            if source.code() == Some(&SqlState::INVALID_PASSWORD) =>
        {
            set_password(admin, role, password).await?;
            login.connect().await
        }
        (connected, _) => connected,
    };
    connected.with_context(|| {
        format!(
            "cannot log in as {role}; allow that role to connect, or give its URL in {}",
            flag(role)
        )
    })?;
    Ok(login)
}

async fn set_password(admin: &Endpoint, role: &str, password: &[u8]) -> Result<()> {
    // Only the verifier is sent, since the server may log the statement. The lock is for replicas that start together.
    let verifier = postgres_protocol::password::scram_sha_256(password);
    let sql = format!("{}; ALTER ROLE {role} PASSWORD '{verifier}'", super::migrations::LOCK);
    admin
        .connect()
        .await?
        .batch_execute(&sql)
        .await
        .with_context(|| format!("cannot set the password of {role}"))
}
