//! The claim code, which gives a new node its first administrator. Anyone who can see the machine's
//! screen or the node's folder can claim it.

use std::cell::RefCell;
use std::collections::HashMap;
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use hyper::StatusCode;
use troika_api::{Claim, Claimed, MembershipState, claim_proof};
use troika_control::messages::AgentRequest;

use super::http::{HttpError, unavailable};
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
    ) -> Result<Claimed, HttpError> {
        let info = node.describe().await.map_err(unavailable)?;
        let code = match info.membership {
            MembershipState::Member | MembershipState::Removed => None,
            _ => files::parse_optional(&self.path, Ok).map_err(unavailable)?,
        };
        let code = code.ok_or((StatusCode::CONFLICT, "this node is claimed already".to_owned()))?;
        let node_key = info.evidence.identity.node_key;
        let expected = claim_proof(&code, administrator, node_key);
        self.record_guess(client, openssl::memcmp::eq(&proof.0, &expected.0))?;
        let reply = node.0.request(AgentRequest::Claim(administrator)).await;
        reply.map_err(unavailable)?.map_err(|why| (StatusCode::CONFLICT, why))?;
        Ok(Claimed { proof: claim_proof(&code, node_key, administrator) })
    }

    fn record_guess(&self, client: IpAddr, is_right: bool) -> Result<(), HttpError> {
        let mut guesses = self.guesses.borrow_mut();
        if guesses.len() >= GUESSERS_MAX {
            guesses.retain(|_, (_, last)| last.elapsed() < PAUSE);
        }
        let (wrong, must_wait) = match guesses.get(&client) {
            Some(&(wrong, last)) => (wrong, wrong >= FREE_GUESSES && last.elapsed() < PAUSE),
            None => (0, guesses.len() >= GUESSERS_MAX),
        };
        if must_wait {
            let why = "too many wrong claim codes; wait ten seconds";
            return Err((StatusCode::TOO_MANY_REQUESTS, why.into()));
        }
        if !is_right {
            guesses.insert(client, (wrong.saturating_add(1), Instant::now()));
            return Err((StatusCode::FORBIDDEN, "that is not this node's claim code".into()));
        }
        Ok(())
    }
}
