//! TrInX: the trusted counters that keep a replica from saying two things.
//!
//! Each pillar has an instance of its own. A certificate is an HMAC under a key that only TrInX
//! instances hold, over the issuer (epoch, node, incarnation, pillar) and a [`Statement`]:
//!
//! | Steps | Certificate | Issued if |
//! |---|---|---|
//! | with `from` | continuing | the counter is at `from`, and `to` is not below it |
//! | without `from` | independent | `to` is above the counter |
//! | several | multi-counter | every step is allowed; they happen together or not at all |
//! | none | trusted MAC | always |

use troika_wire::counters::{Answer, COUNTERS, Call, Certificate, CounterValue, Statement, Step};
use troika_wire::{Epoch, Incarnation, MacKey, Membership, NodeId, Tag};

pub struct Trinx {
    key: MacKey,
    members: Membership,
    node: NodeId,
    incarnation: Incarnation,
    pillar: u8,
    counters: [CounterValue; COUNTERS],
}

type Issuer = (Epoch, NodeId, Incarnation, u8);

impl Trinx {
    /// Must be called once for each pillar in an incarnation's life, as counters start at zero.
    pub fn new(
        cluster_key: &MacKey,
        members: Membership,
        node: NodeId,
        incarnation: Incarnation,
        pillar: u8,
    ) -> Self {
        let start = CounterValue { epoch: members.epoch(), view: 0, order: 0 };
        let key = cluster_key.derive("trinx");
        Self { key, members, node, incarnation, pillar, counters: [start; COUNTERS] }
    }

    pub fn answer(&mut self, call: &Call) -> Answer {
        match call {
            Call::Certify(statement) => {
                self.certify(statement).map_or(Answer::Refused, Answer::Certified)
            }
            Call::Verify(certificates) if certificates.iter().all(|one| self.verify(one)) => {
                Answer::Verified
            }
            Call::Verify(_) => Answer::Refused,
        }
    }

    pub fn certify(&mut self, statement: &Statement) -> Option<Tag> {
        let mut counters = self.counters;
        for Step { counter, from, to } in &statement.steps {
            let value = counters.get_mut(usize::from(*counter))?;
            let allowed = match from {
                Some(from) => from == value && to >= from,
                None => to > value,
            };
            if !allowed || to.epoch != self.members.epoch() {
                return None;
            }
            *value = *to;
        }
        self.counters = counters;
        let issuer: Issuer = (self.members.epoch(), self.node, self.incarnation, self.pillar);
        Some(self.key.tag(&(issuer, statement)))
    }

    /// Only the incarnation that this epoch names for a node can speak for it.
    pub fn verify(&self, certificate: &Certificate) -> bool {
        let Certificate { issuer, pillar, statement, tag } = certificate;
        self.members.incarnation(*issuer).is_some_and(|incarnation| {
            let issuer: Issuer = (self.members.epoch(), *issuer, incarnation, *pillar);
            self.key.verify(&(issuer, statement), tag)
        })
    }
}

#[cfg(test)]
mod tests;
