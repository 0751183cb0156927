//! The replies to writes that came with an idempotency key, for a day of agreed time.

use serde::{Deserialize, Serialize};
use troika_store::{State, Table};
use troika_wire::Digest;
use troika_wire::bundle::UnixMs;
use troika_wire::codec::{decode, encode};
use troika_wire::envelope::{IdempotencyKey, Outcome, Reply};

const REPLIES: Table = Table(3);
/// The keys in the order of their first use, each with its time.
const QUEUE: Table = Table(4);
pub const KEPT_MS: UnixMs = 24 * 60 * 60 * 1000;
/// Spreads the work when many expire at once.
const EXPIRIES_PER_BATCH_MAX: usize = 1024;

#[derive(Default, Serialize, Deserialize)]
pub struct OnceReplies {
    first: u64,
    end: u64,
    /// Nothing expires before it.
    quiet_until: UnixMs,
    /// Until the nodes' clocks first agree there is no time, so keys from then count from here.
    dawn: UnixMs,
}

pub fn earlier_outcome(once: &IdempotencyKey, state: &State) -> Option<Outcome> {
    let (fingerprint, reply): (Digest, Reply) = decode(&state.get(REPLIES, &once.key.0)?).ok()?;
    Some(if fingerprint == once.fingerprint { Outcome::Replied(reply) } else { Outcome::KeyReused })
}

impl OnceReplies {
    pub fn remember(
        &mut self,
        once: &IdempotencyKey,
        reply: &Reply,
        time: UnixMs,
        state: &mut State,
    ) {
        state.put(REPLIES, &once.key.0, encode(&(once.fingerprint, reply)).into());
        state.put(QUEUE, &self.end.to_be_bytes(), encode(&(once.key, time)).into());
        self.end += 1;
    }

    pub fn expire(&mut self, time: UnixMs, state: &mut State) {
        if self.dawn == 0 {
            self.dawn = time;
        }
        for number in (self.first..self.end).take(EXPIRIES_PER_BATCH_MAX) {
            let entry = (time >= self.quiet_until)
                .then(|| state.get(QUEUE, &number.to_be_bytes()))
                .flatten();
            let Some((key, used)) = entry.and_then(|bytes| decode::<(Digest, UnixMs)>(&bytes).ok())
            else {
                return;
            };
            self.quiet_until = used.max(self.dawn).saturating_add(KEPT_MS);
            if time < self.quiet_until {
                return;
            }
            state.delete_present(REPLIES, &key.0);
            state.delete(QUEUE, &number.to_be_bytes());
            self.first += 1;
        }
    }
}
