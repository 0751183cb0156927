//! Which nodes make up a cluster, in a form that anyone can check who knows the cluster's id.

use serde::{Deserialize, Serialize};
use troika_wire::epoch::{EpochCertificate, Roster};
use troika_wire::term::Term;
use troika_wire::{Digest, Protocol};

use crate::{Isolation, Mode, PublicKey};

/// What never changes. Its digest is the cluster's id.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Charter {
    pub mode: Mode,
    pub isolation: Isolation,
    pub first_term: Term,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Lineage {
    pub charter: Charter,
    pub handovers: Vec<EpochCertificate>,
}

impl Lineage {
    pub fn cluster(&self) -> Digest {
        Digest::of("charter", &self.charter)
    }

    /// The first one first.
    pub fn terms(&self) -> impl DoubleEndedIterator<Item = &Term> {
        let later = self.handovers.iter().filter_map(|one| one.start.successor.as_deref());
        [&self.charter.first_term].into_iter().chain(later.map(|successor| &successor.term))
    }

    pub fn term(&self) -> &Term {
        self.terms().next_back().unwrap_or(&self.charter.first_term)
    }

    pub fn has_named(&self, node: &PublicKey) -> bool {
        self.terms().any(|term| term.nodes.contains(node))
    }

    /// The latest term's, if each term was handed over by the one before.
    pub fn verify(&self) -> Option<Roster> {
        let keys: Vec<_> = self.charter.first_term.nodes.iter().map(|key| key.0).collect();
        let first = Roster::new(Protocol::Hybster, self.cluster(), &keys).ok()?;
        self.handovers.iter().try_fold(first, |roster, handover| roster.after(handover))
    }
}
