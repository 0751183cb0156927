//! Waits for SIGINT or SIGTERM.

use tokio::signal::unix::{Signal, SignalKind, signal};

pub struct Termination([Signal; 2]);

impl Termination {
    /// Installs the handlers, so these signals no longer terminate the process.
    pub fn watch() -> std::io::Result<Self> {
        let kinds = [SignalKind::interrupt(), SignalKind::terminate()];
        let [interrupt, terminate] = kinds.map(signal);
        Ok(Self([interrupt?, terminate?]))
    }

    pub async fn requested(&mut self) {
        let [interrupt, terminate] = &mut self.0;
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    }
}
