//! The replica program for the ordering benchmark: the production stages, with a service that
//! does nothing, no log, and a plain TCP port in place of HTTPS.
//!
//! A request is an 8-byte number. The service returns it, and the voted reply goes to the client.

use std::cell::RefCell;
use std::process::ExitCode;
use std::rc::Rc;

use bytes::BytesMut;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpListener;
use tokio::sync::Notify;
use troika_cluster_tests::run_altered;
use troika_execution::{self as execution, Executor, LogJob, Service, Transaction};
use troika_runtime::{Mailbox, spawn_critical};
use troika_troxy::{Input, Output};
use troika_trusted::{FrontendSetup, OutputHandler, TrustedComponents};
use troika_wire::NodeId;
use troika_wire::envelope::{Reply, Request};
use troika_wire::stage::{Out, Stage, Time};

const ID_BYTES: usize = 8;

fn main() -> ExitCode {
    run_altered(
        TrustedComponents { frontend: start_frontend, ..TrustedComponents::PRODUCTION },
        |init, _| Box::new(Unlogged(Executor::new(init, Echo))),
    )
}

struct Echo;

impl Service for Echo {
    fn execute(&self, request: &Request, _: &mut Transaction) -> Reply {
        Reply::new(request.operation.clone())
    }
}

/// Acknowledges each log append without writing it. The paper's replicas keep no log either.
struct Unlogged(Executor<Echo>);

impl Stage for Unlogged {
    type Peer = execution::PeerMessage;
    type Input = execution::Input;
    type Output = execution::Output;

    fn handle_peer(&mut self, now: Time, from: NodeId, message: Self::Peer, out: &mut Out<Self>) {
        self.0.handle_peer(now, from, message, out);
    }

    fn handle_input(&mut self, now: Time, input: Self::Input, out: &mut Out<Self>) {
        self.0.handle_input(now, input, out);
    }

    fn end_turn(&mut self, now: Time, out: &mut Out<Self>) {
        let is_append = |output: &_| matches!(output, execution::Output::Log(LogJob::Append(_)));
        self.0.end_turn(now, out);
        while let Some(append) = out.outputs.iter().position(is_append) {
            out.outputs.remove(append);
            self.0.handle_input(now, execution::Input::Appended, out);
            self.0.end_turn(now, out);
        }
    }

    fn deadline(&self) -> Option<Time> {
        self.0.deadline()
    }

    fn retained(&self) -> usize {
        self.0.retained()
    }
}

#[derive(Default)]
struct Replies {
    bytes: RefCell<Vec<u8>>,
    added: Notify,
}

fn start_frontend(door: FrontendSetup) -> anyhow::Result<OutputHandler> {
    let replies = Rc::<Replies>::default();
    if let Some((.., troxy)) = door.troxy {
        spawn_critical(serve(TcpListener::from_std(door.listener)?, troxy, replies.clone()));
    }
    Ok(Box::new(move |output| {
        let Output::Answer(_, answer, _) = output else { return };
        let mut bytes = replies.bytes.borrow_mut();
        if bytes.is_empty() {
            replies.added.notify_one();
        }
        // The client treats an id that it never sent as a failure.
        bytes.extend_from_slice(answer.as_ref().map_or(&[0xff; ID_BYTES], |reply| &reply.body));
    }))
}

/// Serves one client, and returns when it disconnects.
async fn serve(
    listener: TcpListener,
    troxy: Mailbox<Input>,
    replies: Rc<Replies>,
) -> anyhow::Result<()> {
    let (mut stream, _) = listener.accept().await?;
    stream.set_nodelay(true)?;
    let mut buffer = BytesMut::new();
    loop {
        buffer.reserve(64 * 1024);
        tokio::select! {
            read = stream.read_buf(&mut buffer) => {
                if read? == 0 {
                    return Ok(());
                }
                let mut ids = buffer.split_to(buffer.len() / ID_BYTES * ID_BYTES).freeze();
                while !ids.is_empty() {
                    troxy.post(Input::Request(0, Request::new(None, ids.split_to(ID_BYTES))));
                }
                troxy.gauge().notify();
            }
            () = replies.added.notified() => stream.write_all(&replies.bytes.take()).await?,
        }
    }
}
