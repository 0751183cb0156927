//! Waits for SIGINT or SIGTERM.

use tokio::signal::unix::{SignalKind, signal};

/// Installs the handlers at once, so these signals no longer terminate the process.
pub fn termination() -> std::io::Result<impl Future<Output = ()>> {
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    })
}
