//! The ordering protocols, with their cluster sizes and quorums.

use serde::{Deserialize, Serialize};

use crate::{SettingError, Settings};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
pub enum Protocol {
    #[default]
    Hybster,
    SplitBft,
}

impl std::fmt::Display for Protocol {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str(match self {
            Self::Hybster => "hybster",
            Self::SplitBft => "splitbft",
        })
    }
}

#[derive(Debug, thiserror::Error)]
#[error("a cluster has {allowed} nodes, not {nodes}")]
pub struct MembershipError {
    allowed: &'static str,
    nodes: usize,
}

impl Protocol {
    pub fn check_size(self, nodes: usize) -> Result<(), MembershipError> {
        match (self, nodes) {
            (Self::Hybster, 3 | 5 | 7) | (Self::SplitBft, 4..=7) => Ok(()),
            (Self::Hybster, _) => Err(MembershipError { allowed: "3, 5 or 7", nodes }),
            (Self::SplitBft, _) => Err(MembershipError { allowed: "4 to 7", nodes }),
        }
    }

    pub fn check_settings(self, settings: &Settings) -> Result<(), SettingError> {
        settings.validate()?;
        match self {
            Self::SplitBft if settings.pillars != 1 => Err(SettingError::NoPillars),
            _ => Ok(()),
        }
    }

    pub fn default_settings(self) -> Settings {
        match self {
            Self::Hybster => Settings::default(),
            Self::SplitBft => Settings { pillars: 1, ..Settings::default() },
        }
    }

    /// f: how many of the nodes may be faulty.
    pub fn faults(self, nodes: usize) -> usize {
        match self {
            Self::Hybster => nodes / 2,
            Self::SplitBft => nodes.saturating_sub(1) / 3,
        }
    }

    /// f+1: at least one of this many replicas is correct, so what all of them report is true.
    pub fn quorum(self, nodes: usize) -> usize {
        self.faults(nodes) + 1
    }

    /// n-f: this many nodes intersect every quorum.
    pub fn all_but_faulty(self, nodes: usize) -> usize {
        nodes - self.faults(nodes)
    }

    /// Any two ordering quorums share a voter that cannot equivocate: under Hybster any voter, and
    /// under SplitBFT a correct one.
    pub fn ordering_quorum(self, nodes: usize) -> usize {
        match self {
            Self::Hybster => self.quorum(nodes),
            Self::SplitBft => (nodes + self.quorum(nodes)).div_ceil(2),
        }
    }

    /// Whether bundles are encrypted, because ordering runs where requests must not be readable.
    pub fn encrypts_bundles(self) -> bool {
        self == Self::SplitBft
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ordering_quorums_intersect_and_the_correct_nodes_form_one() {
        for (protocol, sizes) in
            [(Protocol::Hybster, &[3, 5, 7][..]), (Protocol::SplitBft, &[4, 5, 6, 7])]
        {
            let allowed = (0..20).filter(|nodes| protocol.check_size(*nodes).is_ok());
            assert_eq!(allowed.collect::<Vec<_>>(), sizes);
            for nodes in sizes.iter().copied() {
                let (faults, quorum) = (protocol.faults(nodes), protocol.ordering_quorum(nodes));
                let liars = if protocol == Protocol::Hybster { 0 } else { faults };
                assert!(faults > 0 && 2 * quorum - nodes > liars && quorum <= nodes - faults);
            }
        }
    }
}
