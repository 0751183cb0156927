//! One compartment as a child process, which dies with the agent.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::process::Stdio;
use std::rc::Rc;

use anyhow::Context;
use nix::sys::prctl::set_pdeathsig;
use nix::sys::signal::Signal;
use serde::Serialize;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, ChildStdin, ChildStdout, Command};
use tokio::sync::{mpsc, oneshot};
use tokio::task::{JoinHandle, spawn_blocking, spawn_local};
use troika_api::Role;
use troika_control::messages::{AgentMessage, CompartmentMessage, Reply, Request};
use troika_platform::sealing::Sealed;

use crate::folder::{self, Folder};

/// The inner error is the compartment's refusal.
type Replied = anyhow::Result<Result<Reply, String>>;

pub struct Compartment {
    pub child: Child,
    pub line: Rc<Line>,
    /// Ends with the compartment's output, and tells whether that asked for a restart.
    pub listener: JoinHandle<bool>,
    /// Once its log has been passed on to the end, with the reason that it gave for a crash.
    pub logged: oneshot::Receiver<Option<String>>,
}

pub struct Line {
    pub role: Role,
    /// A member learns from its peers again what could not be stored. For any other that is an error.
    pub is_member: Cell<bool>,
    lines: mpsc::Sender<String>,
    last_number: Cell<u64>,
    /// None once the compartment has ended.
    askers: RefCell<Option<HashMap<u64, oneshot::Sender<Replied>>>>,
}

impl Compartment {
    pub fn spawn(role: Role, mut command: Command, folder: Rc<Folder>) -> anyhow::Result<Self> {
        let (log, logged) = folder.logbook.pipe()?;
        command
            .arg(role.to_string())
            .stderr(log)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .kill_on_drop(true);
        kill_with_parent(&mut command);
        let spawned = command.spawn();
        let mut child = spawned.with_context(|| {
            format!("cannot start {}", command.as_std().get_program().display())
        })?;
        let (input, output) =
            child.stdin.take().zip(child.stdout.take()).context("there are no pipes")?;
        let ((lines, unwritten), askers) = (mpsc::channel(1), RefCell::new(Some(HashMap::new())));
        spawn_local(feed(input, unwritten));
        let line = Rc::new(Line {
            role,
            is_member: Cell::new(false),
            lines,
            last_number: Cell::new(0),
            askers,
        });
        let listener = spawn_local(line.clone().listen(output, folder));
        Ok(Self { child, line, listener, logged })
    }
}

impl Line {
    pub async fn launch(&self, launch: &impl Serialize) -> Replied {
        self.exchange(0, launch).await
    }

    pub async fn ask(&self, request: Request) -> Replied {
        let number = self.last_number.get() + 1;
        self.last_number.set(number);
        self.exchange(number, &AgentMessage::Request(number, Box::new(request))).await
    }

    async fn exchange(&self, number: u64, message: &impl Serialize) -> Replied {
        let (asker, replied) = oneshot::channel();
        self.askers
            .borrow_mut()
            .iter_mut()
            .zip([asker])
            .for_each(|(askers, asker)| _ = askers.insert(number, asker));
        self.write(message).await;
        replied.await.ok().with_context(|| format!("the {} compartment ended", self.role))?
    }

    /// Whole or not at all, also if the caller is dropped. If the compartment has ended, so will its replies.
    async fn write(&self, message: &impl Serialize) {
        if let Ok(json) = serde_json::to_string(message) {
            self.lines.send(json + "\n").await.ok();
        }
    }

    async fn listen(self: Rc<Self>, output: ChildStdout, folder: Rc<Folder>) -> bool {
        let asks_to_restart = self.clone().hear(output, folder).await;
        self.askers.take();
        asks_to_restart
    }

    async fn hear(self: Rc<Self>, output: ChildStdout, folder: Rc<Folder>) -> bool {
        let (mut lines, mut unstored) = (BufReader::new(output).split(b'\n'), None);
        let store = |unstored: &mut Option<Sealed>| {
            let stored =
                unstored.iter().try_for_each(|sealed| folder.store_sealed(self.role, sealed));
            unstored.take_if(|_| stored.is_ok());
            stored.or_else(|error| if self.is_member.get() { Ok(()) } else { Err(error) })
        };
        while let Ok(Some(line)) = lines.next_segment().await {
            let this = self.clone();
            match serde_json::from_slice(&line) {
                Ok(CompartmentMessage::Store(sealed)) => {
                    let stored = folder.store_sealed(self.role, &sealed);
                    unstored = stored
                        .inspect_err(|error| tracing::warn!("{error:#}"))
                        .err()
                        .map(|_| sealed);
                }
                Ok(CompartmentMessage::Reply(number, reply)) => {
                    let asker =
                        self.askers.borrow_mut().as_mut().and_then(|askers| askers.remove(&number));
                    asker.map(|asker| asker.send(store(&mut unstored).map(|()| *reply)));
                }
                Ok(CompartmentMessage::SyncFolders) => {
                    let (stored, dir) = (store(&mut unstored), folder.dir.clone());
                    spawn_local(async move {
                        let synced = async {
                            anyhow::Ok(spawn_blocking(move || folder::sync(&dir)).await??)
                        };
                        let synced = stored.and(synced.await).map_err(|error| format!("{error:#}"));
                        this.write(&AgentMessage::Synced(synced)).await
                    });
                }
                Ok(CompartmentMessage::TryDisk(bytes)) => {
                    let dir = folder.dir.clone();
                    spawn_local(async move {
                        let tried = spawn_blocking(move || folder::try_writing(&dir, bytes)).await;
                        let tried = tried.map_err(std::io::Error::other).flatten();
                        this.write(&AgentMessage::Synced(tried.map_err(|error| error.to_string())))
                            .await
                    });
                }
                Ok(CompartmentMessage::Event(happening)) => folder.history.record(happening),
                Ok(CompartmentMessage::Update { ticket, root }) => {
                    folder.permit.give(&ticket, root)
                }
                Ok(CompartmentMessage::Restart) => return true,
                // Occlum's launcher shares the output.
                Err(_) => tracing::warn!("{}", String::from_utf8_lossy(&line).escape_debug()),
            }
        }
        false
    }
}

/// A compartment exits when its input closes, but an enclave that is still starting does not read it.
#[expect(unsafe_code, reason = "only the child can ask for this signal")]
fn kill_with_parent(command: &mut Command) {
    // SAFETY: between fork and exec, this makes one system call and does not allocate.
    unsafe { command.pre_exec(|| Ok(set_pdeathsig(Signal::SIGKILL)?)) };
}

async fn feed(mut input: ChildStdin, mut lines: mpsc::Receiver<String>) {
    while let Some(line) = lines.recv().await {
        input.write_all(line.as_bytes()).await.ok();
    }
}
