//! The replica's two disk threads, and the handling of disk errors.
//!
//! A failed write or fsync is never retried, because its effect on the disk is unknown. The
//! incarnation ends, and the next one starts from the data that it can read and write back.

use std::sync::mpsc::{Sender, channel};
use std::time::Duration;

use troika_control::EventKind;
use troika_control::start_config::{AttestationRequest, AttestationResult};
use troika_disk::{Disk, DiskOpenError, FREE_BYTES_MIN, WriteAheadLog};
use troika_execution::{Input, LogJob, RestartReason, SaveJob};
use troika_runtime::links::Mesh;
use troika_runtime::{Mailbox, agent};
use troika_store::{RecoveredState, StoreError};
use troika_wire::health::AlarmKind;

use crate::disk_monitor::DiskMonitor;

const RETRY_PAUSE: Duration = Duration::from_millis(500);

/// Execution has at most one append and one save in flight, which bounds both queues.
pub struct DiskWorkers {
    pub log: Sender<LogJob>,
    pub database: Sender<SaveJob>,
}

/// Waits until a quorum runs this release. Until then the files stay unchanged, so that the older
/// release can still use them.
pub async fn wait_for_upgraded_quorum(mesh: &Mesh) -> anyhow::Result<()> {
    if !may_open_data(mesh).await? {
        tracing::warn!(
            "this node's data is from an earlier release, and stays untouched until a quorum of the nodes runs this one"
        );
        while !may_open_data(mesh).await? {
            tokio::time::sleep(RETRY_PAUSE).await;
        }
    }
    Ok(())
}

async fn may_open_data(mesh: &Mesh) -> anyhow::Result<bool> {
    let result = mesh.attestation.request(AttestationRequest::MayOpenData).await?;
    Ok(matches!(result, AttestationResult::MayOpenData(true)))
}

/// Retries while the disk is full or failing, and reports the cause to `monitor`.
pub async fn open(
    disk: &Disk,
    monitor: &DiskMonitor,
) -> anyhow::Result<(RecoveredState, WriteAheadLog)> {
    loop {
        match monitor.track("opening the files", || disk.open()) {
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
        let write_log = move |job| {
            log_monitor.track("a write to the log", || match job {
                LogJob::Append(append) => log.append(&append).map(|()| Some(Input::Appended)),
                LogJob::Trim(saved) => log.trim(saved).map(|()| None),
            })
        };
        let repaired = disk.clone();
        let save = move |SaveJob { state, label }| {
            save_monitor.track("a write to the database", || state.save(label))?;
            repaired.delete_quarantined();
            Ok(Some(Input::Saved))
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
    mut work: impl FnMut(Job) -> Result<Option<Input>, StoreError> + Send + 'static,
) -> std::io::Result<Sender<Job>> {
    let ((sender, jobs), disk, executor) = (channel(), disk.clone(), executor.clone());
    std::thread::Builder::new().name(name.to_owned()).spawn(move || {
        for job in jobs {
            let done =
                work(job).unwrap_or_else(|error| restart(&disk, &RestartReason::Store(error)));
            done.into_iter().for_each(|input| executor.post(input));
            executor.gauge().notify();
        }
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
