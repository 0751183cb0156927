//! The peer port, which hands each connection to the stage that it asks for.

use std::collections::BTreeMap;
use std::net::{SocketAddr, TcpListener};
use std::rc::Rc;
use std::sync::Arc;

use anyhow::Context;
use tokio::net::TcpStream;
use tokio::sync::{OwnedSemaphorePermit, mpsc};
use tokio::task::spawn_local;

use super::handshake::{Connection, Mesh, read_preamble};
use crate::{sockets, throttle};

const HANDSHAKES_MAX: usize = 1024;

type Call = (std::net::TcpStream, SocketAddr, OwnedSemaphorePermit);

#[derive(Default)]
pub struct Switchboard(BTreeMap<u8, mpsc::Sender<Call>>);

/// One stage's incoming connections.
pub struct Line {
    pub(super) channel: u8,
    calls: mpsc::Receiver<Call>,
}

impl Switchboard {
    /// Channels are numbered as they are added, so all nodes must add them in the same order.
    pub fn add_line(&mut self) -> Line {
        let (channel, (sender, calls)) = (self.0.len() as u8, mpsc::channel(HANDSHAKES_MAX));
        self.0.insert(channel, sender);
        Line { channel, calls }
    }

    pub async fn operate(self, listener: TcpListener) -> anyhow::Result<()> {
        let switchboard = Rc::new(self);
        sockets::accept(listener, HANDSHAKES_MAX, |stream, address, permit| {
            let switchboard = switchboard.clone();
            spawn_local(async move {
                if let Err(error) = switchboard.connect(stream, address, permit).await {
                    dropped(address, &error);
                }
            });
        })
        .await
    }

    async fn connect(
        &self,
        mut stream: TcpStream,
        address: SocketAddr,
        permit: OwnedSemaphorePermit,
    ) -> anyhow::Result<()> {
        let channel = read_preamble(&mut stream).await?;
        // A node that has not yet joined has no lines, and its peers keep calling. That is no error.
        if !self.0.is_empty() {
            let line = self.0.get(&channel).context("it asks for an unknown channel")?;
            line.send((stream.into_std()?, address, permit)).await.ok();
        }
        Ok(())
    }
}

impl Line {
    /// `callers` has a receiver of connections for each lower node.
    pub(super) async fn answer(mut self, mesh: Arc<Mesh>, callers: Vec<mpsc::Sender<Connection>>) {
        let (callers, channel) = (Rc::new(callers), self.channel);
        while let Some((stream, address, permit)) = self.calls.recv().await {
            let (mesh, callers) = (mesh.clone(), callers.clone());
            let admit = async move {
                let (peer, connection) = mesh.answer(TcpStream::from_std(stream)?, channel).await?;
                let link = callers.get(peer.index()).context("it is this node's turn to dial")?;
                link.send(connection).await.ok();
                anyhow::Ok(())
            };
            spawn_local(async move {
                admit.await.unwrap_or_else(|error| dropped(address, &error));
                drop(permit);
            });
        }
    }
}

fn dropped(address: SocketAddr, error: &anyhow::Error) {
    throttle::warn(format_args!("dropped {address} from the peer port: {error:#}"));
}
