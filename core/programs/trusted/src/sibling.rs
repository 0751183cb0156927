//! A replica in a compartment of its own, reached through ducts.

use anyhow::Context;
use serde::Serialize;
use serde::de::DeserializeOwned;
use troika_api::{Compartments, PublicKey, Role};
use troika_control::messages::Launch;
use troika_control::start_config::StartConfig;
use troika_runtime::channels::{End, FIRST_COUNTERS_DUCT, NOTARY_DUCT, Pairing, TROXY_DUCT};
use troika_runtime::links::EXECUTION_CHANNEL;
use troika_runtime::{Mailbox, Outlet, Thread, spawn_vital};
use troika_wire::boundary::{FromBroker, FromReplica, ToReplica};
use troika_wire::envelope::Credential;
use troika_wire::keyring::Keyring;
use troika_wire::ordering::ToOrdering;
use troika_wire::stage::Weigh;
use troika_wire::{Incarnation, Protocol};

use crate::briefer::Briefer;
use crate::orderers::Summoned;
use crate::{Attached, Attachment, Parts, Replica, serve_with};

struct Apart {
    /// It also gets its link certificate and the owner's credential.
    replica: Briefer<(StartConfig, Vec<u8>, Credential, Option<Keyring>)>,
    peer_port: u16,
    voting_key: PublicKey,
    summoned: Option<Summoned>,
    keyring: Option<Keyring>,
}

pub fn serve(launch: Launch, parts: Parts) -> anyhow::Result<()> {
    let port = launch.replica_port.context("the agent named no replica")?;
    serve_with(launch, parts, |outset| {
        let pairing = Pairing::new(outset.platform.clone(), outset.link_key, Role::Replica)?;
        let (replica, (peer_port, voting_key)) = Briefer::meet(pairing, port)?;
        let needs_orderers = outset.protocol == Some(Protocol::SplitBft);
        let summoned = needs_orderers.then(|| Summoned::summon(&outset)).transpose()?;
        Ok(Apart { replica, peer_port, voting_key, summoned, keyring: None })
    })
}

impl Replica for Apart {
    fn siblings(&self) -> Option<Compartments> {
        let splitbft = self.summoned.as_ref().map(Summoned::orderers);
        Some(Compartments { replica: self.replica.sibling, splitbft })
    }

    fn can_run(&self, protocol: Protocol) -> bool {
        self.summoned.is_some() == (protocol == Protocol::SplitBft)
    }

    fn incarnation(&mut self, salt: [u8; 16]) -> Result<Incarnation, troika_platform::Error> {
        self.keyring = self.summoned.as_ref().map(|others| others.keyring(self.voting_key, salt));
        Ok(self.keyring.map_or(Incarnation(salt), |keyring| keyring.incarnation()))
    }

    fn attach(&mut self, mut attachment: Attachment) -> anyhow::Result<Attached> {
        let summoned = self.summoned.as_mut().zip(self.keyring);
        let brief = |(others, keyring): (&mut Summoned, _)| {
            others.brief(keyring, self.replica.port, &mut attachment)
        };
        let to_broker = summoned.map(brief).transpose()?;

        let Attachment {
            keeper, briefing, owner, gate, switchboard, troxy, counters, notary, ..
        } = attachment;
        let certificate = keeper.vault().certify_link(self.replica.sibling.link_key)?;
        self.replica.brief((briefing.clone(), certificate, owner, self.keyring), Some(gate));
        switchboard.relay(EXECUTION_CHANNEL, self.peer_port);

        let to_notary = self.replica.end(NOTARY_DUCT);
        let mut threads =
            vec![Thread::spawn("notary", async || to_notary.open().await?.serve(notary).await)?];
        for (index, counters) in (0..).zip(counters).filter(|_| to_broker.is_none()) {
            let end = self.replica.end(FIRST_COUNTERS_DUCT + index);
            threads.push(Thread::spawn(&format!("trinx-{index}"), async || {
                end.open().await?.serve(counters).await
            })?);
        }
        // They wait on their ducts until the process ends, and so cannot be joined.
        std::mem::forget(threads);
        Ok(route(self.replica.end(TROXY_DUCT), to_broker, troxy))
    }
}

/// What is to be ordered goes to the broker, if there is one.
fn route(to_replica: End, to_broker: Option<End>, troxy: Outlet<FromReplica>) -> Attached {
    let (replica, broker) = (Mailbox::default(), Mailbox::default());
    let (has_broker, gauges) =
        (to_broker.is_some(), vec![replica.gauge().clone(), broker.gauge().clone()]);
    let (for_replica, for_broker) = (replica.clone(), broker.clone());
    Attached {
        deliver: Box::new(move |message| match message {
            ToReplica::Submit(bundle) if has_broker => {
                broker.offer_sparingly(ToOrdering::Submit(bundle))
            }
            ToReplica::Depose(epoch, view) if has_broker => {
                broker.post(ToOrdering::Depose(epoch, view))
            }
            ToReplica::Signed(..) | ToReplica::Waive(_) | ToReplica::Depose(..) => {
                replica.post(message)
            }
            ToReplica::Submit(_) | ToReplica::FindReplies(_) => replica.offer_sparingly(message),
        }),
        gauges,
        beside_troxy: Box::new(move || {
            spawn_vital(carry::<_, FromReplica>(to_replica, for_replica, troxy.clone()));
            if let Some(end) = to_broker {
                spawn_vital(carry::<_, FromBroker>(end, for_broker, troxy));
            }
        }),
        threads: Vec::new(),
    }
}

/// A program that floods Troxy, or asks and never reads, is not read either.
async fn carry<Out: Serialize + Weigh, In: DeserializeOwned + Into<FromReplica>>(
    end: End,
    outbox: Mailbox<Out>,
    troxy: Outlet<FromReplica>,
) -> anyhow::Result<()> {
    let (wakes, yields_to) =
        (vec![troxy.gauge.clone()], vec![troxy.gauge.clone(), outbox.gauge().clone()]);
    let deliver = |message: In| troxy.post(message.into());
    end.open().await?.carry(outbox, wakes, yields_to, deliver).await
}
