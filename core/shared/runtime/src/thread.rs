//! A thread with an event loop of its own.

use std::io;
use std::thread::JoinHandle;

use tokio::runtime::Builder;
use tokio::sync::oneshot;
use tokio::task::{LocalSet, spawn_local};

/// Spawns a task on this thread. If it fails, the process exits.
pub fn spawn_critical(task: impl Future<Output = anyhow::Result<()>> + 'static) {
    spawn_local(async { or_exit(task.await) });
}

pub fn or_exit<T>(result: anyhow::Result<T>) -> T {
    result.unwrap_or_else(|error| {
        tracing::error!("{error:#}");
        std::process::exit(1)
    })
}

/// Dropping it ends the thread's tasks and closes its sockets.
#[must_use]
pub struct Thread(Option<(oneshot::Sender<()>, JoinHandle<()>)>);

impl Thread {
    pub fn spawn<F>(name: &str, main: impl FnOnce() -> F + Send + 'static) -> io::Result<Self>
    where
        F: Future<Output = anyhow::Result<()>> + 'static,
    {
        // An enclave has a fixed number of threads. The blocking one resolves host names.
        let runtime = Builder::new_current_thread().enable_all().max_blocking_threads(1).build()?;
        let (stop, stopped) = oneshot::channel::<()>();
        let handle = std::thread::Builder::new().name(name.to_owned()).spawn(move || {
            LocalSet::new().block_on(&runtime, async {
                spawn_critical(main());
                stopped.await.ok();
            });
        })?;
        Ok(Self(Some((stop, handle))))
    }

    /// Lets the thread run until the process exits, which it may do while the thread is blocked on
    /// a disk or a channel.
    pub fn detach(self) {
        std::mem::forget(self);
    }
}

impl Drop for Thread {
    fn drop(&mut self) {
        if let Some((stop, handle)) = self.0.take() {
            drop(stop);
            handle.join().ok();
        }
    }
}
