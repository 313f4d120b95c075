//! `partywall issuer`

use std::path::PathBuf;

use serde_json::{Value, json};

use crate::operator::{ForTenant, Target, cell, read_json, read_text};
use crate::status::Status;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Trust an issuer's tokens for one tenant. Without keys or their address, the tenant uploads the keys
    Bind {
        /// What the tenant calls it
        name: String,
        /// The `iss` claim of its tokens
        #[arg(long, value_name = "URL")]
        issuer: String,
        /// Their `aud` claim
        #[arg(long)]
        audience: String,
        /// Fetch its keys from here
        #[arg(long, value_name = "URL", conflicts_with = "jwks")]
        jwks_url: Option<String>,
        /// Its public keys, as a JSON Web Key Set
        #[arg(long, value_name = "FILE")]
        jwks: Option<PathBuf>,
        #[command(flatten)]
        tenant: ForTenant,
        #[command(flatten)]
        target: Target,
    },
    /// Let the tenant's users sign in to the console at a bound issuer, and print the redirect URI to register there
    SignIn {
        name: String,
        /// The id that the issuer has given the console
        #[arg(long, value_name = "ID", required_unless_present = "off")]
        client_id: Option<String>,
        /// A file that holds its secret. Leave it out for a public client
        #[arg(long, value_name = "FILE")]
        client_secret_file: Option<PathBuf>,
        /// Where browsers are sent [default: from the issuer's discovery document]
        #[arg(long, value_name = "URL")]
        authorization_url: Option<String>,
        /// Where codes are exchanged [default: from that document, if it is on the issuer's own host]
        #[arg(long, value_name = "URL")]
        token_url: Option<String>,
        /// Stop signing in at this issuer, and end its users' sessions
        #[arg(long, conflicts_with = "client_id")]
        off: bool,
        #[command(flatten)]
        tenant: ForTenant,
        #[command(flatten)]
        target: Target,
    },
    /// Stop trusting an issuer for a tenant, and remove its users
    Remove {
        name: String,
        #[command(flatten)]
        tenant: ForTenant,
        #[command(flatten)]
        target: Target,
    },
}

pub(crate) async fn run(command: Command) -> anyhow::Result<Status> {
    match command {
        Command::Bind { name, issuer, audience, jwks_url, jwks, tenant, target } => {
            let jwks: Option<Value> = jwks.as_deref().map(read_json).transpose()?;
            let binding =
                json!({"issuer": issuer, "audience": audience, "jwks_url": jwks_url, "jwks": jwks});
            let client = target.client().await?;
            let tenant = tenant.id(&client).await?;
            let bound = client.put(&["tenants", &tenant, "issuers", &name], &binding).await?;
            target.format.one(&bound, &format!("{issuer} is trusted for {tenant} as {name}"))?;
        }
        Command::SignIn {
            name,
            client_id,
            client_secret_file,
            authorization_url,
            token_url,
            off,
            tenant,
            target,
        } => {
            let secret = client_secret_file.as_deref().map(read_text).transpose()?;
            let client = target.client().await?;
            let path = ["tenants", &tenant.id(&client).await?, "issuers", &name, "sign-in"];
            if off {
                client.delete(&path).await?;
                target.format.one(
                    &json!({"stopped": name}),
                    &format!("signing in through {name} is now off"),
                )?;
            } else {
                let settings = json!({"client_id": client_id, "client_secret": secret.as_deref().map(str::trim),
                                      "authorization_url": authorization_url, "token_url": token_url});
                let stored: Value = client.put(&path, &settings).await?;
                target.format.one(&stored, &cell(&stored["redirect_uri"]))?;
            }
        }
        Command::Remove { name, tenant, target } => {
            let client = target.client().await?;
            client.delete(&["tenants", &tenant.id(&client).await?, "issuers", &name]).await?;
            target.format.one(&json!({"removed": name}), &format!("removed {name}"))?;
        }
    }
    Ok(Status::Holds)
}
