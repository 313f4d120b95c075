//! One module per command. Each has an `Args` and a `run`.

mod agent;
mod audit;
mod backup;
mod completions;
mod conform;
mod console;
mod demo;
mod deployment;
mod erasure;
mod estate;
#[cfg(feature = "fleet")]
mod fleet;
mod issuer;
mod mcp;
mod migrate;
#[cfg(feature = "fleet")]
mod plan;
mod platform;
mod posture;
mod retention;
mod serve;
mod tenant;
mod token;

use crate::status::Status;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    #[command(flatten)]
    Checker(partywall_checker::Command),
    /// Declare a service's tenancy levels, and test that it meets them
    #[command(subcommand)]
    Posture(Box<posture::Command>),
    /// Report on many services and the clusters that they share
    Estate(estate::Args),
    /// Run the control plane
    Serve(Box<partywall_control::Config>),
    /// Run the agent that authorises a tenant's steps and buffers its events
    Agent(Box<partywall_agent::Config>),
    /// Proxy an MCP server, and have the agent authorise each tool call
    Mcp(Box<partywall_agent::mcp::Config>),
    /// Create the control plane's roles and bring its schema up to date, without serving
    Migrate(migrate::Args),
    /// Back up the embedded database and the signing key, while the control plane runs
    Backup(backup::Backup),
    /// Restore the embedded database from a backup, or record a restore of your own PostgreSQL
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
    /// Set how long data is kept, and publish how long deleted data stays recoverable
    #[command(subcommand)]
    Retention(retention::Command),
    /// Remove a whole dataset of a tenant, and record that
    Sweep(retention::Sweep),
    /// Check that an offboarded tenant's data cannot be recovered
    #[command(subcommand)]
    Erasure(erasure::Command),
    /// Start a control plane and agents, and test each tenancy guarantee on them
    Conform(conform::Args),
    /// See two tenants at work: a refused read, an approval and an outage
    Demo(demo::Args),
    /// Print a shell's completion script
    Completions(completions::Args),
}

impl Command {
    pub(crate) async fn run(self) -> anyhow::Result<Status> {
        match self {
            Self::Checker(command) => command.run().await,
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
        }
    }
}
