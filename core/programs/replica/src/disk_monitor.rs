//! Reports disk errors and slow disk operations, from a thread that never accesses the disk.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

const SLOW_OPERATION_TIMEOUT: Duration = Duration::from_secs(5);
const INTERVAL: Duration = Duration::from_millis(250);

#[derive(Clone, Default)]
pub struct DiskMonitor(Arc<Mutex<DiskState>>);

#[derive(Default)]
struct DiskState {
    error: Option<String>,
    in_progress: BTreeMap<&'static str, Instant>,
}

impl DiskMonitor {
    pub fn start(report: impl Fn(Option<String>) + Send + 'static) -> std::io::Result<Self> {
        let monitor = Self::default();
        let (shared, mut reported) = (monitor.clone(), None);
        std::thread::Builder::new().name("disk-watch".to_owned()).spawn(move || {
            loop {
                std::thread::sleep(INTERVAL);
                let problem = shared.problem();
                if problem != reported {
                    // Report before logging, because the log may be on the same disk.
                    report(problem.clone());
                    problem.iter().for_each(|why| tracing::error!("waiting for the disk: {why}"));
                    reported = problem;
                }
            }
        })?;
        Ok(monitor)
    }

    pub fn track<T>(&self, what: &'static str, work: impl FnOnce() -> T) -> T {
        self.state().in_progress.insert(what, Instant::now());
        let result = work();
        self.state().in_progress.remove(what);
        result
    }

    pub fn set_error(&self, error: Option<String>) {
        self.state().error = error;
    }

    fn problem(&self) -> Option<String> {
        let DiskState { error, in_progress } = &*self.state();
        let overdue =
            in_progress.iter().find(|(_, since)| since.elapsed() > SLOW_OPERATION_TIMEOUT);
        overdue
            .map(|(what, _)| format!("{what} has not finished in {SLOW_OPERATION_TIMEOUT:?}"))
            .or(error.clone())
    }

    fn state(&self) -> MutexGuard<'_, DiskState> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
