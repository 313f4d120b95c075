//! Ctrl-C and SIGTERM, for commands that have nothing to finish.

use tokio::signal::unix::{SignalKind, signal};

/// From now on either signal ends the process with a shell's status for it, after its servers.
pub fn stops_scratch_servers() -> std::io::Result<()> {
    for kind in [SignalKind::interrupt(), SignalKind::terminate()] {
        let mut arrivals = signal(kind)?;
        tokio::spawn(async move {
            if arrivals.recv().await.is_some() {
                partywall_embedded::stop_servers_and_exit(128 + kind.as_raw_value());
            }
        });
    }
    Ok(())
}

/// Ends at either signal, for a command that cleans up by dropping what it holds.
pub fn arrival() -> std::io::Result<impl Future<Output = ()>> {
    let (mut interrupt, mut terminate) =
        (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    Ok(async move {
        tokio::select! { _ = interrupt.recv() => {}, _ = terminate.recv() => {} }
    })
}
