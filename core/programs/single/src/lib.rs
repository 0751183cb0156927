//! A trusted part and a replica in one program. TrInX and the notary answer on their caller's
//! thread, but only by the messages of the boundary.

use std::process::ExitCode;

use troika_api::control::Launch;
use troika_api::{Role, Sibling};
use troika_replica::{Execution, Start};
use troika_runtime::ducts::Callee;
use troika_trusted::{Attached, Attachment, Replica};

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
    troika_trusted::serve_with(launch, trusted, |_, _| Ok(Within(replica)))
}

struct Within<E>(troika_replica::Parts<E>);

impl<E: Execution> Replica for Within<E> {
    fn sibling(&self) -> Option<Sibling> {
        None
    }

    fn attach(&mut self, attachment: Attachment) -> anyhow::Result<Attached> {
        let Attachment {
            launch, keeper, briefing, mesh, switchboard, troxy, counters, notary, ..
        } = attachment;
        let start = Start {
            briefing,
            dir: launch.dir.clone(),
            storage_key: briefing.storage_key(&keeper.vault().storage_secret()),
            mesh,
            switchboard,
            troxy,
            counters: counters.into_iter().map(Callee::Here).collect(),
            notary: Callee::Here(notary),
            beside_first_pillar: Box::new(drop),
        };
        let (inbox, threads) = troika_replica::start(start, &self.0)?;
        Ok(Attached {
            gauges: inbox.gauges(),
            deliver: Box::new(move |message| inbox.deliver(message)),
            beside_troxy: Box::new(|| ()),
            threads,
        })
    }
}
