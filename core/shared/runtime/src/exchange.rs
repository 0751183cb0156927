//! One question and its answer on the peer port, in the clear. It is for what proves itself.

use std::rc::Rc;

use anyhow::Context;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::net::TcpStream;
use tokio::task::spawn_local;
use tokio::time::timeout;

use crate::multiplexer::{self, Call, HANDSHAKE_TIMEOUT, dropped};
use crate::{Line, Shares, frames};

pub const CHANNEL: u8 = u8::MAX - 1;
/// Anyone may ask, so these bound what strangers can make an enclave hold.
const QUESTION_BYTES_MAX: usize = 48 * 1024;
const CALLERS_MAX: usize = 64;

pub async fn ask<A: DeserializeOwned>(
    address: &str,
    question: &impl Serialize,
) -> anyhow::Result<A> {
    let exchange = async {
        let mut stream = multiplexer::dial(address, CHANNEL).await?;
        frames::send(&mut stream, question).await?;
        frames::receive(&mut stream).await
    };
    timeout(HANDSHAKE_TIMEOUT, exchange).await.context("it does not answer")?
}

pub async fn serve<Q: DeserializeOwned, A: Serialize>(
    mut line: Line,
    answer: impl Fn(Q) -> A + 'static,
) -> anyhow::Result<()> {
    let (answer, callers) = (Rc::new(answer), Shares::new(CALLERS_MAX));
    while let Some(Call { stream, address, permit }) = line.calls.recv().await {
        let (answer, turn) = (answer.clone(), callers.take(address.ip()));
        let exchange = async move {
            let _turn = turn.context("its address has too many calls")?;
            let mut stream = TcpStream::from_std(stream)?;
            let question = frames::receive_within(&mut stream, QUESTION_BYTES_MAX).await?;
            frames::send(&mut stream, &answer(question)).await
        };
        spawn_local(async move {
            let outcome = timeout(HANDSHAKE_TIMEOUT, exchange).await.context("it is too slow");
            outcome.flatten().unwrap_or_else(|error| dropped(address, &error));
            drop(permit);
        });
    }
    Ok(())
}
