//! `partywall console`

use partywall_tenancy::{InstanceId, Role};
use serde_json::{Value, json};

use crate::operator::{ForTenant, Target, cell};
use crate::status::Status;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Sign in to the operator's pages, not a tenant's
    #[arg(long, conflicts_with_all = ["tenant", "role", "subject", "instance", "packs"])]
    operator: bool,
    #[command(flatten)]
    tenant: ForTenant,
    /// admin, member or approver
    #[arg(long, default_value = "admin", value_parser = |text: &str| text.parse::<Role>().map_err(|_| "use admin, member or approver"))]
    role: Role,
    /// The name in audit records and policies [default: the role and a random suffix]
    #[arg(long, value_name = "NAME")]
    subject: Option<String>,
    /// Limit the session to one business instance
    #[arg(long, value_name = "ID")]
    instance: Option<InstanceId>,
    /// Limit the session to a domain pack. Repeatable
    #[arg(long = "pack", value_name = "NAME")]
    packs: Option<Vec<String>>,
    #[command(flatten)]
    target: Target,
}

pub(crate) async fn run(args: Args) -> anyhow::Result<Status> {
    let client = args.target.client().await?;
    let link: Value = if args.operator {
        client.post(&["console-links"], &json!({})).await?
    } else {
        let visitor = json!({"role": args.role, "subject": args.subject,
                             "business_instance_id": args.instance, "domain_packs": args.packs});
        client
            .post(&["tenants", &args.tenant.id(&client).await?, "console-links"], &visitor)
            .await?
    };
    args.target.format.one(&link, &cell(&link["url"]))?;
    Ok(Status::Holds)
}
