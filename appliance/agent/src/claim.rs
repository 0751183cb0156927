//! The claim code. Whoever can see the machine's screen or its folder may claim it.

use std::cell::RefCell;
use std::collections::HashMap;
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use troika_api::{Claim, Claimed, MembershipState, claim_proof};

use crate::files;
use crate::node::Node;

pub const CLAIM_CODE: &str = "claim-code";
pub const PAUSE: Duration = Duration::from_secs(10);
const FREE_GUESSES: u32 = 5;
const GUESSERS_MAX: usize = 4096;
/// Crockford's, which has no two letters that look alike.
const ALPHABET: &[u8; 32] = b"0123456789ABCDEFGHJKMNPQRSTVWXYZ";

/// Whether the text has a code's shape, and not whether it is any node's.
pub fn is_claim_code(text: &str) -> bool {
    text.split('-').map(str::len).eq([4; 4])
}

pub struct Claims {
    path: PathBuf,
    /// By address, so that a guesser cannot keep the owner out: how many were wrong, and the last.
    guesses: RefCell<HashMap<IpAddr, (u32, Instant)>>,
}

pub enum Denial {
    Wrong,
    TooSoon,
    Taken(String),
    Failed(anyhow::Error),
}

impl Claims {
    pub fn new(dir: &Path) -> Self {
        Self { path: dir.join(CLAIM_CODE), guesses: RefCell::default() }
    }

    /// A claimed node keeps its code until it joins, so that an interrupted claim can be repeated.
    pub fn follow(&self, standing: MembershipState) -> anyhow::Result<()> {
        match standing {
            MembershipState::Unclaimed => {
                let letters =
                    troika_platform::random::<16>()?.map(|byte| ALPHABET[usize::from(byte % 32)]);
                let code =
                    letters.chunks(4).map(String::from_utf8_lossy).collect::<Vec<_>>().join("-");
                files::write_atomically(
                    &self.path,
                    format!("{code}\n").as_bytes(),
                    files::PRIVATE,
                )?;
                tracing::info!("this node is unclaimed, and its claim code is {code}");
            }
            MembershipState::Claimed | MembershipState::Candidate => {}
            MembershipState::Member | MembershipState::Removed => {
                _ = std::fs::remove_file(&self.path)
            }
        }
        Ok(())
    }

    /// Once a command has made the node a member.
    pub async fn retire(&self, node: &Node) {
        if !node.0.is_member.get()
            && node.describe().await.is_ok_and(|info| info.standing == MembershipState::Member)
        {
            node.0.is_member.set(true);
            self.follow(MembershipState::Member).ok();
        }
    }

    pub async fn judge(
        &self,
        node: &Node,
        Claim { administrator, proof }: Claim,
        client: IpAddr,
    ) -> Result<Claimed, Denial> {
        let info = node.describe().await.map_err(Denial::Failed)?;
        let code = files::read_if_present(&self.path).map_err(Denial::Failed)?;
        let code = code.filter(|_| {
            !matches!(info.standing, MembershipState::Member | MembershipState::Removed)
        });
        let code = code.ok_or(Denial::Taken("this node is claimed already".into()))?;
        let code = files::decode_file(&self.path, &code).map_err(Denial::Failed)?;
        let node_key = info.evidence.identity.node_key;
        self.count(
            client,
            openssl::memcmp::eq(&proof.0, &claim_proof(&code, administrator, node_key).0),
        )?;
        node.claim(administrator).await.map_err(Denial::Failed)?.map_err(Denial::Taken)?;
        Ok(Claimed { proof: claim_proof(&code, node_key, administrator) })
    }

    fn count(&self, client: IpAddr, is_right: bool) -> Result<(), Denial> {
        let mut guesses = self.guesses.borrow_mut();
        if guesses.len() >= GUESSERS_MAX {
            guesses.retain(|_, (_, last)| last.elapsed() < PAUSE);
        }
        let is_crowded = guesses.len() >= GUESSERS_MAX;
        match guesses.get(&client).copied() {
            Some((wrong, last)) if wrong >= FREE_GUESSES && last.elapsed() < PAUSE => {
                Err(Denial::TooSoon)
            }
            None if is_crowded => Err(Denial::TooSoon),
            _ if is_right => Ok(()),
            before => {
                guesses.insert(
                    client,
                    (before.map_or(0, |(wrong, _)| wrong).saturating_add(1), Instant::now()),
                );
                Err(Denial::Wrong)
            }
        }
    }
}
