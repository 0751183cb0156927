//! Runs the trusted part and the replica in one program, so all of it must be trusted. TrInX and
//! the request authenticator run on their caller's thread, but use the same messages as in split
//! mode. Start reading at [`serve`].

mod splitbft;

use std::process::ExitCode;

use anyhow::Context;
use troika_api::{CompartmentRole, Compartments};
use troika_control::messages::Launch;
use troika_platform::{PlatformError, random};
use troika_replica::{Callee, NewExecutor, ReplicaSetup, start_hybster, start_with_lanes};
use troika_splitbft::CompartmentKeys;
use troika_trusted::{AttachContext, AttachedReplica, ReplicaHandle, TrustedComponents};
use troika_wire::{Incarnation, Protocol};

pub fn main() -> ExitCode {
    troika_runtime::agent::run(&[CompartmentRole::Single], |launch| {
        serve(launch, TrustedComponents::PRODUCTION, troika_replica::new_executor)
    })
}

pub fn serve(
    launch: Launch,
    trusted: TrustedComponents,
    new_executor: NewExecutor,
) -> anyhow::Result<()> {
    troika_trusted::serve_with(launch, trusted, |_| {
        Ok(InProcessReplica { new_executor, keys: None })
    })
}

struct InProcessReplica {
    new_executor: NewExecutor,
    keys: Option<CompartmentKeys>,
}

impl ReplicaHandle for InProcessReplica {
    fn compartments(&self) -> Option<Compartments> {
        None
    }

    fn can_run(&self, _: Protocol) -> bool {
        true
    }

    /// A blank node does not know its protocol yet, so every node generates SplitBFT keys.
    fn incarnation(&mut self, salt: [u8; 16]) -> Result<Incarnation, PlatformError> {
        let keys = CompartmentKeys::new([random()?, random()?, random()?], salt);
        Ok(self.keys.insert(keys).keyring.incarnation())
    }

    fn attach(&mut self, context: AttachContext) -> anyhow::Result<AttachedReplica> {
        let AttachContext { start_config, counters, .. } = context;
        let setup = ReplicaSetup {
            start_config,
            new_executor: self.new_executor,
            owner: context.owner,
            dir: context.launch.dir.clone(),
            storage_key: start_config.storage_key(&context.keystore.lock().storage_secret()),
            mesh: context.mesh,
            multiplexer: context.multiplexer,
            troxy: context.troxy,
            authenticator: Callee::InProcess(context.authenticator),
            on_first_pillar_thread: None,
        };
        let inbox = match start_config.member_keys.protocol() {
            Protocol::Hybster => start_hybster(counters.into_iter().map(Callee::InProcess), setup),
            Protocol::SplitBft => {
                let keys = self.keys.take().context("the compartments have no keys")?;
                let lane =
                    splitbft::new_lane(keys, &start_config.context(), &start_config.member_keys);
                start_with_lanes(vec![lane], troika_splitbft::audit, setup)
            }
        }?;
        Ok(AttachedReplica {
            gauges: inbox.gauges(),
            deliver: Box::new(move |message| inbox.deliver(message)),
            on_troxy_thread: Box::new(|| ()),
        })
    }
}
