//! The first duct to another program of the node, on a thread of its own.

use std::sync::{Arc, mpsc};

use anyhow::Context;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::oneshot;
use troika_api::CompartmentIdentity;
use troika_runtime::Thread;
use troika_runtime::channels::{BRIEFING_DUCT, End, LocalChannel, Pairing};
use troika_runtime::links::Gate;

pub struct Briefer<B> {
    pub sibling: CompartmentIdentity,
    pub port: u16,
    pairing: Arc<Pairing>,
    brief: Option<oneshot::Sender<(B, Option<Gate>)>>,
    _thread: Thread,
}

impl<B: Serialize + Send + 'static> Briefer<B> {
    /// Returns what that program says first.
    pub fn meet<Greeting: DeserializeOwned + Send + 'static>(
        pairing: Arc<Pairing>,
        port: u16,
    ) -> anyhow::Result<(Self, Greeting)> {
        let end = End::Dialing { pairing: pairing.clone(), port, channel: BRIEFING_DUCT };
        let ((brief, briefed), (tell, told)) = (oneshot::channel(), mpsc::channel());
        let _thread = Thread::spawn("briefer", async move || {
            let mut duct = match end.open().await {
                Ok(duct) => duct,
                Err(error) => return Ok(_ = tell.send(Err(error))),
            };
            tell.send(duct.receive().await).ok();
            let Ok((briefing, gate)) = briefed.await else { return Ok(()) };
            attend(duct, &briefing, gate).await
        })?;
        let greeting = told.recv()??;
        let sibling = pairing.sibling().context("no duct is open")?;
        Ok((Self { sibling, port, pairing, brief: Some(brief), _thread }, greeting))
    }

    /// A program with links gets a `gate`, to have its peers' evidence judged.
    pub fn brief(&mut self, briefing: B, gate: Option<Gate>) {
        self.brief.take().map(|brief| brief.send((briefing, gate)));
    }

    pub fn end(&self, channel: u8) -> End {
        End::Dialing { pairing: self.pairing.clone(), port: self.port, channel }
    }
}

async fn attend(
    mut duct: LocalChannel,
    briefing: &impl Serialize,
    gate: Option<Gate>,
) -> anyhow::Result<()> {
    duct.send(briefing).await?;
    let Some(gate) = gate else { return Ok(()) };
    loop {
        let finding = gate.ask(duct.receive().await?).await?;
        duct.send(&finding).await?;
    }
}
