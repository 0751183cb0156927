//! The replica's two disk threads, and what happens when the disk fails them.
//!
//! A write or an fsync that fails is never tried again: nobody knows what it left. The incarnation
//! ends, and the next one starts from what it can read and write back.

use std::sync::mpsc::{Sender, channel};
use std::time::Duration;

use troika_control::EventKind;
use troika_disk::{Disk, Log, OpenError, ROOM_BYTES};
use troika_execution::{Input, LogJob, Restart, Save};
use troika_runtime::links::Mesh;
use troika_runtime::{Mailbox, agent};
use troika_store::{Recovered, StoreError};
use troika_wire::health::AlarmKind;

use crate::disk_watch::DiskWatch;

const RETRY_PAUSE: Duration = Duration::from_millis(500);

/// Execution has one append and one save under way at most, which bounds both queues.
pub struct Storage {
    pub log: Sender<LogJob>,
    pub database: Sender<Save>,
}

/// Until then the files stay as the older release left them, so that it can still run on them.
pub async fn await_peers(mesh: &Mesh) -> anyhow::Result<()> {
    if !mesh.may_open_data().await? {
        tracing::warn!(
            "this node's data is from an earlier release, and stays untouched until a quorum of the nodes runs this one"
        );
        while !mesh.may_open_data().await? {
            tokio::time::sleep(RETRY_PAUSE).await;
        }
    }
    Ok(())
}

/// Keeps trying while the disk is full or failing, and tells `watch` why.
pub async fn open(disk: &Disk, watch: &DiskWatch) -> anyhow::Result<(Recovered, Log)> {
    loop {
        match watch.during("opening the files", || disk.open()) {
            Ok(opened) => {
                watch.set_error(None);
                return Ok(opened);
            }
            Err(OpenError::NewerFormat(format)) => {
                anyhow::bail!(
                    "the data in {} has format {format}, which is newer than this program",
                    disk.dir.display()
                );
            }
            Err(OpenError::Store(error)) => {
                let cause = watch.during("opening the files", || agent::try_disk(ROOM_BYTES)).err();
                watch.set_error(Some(
                    cause.map_or(error.to_string(), |cause| format!("cannot write 8 MiB: {cause}")),
                ));
            }
        }
        tokio::time::sleep(RETRY_PAUSE).await;
    }
}

impl Storage {
    pub fn start(
        disk: &Disk,
        mut log: Log,
        executor: &Mailbox<Input>,
        watch: &DiskWatch,
    ) -> std::io::Result<Self> {
        let (log_watch, save_watch) = (watch.clone(), watch.clone());
        let write_log = move |job| {
            log_watch.during("a write to the log", || match job {
                LogJob::Append(append) => log.append(&append).map(|()| Some(Input::Appended)),
                LogJob::Trim(saved) => log.trim(saved).map(|()| None),
            })
        };
        let repaired = disk.clone();
        let save = move |Save { state, label }| {
            save_watch.during("a write to the database", || state.save(label))?;
            repaired.drop_set_aside();
            Ok(Some(Input::Saved))
        };
        Ok(Self {
            log: worker("log", disk, executor, write_log)?,
            database: worker("database", disk, executor, save)?,
        })
    }
}

fn worker<Job: Send + 'static>(
    name: &str,
    disk: &Disk,
    executor: &Mailbox<Input>,
    mut work: impl FnMut(Job) -> Result<Option<Input>, StoreError> + Send + 'static,
) -> std::io::Result<Sender<Job>> {
    let ((sender, jobs), disk, executor) = (channel(), disk.clone(), executor.clone());
    std::thread::Builder::new().name(name.to_owned()).spawn(move || {
        for job in jobs {
            let done = work(job).unwrap_or_else(|error| restart(&disk, &Restart::Store(error)));
            done.into_iter().for_each(|input| executor.post(input));
            executor.gauge().ring();
        }
    })?;
    Ok(sender)
}

pub fn restart(disk: &Disk, why: &Restart) -> ! {
    if let Restart::Outdated { .. } = why {
        tracing::error!("{why}");
        std::process::exit(1);
    }
    tracing::warn!("restarting: {why}");
    if let Restart::Store(StoreError::Unavailable(error)) = why {
        agent::record(EventKind::DiskError { error: error.clone() });
    }
    let trouble = match why {
        Restart::Diverged => Some(AlarmKind::Diverged),
        Restart::Store(StoreError::Damaged(_)) => Some(AlarmKind::Damaged),
        _ => None,
    };
    if let Some(Err(error)) = trouble.map(|trouble| disk.set_aside(trouble)) {
        tracing::error!("{error}");
    }
    agent::restart()
}
