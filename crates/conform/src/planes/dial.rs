//! `conform --dial`, which carries one TCP connection into a network namespace.

use std::fs::File;
use std::io;
use std::net::{Shutdown, SocketAddr};
use std::os::fd::AsFd;
use std::time::Duration;

use anyhow::Result;

/// Joins standard input and output to a TCP connection, until the far end closes it.
pub fn dial(address: SocketAddr) -> Result<()> {
    let stream = std::net::TcpStream::connect_timeout(&address, Duration::from_secs(20))?;
    stream.set_nodelay(true)?;
    let sending = stream.try_clone()?;
    std::thread::spawn(move || {
        let _ = pump(&mut io::stdin(), &mut &sending);
        sending.shutdown(Shutdown::Write)
    });
    // Not through `stdout()`, which holds bytes back until a line ends.
    let mut output = File::from(io::stdout().as_fd().try_clone_to_owned()?);
    // A connection that was accepted and then broke was still accepted.
    let _ = pump(&mut &stream, &mut output);
    Ok(())
}

/// `dyn` keeps `io::copy` from using `splice`, which locks a pipe against its reader while it waits.
fn pump(from: &mut dyn io::Read, to: &mut dyn io::Write) -> io::Result<u64> {
    io::copy(from, to)
}
