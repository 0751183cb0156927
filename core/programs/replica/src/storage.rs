//! The replica's two disk threads, and the handling of disk errors.
//!
//! A failed write or fsync is never retried, because its effect on the disk is unknown. The
//! incarnation ends, and the next one starts from the data that it can read and write back.

use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::Duration;

use troika_control::EventKind;
use troika_control::start_config::{AttestationRequest, AttestationResult};
use troika_disk::{Disk, DiskOpenError, FREE_BYTES_MIN, WriteAheadLog};
use troika_execution::{Input, LogJob, RestartReason, SaveJob};
use troika_runtime::links::Mesh;
use troika_runtime::{Mailbox, agent};
use troika_store::{Store, StoreError};
use troika_wire::health::AlarmKind;

use crate::disk_monitor::DiskMonitor;

const DATABASE_WRITE: &str = "a write to the database";
const RETRY_PAUSE: Duration = Duration::from_millis(500);

/// Execution has at most one append and one save in flight, which bounds both queues.
pub struct DiskWorkers {
    pub log: Sender<LogJob>,
    pub database: Sender<SaveJob>,
}

/// Whether the cluster may still have the data of release 0.1.0.
pub async fn is_upgrading(mesh: &Mesh) -> anyhow::Result<bool> {
    let result = mesh.attestation.request(AttestationRequest::IsUpgrading).await?;
    Ok(matches!(result, AttestationResult::IsUpgrading(true)))
}

/// Whether an upgrading node has yet to save a converted state. This leaves the log unchanged.
pub async fn must_convert(disk: &Disk, monitor: &DiskMonitor) -> anyhow::Result<bool> {
    let check = || {
        // Peers would rely on the checkpoint of a node that then sets its data aside.
        disk.data_dir().exists().then(|| disk.check_log()).transpose()?;
        Ok(!disk.has_database() || disk.open_store()?.1.is_none())
    };
    let check_or_restart = || match check() {
        Err(DiskOpenError::Store(damaged @ StoreError::Damaged(_))) => {
            restart(disk, &RestartReason::Store(damaged))
        }
        other => other,
    };
    retry(disk, monitor, check_or_restart).await
}

/// Retries while the disk is full or failing, and reports the cause to `monitor`.
pub async fn retry<T>(
    disk: &Disk,
    monitor: &DiskMonitor,
    open: impl Fn() -> Result<T, DiskOpenError>,
) -> anyhow::Result<T> {
    loop {
        match monitor.track("opening the files", &open) {
            Ok(opened) => {
                monitor.set_error(None);
                return Ok(opened);
            }
            Err(DiskOpenError::NewerFormat(format)) => {
                let dir = disk.dir.display();
                anyhow::bail!(
                    "the data in {dir} has format {format}, which is newer than this program"
                );
            }
            Err(DiskOpenError::Store(error)) => {
                let cause =
                    monitor.track("opening the files", || agent::probe_disk(FREE_BYTES_MIN)).err();
                let mib = FREE_BYTES_MIN / (1024 * 1024);
                let cause = cause.map(|cause| format!("cannot write {mib} MiB: {cause}"));
                monitor.set_error(Some(cause.unwrap_or(error.to_string())));
            }
        }
        tokio::time::sleep(RETRY_PAUSE).await;
    }
}

impl DiskWorkers {
    pub fn start(
        disk: &Disk,
        mut log: WriteAheadLog,
        executor: &Mailbox<Input>,
        monitor: &DiskMonitor,
    ) -> std::io::Result<Self> {
        let (log_monitor, save_monitor) = (monitor.clone(), monitor.clone());
        let write_log = move |jobs: Receiver<LogJob>, report: &dyn Fn(Input)| {
            jobs.into_iter().try_for_each(|job| {
                log_monitor.track("a write to the log", || match job {
                    LogJob::Append(append) => log.append(&append).map(|()| report(Input::Appended)),
                    LogJob::Trim(saved) => log.trim(saved),
                })
            })
        };
        let repaired = disk.clone();
        let save = move |jobs: Receiver<SaveJob>, report: &dyn Fn(Input)| {
            // Garbage is collected while no job waits.
            let mut collecting: Option<Store> = None;
            loop {
                let job =
                    if collecting.is_some() { jobs.try_recv().ok() } else { jobs.recv().ok() };
                if let Some(job) = job {
                    let done = save_monitor.track(DATABASE_WRITE, || job.run())?;
                    if let Input::Saved = done {
                        repaired.delete_quarantined();
                    }
                    collecting = Some(job.store().clone());
                    report(done);
                } else {
                    let Some(store) = collecting else { return Ok(()) };
                    collecting = save_monitor
                        .track(DATABASE_WRITE, || store.collect_garbage())?
                        .then_some(store);
                }
            }
        };
        Ok(Self {
            log: spawn_worker("log", disk, executor, write_log)?,
            database: spawn_worker("database", disk, executor, save)?,
        })
    }
}

fn spawn_worker<Job: Send + 'static>(
    name: &str,
    disk: &Disk,
    executor: &Mailbox<Input>,
    work: impl FnOnce(Receiver<Job>, &dyn Fn(Input)) -> Result<(), StoreError> + Send + 'static,
) -> std::io::Result<Sender<Job>> {
    let ((sender, jobs), disk, executor) = (channel(), disk.clone(), executor.clone());
    let report = move |input| {
        executor.post(input);
        executor.gauge().notify();
    };
    std::thread::Builder::new().name(name.to_owned()).spawn(move || {
        work(jobs, &report).unwrap_or_else(|error| restart(&disk, &RestartReason::Store(error)));
    })?;
    Ok(sender)
}

pub fn restart(disk: &Disk, why: &RestartReason) -> ! {
    if let RestartReason::Outdated { .. } = why {
        tracing::error!("{why}");
        std::process::exit(1);
    }
    tracing::warn!("restarting: {why}");
    if let RestartReason::Store(StoreError::Unavailable(error)) = why {
        agent::record_event(EventKind::DiskError { error: error.clone() });
    }
    let alarm = match why {
        RestartReason::Diverged => Some(AlarmKind::Diverged),
        RestartReason::Store(StoreError::Damaged(_)) => Some(AlarmKind::Damaged),
        _ => None,
    };
    if let Some(Err(error)) = alarm.map(|alarm| disk.quarantine(alarm)) {
        tracing::error!("{error}");
    }
    agent::restart()
}
