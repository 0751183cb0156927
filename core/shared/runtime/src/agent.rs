//! A compartment's end of the lines to and from its agent.

use std::io::{self, Write, stdin, stdout};
use std::process::ExitCode;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{LazyLock, Mutex, PoisonError};
use std::time::Duration;

use anyhow::{Context, ensure};
use serde::de::DeserializeOwned;
use troika_control::EventKind;
use troika_control::messages::{
    AgentMessage, CompartmentMessage, Launch, OrderingPorts, Reply, Request,
};
use troika_platform::Role;
use troika_platform::sealing::Sealed;
use troika_wire::Digest;

type Synced = Result<(), String>;

static SYNCS: LazyLock<(Sender<Synced>, Mutex<Receiver<Synced>>)> = LazyLock::new(|| {
    let (sender, receiver) = channel();
    (sender, Mutex::new(receiver))
});

/// The whole of a compartment's `main`. `serve` is to reply to the launch, unless it fails.
pub fn run(roles: &[Role], serve: impl FnOnce(Launch) -> anyhow::Result<()>) -> ExitCode {
    crate::process::prepare();
    let Some::<Launch>(launch) = read_line() else {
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
            Asker(0).reply(Err(error));
            ExitCode::FAILURE
        }
    }
}

/// Only before the launch is replied to.
pub fn summon_orderers() -> anyhow::Result<OrderingPorts> {
    Asker(0).reply(Ok(Reply::Summons));
    read_line().context("the agent started no Preparation, Confirmation and broker")
}

fn read_line<T: DeserializeOwned>() -> Option<T> {
    serde_json::from_str(&stdin().lines().next()?.ok()?).ok()
}

/// Replies to the launch, and then hands on requests until the agent is gone.
pub fn obey(launched: Reply, mut take: impl FnMut(Request, Asker)) -> ! {
    Asker(0).reply(Ok(launched));
    for line in stdin().lines().map_while(Result::ok) {
        match serde_json::from_str(&line) {
            Ok(AgentMessage::Request(number, request)) => take(*request, Asker(number)),
            Ok(AgentMessage::Synced(outcome)) => _ = SYNCS.0.send(outcome),
            Err(error) => tracing::error!("the agent's line is malformed: {error}"),
        }
    }
    // All that was promised is on disk, so no thread is waited for.
    std::process::exit(0)
}

/// Waits for the reply to one request, which any thread may give.
#[must_use]
pub struct Asker(u64);

impl Asker {
    pub fn reply(self, outcome: anyhow::Result<Reply>) {
        say(&CompartmentMessage::Reply(
            self.0,
            Box::new(outcome.map_err(|error| format!("{error:#}"))),
        ));
    }
}

pub fn record(happening: EventKind) {
    say(&CompartmentMessage::Event(happening));
}

pub fn permit_update(ticket: String, root: Digest) {
    say(&CompartmentMessage::Update { ticket, root });
}

pub fn store(sealed: Sealed) {
    say(&CompartmentMessage::Store(sealed));
}

/// Returns once the names of new files in the node's folders are on disk.
pub fn sync_folders() -> io::Result<()> {
    ask_of_disk(&CompartmentMessage::SyncFolders)
}

pub fn try_disk(bytes: usize) -> io::Result<()> {
    ask_of_disk(&CompartmentMessage::TryDisk(bytes))
}

fn ask_of_disk(utterance: &CompartmentMessage) -> io::Result<()> {
    let outcomes = SYNCS.1.lock().unwrap_or_else(PoisonError::into_inner);
    say(utterance);
    outcomes.recv().map_err(io::Error::other)?.map_err(io::Error::other)
}

/// How long to wait before [`restart`], for an answer to leave the agent.
pub const LAST_WORDS: Duration = Duration::from_millis(200);

pub fn restart() -> ! {
    say(&CompartmentMessage::Restart);
    std::process::exit(0)
}

/// If the agent is gone, the end of the input follows.
fn say(utterance: &CompartmentMessage) {
    if let Ok(json) = serde_json::to_string(utterance) {
        stdout().write_all((json + "\n").as_bytes()).ok();
    }
}
