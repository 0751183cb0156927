//! A simulated node's SplitBFT components, which replace the pillars and TrInX.

use troika_broker::BrokerLane;
use troika_splitbft::{
    CompartmentKeys, CompartmentRequest, CompartmentResponse, CompartmentSigner, Confirmation,
    ExecutionGate, Preparation, SignatureCache,
};
use troika_wire::ReplicaContext;
use troika_wire::epoch::MemberKeys;
use troika_wire::keyring::VoterRole;

pub struct SplitBftCompartments {
    pub broker: BrokerLane,
    pub gate: ExecutionGate,
    preparation: Preparation,
    confirmation: Confirmation,
    /// Copies of the compartments' signers, with which an attacker can sign anything.
    pub signers: [CompartmentSigner; 3],
}

impl SplitBftCompartments {
    pub fn new(
        keys: CompartmentKeys,
        context: &ReplicaContext,
        member_keys: &MemberKeys,
        signature_cache: &SignatureCache,
    ) -> Self {
        let signers = keys.into_signers(context, member_keys, signature_cache);
        let voter = |role: VoterRole| signers[role as usize].clone();
        Self {
            broker: BrokerLane::new(context, signature_cache.clone()),
            gate: ExecutionGate::new(voter(VoterRole::Execution)),
            preparation: Preparation::new(voter(VoterRole::Preparation)),
            confirmation: Confirmation::new(voter(VoterRole::Confirmation)),
            signers,
        }
    }

    pub fn handle(&mut self, call: CompartmentRequest) -> CompartmentResponse {
        call.dispatch(&mut self.preparation, &mut self.confirmation)
    }
}
