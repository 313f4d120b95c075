//! One module per command. Each has an `Args` and a `run`.

mod agent;
mod audit;
mod backup;
mod check;
mod completions;
mod conform;
mod console;
mod demo;
mod deployment;
mod diff;
mod erasure;
mod estate;
mod explain;
mod fix;
#[cfg(feature = "fleet")]
mod fleet;
mod init;
mod issuer;
mod mcp;
mod migrate;
mod model_args;
#[cfg(feature = "fleet")]
mod plan;
mod platform;
mod posture;
mod retention;
mod serve;
mod snapshot;
mod tenant;
mod token;

use crate::status::Status;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Prove that a schema keeps tenants apart, or show a leak
    Check(check::Args),
    /// Print a migration that closes a schema's leaks
    Fix(fix::Args),
    /// Say whether a change to a schema is safe, breaking, dangerous or needs review
    Diff(diff::Args),
    /// Write the inferred model to partywall.toml
    Init(init::Args),
    /// Say what a rule means and what to do about it
    Explain(explain::Args),
    /// Declare a service's tenancy levels, and hold it to them
    #[command(subcommand)]
    Posture(Box<posture::Command>),
    /// Report on many services and the clusters that they share
    Estate(estate::Args),
    /// Run the control plane
    Serve(Box<partywall_control::Config>),
    /// Run a data plane's gate and journal, beside its workloads
    Agent(Box<partywall_agent::Config>),
    /// Stand before an MCP server, and put each tool call to the agent's gate
    Mcp(Box<partywall_agent::mcp::Config>),
    /// Create the control plane's roles and bring its schema up to date, without serving
    Migrate(migrate::Args),
    /// Write the embedded database and the signing key to a new folder, while the control plane serves
    Backup(backup::Backup),
    /// Put a backup in the place of the embedded database, or record a restore of your own PostgreSQL
    Restore(backup::Restore),
    /// Check that an audit trail is unchanged
    #[command(subcommand)]
    Audit(audit::Command),
    /// Manage the tenants of a running control plane
    #[command(subcommand)]
    Tenant(tenant::Command),
    /// Issue and revoke credentials, and rotate the signing key
    #[command(subcommand)]
    Token(token::Command),
    /// Print a one-time link that signs in to the console
    Console(console::Args),
    /// Bind OpenID Connect issuers to tenants
    #[command(subcommand)]
    Issuer(issuer::Command),
    /// Publish the definitions and policies that all tenants share
    #[command(subcommand)]
    Platform(platform::Command),
    /// Set plans' limits, and export usage for billing
    #[cfg(feature = "fleet")]
    #[command(subcommand)]
    Plan(plan::Command),
    /// Validate a deployment's declaration, and write its manifests and firewall rules
    #[command(subcommand)]
    Deployment(deployment::Command),
    /// Show and check the cells that fleet.toml lists
    #[cfg(feature = "fleet")]
    #[command(subcommand)]
    Fleet(fleet::Command),
    /// Say how long data is kept, and publish the erasure horizon
    #[command(subcommand)]
    Retention(retention::Command),
    /// Remove a whole dataset of a tenant, and record that
    Sweep(retention::Sweep),
    /// Check that an offboarded tenant cannot be brought back
    #[command(subcommand)]
    Erasure(erasure::Command),
    /// Start real planes, and observe each guarantee of the tenancy model on them
    Conform(conform::Args),
    /// See two tenants at work: a refused read, an approval and an outage
    Demo(demo::Args),
    /// Print a shell's completion script
    Completions(completions::Args),
    /// Save a schema's catalog, without rows, as a file that is itself a source
    Snapshot(snapshot::Args),
}

impl Command {
    pub(crate) async fn run(self) -> anyhow::Result<Status> {
        if matches!(
            self,
            Self::Check(_) | Self::Fix(_) | Self::Diff(_) | Self::Init(_) | Self::Snapshot(_)
        ) {
            crate::interrupt::stops_scratch_servers()?;
        }
        match self {
            Self::Check(args) => check::run(args).await,
            Self::Fix(args) => fix::run(args).await,
            Self::Diff(args) => diff::run(args).await,
            Self::Init(args) => init::run(args).await,
            Self::Explain(args) => explain::run(&args),
            Self::Posture(command) => posture::run(*command).await,
            Self::Estate(args) => estate::run(args).await,
            Self::Serve(config) => serve::run(&config).await,
            Self::Agent(config) => agent::run(&config).await,
            Self::Mcp(config) => mcp::run(&config).await,
            Self::Migrate(args) => migrate::run(&args).await,
            Self::Backup(args) => args.run().await,
            Self::Restore(args) => args.run().await,
            Self::Audit(command) => audit::run(command),
            Self::Tenant(command) => tenant::run(command).await,
            Self::Token(command) => token::run(command).await,
            Self::Console(args) => console::run(args).await,
            Self::Issuer(command) => issuer::run(command).await,
            Self::Platform(command) => platform::run(command).await,
            #[cfg(feature = "fleet")]
            Self::Plan(command) => plan::run(command).await,
            Self::Deployment(command) => deployment::run(&command),
            #[cfg(feature = "fleet")]
            Self::Fleet(command) => fleet::run(command).await,
            Self::Retention(command) => retention::run(command).await,
            Self::Sweep(args) => retention::sweep(args).await,
            Self::Erasure(command) => erasure::run(command).await,
            Self::Conform(args) => conform::run(args).await,
            Self::Demo(args) => demo::run(&args).await,
            Self::Completions(args) => completions::run(&args),
            Self::Snapshot(args) => snapshot::run(args).await,
        }
    }
}
