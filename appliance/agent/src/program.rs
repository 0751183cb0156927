//! The replica program as a child. It exits when its input closes, and so dies with the agent.

use std::process::Stdio;
use std::rc::Rc;

use anyhow::{Context, bail};
use serde::Serialize;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::process::{Child, ChildStdin, ChildStdout, Command};
use tokio::sync::Mutex;
use troika_api::control::{Launch, Reply, Response};
use troika_api::{CommandResult, Evidence, SignedCommand};

use crate::NodeConfig;
use crate::folder::Folder;

const DEFAULT_PROGRAM: &str = "troika-replica";

pub struct Program {
    pub evidence: Evidence,
    channel: Mutex<Channel>,
}

struct Channel {
    input: ChildStdin,
    output: Lines<BufReader<ChildStdout>>,
    folder: Rc<Folder>,
}

impl Program {
    pub async fn launch(config: &NodeConfig, folder: Rc<Folder>) -> anyhow::Result<(Child, Self)> {
        let launch = Launch {
            dir: folder.dir.clone(),
            peers: config.peers.clone(),
            https: config.https,
            clients: config.clients,
            peer: config.peer,
            administrator: config.administrator,
            host_secret: folder.host_secret()?,
            sealed: folder.sealed()?,
        };
        let path = match &config.program {
            Some(program) => folder.dir.join(program),
            None => std::env::current_exe()?.with_file_name(DEFAULT_PROGRAM),
        };
        let mut command = Command::new(&path);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).kill_on_drop(true);
        let mut child =
            command.spawn().with_context(|| format!("cannot start {}", path.display()))?;
        let pipes = child.stdin.take().zip(child.stdout.take());
        let (input, output) = pipes.context("the replica program has no pipes")?;

        let mut channel = Channel { input, output: BufReader::new(output).lines(), folder };
        match channel.exchange(&launch).await?.map_err(anyhow::Error::msg)? {
            Reply::Evidence(evidence) => {
                Ok((child, Self { evidence, channel: Mutex::new(channel) }))
            }
            Reply::Command(_) => bail!("the replica program gave no evidence"),
        }
    }

    /// The inner error is the program's refusal.
    pub async fn command(
        &self,
        command: SignedCommand,
    ) -> anyhow::Result<Result<CommandResult, String>> {
        match self.channel.lock().await.exchange(&command).await? {
            Ok(Reply::Command(result)) => Ok(Ok(result)),
            Ok(Reply::Evidence(_)) => bail!("the replica program did not answer the command"),
            Err(refusal) => Ok(Err(refusal)),
        }
    }
}

impl Channel {
    async fn exchange(
        &mut self,
        request: &impl Serialize,
    ) -> anyhow::Result<Result<Reply, String>> {
        self.input.write_all((serde_json::to_string(request)? + "\n").as_bytes()).await?;
        let line = self.output.next_line().await?.context("the replica program ended")?;
        let Response { reply, sealed } = serde_json::from_str(&line)?;
        if let Some(sealed) = sealed {
            self.folder.store_sealed(&sealed)?;
        }
        Ok(reply)
    }
}
