//! A trusted part and a replica in one program. TrInX and the notary answer on their caller's
//! thread, but only by the messages of the boundary.

mod undivided;

use std::process::ExitCode;

use anyhow::Context;
use troika_api::{Compartments, Role};
use troika_control::messages::Launch;
use troika_platform::random;
use troika_replica::{Execution, Start, start_around, start_hybster};
use troika_runtime::channels::Callee;
use troika_splitbft::NodeKeys;
use troika_trusted::{Attached, Attachment, Replica};
use troika_wire::{Incarnation, Protocol};

pub fn main() -> ExitCode {
    troika_runtime::agent::run(&[Role::Single], |launch| {
        serve(launch, troika_trusted::Parts::PRODUCTION, troika_replica::Parts::production())
    })
}

pub fn serve<E: Execution>(
    launch: Launch,
    trusted: troika_trusted::Parts,
    replica: troika_replica::Parts<E>,
) -> anyhow::Result<()> {
    troika_trusted::serve_with(launch, trusted, |_| Ok(Within { parts: replica, keys: None }))
}

struct Within<E> {
    parts: troika_replica::Parts<E>,
    keys: Option<NodeKeys>,
}

impl<E: Execution> Replica for Within<E> {
    fn siblings(&self) -> Option<Compartments> {
        None
    }

    fn can_run(&self, _: Protocol) -> bool {
        true
    }

    /// A blank node does not know its protocol yet, so each draws the keys.
    fn incarnation(&mut self, salt: [u8; 16]) -> Result<Incarnation, troika_platform::Error> {
        let keys = NodeKeys::new([random()?, random()?, random()?], salt);
        Ok(self.keys.insert(keys).keyring.incarnation())
    }

    fn attach(&mut self, attachment: Attachment) -> anyhow::Result<Attached> {
        let Attachment {
            launch,
            keeper,
            briefing,
            owner,
            mesh,
            switchboard,
            troxy,
            counters,
            notary,
            ..
        } = attachment;
        let start = Start {
            briefing,
            owner,
            dir: launch.dir.clone(),
            storage_key: briefing.storage_key(&keeper.vault().storage_secret()),
            mesh,
            switchboard,
            troxy,
            notary: Callee::Here(notary),
            beside_first_pillar: None,
        };
        let (inbox, threads) = match briefing.roster.protocol() {
            Protocol::Hybster => {
                start_hybster(counters.into_iter().map(Callee::Here), start, &self.parts)
            }
            Protocol::SplitBft => {
                let keys = self.keys.take().context("the compartments have no keys")?;
                let lane = undivided::assemble(keys, &briefing.seat(), &briefing.roster);
                start_around(vec![lane], troika_splitbft::audit, start, &self.parts)
            }
        }?;
        Ok(Attached {
            gauges: inbox.gauges(),
            deliver: Box::new(move |message| inbox.deliver(message)),
            beside_troxy: Box::new(|| ()),
            threads,
        })
    }
}
