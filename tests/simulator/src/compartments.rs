//! What a node has under SplitBFT in place of pillars and TrInX.

use rand::RngExt;
use troika_broker::BrokerLane;
use troika_splitbft::{
    Answer, Call, Confirmation, Gate, Keyring, Memo, Preparation, Role, SecretKey, Voter,
};
use troika_wire::Seat;
use troika_wire::epoch::Roster;

use crate::Rng;

pub struct Keys {
    secret: [SecretKey; 3],
    pub keyring: Keyring,
}

pub struct Compartments {
    pub broker: BrokerLane,
    pub gate: Gate,
    preparation: Preparation,
    confirmation: Confirmation,
    /// What whoever takes a compartment over gets: its key, without its scruples.
    pub copies: [Voter; 3],
}

impl Keys {
    pub fn draw(rng: &mut Rng) -> Self {
        let secret = [(); 3].map(|()| SecretKey::from_seed(&rng.random()));
        let keyring =
            Keyring { keys: secret.each_ref().map(SecretKey::public), salt: rng.random() };
        Self { secret, keyring }
    }
}

impl Compartments {
    pub fn new(keys: Keys, seat: &Seat, roster: &Roster, memo: &Memo) -> Self {
        let copies =
            keys.secret.map(|key| Voter::new(key, keys.keyring, seat, roster, memo.clone()));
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
