//! Ctrl-C and SIGTERM, for commands that have nothing to finish.

use std::sync::OnceLock;

use partywall_check::Interrupt;
use tokio::signal::unix::{SignalKind, signal};

/// The status for the signal that a check has been left to act on.
static DEFERRED: OnceLock<i32> = OnceLock::new();

/// From now on either signal ends the process with a shell's status for it, after its servers.
///
/// A check that is under way prints what it has first. A second signal does not wait for that.
pub(crate) fn stops_after_report(check: &Interrupt) -> std::io::Result<()> {
    for kind in [SignalKind::interrupt(), SignalKind::terminate()] {
        let (mut arrivals, check) = (signal(kind)?, check.clone());
        let status = 128 + kind.as_raw_value();
        tokio::spawn(async move {
            while arrivals.recv().await.is_some() {
                DEFERRED.get_or_init(|| status);
                if !check.request() {
                    partywall_embedded::stop_servers_and_exit(status);
                }
                eprintln!(
                    "interrupted: writing the report so far; press Ctrl-C again to stop at once"
                );
            }
        });
    }
    Ok(())
}

/// Ends the process if a signal has waited for the report.
pub(crate) fn stop_if_signalled() {
    if let Some(status) = DEFERRED.get() {
        partywall_embedded::stop_servers_and_exit(*status);
    }
}

/// Ends at either signal, for a command that cleans up by dropping what it holds.
pub fn arrival() -> std::io::Result<impl Future<Output = ()>> {
    let (mut interrupt, mut terminate) =
        (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    Ok(async move {
        tokio::select! { _ = interrupt.recv() => {}, _ = terminate.recv() => {} }
    })
}
