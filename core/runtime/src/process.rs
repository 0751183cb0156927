//! What every Troika process does first.

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::{SigSet, Signal};

const OPEN_FILES: u64 = 65_536;

pub fn prepare() {
    // A closed log must not take the node down with it.
    let log = tracing_subscriber::fmt().with_writer(std::io::stderr).log_internal_errors(false);
    log.with_target(false).init();

    // The trusted part may fail only by crashing, and a node with one dead thread is of no use.
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report(panic);
        std::process::abort();
    }));

    // A limit on file sizes should show as an error from `write`, like a full disk.
    SigSet::from(Signal::SIGXFSZ).thread_block().ok();

    let raised = getrlimit(Resource::RLIMIT_NOFILE).and_then(|(soft, hard)| {
        setrlimit(Resource::RLIMIT_NOFILE, soft.max(OPEN_FILES.min(hard)), hard)
    });
    if let Err(error) = raised {
        tracing::warn!("cannot raise the limit on open files: {error}");
    }
}
