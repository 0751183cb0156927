//! Runs one compartment as a child process that is killed when the agent exits.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::process::Stdio;
use std::rc::Rc;

use anyhow::{Context, Result};
use nix::sys::prctl::set_pdeathsig;
use nix::sys::signal::Signal;
use serde::Serialize;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, ChildStdin, ChildStdout, Command};
use tokio::sync::{mpsc, oneshot};
use tokio::task::{JoinHandle, spawn_blocking, spawn_local};
use troika_api::CompartmentRole;
use troika_control::messages::{AgentMessage, AgentRequest, CompartmentMessage, CompartmentReply};
use troika_platform::sealing::Sealed;

use crate::folder::{self, NodeFolder};

/// The inner error is a rejection by the compartment.
type ReplyResult = Result<Result<CompartmentReply, String>>;

pub struct CompartmentProcess {
    pub child: Child,
    pub handle: Rc<CompartmentHandle>,
    /// Finishes when the compartment closes its output. Returns whether it requested a restart.
    pub listener: JoinHandle<bool>,
    /// Resolves when the whole log has been forwarded, with the crash reason if the log has one.
    pub logged: oneshot::Receiver<Option<String>>,
}

pub struct CompartmentHandle {
    pub role: CompartmentRole,
    /// A member can recover from its peers what could not be stored. For any other node, a failed
    /// write is an error.
    pub is_member: Cell<bool>,
    lines: mpsc::Sender<String>,
    last_number: Cell<u64>,
    /// Requests that await a reply. `None` once the compartment has exited.
    pending: RefCell<Option<HashMap<u64, oneshot::Sender<ReplyResult>>>>,
}

impl CompartmentProcess {
    pub fn spawn(
        role: CompartmentRole,
        mut command: Command,
        folder: Rc<NodeFolder>,
    ) -> Result<Self> {
        let (log, logged) = folder.log_buffer.pipe()?;
        command.arg(role.to_string()).kill_on_drop(true);
        command.stderr(log).stdin(Stdio::piped()).stdout(Stdio::piped());
        kill_with_parent(&mut command);
        let spawned = command.spawn();
        let mut child = spawned.with_context(|| {
            format!("cannot start {}", command.as_std().get_program().display())
        })?;
        let (input, output) =
            child.stdin.take().zip(child.stdout.take()).context("there are no pipes")?;
        let ((lines, unwritten), pending) = (mpsc::channel(1), RefCell::new(Some(HashMap::new())));
        spawn_local(write_input(input, unwritten));
        let handle = Rc::new(CompartmentHandle {
            role,
            is_member: Cell::new(false),
            lines,
            last_number: Cell::new(0),
            pending,
        });
        let listener = spawn_local(handle.clone().listen(output, folder));
        Ok(Self { child, handle, listener, logged })
    }
}

impl CompartmentHandle {
    pub async fn launch(&self, launch: &impl Serialize) -> ReplyResult {
        self.exchange(0, launch).await
    }

    pub async fn request(&self, request: AgentRequest) -> ReplyResult {
        let number = self.last_number.get() + 1;
        self.last_number.set(number);
        self.exchange(number, &AgentMessage::Request(number, Box::new(request))).await
    }

    async fn exchange(&self, number: u64, message: &impl Serialize) -> ReplyResult {
        let (sender, replied) = oneshot::channel();
        match self.pending.borrow_mut().as_mut() {
            Some(pending) => _ = pending.insert(number, sender),
            None => drop(sender),
        }
        self.write(message).await;
        replied.await.ok().with_context(|| format!("the {} compartment ended", self.role))?
    }

    /// Writes the whole message or nothing, even if the caller is dropped. Errors are ignored,
    /// because pending requests fail when the compartment exits.
    async fn write(&self, message: &impl Serialize) {
        if let Ok(json) = serde_json::to_string(message) {
            self.lines.send(json + "\n").await.ok();
        }
    }

    /// Runs `job` on another thread, because the disk may stall, and sends its result.
    fn spawn_disk_job(self: Rc<Self>, job: impl FnOnce() -> Result<()> + Send + 'static) {
        spawn_local(async move {
            let result = spawn_blocking(job).await.unwrap_or_else(|error| Err(error.into()));
            let result = result.map_err(|error| format!("{error:#}"));
            self.write(&AgentMessage::DiskResult(result)).await
        });
    }

    async fn listen(self: Rc<Self>, output: ChildStdout, folder: Rc<NodeFolder>) -> bool {
        let (mut lines, mut unstored) = (BufReader::new(output).split(b'\n'), None);
        let store = |unstored: &mut Option<Sealed>| {
            let stored =
                unstored.iter().try_for_each(|sealed| folder.store_sealed(self.role, sealed));
            unstored.take_if(|_| stored.is_ok());
            stored.or_else(|error| if self.is_member.get() { Ok(()) } else { Err(error) })
        };
        let restart_requested = loop {
            let Ok(Some(line)) = lines.next_segment().await else { break false };
            match serde_json::from_slice(&line) {
                Ok(CompartmentMessage::Store(sealed)) => {
                    let failure = folder.store_sealed(self.role, &sealed).err();
                    unstored = failure.inspect(|error| tracing::warn!("{error:#}")).map(|_| sealed);
                }
                Ok(CompartmentMessage::Reply(number, reply)) => {
                    let sender =
                        self.pending.borrow_mut().as_mut().and_then(|it| it.remove(&number));
                    sender.map(|sender| sender.send(store(&mut unstored).map(|()| *reply)));
                }
                Ok(CompartmentMessage::SyncFolders) => {
                    let (stored, dir) = (store(&mut unstored), folder.dir.clone());
                    self.clone().spawn_disk_job(move || stored.and(folder::sync(&dir)));
                }
                Ok(CompartmentMessage::ProbeDisk(bytes)) => {
                    let dir = folder.dir.clone();
                    self.clone().spawn_disk_job(move || folder::try_writing(&dir, bytes));
                }
                Ok(CompartmentMessage::Event(kind)) => folder.event_log.record(kind),
                Ok(CompartmentMessage::Update { ticket, root }) => {
                    folder.permit.grant(&ticket, root)
                }
                Ok(CompartmentMessage::Restart) => break true,
                // Occlum's launcher writes to the same output.
                Err(_) => tracing::warn!("{}", String::from_utf8_lossy(&line).escape_debug()),
            }
        };
        self.pending.take();
        restart_requested
    }
}

/// A compartment exits when its input closes, but an enclave that is still starting does not read it.
#[expect(unsafe_code, reason = "only the child can ask for this signal")]
fn kill_with_parent(command: &mut Command) {
    // SAFETY: between fork and exec, this makes one system call and does not allocate.
    unsafe { command.pre_exec(|| Ok(set_pdeathsig(Signal::SIGKILL)?)) };
}

async fn write_input(mut input: ChildStdin, mut lines: mpsc::Receiver<String>) {
    while let Some(line) = lines.recv().await {
        input.write_all(line.as_bytes()).await.ok();
    }
}
