//! Runs the trusted part and the replica in one program, so all of it must be trusted. TrInX and
//! the request authenticator run on their caller's thread, but use the same messages as in split
//! mode. Start reading at [`serve`].

mod splitbft;

use std::process::ExitCode;

use anyhow::Context;
use troika_api::{CompartmentRole, Compartments};
use troika_control::messages::Launch;
use troika_platform::random;
use troika_replica::{ExecutionStage, ReplicaSetup, start_hybster, start_with_lanes};
use troika_runtime::channels::Callee;
use troika_splitbft::CompartmentKeys;
use troika_trusted::{AttachContext, AttachedReplica, ReplicaHandle};
use troika_wire::{Incarnation, Protocol};

pub fn main() -> ExitCode {
    troika_runtime::agent::run(&[CompartmentRole::Single], |launch| {
        serve(
            launch,
            troika_trusted::TrustedComponents::PRODUCTION,
            troika_replica::ReplicaComponents::production(),
        )
    })
}

pub fn serve<E: ExecutionStage>(
    launch: Launch,
    trusted: troika_trusted::TrustedComponents,
    replica: troika_replica::ReplicaComponents<E>,
) -> anyhow::Result<()> {
    troika_trusted::serve_with(launch, trusted, |_| {
        Ok(InProcessReplica { components: replica, keys: None })
    })
}

struct InProcessReplica<E> {
    components: troika_replica::ReplicaComponents<E>,
    keys: Option<CompartmentKeys>,
}

impl<E: ExecutionStage> ReplicaHandle for InProcessReplica<E> {
    fn compartments(&self) -> Option<Compartments> {
        None
    }

    fn can_run(&self, _: Protocol) -> bool {
        true
    }

    /// A blank node does not know its protocol yet, so every node generates SplitBFT keys.
    fn incarnation(
        &mut self,
        salt: [u8; 16],
    ) -> Result<Incarnation, troika_platform::PlatformError> {
        let keys = CompartmentKeys::new([random()?, random()?, random()?], salt);
        Ok(self.keys.insert(keys).keyring.incarnation())
    }

    fn attach(&mut self, attachment: AttachContext) -> anyhow::Result<AttachedReplica> {
        let AttachContext {
            launch,
            keystore,
            start_config,
            owner,
            mesh,
            multiplexer,
            troxy,
            counters,
            authenticator,
            ..
        } = attachment;
        let start = ReplicaSetup {
            start_config,
            owner,
            dir: launch.dir.clone(),
            storage_key: start_config.storage_key(&keystore.lock().storage_secret()),
            mesh,
            multiplexer,
            troxy,
            authenticator: Callee::InProcess(authenticator),
            on_first_pillar_thread: None,
        };
        let (inbox, threads) = match start_config.member_keys.protocol() {
            Protocol::Hybster => {
                start_hybster(counters.into_iter().map(Callee::InProcess), start, &self.components)
            }
            Protocol::SplitBft => {
                let keys = self.keys.take().context("the compartments have no keys")?;
                let lane =
                    splitbft::new_lane(keys, &start_config.context(), &start_config.member_keys);
                start_with_lanes(vec![lane], troika_splitbft::audit, start, &self.components)
            }
        }?;
        Ok(AttachedReplica {
            gauges: inbox.gauges(),
            deliver: Box::new(move |message| inbox.deliver(message)),
            on_troxy_thread: Box::new(|| ()),
            threads,
        })
    }
}
