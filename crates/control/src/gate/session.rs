//! Callers who come with the console's cookie. They meet the same decisions as those with a token.

use std::sync::Arc;

use super::{Action, Caller, Profile, Select};
use crate::http::observe::RequestId;
use crate::plane::Plane;
use crate::record::digest;
use crate::{Error, Result};

impl Caller {
    /// Checks the signature only. [`Caller::in_session`] says whether the session still stands.
    pub(crate) async fn of_session(
        plane: &Plane,
        cookie: &str,
        request: Option<RequestId>,
    ) -> Result<Self> {
        let verified = Arc::new(plane.verifier.verify_session(cookie)?);
        // Under its plain digest, the cookie would pass for a bearer token that was verified before.
        let key = verified.principal.tenant().key(digest(&digest(cookie.as_bytes())));
        let known = plane.profiles.of(&key, verified.principal.tenant());
        Self::enter(plane, verified, key, known.as_deref(), request).await
    }

    pub(crate) async fn in_session(&self, cookie: &str) -> Result<Arc<Profile>> {
        const SQL: &str = "SELECT FROM identity.sessions WHERE tenant_id = $1 AND digest = $2";
        let digest = digest(cookie.as_bytes());
        match self
            .confirmed_read(Action::SessionRead, "", Select::Rows(SQL), &[&&digest[..]])
            .await?
        {
            (rows, _) if rows.is_empty() => Err(Error::unauthenticated("the session has ended")),
            (_, profile) => Ok(profile),
        }
    }

    /// Whether to offer an action. It grants nothing, and so records no denial.
    pub(crate) async fn may(&self, profile: &Profile, action: Action, resource: &str) -> bool {
        self.decide(profile, action, resource).await.is_ok_and(|ruling| ruling.allowed)
    }
}
