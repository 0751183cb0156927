//! The installer: the only program that writes a root partition. It accepts only updates signed
//! with the image's key, so an exploited agent cannot install persistent code.

use std::fs::{self, OpenOptions};
use std::io::{BufRead, BufReader, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::FileExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, MutexGuard};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use openssl::sha::Sha256;
use troika_agent::installer::{InstallerRequest, Machine};
use troika_wire::Digest;

use crate::UpdateManifest;
use crate::boot_record::BootRecord;
use crate::layout::{INSTALLER_SOCKET, MachineLayout, UPDATE_KEY, systemctl};

const REQUEST_BYTES_MAX: u64 = 1024;
const TIMEOUT: Duration = Duration::from_secs(120);
const CHUNK_BYTES: usize = 256 * 1024;
/// The node's log is on the same disk, and its fsyncs would wait behind one long flush.
const UNSYNCED_BYTES_MAX: u64 = 4 * 1024 * 1024;
/// Written last: without these first bytes a partition has no file system, so GRUB cannot boot it.
const HEAD_BYTES: usize = 4096;
/// Lets the response reach the administrator before the reboot.
const REBOOT_DELAY: Duration = Duration::from_secs(2);

struct Installer<'a> {
    layout: &'a MachineLayout,
    /// The release that is in the spare partition and has not been booted yet.
    staged: Mutex<Option<String>>,
    has_scheduled_trial: AtomicBool,
}

pub fn serve(layout: &MachineLayout) -> Result<()> {
    let path = layout.path(INSTALLER_SOCKET);
    fs::remove_file(&path).ok();
    let listener = UnixListener::bind(&path);
    let listener = listener.with_context(|| format!("cannot listen at {}", path.display()))?;
    let installer =
        &Installer { layout, staged: Mutex::default(), has_scheduled_trial: false.into() };
    std::thread::scope(|scope| {
        for stream in listener.incoming() {
            let stream = stream?;
            std::thread::Builder::new()
                .spawn_scoped(scope, move || installer.handle_connection(&stream))?;
        }
        Ok(())
    })
}

impl Installer<'_> {
    fn handle_connection(&self, mut stream: &UnixStream) {
        stream.set_read_timeout(Some(TIMEOUT)).ok();
        let mut reboots = false;
        let mut execute = || {
            let (mut input, mut line) = (BufReader::new(stream), String::new());
            input.by_ref().take(REQUEST_BYTES_MAX).read_line(&mut line)?;
            match serde_json::from_str(&line)? {
                InstallerRequest::Describe => {}
                InstallerRequest::Stage(root) => self.stage(root, &mut input)?,
                InstallerRequest::Try => self.schedule_trial().map(|()| reboots = true)?,
            }
            self.describe()
        };
        let answer = execute().map_err(|error| format!("{error:#}"));
        answer.as_ref().inspect_err(|why| tracing::warn!("{why}")).ok();
        writeln!(stream, "{}", serde_json::to_string(&answer).unwrap_or_default()).ok();
        if reboots {
            std::thread::sleep(REBOOT_DELAY);
            systemctl(&["reboot"]).unwrap_or_else(|error| tracing::error!("{error:#}"));
        }
    }

    fn describe(&self) -> Result<Machine> {
        let (boot, record) = (self.layout.boot()?, BootRecord::load(self.layout)?);
        let is_on_trial = boot.is_trial && record.good != boot.slot;
        let is_over = !is_on_trial && !self.awaits_reboot(&record);
        Ok(Machine {
            release: self.layout.image()?.release,
            is_on_trial,
            failed_release: record.tried.filter(|_| is_over),
        })
    }

    /// A trial left from an earlier boot does not count: GRUB could not clear it, and so did not
    /// boot it.
    fn awaits_reboot(&self, record: &BootRecord) -> bool {
        record.trial.is_some() && self.has_scheduled_trial.load(Ordering::SeqCst)
    }

    fn lock_spare(&self) -> Result<MutexGuard<'_, Option<String>>> {
        let guard = self.staged.try_lock().ok().context("another update is being written")?;
        ensure!(
            !self.describe()?.is_on_trial && !self.awaits_reboot(&BootRecord::load(self.layout)?),
            "the last update is still on trial"
        );
        Ok(guard)
    }

    fn stage(&self, root: Digest, update: &mut impl BufRead) -> Result<()> {
        let (layout, mut staged) = (self.layout, self.lock_spare()?);
        let manifest = UpdateManifest::read(update, &layout.read(UPDATE_KEY)?)?;
        ensure!(manifest.root_sha256 == root, "that is not the update that was authorized");
        let (mode, running) = (layout.image()?.mode, layout.boot()?.slot);
        let wanted = manifest.mode;
        ensure!(wanted == mode, "the update is for {wanted} mode, and this machine runs in {mode}");

        *staged = None;
        BootRecord::committed(running).save(layout)?;
        write_root(&layout.partition(running.other().name()), &manifest, update)?;
        tracing::info!("release {} is in the spare partition", manifest.release);
        *staged = Some(manifest.release);
        Ok(())
    }

    fn schedule_trial(&self) -> Result<()> {
        let mut staged = self.lock_spare()?;
        ensure!(staged.is_some(), "no update has been written");
        let good = self.layout.boot()?.slot;
        self.has_scheduled_trial.store(true, Ordering::SeqCst);
        BootRecord { good, trial: Some(good.other()), tried: staged.take() }.save(self.layout)
    }
}

fn write_root(path: &Path, manifest: &UpdateManifest, update: &mut impl Read) -> Result<()> {
    const WRITE_FAILED: &str = "cannot write the spare partition";
    const TRUNCATED: &str = "the update is cut short";
    let mut partition = OpenOptions::new().write(true).open(path).context(WRITE_FAILED)?;
    let capacity = partition.seek(SeekFrom::End(0))?;
    ensure!(
        (HEAD_BYTES as u64..=capacity).contains(&manifest.root_bytes),
        "the update does not fit a root partition of {} MiB",
        capacity >> 20
    );
    let set_head =
        |head: &[u8]| partition.write_all_at(head, 0).and_then(|()| partition.sync_all());

    let (mut head, mut chunk, mut digest) = ([0; HEAD_BYTES], vec![0; CHUNK_BYTES], Sha256::new());
    set_head(&head).context(WRITE_FAILED)?;
    update.read_exact(&mut head).ok().context(TRUNCATED)?;
    digest.update(&head);
    for offset in (HEAD_BYTES as u64..manifest.root_bytes).step_by(CHUNK_BYTES) {
        let chunk = &mut chunk[..(manifest.root_bytes - offset).min(CHUNK_BYTES as u64) as usize];
        update.read_exact(chunk).ok().context(TRUNCATED)?;
        digest.update(chunk);
        partition.write_all_at(chunk, offset).context(WRITE_FAILED)?;
        if offset % UNSYNCED_BYTES_MAX == HEAD_BYTES as u64 {
            partition.sync_data().context(WRITE_FAILED)?;
        }
    }
    ensure!(Digest(digest.finish()) == manifest.root_sha256, "the update is damaged");
    partition.sync_all().and_then(|()| set_head(&head)).context(WRITE_FAILED)
}
