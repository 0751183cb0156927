//! The Lease service.

use std::time::UNIX_EPOCH;

use bytes::Bytes;
use futures_util::{FutureExt, Stream, TryStreamExt};
use troika_etcd_proto::{
    Done, GrantRequest, LeaseId, LeaseResponse, LeasesResponse, Nothing, TimeToLiveRequest,
    TimeToLiveResponse,
};
use troika_https::budget;
use troika_operations::kv::{KvError, KvOperation, KvOutcome, LeaseState, Revision};
use troika_wire::bundle::UnixMs;

use super::call::check_memory;
use super::error::{EtcdError, Result};
use super::framing::Framing;
use super::reader::MessageReader;
use crate::node::Caller;

const TTL_SECONDS_MIN: i64 = 2;
const TTL_SECONDS_MAX: i64 = 9_000_000_000;
/// A client renews all of its leases on one stream.
const RENEWALS_AT_ONCE: usize = 64;
/// These lists are encoded at once, into a buffer that grows by doubling.
const ENCODED_TIMES: usize = 3;
const ENCODED_ID_BYTES: usize = 64;

pub async fn grant(caller: &Caller, request: GrantRequest) -> Result<LeaseResponse> {
    if request.ttl > TTL_SECONDS_MAX {
        return Err(EtcdError::LONG_LEASE);
    }
    let ttl = request.ttl.max(TTL_SECONDS_MIN);
    let grant =
        KvOperation::GrantAt { id: request.id, ttl_seconds: ttl.cast_unsigned(), arrived: now() };
    let (revision, lease) = order_lease(caller, grant).await?;
    let id = lease.ok_or(EtcdError::UNEXPECTED)?.id;
    Ok(LeaseResponse { header: caller.header(revision), id, ttl })
}

pub async fn revoke(caller: &Caller, LeaseId { id }: LeaseId) -> Result<Done> {
    Ok(Done { header: caller.header(caller.order_kv(KvOperation::Revoke(id)).await?.revision) })
}

pub fn keep_alive(
    caller: Caller,
    framing: Framing,
    reader: MessageReader,
) -> impl Stream<Item = Result<Bytes>> {
    let renew = move |LeaseId { id }| {
        let caller = caller.clone();
        // Spawned, because a body is not polled while its client does not read, and a renewal must
        // not hold its permit meanwhile.
        let renewal = budget::spawn(async move {
            let (revision, lease) = order_lease(&caller, KvOperation::RenewAt(id, now())).await?;
            let ttl = lease.map_or(0, |lease| lease.ttl_seconds.cast_signed());
            let response = LeaseResponse { header: caller.header(revision), id, ttl };
            Ok(framing.frame(&response, true).into())
        });
        renewal.map(|renewed| renewed.ok().flatten().unwrap_or(Err(EtcdError::TIMED_OUT)))
    };
    reader.into_stream().map_ok(renew).try_buffered(RENEWALS_AT_ONCE)
}

pub async fn time_to_live(caller: &Caller, asked: TimeToLiveRequest) -> Result<TimeToLiveResponse> {
    let TimeToLiveRequest { id, keys: with_keys } = asked;
    let (mut keys, mut bytes) = (Vec::<Bytes>::new(), 0);
    loop {
        let keys_after = with_keys.then(|| keys.last().cloned().unwrap_or_default());
        let (revision, lease) =
            order_lease(caller, KvOperation::Inspect { id, keys_after }).await?;
        let gone = TimeToLiveResponse {
            header: caller.header(revision),
            id,
            ttl: -1,
            ..Default::default()
        };
        let Some(lease) = lease else { return Ok(gone) };
        bytes += lease.keys.iter().map(|key| key.len() + size_of::<Bytes>()).sum::<usize>();
        check_memory(ENCODED_TIMES * bytes)?;
        keys.extend(lease.keys);
        if !lease.has_more_keys {
            let [ttl, granted_ttl] =
                [lease.remaining_seconds, lease.ttl_seconds].map(u64::cast_signed);
            return Ok(TimeToLiveResponse { ttl, granted_ttl, keys, ..gone });
        }
    }
}

pub async fn list(caller: &Caller, _: Nothing) -> Result<LeasesResponse> {
    let mut leases: Vec<LeaseId> = Vec::new();
    loop {
        let after = leases.last().map(|last| last.id);
        let reply = caller.order_kv(KvOperation::ListLeases { after }).await?;
        let KvOutcome::Leases(ids, has_more) = reply.outcome else {
            return Err(EtcdError::UNEXPECTED);
        };
        check_memory(ENCODED_ID_BYTES * (leases.len() + ids.len()))?;
        leases.extend(ids.into_iter().map(|id| LeaseId { id }));
        if !has_more {
            return Ok(LeasesResponse { header: caller.header(reply.revision), leases });
        }
    }
}

fn now() -> UnixMs {
    UNIX_EPOCH.elapsed().map_or(0, |since| since.as_millis() as UnixMs)
}

/// Returns `None` instead of an error if the lease does not exist.
async fn order_lease(
    caller: &Caller,
    operation: KvOperation,
) -> Result<(Revision, Option<LeaseState>)> {
    match caller.order_kv(operation).await.map(|reply| (reply.revision, reply.outcome)) {
        Ok((revision, KvOutcome::Lease(lease))) => Ok((revision, Some(lease))),
        Ok(_) => Err(EtcdError::UNEXPECTED),
        Err(EtcdError::Refused(KvError::NoSuchLease)) => {
            Ok((caller.summarize().await?.revision, None))
        }
        Err(error) => Err(error),
    }
}
