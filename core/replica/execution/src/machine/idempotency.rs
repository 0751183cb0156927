//! Saves the replies to writes that had an idempotency key, for one day of agreed time.

use serde::{Deserialize, Serialize};
use troika_store::{Keyspace, State};
use troika_wire::Digest;
use troika_wire::bundle::UnixMs;
use troika_wire::codec::{decode, encode};
use troika_wire::envelope::{IdempotencyKey, Reply, RequestOutcome};

const REPLIES: Keyspace = Keyspace(3);
/// The keys in the order of their first use, each with its time.
const QUEUE: Keyspace = Keyspace(4);
pub const RETENTION_MS: UnixMs = 24 * 60 * 60 * 1000;
/// Spreads the work when many expire at once.
const EXPIRIES_PER_BATCH_MAX: usize = 1024;

#[derive(Default, Serialize, Deserialize)]
pub struct IdempotentReplies {
    first: u64,
    end: u64,
    /// Nothing expires before it.
    next_expiry: UnixMs,
    /// There is no time until the nodes' clocks first agree, so earlier keys age from this time.
    first_agreed_time: UnixMs,
}

pub fn saved_outcome(key: &IdempotencyKey, state: &State) -> Option<RequestOutcome> {
    let (fingerprint, reply): (Digest, Reply) = decode(&state.get(REPLIES, &key.key.0)?).ok()?;
    let is_same = fingerprint == key.fingerprint;
    Some(if is_same { RequestOutcome::Replied(reply) } else { RequestOutcome::KeyReused })
}

impl IdempotentReplies {
    pub fn record(&mut self, key: &IdempotencyKey, reply: &Reply, time: UnixMs, state: &mut State) {
        state.put(REPLIES, key.key.0.to_vec().into(), encode(&(key.fingerprint, reply)).into());
        state.put_new(
            QUEUE,
            self.end.to_be_bytes().to_vec().into(),
            encode(&(key.key, time)).into(),
        );
        self.end += 1;
    }

    pub fn expire(&mut self, time: UnixMs, state: &mut State) {
        if self.first_agreed_time == 0 {
            self.first_agreed_time = time;
        }
        for number in (self.first..self.end).take(EXPIRIES_PER_BATCH_MAX) {
            let is_due = time >= self.next_expiry;
            let entry = if is_due { state.get(QUEUE, &number.to_be_bytes()) } else { None };
            let Some(Ok((key, used))) = entry.map(|it| decode::<(Digest, UnixMs)>(&it)) else {
                return;
            };
            self.next_expiry = used.max(self.first_agreed_time).saturating_add(RETENTION_MS);
            if time < self.next_expiry {
                return;
            }
            state.delete(REPLIES, key.0.to_vec().into());
            state.delete(QUEUE, number.to_be_bytes().to_vec().into());
            self.first += 1;
        }
    }
}
