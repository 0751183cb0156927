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
use troika_wire::epoch::{EpochCertificate, MemberKeys};
use troika_wire::{Epoch, Incarnation, MacKey, Membership, NodeId, ReplicaContext, Tag};

pub struct Trinx {
    verifier: Verifier,
    roster: MemberKeys,
    seat: ReplicaContext,
    pillar: u8,
    counters: [CounterValue; COUNTERS],
}

/// Checks certificates of any epoch. Only a member's TrInX certifies in an epoch, so a caller who
/// names the wrong members gains nothing.
pub struct Verifier(MacKey);

type Issuer = (Epoch, NodeId, Incarnation, u8);

impl Verifier {
    pub fn new(cluster_key: &MacKey) -> Self {
        Self(cluster_key.derive("trinx"))
    }

    pub fn verify(&self, members: &Membership, certificate: &Certificate) -> bool {
        let Certificate { issuer, pillar, statement, tag } = certificate;
        members.incarnation(*issuer).is_some_and(|incarnation| {
            let issuer: Issuer = (members.epoch(), *issuer, incarnation, *pillar);
            self.0.verify(&(issuer, statement), tag)
        })
    }
}

impl Trinx {
    /// Must be called once for each pillar in an incarnation's life, as counters start at zero.
    /// It certifies nothing until it has entered an epoch.
    pub fn new(
        cluster_key: &MacKey,
        roster: &MemberKeys,
        seat: &ReplicaContext,
        pillar: u8,
    ) -> Self {
        let seat = ReplicaContext { members: roster.genesis().members().clone(), ..seat.clone() };
        let counters = [CounterValue::default(); COUNTERS];
        Self {
            verifier: Verifier::new(cluster_key),
            roster: roster.clone(),
            seat,
            pillar,
            counters,
        }
    }

    pub fn answer(&mut self, call: &Call) -> Answer {
        let holds = match call {
            Call::Certify(statement) => {
                return self.certify(statement).map_or(Answer::Refused, Answer::Certified);
            }
            Call::Verify(certificates) => certificates.iter().all(|one| self.verify(one)),
            Call::Enter(certificate) => self.enter(certificate),
        };
        if holds { Answer::Verified } else { Answer::Refused }
    }

    /// It never takes the replica's word for the epoch.
    fn enter(&mut self, certificate: &EpochCertificate) -> bool {
        let members = certificate.members();
        let is_valid = members.epoch() > self.seat.members.epoch()
            && members.includes(self.seat.me, self.seat.incarnation)
            && certificate.start.successor.is_none()
            && self.roster.verify(certificate);
        if is_valid {
            self.seat.members = members.clone();
            self.counters = [CounterValue { epoch: members.epoch(), view: 0, order: 0 }; COUNTERS];
        }
        is_valid
    }

    pub fn certify(&mut self, statement: &Statement) -> Option<Tag> {
        let (epoch, mut counters) = (self.seat.members.epoch(), self.counters);
        for Step { counter, from, to } in &statement.steps {
            let value = counters.get_mut(usize::from(*counter))?;
            let allowed = match from {
                Some(from) => from == value && to >= from,
                None => to > value,
            };
            if !allowed || to.epoch != epoch {
                return None;
            }
            *value = *to;
        }
        self.counters = counters;
        let issuer: Issuer = (epoch, self.seat.me, self.seat.incarnation, self.pillar);
        self.seat.is_member().then(|| self.verifier.0.tag(&(issuer, statement)))
    }

    /// Only the incarnation that this epoch names for a node can speak for it.
    pub fn verify(&self, certificate: &Certificate) -> bool {
        self.verifier.verify(&self.seat.members, certificate)
    }
}

#[cfg(test)]
mod tests;
