//! Shows that a dedicated cell's credentials reach no other cell, and no other cell's reach it.

use anyhow::{Context, Result, ensure};
use itertools::Itertools;
use partywall_control::upkeep::Admin;
use partywall_store::{Endpoint, Error};
use serde::Serialize;
use serde_json::Value;

use crate::FleetFile;
use crate::cell::CellStatus;
use crate::file::{Cell, DEDICATED, read_text};
use crate::survey::Survey;

#[derive(Serialize)]
#[non_exhaustive]
pub struct Separation {
    pub version: u32,
    pub verdict: SeparationVerdict,
    pub attempts: Vec<Attempt>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum SeparationVerdict {
    Separate,
    Undecided,
    Shared,
}

/// One credential of `cell`, held against another.
#[derive(Serialize)]
#[non_exhaustive]
pub struct Attempt {
    pub cell: String,
    pub credential: String,
    pub against: String,
    outcome: Outcome,
    pub detail: String,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
enum Outcome {
    Refused,
    Undecided,
    Accepted,
}

/// A cell's credentials. Each login has connected at home, so a refusal elsewhere means something.
struct Credentials {
    database: Endpoint,
    logins: Vec<Endpoint>,
    /// Tells running clusters apart, also two that were copied from one.
    cluster: String,
    operator_token: String,
    status: CellStatus,
}

impl Credentials {
    async fn of(cell: &Cell, survey: &Survey<'_>) -> Result<Self> {
        const CLUSTER: &str = "SELECT extract(epoch FROM pg_postmaster_start_time())::text";
        let status = survey.cell(cell)?.status.clone();
        let admin = Admin::new(&cell.database_url().await?)?;
        let database = admin.endpoint().leased().await?;
        let cluster = database.connect().await?.query_one_scalar(CLUSTER, &[]).await?;
        let mut logins = vec![database.clone()];
        for derived in admin.derived_logins() {
            if derived.connect().await.is_ok() {
                logins.push(derived);
            }
        }
        for file in &cell.login_url_files {
            let login = Endpoint::parse(&read_text(file)?)?.leased().await?;
            login
                .connect()
                .await
                .with_context(|| format!("the login in {} does not work", file.display()))?;
            logins.push(login);
        }
        ensure!(
            logins.len() > 1,
            "the logins that `{}` serves with are unknown; list them in `login_url_files`",
            cell.name
        );
        Ok(Self {
            database,
            logins,
            cluster,
            operator_token: cell.operator_login().await?.1,
            status,
        })
    }

    async fn against(&self, other: &Self) -> Vec<(String, Outcome, String)> {
        let judged = |name: &str, is_shared, shared: &str, own: &str| match is_shared {
            true => (name.to_owned(), Outcome::Accepted, shared.to_owned()),
            false => (name.to_owned(), Outcome::Refused, own.to_owned()),
        };
        let is_among =
            |theirs: &[Value]| keys(&self.status.keys).iter().any(|key| theirs.contains(key));
        let mut found = vec![
            judged(
                "cluster",
                self.cluster == other.cluster,
                "both are on one server",
                "each has its own server",
            ),
            // Compared here, since sending it would hand it to the other cell.
            judged(
                "operator token",
                self.operator_token == other.operator_token,
                "both use it",
                "they differ",
            ),
            judged(
                "signing key",
                is_among(keys(&other.status.keys)),
                "both sign with it",
                "they differ",
            ),
            judged(
                "tokens",
                is_among(&other.status.carried_keys),
                "still accepted for a tenant that moved; stop that with `partywall tenant drop-old-keys`",
                "no tenant there has brought its key",
            ),
        ];
        for login in &self.logins {
            let user = login.config().get_user().unwrap_or_default();
            let password =
                String::from_utf8_lossy(login.config().get_password().unwrap_or_default());
            let (outcome, detail) =
                match other.database.clone().with_login(user, &password).connect().await {
                    Ok(_) => (Outcome::Accepted, "it connected".to_owned()),
                    Err(Error::Connect { source, .. })
                        if source.code().is_some_and(|it| it.code().starts_with("28")) =>
                    {
                        (
                            Outcome::Refused,
                            source
                                .as_db_error()
                                .map(|it| it.message().to_owned())
                                .unwrap_or_default(),
                        )
                    }
                    Err(error) => (Outcome::Undecided, error.to_string()),
                };
            found.push((format!("database login {user}"), outcome, detail));
        }
        found
    }
}

/// The members of a JSON Web Key Set.
pub(crate) fn keys(set: &Value) -> &[Value] {
    set["keys"].as_array().map_or(&[], Vec::as_slice)
}

impl FleetFile {
    /// Holds each dedicated cell against every other, both ways.
    pub async fn separation(&self) -> Result<Separation> {
        ensure!(
            self.cells.len() > 1 && self.cells.values().any(|cell| cell.placement >= DEDICATED),
            "there is nothing to examine: this needs a dedicated cell and one other cell"
        );
        let survey = Survey::of(self).await;
        let mut cells = Vec::new();
        for cell in self.cells.values() {
            cells.push((cell, Credentials::of(cell, &survey).await));
        }
        let mut attempts = Vec::new();
        for ((cell, own), (other, theirs)) in cells.iter().cartesian_product(&cells) {
            if cell.name == other.name || cell.placement.max(other.placement) < DEDICATED {
                continue;
            }
            let found = match (own, theirs) {
                (Ok(own), Ok(theirs)) => own.against(theirs).await,
                (Err(error), _) | (_, Err(error)) => {
                    vec![("all".into(), Outcome::Undecided, format!("{error:#}"))]
                }
            };
            attempts.extend(found.into_iter().map(|(credential, outcome, detail)| Attempt {
                cell: cell.name.clone(),
                against: other.name.clone(),
                credential,
                outcome,
                detail,
            }));
        }
        let verdict = match attempts.iter().map(|attempt| attempt.outcome).max() {
            Some(Outcome::Refused) => SeparationVerdict::Separate,
            Some(Outcome::Accepted) => SeparationVerdict::Shared,
            _ => SeparationVerdict::Undecided,
        };
        Ok(Separation { version: 1, verdict, attempts })
    }
}
