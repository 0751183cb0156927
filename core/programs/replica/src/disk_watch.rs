//! Says what is wrong with the disk, from a thread that never touches it.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

const PATIENCE: Duration = Duration::from_secs(5);
const INTERVAL: Duration = Duration::from_millis(250);

#[derive(Clone, Default)]
pub struct DiskWatch(Arc<Mutex<Watched>>);

#[derive(Default)]
struct Watched {
    error: Option<String>,
    under_way: BTreeMap<&'static str, Instant>,
}

impl DiskWatch {
    pub fn start(report: impl Fn(Option<String>) + Send + 'static) -> std::io::Result<Self> {
        let watch = Self::default();
        let (shared, mut reported) = (watch.clone(), None);
        std::thread::Builder::new().name("disk-watch".to_owned()).spawn(move || {
            loop {
                std::thread::sleep(INTERVAL);
                let trouble = shared.trouble();
                if trouble != reported {
                    // First, because the log may be on that disk too.
                    report(trouble.clone());
                    trouble.iter().for_each(|why| tracing::error!("waiting for the disk: {why}"));
                    reported = trouble;
                }
            }
        })?;
        Ok(watch)
    }

    pub fn during<T>(&self, what: &'static str, work: impl FnOnce() -> T) -> T {
        self.watched().under_way.insert(what, Instant::now());
        let result = work();
        self.watched().under_way.remove(what);
        result
    }

    pub fn set_error(&self, error: Option<String>) {
        self.watched().error = error;
    }

    fn trouble(&self) -> Option<String> {
        let Watched { error, under_way } = &*self.watched();
        let overdue = under_way.iter().find(|(_, since)| since.elapsed() > PATIENCE);
        overdue
            .map(|(what, _)| format!("{what} has not finished in {PATIENCE:?}"))
            .or(error.clone())
    }

    fn watched(&self) -> MutexGuard<'_, Watched> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
