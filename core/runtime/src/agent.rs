//! A compartment's end of the lines to and from its agent.

use std::io::{self, Write, stdin, stdout};
use std::process::ExitCode;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{LazyLock, Mutex, PoisonError};

use anyhow::{Context, ensure};
use troika_api::Role;
use troika_api::control::{Instruction, Launch, Reply, Request, Sealed, Utterance};

type Synced = Result<(), String>;

static SYNCS: LazyLock<(Sender<Synced>, Mutex<Receiver<Synced>>)> = LazyLock::new(|| {
    let (sender, receiver) = channel();
    (sender, Mutex::new(receiver))
});

/// The whole of a compartment's `main`. `serve` is to reply to the launch, unless it fails.
pub fn run(roles: &[Role], serve: impl FnOnce(Launch) -> anyhow::Result<()>) -> ExitCode {
    crate::process::prepare();
    let launch = stdin().lines().next().and_then(|line| serde_json::from_str(&line.ok()?).ok());
    let Some::<Launch>(launch) = launch else {
        tracing::error!("this program is started by `troika node`");
        return ExitCode::FAILURE;
    };
    let served = || {
        ensure!(roles.contains(&launch.role), "this program is no {} compartment", launch.role);
        serve(launch)
    };
    match served() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            reply(Err(error));
            ExitCode::FAILURE
        }
    }
}

/// Replies to the launch, and then to requests until the agent is gone.
pub fn obey(launched: Reply, mut answer: impl FnMut(Request) -> anyhow::Result<Reply>) -> ! {
    reply(Ok(launched));
    for line in stdin().lines().map_while(Result::ok) {
        match serde_json::from_str(&line).context("the request is malformed") {
            Ok(Instruction::Request(request)) => reply(answer(*request)),
            Ok(Instruction::Synced(outcome)) => _ = SYNCS.0.send(outcome),
            Err(error) => reply(Err(error)),
        }
    }
    // All that was promised is on disk, so no thread is waited for.
    std::process::exit(0)
}

pub fn store(sealed: Sealed) {
    say(&Utterance::Store(sealed));
}

/// Returns once the names of new files in the node's folders are on disk.
pub fn sync_folders() -> io::Result<()> {
    let outcomes = SYNCS.1.lock().unwrap_or_else(PoisonError::into_inner);
    say(&Utterance::SyncFolders);
    outcomes.recv().map_err(io::Error::other)?.map_err(io::Error::other)
}

pub fn restart() -> ! {
    say(&Utterance::Restart);
    std::process::exit(0)
}

fn reply(outcome: anyhow::Result<Reply>) {
    say(&Utterance::Reply(Box::new(outcome.map_err(|error| format!("{error:#}")))));
}

/// If the agent is gone, the end of the input follows.
fn say(utterance: &Utterance) {
    if let Ok(json) = serde_json::to_string(utterance) {
        stdout().write_all((json + "\n").as_bytes()).ok();
    }
}
