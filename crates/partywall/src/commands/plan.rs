//! `partywall plan`

use partywall_control::{DataDir, OperatorClient};
use serde_json::Value;

use crate::operator::Target;
use crate::output::print;
use crate::status::Status;

const COLUMNS: &[&str] = &[
    "name",
    "requests_per_second",
    "connections",
    "instances",
    "executions_per_month",
    "events_per_month",
];

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Add a plan, or change the limits that you name. `none` lifts one
    Set {
        name: String,
        #[command(flatten)]
        limits: Limits,
        #[command(flatten)]
        target: Target,
    },
    /// List the plans
    List(Target),
    /// Print a month's usage by tenant, instance and metric, as CSV
    Billing {
        /// A calendar month in UTC, as YYYY-MM
        month: String,
        #[command(flatten)]
        folder: DataDir,
    },
}

#[derive(clap::Args, serde::Serialize)]
pub(crate) struct Limits {
    /// Requests a second, on each replica
    #[arg(long, value_name = "N|none")]
    #[serde(skip_serializing_if = "Option::is_none")]
    requests_per_second: Option<Limit>,
    /// Database connections in use at once, on each replica
    #[arg(long, value_name = "N|none")]
    #[serde(skip_serializing_if = "Option::is_none")]
    connections: Option<Limit>,
    /// Business instances
    #[arg(long, value_name = "N|none")]
    #[serde(skip_serializing_if = "Option::is_none")]
    instances: Option<Limit>,
    /// Attempts at tasks in a calendar month
    #[arg(long, value_name = "N|none")]
    #[serde(skip_serializing_if = "Option::is_none")]
    executions_per_month: Option<Limit>,
    /// Events in a calendar month
    #[arg(long, value_name = "N|none")]
    #[serde(skip_serializing_if = "Option::is_none")]
    events_per_month: Option<Limit>,
}

#[derive(Clone, serde::Serialize)]
struct Limit(Option<u64>);

impl std::str::FromStr for Limit {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text {
            "none" => Ok(Self(None)),
            number => number
                .parse()
                .map(|it| Self(Some(it)))
                .map_err(|_| "give a whole number, or `none`"),
        }
    }
}

pub(crate) async fn run(command: Command) -> anyhow::Result<Status> {
    match command {
        Command::Set { name, limits, target } => {
            let plan = target.client().await?.put(&["plans", &name], &limits).await?;
            target.format.one(&plan, &format!("the plan {name} is in force"))?;
        }
        Command::List(target) => {
            let plans: Vec<Value> = target.client().await?.list(&["plans"]).await?;
            let row = |plan: &Value| {
                let mut row = plan["limits"].clone();
                row["name"] = plan["name"].clone();
                row
            };
            target.format.table(&plans.iter().map(row).collect::<Vec<_>>(), COLUMNS)?;
        }
        Command::Billing { month, folder } => {
            let export = OperatorClient::of(&folder)
                .await?
                .download(&["billing"], &[("month", &month)])
                .await?;
            print(&export.text().await?)?;
        }
    }
    Ok(Status::Holds)
}
