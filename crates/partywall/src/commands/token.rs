//! `partywall token`

use std::path::PathBuf;

use partywall_control::{DataDir, NewCredential};
use partywall_store::KeyRing;
use partywall_tenancy::{InstanceId, Role};
use serde_json::{Value, json};

use crate::operator::{ForTenant, Target, cell, seconds};
use crate::output::print;
use crate::status::Status;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Issue a credential, and print its token
    Issue(Issue),
    /// List a tenant's credentials
    List {
        #[command(flatten)]
        tenant: ForTenant,
        #[command(flatten)]
        target: Target,
    },
    /// Refuse every token of a credential from now on
    Revoke {
        /// The credential's id, as `token list` shows it
        id: String,
        #[command(flatten)]
        tenant: ForTenant,
        #[command(flatten)]
        target: Target,
    },
    /// Replace a signing key that was lost, which voids every token. It needs no running server
    NewKey {
        /// The file to create [default: DIR/signing.key]
        #[arg(long, env = "PARTYWALL_SIGNING_KEY", value_name = "FILE")]
        signing_key: Option<PathBuf>,
        #[command(flatten)]
        folder: DataDir,
    },
    /// Sign tokens with a new key from now on
    RotateKey {
        /// How much longer the earlier keys verify. Data planes renew their tokens within six hours
        #[arg(long, value_name = "TIME", default_value = "30d", value_parser = seconds)]
        overlap: i32,
        #[command(flatten)]
        target: Target,
    },
}

#[derive(clap::Args)]
pub(crate) struct Issue {
    #[command(flatten)]
    tenant: ForTenant,
    /// admin, member, approver or data-plane
    #[arg(long, value_parser = |text: &str| text.parse::<Role>().map_err(|_| "use admin, member, approver or data-plane"))]
    role: Role,
    /// The name in audit records and policies [default: the role and a random suffix]
    #[arg(long, value_name = "NAME")]
    subject: Option<String>,
    /// Limit it to one business instance [default: all, or for a data plane the tenant's only one]
    #[arg(long, value_name = "ID")]
    instance: Option<InstanceId>,
    /// Limit it to a domain pack. Repeatable
    #[arg(long = "pack", value_name = "NAME")]
    packs: Option<Vec<String>>,
    /// How long the token lasts
    #[arg(long, value_name = "TIME", default_value = "30d", value_parser = seconds)]
    lifetime: i32,
    #[command(flatten)]
    target: Target,
}

pub(crate) async fn run(command: Command) -> anyhow::Result<Status> {
    match command {
        Command::Issue(args) => {
            let mut new = NewCredential::new(args.role);
            (new.subject, new.business_instance_id) = (args.subject, args.instance);
            (new.domain_packs, new.lifetime_seconds) = (args.packs, Some(args.lifetime));
            let client = args.target.client().await?;
            let issued: Value = client
                .post(&["tenants", &args.tenant.id(&client).await?, "credentials"], &new)
                .await?;
            args.target.format.one(&issued, &cell(&issued["token"]))?;
        }
        Command::List { tenant, target } => {
            let client = target.client().await?;
            let credentials =
                client.list(&["tenants", &tenant.id(&client).await?, "credentials"]).await?;
            target
                .format
                .table(&credentials, &["id", "subject", "role", "expires_at", "revoked_at"])?;
        }
        Command::Revoke { id, tenant, target } => {
            let client = target.client().await?;
            client.delete(&["tenants", &tenant.id(&client).await?, "credentials", &id]).await?;
            target.format.one(&json!({"revoked": id}), &format!("revoked {id}"))?;
        }
        Command::NewKey { signing_key, folder } => {
            let file = signing_key.unwrap_or_else(|| folder.signing_key());
            let name = file.display();
            anyhow::ensure!(
                !KeyRing::exists(&file),
                "{name} exists; `partywall token rotate-key` replaces a key that you still have"
            );
            KeyRing::open_or_create(&file)?;
            print(&format!(
                "created {name}; start `partywall serve`, and issue a new token to each holder of an old one\n"
            ))?;
        }
        Command::RotateKey { overlap, target } => {
            let keys: Value = target
                .client()
                .await?
                .post(&["keys", "rotate"], &json!({"overlap_seconds": overlap}))
                .await?;
            target.format.one(
                &keys,
                &format!("tokens are now signed with the key {}", cell(&keys["keys"][0]["kid"])),
            )?;
        }
    }
    Ok(Status::Holds)
}
