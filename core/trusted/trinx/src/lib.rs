//! TrInX: the trusted counters that prevent a replica from equivocating. It runs in the trusted
//! compartment and is trusted to fail only by crashing. Start with [`Trinx::certify`].
//!
//! Each pillar has an instance of its own. A certificate is an HMAC under a key that only TrInX
//! instances hold, over the issuer (epoch, node, incarnation, pillar) and a [`CounterStatement`]:
//!
//! | Steps | Certificate | Issued if |
//! |---|---|---|
//! | with `from` | continuing | the counter is at `from`, and `to` is not below it |
//! | without `from` | independent | `to` is above the counter |
//! | several | multi-counter | every step is allowed; they happen together or not at all |
//! | none | trusted MAC | always |

use troika_wire::counters::{
    COUNTERS, Certificate, CounterRequest, CounterResponse, CounterStatement, CounterStep,
    CounterValue,
};
use troika_wire::epoch::{EpochCertificate, MemberKeys};
use troika_wire::{Epoch, Incarnation, MacKey, Membership, NodeId, ReplicaContext, Tag};

pub struct Trinx {
    verifier: CertificateVerifier,
    member_keys: MemberKeys,
    context: ReplicaContext,
    pillar: u8,
    counters: [CounterValue; COUNTERS],
}

/// Checks certificates of any epoch. Only a member's TrInX certifies in an epoch, so a caller who
/// names the wrong members gains nothing.
pub struct CertificateVerifier(MacKey);

type Issuer = (Epoch, NodeId, Incarnation, u8);

impl CertificateVerifier {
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
    /// Must be called only once per pillar and incarnation, because counters start at zero. The
    /// instance certifies nothing until it has entered an epoch.
    pub fn new(
        cluster_key: &MacKey,
        member_keys: &MemberKeys,
        context: &ReplicaContext,
        pillar: u8,
    ) -> Self {
        let context =
            ReplicaContext { members: member_keys.genesis().members().clone(), ..context.clone() };
        let counters = [CounterValue::default(); COUNTERS];
        Self {
            verifier: CertificateVerifier::new(cluster_key),
            member_keys: member_keys.clone(),
            context,
            pillar,
            counters,
        }
    }

    pub fn handle_request(&mut self, call: &CounterRequest) -> CounterResponse {
        let is_valid = match call {
            CounterRequest::Certify(statement) => {
                return self
                    .certify(statement)
                    .map_or(CounterResponse::Refused, CounterResponse::Certified);
            }
            CounterRequest::Verify(certificates) => certificates.iter().all(|one| self.verify(one)),
            CounterRequest::Enter(certificate) => self.enter(certificate),
        };
        if is_valid { CounterResponse::Verified } else { CounterResponse::Refused }
    }

    /// Verifies the epoch certificate itself, because the replica is not trusted.
    fn enter(&mut self, certificate: &EpochCertificate) -> bool {
        let members = certificate.members();
        let is_valid = members.epoch() > self.context.members.epoch()
            && members.includes(self.context.me, self.context.incarnation)
            && certificate.start.successor.is_none()
            && self.member_keys.verify(certificate);
        if is_valid {
            self.context.members = members.clone();
            self.counters = [CounterValue { epoch: members.epoch(), view: 0, order: 0 }; COUNTERS];
        }
        is_valid
    }

    pub fn certify(&mut self, statement: &CounterStatement) -> Option<Tag> {
        let (epoch, mut counters) = (self.context.members.epoch(), self.counters);
        for CounterStep { counter, from, to } in &statement.steps {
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
        let issuer: Issuer = (epoch, self.context.me, self.context.incarnation, self.pillar);
        self.context.is_member().then(|| self.verifier.0.tag(&(issuer, statement)))
    }

    /// Accepts certificates only from the incarnation that this epoch lists for the issuer.
    pub fn verify(&self, certificate: &Certificate) -> bool {
        self.verifier.verify(&self.context.members, certificate)
    }
}

#[cfg(test)]
mod tests;
