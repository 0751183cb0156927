//! What a node has under SplitBFT in place of pillars and TrInX.

use troika_broker::BrokerLane;
use troika_splitbft::{Answer, Call, Confirmation, Gate, Memo, NodeKeys, Preparation, Voter};
use troika_wire::ReplicaContext;
use troika_wire::epoch::MemberKeys;
use troika_wire::keyring::Role;

pub struct Compartments {
    pub broker: BrokerLane,
    pub gate: Gate,
    preparation: Preparation,
    confirmation: Confirmation,
    /// What whoever takes a compartment over gets: its key, without its scruples.
    pub copies: [Voter; 3],
}

impl Compartments {
    pub fn new(keys: NodeKeys, seat: &ReplicaContext, roster: &MemberKeys, memo: &Memo) -> Self {
        let copies = keys.voters(seat, roster, memo);
        let voter = |role: Role| copies[role as usize].clone();
        Self {
            broker: BrokerLane::new(seat, memo.clone()),
            gate: Gate::new(voter(Role::Execution)),
            preparation: Preparation::new(voter(Role::Preparation)),
            confirmation: Confirmation::new(voter(Role::Confirmation)),
            copies,
        }
    }

    pub fn answer(&mut self, call: Call) -> Answer {
        match call {
            Call::Preparation(call) => self.preparation.answer(call),
            Call::Confirmation(call) => self.confirmation.answer(call),
        }
    }
}
