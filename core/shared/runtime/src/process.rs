//! Process setup: logging, panic handling and resource limits.

use std::fmt::Debug;
use std::io::{self, Write};
use std::sync::OnceLock;
use std::time::SystemTime;

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::{SigSet, Signal};
use tracing::field::Field;
use tracing::level_filters::LevelFilter;
use tracing::{Event, Level, Metadata, Subscriber, span};

const OPEN_FILES: u64 = 65_536;

type Copier = Box<dyn Fn(&[u8]) + Send + Sync>;

static COPIER: OnceLock<Copier> = OnceLock::new();

/// Writes each event as one line, and ignores spans. `tracing-subscriber` would add four crates to
/// the trusted code.
struct Logger;

impl Subscriber for Logger {
    fn enabled(&self, metadata: &Metadata) -> bool {
        metadata.is_event() && *metadata.level() <= Level::INFO
    }

    fn max_level_hint(&self) -> Option<LevelFilter> {
        Some(LevelFilter::INFO)
    }

    fn event(&self, event: &Event) {
        let time = humantime::format_rfc3339_micros(SystemTime::now().max(SystemTime::UNIX_EPOCH));
        let mut line = format!("{time} {:>5}", event.metadata().level());
        event.record(&mut |field: &Field, value: &dyn Debug| match field.name() {
            "message" => line += &format!(" {value:?}"),
            name => line += &format!(" {name}={value:?}"),
        });
        // Text from a peer must not control the operator's terminal.
        let line = line.replace(|one: char| one.is_control() && !"\n\t".contains(one), "?") + "\n";
        COPIER.get().into_iter().for_each(|copy| copy(line.as_bytes()));
        // A closed standard error must not crash the node.
        io::stderr().write_all(line.as_bytes()).ok();
    }

    fn new_span(&self, _: &span::Attributes) -> span::Id {
        span::Id::from_u64(1)
    }
    fn record(&self, _: &span::Id, _: &span::Record) {}
    fn record_follows_from(&self, _: &span::Id, _: &span::Id) {}
    fn enter(&self, _: &span::Id) {}
    fn exit(&self, _: &span::Id) {}
}

/// Also passes each later log line to `copy`. Only the first call has an effect.
pub fn copy_log(copy: impl Fn(&[u8]) + Send + Sync + 'static) {
    COPIER.set(Box::new(copy)).ok();
}

pub fn init() {
    tracing::subscriber::set_global_default(Logger).ok();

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
