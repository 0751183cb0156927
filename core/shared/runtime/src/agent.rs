//! A compartment's side of its connection to the agent, over standard input and output.

use std::io::{self, Write, stdin, stdout};
use std::process::ExitCode;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{LazyLock, Mutex, PoisonError};
use std::time::Duration;

use anyhow::{Context, ensure};
use serde::de::DeserializeOwned;
use troika_control::EventKind;
use troika_control::messages::{
    AgentMessage, AgentRequest, CompartmentMessage, CompartmentReply, Launch, OrderingPorts,
};
use troika_platform::CompartmentRole;
use troika_platform::sealing::Sealed;
use troika_wire::Digest;

type DiskResult = Result<(), String>;

static DISK_RESULTS: LazyLock<(Sender<DiskResult>, Mutex<Receiver<DiskResult>>)> =
    LazyLock::new(|| {
        let (sender, receiver) = channel();
        (sender, Mutex::new(receiver))
    });

/// The body of a compartment's `main`. `serve` must reply to the launch, unless it fails.
pub fn run(
    roles: &[CompartmentRole],
    serve: impl FnOnce(Launch) -> anyhow::Result<()>,
) -> ExitCode {
    crate::process::init();
    let Some::<Launch>(launch) = read_line() else {
        tracing::error!("this program is started by `troika node`");
        return ExitCode::FAILURE;
    };
    let served = || {
        ensure!(roles.contains(&launch.role), "this program is not a {} compartment", launch.role);
        serve(launch)
    };
    match served() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            Responder(0).reply(Err(error));
            ExitCode::FAILURE
        }
    }
}

/// Must be called before replying to the launch.
pub fn start_ordering_compartments() -> anyhow::Result<OrderingPorts> {
    Responder(0).reply(Ok(CompartmentReply::StartOrdering));
    read_line().context("the agent started no Preparation, Confirmation and broker")
}

fn read_line<T: DeserializeOwned>() -> Option<T> {
    serde_json::from_str(&stdin().lines().next()?.ok()?).ok()
}

/// Replies to the launch, and then passes requests to `handle` until the agent exits.
pub fn serve_requests(
    launched: CompartmentReply,
    mut handle: impl FnMut(AgentRequest, Responder),
) -> ! {
    Responder(0).reply(Ok(launched));
    for line in stdin().lines().map_while(Result::ok) {
        match serde_json::from_str(&line) {
            Ok(AgentMessage::Request(number, request)) => handle(*request, Responder(number)),
            Ok(AgentMessage::DiskResult(result)) => _ = DISK_RESULTS.0.send(result),
            Err(error) => tracing::error!("the agent's line is malformed: {error}"),
        }
    }
    // Everything acknowledged is on disk, so there is no need to wait for other threads.
    std::process::exit(0)
}

/// Sends the reply to one request, from any thread.
#[must_use]
pub struct Responder(u64);

impl Responder {
    pub fn reply(self, result: anyhow::Result<CompartmentReply>) {
        let result = result.map_err(|error| format!("{error:#}"));
        send(&CompartmentMessage::Reply(self.0, Box::new(result)));
    }
}

pub fn record_event(kind: EventKind) {
    send(&CompartmentMessage::Event(kind));
}

pub fn permit_update(ticket: String, root: Digest) {
    send(&CompartmentMessage::Update { ticket, root });
}

pub fn store(sealed: Sealed) {
    send(&CompartmentMessage::Store(sealed));
}

/// Returns once the names of new files in the node's folders are on disk.
pub fn sync_folders() -> io::Result<()> {
    disk_request(&CompartmentMessage::SyncFolders)
}

pub fn probe_disk(bytes: usize) -> io::Result<()> {
    disk_request(&CompartmentMessage::ProbeDisk(bytes))
}

fn disk_request(message: &CompartmentMessage) -> io::Result<()> {
    let results = DISK_RESULTS.1.lock().unwrap_or_else(PoisonError::into_inner);
    send(message);
    results.recv().map_err(io::Error::other)?.map_err(io::Error::other)
}

/// How long to wait before [`restart`], so that the agent can send a pending response.
pub const RESTART_DELAY: Duration = Duration::from_millis(200);

pub fn restart() -> ! {
    send(&CompartmentMessage::Restart);
    std::process::exit(0)
}

/// Write errors are ignored: if the agent is gone, standard input ends and the process exits.
fn send(message: &CompartmentMessage) {
    if let Ok(json) = serde_json::to_string(message) {
        stdout().write_all((json + "\n").as_bytes()).ok();
    }
}
