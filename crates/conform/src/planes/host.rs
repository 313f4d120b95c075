//! Where a process runs: here, or in a network namespace of our own.
//!
//! A namespace has no name and no link to this machine's network, and ends with its last process.

use std::ffi::OsStr;
use std::process::Command;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use nix::unistd::geteuid;
use partywall_harness::Process;

use super::{Api, Finished, Lab, Wire};

#[derive(Clone, Debug)]
pub enum Host {
    Here,
    Namespace(Namespace),
}

#[derive(Clone, Debug)]
pub struct Namespace {
    /// A process that only keeps it alive.
    holder: Arc<Process>,
}

impl Host {
    /// A new namespace with only a loopback device. One made from another can be [joined](Self::join) to it.
    pub async fn new_namespace(&self) -> Result<Self> {
        let mut command = self.command("unshare");
        if matches!(self, Self::Here) && !geteuid().is_root() {
            command.args(["--user", "--map-root-user"]);
        }
        command.args(["--net", "sh", "-c", "echo ready; exec tail -f /dev/null"]);
        let holder = Process::announced(&mut command).await??;
        let identity = |pid: &str| std::fs::read_link(format!("/proc/{pid}/ns/net"));
        // What follows changes firewalls and routes, and must never reach the machine's own.
        ensure!(identity(&holder.pid().to_string())? != identity("self")?, "`unshare` did nothing");
        let host = Self::Namespace(Namespace { holder: Arc::new(holder) });
        host.administer(&["ip", "link", "set", "lo", "up"]).await?;
        Ok(host)
    }

    /// Lays a cable between two namespaces, with an address at each end.
    pub async fn join(&self, address: &str, other: &Self, other_address: &str) -> Result<()> {
        let Self::Namespace(Namespace { holder }) = other else {
            bail!("only namespaces are joined")
        };
        let (device, pid) = (format!("pw{}", holder.pid()), holder.pid().to_string());
        let add = ["ip", "link", "add", "name", &device, "type", "veth"];
        self.administer(&[&add[..], &["peer", "name", "uplink", "netns", &pid]].concat()).await?;
        for (host, device, own, peer) in
            [(self, &*device, address, other_address), (other, "uplink", other_address, address)]
        {
            host.administer(&["ip", "link", "set", "dev", device, "up"]).await?;
            host.administer(&["ip", "address", "add", own, "peer", peer, "dev", device]).await?;
        }
        Ok(())
    }

    /// Runs a tool such as `ip` or `nft`, which only a namespace allows, and gives its output.
    pub async fn administer(&self, words: &[&str]) -> Result<String> {
        ensure!(matches!(self, Self::Namespace(_)), "this machine's own network is never changed");
        let (program, args) = words.split_first().context("no program")?;
        let finished = Process::run(self.command(program).args(args)).await?;
        finished.success().with_context(|| format!("`{}` failed", words.join(" ")))
    }

    /// Opens a TCP connection from this host and closes it again. The status is 0 if it was accepted.
    pub async fn try_to_connect(&self, lab: &Lab, address: &str) -> Result<Finished> {
        Process::run(&mut self.dialler(lab, address)).await
    }

    /// Makes a listener of this host reachable from here, for as long as the wire is kept.
    pub(super) async fn reach(&self, lab: &Lab, api: &mut Api) -> Result<Option<Wire>> {
        let (Self::Namespace(_), Some((_, address))) = (self, api.url.split_once("://")) else {
            return Ok(None);
        };
        let wire = Wire::try_to(&api.url, Some(self.dialler(lab, address))).await?;
        *api = wire.carry(api);
        Ok(Some(wire))
    }

    fn dialler(&self, lab: &Lab, address: &str) -> Command {
        let mut command = self.command(&lab.dialler);
        command.args(["conform", "--dial", address]);
        command
    }

    /// A command that will run on this host.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let Self::Namespace(Namespace { holder }) = self else { return Command::new(program) };
        let mut command = Command::new("nsenter");
        command.args(["--target", &holder.pid().to_string(), "--net"]);
        if !geteuid().is_root() {
            command.args(["--user", "--preserve-credentials"]);
        }
        let mut path = std::env::var_os("PATH").unwrap_or_default();
        path.push(":/usr/sbin:/sbin");
        command.env("PATH", path).arg("--").arg(program);
        command
    }
}
