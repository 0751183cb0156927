//! Disk operations that do not work in an enclave, and that the agent does for a replica.

use std::io;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{LazyLock, Mutex, PoisonError};

use troika_control::messages::CompartmentMessage;
use troika_runtime::agent;

type DiskResult = Result<(), String>;

static RESULTS: LazyLock<(Sender<DiskResult>, Mutex<Receiver<DiskResult>>)> = LazyLock::new(|| {
    let (sender, receiver) = channel();
    (sender, Mutex::new(receiver))
});

/// Returns once the names of new files in the node's folders are on disk.
pub fn sync_folders() -> io::Result<()> {
    request(&CompartmentMessage::SyncFolders)
}

pub fn probe(bytes: usize) -> io::Result<()> {
    request(&CompartmentMessage::ProbeDisk(bytes))
}

pub(crate) fn on_result(result: DiskResult) {
    RESULTS.0.send(result).ok();
}

fn request(message: &CompartmentMessage) -> io::Result<()> {
    let results = RESULTS.1.lock().unwrap_or_else(PoisonError::into_inner);
    agent::send(message);
    results.recv().map_err(io::Error::other)?.map_err(io::Error::other)
}
