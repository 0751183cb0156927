//! A replica in a compartment of its own, reached through ducts.

use std::net::Ipv4Addr;
use std::sync::{Arc, mpsc};

use anyhow::Context;
use tokio::sync::oneshot;
use troika_api::briefing::Briefing;
use troika_api::control::Launch;
use troika_api::{Role, Sibling};
use troika_runtime::ducts::{
    BRIEFING_DUCT, End, FIRST_COUNTERS_DUCT, NOTARY_DUCT, Pairing, TROXY_DUCT,
};
use troika_runtime::links::Gate;
use troika_runtime::{Mailbox, Thread, spawn_vital};
use troika_wire::boundary::ToReplica;

use crate::{Attached, Attachment, Parts, Replica, serve_with};

/// With the replica's link certificate.
type Briefed = ((Briefing, Vec<u8>), Gate);

struct Apart {
    pairing: Arc<Pairing>,
    duct_port: u16,
    peer_port: u16,
    brief: Option<oneshot::Sender<Briefed>>,
    _briefer: Thread,
}

pub fn serve(launch: Launch, parts: Parts) -> anyhow::Result<()> {
    let duct_port = launch.replica_port.context("the agent named no replica")?;
    serve_with(launch, parts, |platform, link_key| {
        let pairing = Pairing::new(platform, link_key, Role::Replica)?;
        let end =
            End::Dialing { pairing: pairing.clone(), port: duct_port, channel: BRIEFING_DUCT };
        let ((brief, briefed), (tell, told)) = (oneshot::channel(), mpsc::channel());
        let _briefer = Thread::spawn("briefer", || run_briefer(end, tell, briefed))?;
        Ok(Apart { pairing, duct_port, peer_port: told.recv()??, brief: Some(brief), _briefer })
    })
}

/// Tells the replica's port for peers, briefs it once there is a cluster, and then judges evidence for it.
async fn run_briefer(
    end: End,
    tell: mpsc::Sender<anyhow::Result<u16>>,
    briefed: oneshot::Receiver<Briefed>,
) -> anyhow::Result<()> {
    let mut duct = match end.open().await {
        Ok(duct) => duct,
        Err(error) => return Ok(tell.send(Err(error))?),
    };
    tell.send(duct.receive().await)?;
    let Ok((briefing, gate)) = briefed.await else { return Ok(()) };
    duct.send(&briefing).await?;
    loop {
        let finding = gate.ask(duct.receive().await?).await?;
        duct.send(&finding).await?;
    }
}

impl Replica for Apart {
    fn sibling(&self) -> Option<Sibling> {
        self.pairing.sibling()
    }

    fn attach(&mut self, attachment: Attachment) -> anyhow::Result<Attached> {
        let Attachment { keeper, briefing, gate, switchboard, troxy, counters, notary, .. } =
            attachment;
        let (sibling, brief) =
            self.sibling().zip(self.brief.take()).context("there is no replica")?;
        let certificate = keeper.vault().certify_link(sibling.link_key)?;
        brief.send(((briefing.clone(), certificate), gate)).ok();
        switchboard.relay = Some((Ipv4Addr::LOCALHOST, self.peer_port).into());

        let end =
            |channel| End::Dialing { pairing: self.pairing.clone(), port: self.duct_port, channel };
        let (to_troxy, to_notary) = (end(TROXY_DUCT), end(NOTARY_DUCT));
        let mut threads =
            vec![Thread::spawn("notary", async || to_notary.open().await?.serve(notary).await)?];
        for (index, counters) in (0..).zip(counters) {
            let end = end(FIRST_COUNTERS_DUCT + index);
            threads.push(Thread::spawn(&format!("trinx-{index}"), async || {
                end.open().await?.serve(counters).await
            })?);
        }
        // They wait on their ducts until the process ends, and so cannot be joined.
        std::mem::forget(threads);

        let outbox = Mailbox::default();
        let (sent, gauges) = (outbox.clone(), vec![outbox.gauge().clone()]);
        let carry = async move {
            // A replica that floods Troxy, or asks and never reads, is not read either.
            let (wakes, yields_to) =
                (vec![troxy.gauge.clone()], vec![troxy.gauge.clone(), sent.gauge().clone()]);
            to_troxy
                .open()
                .await?
                .carry(sent, wakes, yields_to, |message| troxy.post(message))
                .await
        };
        Ok(Attached {
            deliver: Box::new(move |message| match message {
                ToReplica::Signed(..) | ToReplica::Waive(_) | ToReplica::Depose(..) => {
                    outbox.post(message)
                }
                ToReplica::Submit(_) | ToReplica::FindReplies(_) => outbox.offer(message),
            }),
            gauges,
            beside_troxy: Box::new(|| spawn_vital(carry)),
            threads: Vec::new(),
        })
    }
}
