//! One unencrypted request and response on the peer port, for data that is self-authenticating.

use std::net::SocketAddr;

use anyhow::Context;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::net::TcpStream;
use tokio::time::timeout;

use crate::multiplexer::{self, HANDSHAKE_TIMEOUT};
use crate::{ChannelListener, Shares, frames};

pub const CHANNEL: u8 = u8::MAX - 1;
/// Anyone may connect, so these limits bound the enclave memory that unknown callers can use.
const REQUEST_BYTES_MAX: usize = 48 * 1024;
const CALLERS_MAX: usize = 64;

pub async fn call<A: DeserializeOwned>(
    address: &str,
    request: &impl Serialize,
) -> anyhow::Result<A> {
    let exchange = async {
        let mut stream = multiplexer::dial(address, CHANNEL).await?;
        frames::send(&mut stream, request).await?;
        frames::receive(&mut stream).await
    };
    timeout(HANDSHAKE_TIMEOUT, exchange).await.context("it does not answer")?
}

pub async fn serve<Q: DeserializeOwned, A: Serialize>(
    listener: ChannelListener,
    handle: impl Fn(Q) -> A + 'static,
) -> anyhow::Result<()> {
    let callers = Shares::new(CALLERS_MAX);
    let answer = async move |mut stream: TcpStream, address: SocketAddr| {
        let share = callers.try_acquire(address.ip());
        let _share = share.context("its address has too many connections")?;
        let exchange = async {
            let request = frames::receive_within(&mut stream, REQUEST_BYTES_MAX).await?;
            frames::send(&mut stream, &handle(request)).await
        };
        timeout(HANDSHAKE_TIMEOUT, exchange).await.context("timed out")?
    };
    listener.serve(answer).await;
    Ok(())
}
