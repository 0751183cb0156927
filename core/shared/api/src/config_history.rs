//! A cluster's configuration history, which anyone who knows the cluster's id can verify.

use serde::{Deserialize, Serialize};
use troika_wire::epoch::{EpochCertificate, MemberKeys};
use troika_wire::term::Term;
use troika_wire::{Digest, Protocol};

use crate::{Blob, Isolation, Mode, PublicKey};

/// The cluster's initial configuration, which never changes. Its digest is the cluster's id.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "(Mode, Layout, Term)", into = "(Mode, Layout, Term)")]
pub struct Genesis {
    pub mode: Mode,
    pub protocol: Protocol,
    pub isolation: Isolation,
    pub first_term: Term,
}

/// Protocol and isolation share one byte. For Hybster it equals the encoding of the isolation.
#[derive(Serialize, Deserialize)]
enum Layout {
    HybsterSingle,
    HybsterSplit,
    SplitBftSingle,
    SplitBftSplit,
}

impl From<(Mode, Layout, Term)> for Genesis {
    fn from((mode, layout, first_term): (Mode, Layout, Term)) -> Self {
        let (protocol, isolation) = match layout {
            Layout::HybsterSingle => (Protocol::Hybster, Isolation::Single),
            Layout::HybsterSplit => (Protocol::Hybster, Isolation::Split),
            Layout::SplitBftSingle => (Protocol::SplitBft, Isolation::Single),
            Layout::SplitBftSplit => (Protocol::SplitBft, Isolation::Split),
        };
        Self { mode, protocol, isolation, first_term }
    }
}

impl From<Genesis> for (Mode, Layout, Term) {
    fn from(Genesis { mode, protocol, isolation, first_term }: Genesis) -> Self {
        let layout = match (protocol, isolation) {
            (Protocol::Hybster, Isolation::Single) => Layout::HybsterSingle,
            (Protocol::Hybster, Isolation::Split) => Layout::HybsterSplit,
            (Protocol::SplitBft, Isolation::Single) => Layout::SplitBftSingle,
            (Protocol::SplitBft, Isolation::Split) => Layout::SplitBftSplit,
        };
        (mode, layout, first_term)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ConfigHistory {
    pub genesis: Genesis,
    pub handovers: Vec<EpochCertificate>,
}

impl ConfigHistory {
    /// Decodes the history that a node presents, if it verifies.
    pub fn decode_verified(encoded: Option<&Blob>) -> Option<Self> {
        encoded?.decode::<Self>().ok().filter(|history| history.verify().is_some())
    }

    pub fn cluster(&self) -> Digest {
        Digest::of("charter", &self.genesis)
    }

    /// All terms, oldest first.
    pub fn terms(&self) -> impl DoubleEndedIterator<Item = &Term> {
        let later = self.handovers.iter().filter_map(|one| one.start.successor.as_deref());
        [&self.genesis.first_term].into_iter().chain(later.map(|successor| &successor.term))
    }

    pub fn term(&self) -> &Term {
        self.terms().next_back().unwrap_or(&self.genesis.first_term)
    }

    pub fn ever_included(&self, node: &PublicKey) -> bool {
        self.terms().any(|term| term.nodes.contains(node))
    }

    /// Returns the latest term's member keys, if each term's handover is validly signed.
    pub fn verify(&self) -> Option<MemberKeys> {
        let keys: Vec<_> = self.genesis.first_term.nodes.iter().map(|key| key.0).collect();
        let first = MemberKeys::new(self.genesis.protocol, self.cluster(), &keys).ok()?;
        self.handovers
            .iter()
            .try_fold(first, |member_keys, handover| member_keys.next_term(handover))
    }
}

#[cfg(test)]
mod tests {
    use troika_wire::codec::{decode, encode};

    use super::*;

    #[test]
    fn a_genesis_stored_without_a_protocol_is_hybster_and_keeps_its_encoding() {
        let first_term =
            Term { number: 0, nodes: vec![], settings: Default::default(), secrets: "".into() };
        for isolation in [Isolation::Single, Isolation::Split] {
            let stored = encode(&(Mode::Sgx, isolation, &first_term));
            let genesis: Genesis = decode(&stored).unwrap();
            assert_eq!((genesis.protocol, genesis.isolation), (Protocol::Hybster, isolation));
            assert_eq!(encode(&genesis), stored);

            let other = Genesis { protocol: Protocol::SplitBft, ..genesis };
            assert_eq!(decode::<Genesis>(&encode(&other)).unwrap(), other);
        }
    }
}
