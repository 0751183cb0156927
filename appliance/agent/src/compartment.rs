//! One compartment as a child process. It exits when its input closes, and so dies with the agent.

use std::process::Stdio;
use std::rc::Rc;

use anyhow::Context;
use serde::Serialize;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, ChildStdin, ChildStdout, Command};
use tokio::sync::{Mutex, mpsc};
use tokio::task::{JoinHandle, spawn_blocking, spawn_local};
use troika_api::Role;
use troika_api::control::{Instruction, Launch, Reply, Request, Utterance};

use crate::folder::{self, Folder};

/// The inner error is the compartment's refusal.
type Replied = anyhow::Result<Result<Reply, String>>;

pub struct Compartment {
    pub role: Role,
    pub child: Child,
    pub line: Rc<Line>,
    /// Ends with the compartment's output, and tells whether that asked for a restart.
    pub listener: JoinHandle<bool>,
}

pub struct Line {
    role: Role,
    input: Mutex<ChildStdin>,
    replies: Mutex<mpsc::Receiver<Replied>>,
}

impl Compartment {
    pub fn spawn(role: Role, mut command: Command, folder: Rc<Folder>) -> anyhow::Result<Self> {
        command
            .arg(role.to_string())
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .kill_on_drop(true);
        let spawned = command.spawn();
        let mut child = spawned.with_context(|| {
            format!("cannot start {}", command.as_std().get_program().display())
        })?;
        let (input, output) =
            child.stdin.take().zip(child.stdout.take()).context("there are no pipes")?;
        let (replies, replied) = mpsc::channel(1);
        let line = Rc::new(Line { role, input: Mutex::new(input), replies: Mutex::new(replied) });
        let listener = spawn_local(line.clone().listen(output, replies, folder));
        Ok(Self { role, child, line, listener })
    }
}

impl Line {
    pub async fn launch(&self, launch: &Launch) -> Replied {
        self.exchange(launch).await
    }

    pub async fn ask(&self, request: Request) -> Replied {
        self.exchange(&Instruction::Request(Box::new(request))).await
    }

    async fn exchange(&self, message: &impl Serialize) -> Replied {
        let mut replies = self.replies.lock().await;
        // If the compartment has ended, so will the replies.
        self.write(message).await.ok();
        replies.recv().await.with_context(|| format!("the {} compartment ended", self.role))?
    }

    async fn write(&self, message: &impl Serialize) -> anyhow::Result<()> {
        let line = serde_json::to_string(message)? + "\n";
        Ok(self.input.lock().await.write_all(line.as_bytes()).await?)
    }

    async fn listen(
        self: Rc<Self>,
        output: ChildStdout,
        replies: mpsc::Sender<Replied>,
        folder: Rc<Folder>,
    ) -> bool {
        let (mut lines, mut unstored) = (BufReader::new(output).split(b'\n'), None);
        while let Ok(Some(line)) = lines.next_segment().await {
            match serde_json::from_slice(&line) {
                Ok(Utterance::Store(sealed)) => {
                    let stored = folder.store_sealed(self.role, &sealed);
                    unstored = stored
                        .inspect_err(|error| tracing::warn!("{error:#}"))
                        .err()
                        .map(|_| sealed);
                }
                Ok(Utterance::Reply(reply)) => {
                    let stored = unstored
                        .iter()
                        .try_for_each(|sealed| folder.store_sealed(self.role, sealed));
                    unstored.take_if(|_| stored.is_ok());
                    replies.send(stored.map(|()| *reply)).await.ok();
                }
                Ok(Utterance::SyncFolders) => {
                    let (line, dir) = (self.clone(), folder.dir.clone());
                    spawn_local(async move {
                        let synced = spawn_blocking(move || folder::sync(&dir)).await;
                        let synced = synced.map_err(std::io::Error::other).flatten();
                        line.write(&Instruction::Synced(synced.map_err(|error| error.to_string())))
                            .await
                    });
                }
                Ok(Utterance::Restart) => return true,
                // Occlum's launcher shares the output.
                Err(_) => tracing::warn!("{}", String::from_utf8_lossy(&line).escape_debug()),
            }
        }
        false
    }
}
