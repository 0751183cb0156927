//! Process setup: logging, panic handling and resource limits.

use std::io::{self, Write};
use std::sync::OnceLock;

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::{SigSet, Signal};

const OPEN_FILES: u64 = 65_536;

type Copier = Box<dyn Fn(&[u8]) + Send + Sync>;

static COPIER: OnceLock<Copier> = OnceLock::new();

struct LogWriter;

impl Write for LogWriter {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        COPIER.get().into_iter().for_each(|copy| copy(line));
        io::stderr().write_all(line).map(|()| line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Also passes each later log line to `copy`. Only the first call has an effect.
pub fn copy_log(copy: impl Fn(&[u8]) + Send + Sync + 'static) {
    COPIER.set(Box::new(copy)).ok();
}

pub fn init() {
    // A closed standard error must not crash the node.
    let log = tracing_subscriber::fmt().with_writer(|| LogWriter).log_internal_errors(false);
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
