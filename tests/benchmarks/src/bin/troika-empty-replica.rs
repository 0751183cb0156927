//! The replica program for the ordering benchmark: the production stages, with a service that
//! does nothing and a plain TCP port in place of HTTPS.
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
use troika_execution::{Executor, Service, Transaction};
use troika_runtime::{Mailbox, spawn_vital};
use troika_troxy::{Input, Output};
use troika_trusted::{Door, Listener, Parts};
use troika_wire::envelope::{Reply, Request};

const ID_BYTES: usize = 8;

fn main() -> ExitCode {
    let replica = troika_replica::Parts { execution: |origin, _| Executor::new(origin, Echo) };
    run_altered(Parts { front, ..Parts::PRODUCTION }, replica)
}

struct Echo;

impl Service for Echo {
    fn execute(&self, request: &Request, _: &mut Transaction) -> Reply {
        Reply::new(request.operation.clone())
    }
}

#[derive(Default)]
struct Replies {
    bytes: RefCell<Vec<u8>>,
    added: Notify,
}

fn front(door: Door) -> anyhow::Result<Listener> {
    let replies = Rc::<Replies>::default();
    if let Some((.., troxy)) = door.troxy {
        spawn_vital(serve(TcpListener::from_std(door.listener)?, troxy, replies.clone()));
    }
    Ok(Box::new(move |output| {
        let Output::Answer(_, answer, _) = output else { return };
        let mut bytes = replies.bytes.borrow_mut();
        if bytes.is_empty() {
            replies.added.notify_one();
        }
        // The client takes a number that it never sent as a failure.
        bytes.extend_from_slice(answer.as_ref().map_or(&[0xff; ID_BYTES], |reply| &reply.body));
    }))
}

/// Serves one client, and ends with it.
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
                troxy.gauge().ring();
            }
            () = replies.added.notified() => stream.write_all(&replies.bytes.take()).await?,
        }
    }
}
