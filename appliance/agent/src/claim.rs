//! The claim code, which gives a new node its first administrator. Anyone who can see the machine's
//! screen or the node's folder can claim it.

use std::cell::RefCell;
use std::collections::HashMap;
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::Context;
use troika_api::{Claim, Claimed, MembershipState, claim_proof};

use crate::files;
use crate::node::NodeHandle;

pub const CLAIM_CODE: &str = "claim-code";
pub const PAUSE: Duration = Duration::from_secs(10);
const FREE_GUESSES: u32 = 5;
const GUESSERS_MAX: usize = 4096;
/// Crockford's base32 alphabet, which has no look-alike characters.
const ALPHABET: &[u8; 32] = b"0123456789ABCDEFGHJKMNPQRSTVWXYZ";

/// Checks only the format of a claim code, not its value.
pub fn is_claim_code(text: &str) -> bool {
    text.split('-').map(str::len).eq([4; 4])
}

pub struct ClaimCode {
    path: PathBuf,
    /// The number of wrong guesses and the time of the last. They are counted per address, so that
    /// an attacker cannot lock the owner out.
    guesses: RefCell<HashMap<IpAddr, (u32, Instant)>>,
}

pub enum ClaimError {
    Wrong,
    TooSoon,
    Taken(String),
    Failed(anyhow::Error),
}

impl ClaimCode {
    pub fn new(dir: &Path) -> Self {
        Self { path: dir.join(CLAIM_CODE), guesses: RefCell::default() }
    }

    /// Creates or removes the code to match the membership state. A claimed node keeps its code
    /// until it joins, so that an interrupted claim can be repeated.
    pub fn update(&self, membership: MembershipState) -> anyhow::Result<()> {
        match membership {
            MembershipState::Unclaimed => {
                let letters =
                    troika_platform::random::<16>()?.map(|byte| ALPHABET[usize::from(byte % 32)]);
                let code =
                    letters.chunks(4).map(String::from_utf8_lossy).collect::<Vec<_>>().join("-");
                let line = format!("{code}\n");
                files::write_atomically(&self.path, line.as_bytes(), files::PRIVATE)?;
                tracing::info!("this node is unclaimed, and its claim code is {code}");
            }
            MembershipState::Claimed | MembershipState::Candidate => {}
            MembershipState::Member | MembershipState::Removed => {
                _ = std::fs::remove_file(&self.path)
            }
        }
        Ok(())
    }

    /// Removes the code once a command has made the node a member.
    pub async fn remove_if_member(&self, node: &NodeHandle) {
        if !node.0.is_member.get()
            && node.describe().await.is_ok_and(|info| info.membership == MembershipState::Member)
        {
            node.0.is_member.set(true);
            self.update(MembershipState::Member).ok();
        }
    }

    pub async fn handle_claim(
        &self,
        node: &NodeHandle,
        Claim { administrator, proof }: Claim,
        client: IpAddr,
    ) -> Result<Claimed, ClaimError> {
        let info = node.describe().await.map_err(ClaimError::Failed)?;
        let code = files::read_if_present(&self.path).map_err(ClaimError::Failed)?;
        let code = code.filter(|_| {
            !matches!(info.membership, MembershipState::Member | MembershipState::Removed)
        });
        let code = code.ok_or(ClaimError::Taken("this node is claimed already".into()))?;
        let code = files::decode_text(&code).with_context(|| files::cannot_use(&self.path));
        let code = code.map_err(ClaimError::Failed)?;
        let node_key = info.evidence.identity.node_key;
        let expected = claim_proof(&code, administrator, node_key);
        self.record_guess(client, openssl::memcmp::eq(&proof.0, &expected.0))?;
        node.claim(administrator).await.map_err(ClaimError::Failed)?.map_err(ClaimError::Taken)?;
        Ok(Claimed { proof: claim_proof(&code, node_key, administrator) })
    }

    fn record_guess(&self, client: IpAddr, is_right: bool) -> Result<(), ClaimError> {
        let mut guesses = self.guesses.borrow_mut();
        if guesses.len() >= GUESSERS_MAX {
            guesses.retain(|_, (_, last)| last.elapsed() < PAUSE);
        }
        let is_full = guesses.len() >= GUESSERS_MAX;
        match guesses.get(&client).copied() {
            Some((wrong, last)) if wrong >= FREE_GUESSES && last.elapsed() < PAUSE => {
                Err(ClaimError::TooSoon)
            }
            None if is_full => Err(ClaimError::TooSoon),
            _ if is_right => Ok(()),
            before => {
                let wrong = before.map_or(0, |(wrong, _)| wrong).saturating_add(1);
                guesses.insert(client, (wrong, Instant::now()));
                Err(ClaimError::Wrong)
            }
        }
    }
}
