//! The Lease service.

use bytes::Bytes;
use futures_util::{FutureExt, Stream, TryStreamExt};
use troika_etcd_proto::{
    Done, GrantRequest, LeaseId, LeaseResponse, LeasesResponse, Nothing, TimeToLiveRequest,
    TimeToLiveResponse,
};
use troika_https::budget;
use troika_operations::kv::{LeaseState, Operation, Outcome, Refusal, Revision};

use super::call::{Call, check_room};
use super::dialect::Dialect;
use super::failure::Failure;
use super::inbox::Inbox;

const TTL_SECONDS_MIN: i64 = 2;
const TTL_SECONDS_MAX: i64 = 9_000_000_000;
/// A client renews all of its leases on one stream.
const RENEWALS_AT_ONCE: usize = 64;
/// These lists are encoded in one piece, into a buffer that doubles.
const ENCODED_TIMES: usize = 3;
const ENCODED_ID_BYTES: usize = 64;

pub async fn grant(call: &Call, request: GrantRequest) -> Result<LeaseResponse, Failure> {
    if request.ttl > TTL_SECONDS_MAX {
        return Err(Failure::LONG_LEASE);
    }
    let ttl = request.ttl.max(TTL_SECONDS_MIN);
    let (revision, lease) =
        ask(call, Operation::Grant { id: request.id, ttl_seconds: ttl.cast_unsigned() }).await?;
    Ok(LeaseResponse {
        header: call.header(revision),
        id: lease.ok_or(Failure::UNEXPECTED)?.id,
        ttl,
    })
}

pub async fn revoke(call: &Call, LeaseId { id }: LeaseId) -> Result<Done, Failure> {
    Ok(Done { header: call.header(call.order(Operation::Revoke(id)).await?.revision) })
}

pub fn keep_alive(
    call: Call,
    dialect: Dialect,
    inbox: Inbox,
) -> impl Stream<Item = Result<Bytes, Failure>> {
    let renew = move |LeaseId { id }| {
        let call = call.clone();
        // Nothing polls a body whose client does not read, and a renewal must not keep its turn.
        let renewal = budget::spawn(async move {
            let (revision, lease) = ask(&call, Operation::Renew(id)).await?;
            let ttl = lease.map_or(0, |lease| lease.ttl_seconds.cast_signed());
            let response = LeaseResponse { header: call.header(revision), id, ttl };
            Ok(dialect.frame(&response, true).into())
        });
        renewal.map(|renewed| renewed.ok().flatten().unwrap_or(Err(Failure::TIMED_OUT)))
    };
    inbox.all().map_ok(renew).try_buffered(RENEWALS_AT_ONCE)
}

pub async fn time_to_live(
    call: &Call,
    TimeToLiveRequest { id, keys: with_keys }: TimeToLiveRequest,
) -> Result<TimeToLiveResponse, Failure> {
    let (mut keys, mut bytes) = (Vec::<Bytes>::new(), 0);
    loop {
        let keys_after = with_keys.then(|| keys.last().cloned().unwrap_or_default());
        let (revision, lease) = ask(call, Operation::Inspect { id, keys_after }).await?;
        let gone =
            TimeToLiveResponse { header: call.header(revision), id, ttl: -1, ..Default::default() };
        let Some(lease) = lease else { return Ok(gone) };
        bytes += lease.keys.iter().map(|key| key.len() + size_of::<Bytes>()).sum::<usize>();
        check_room(ENCODED_TIMES * bytes)?;
        keys.extend(lease.keys);
        if !lease.has_more_keys {
            let [ttl, granted_ttl] =
                [lease.remaining_seconds, lease.ttl_seconds].map(u64::cast_signed);
            return Ok(TimeToLiveResponse { ttl, granted_ttl, keys, ..gone });
        }
    }
}

pub async fn list(call: &Call, _: Nothing) -> Result<LeasesResponse, Failure> {
    let mut leases: Vec<LeaseId> = Vec::new();
    loop {
        let told =
            call.order(Operation::ListLeases { after: leases.last().map(|last| last.id) }).await?;
        let Outcome::Leases(ids, has_more) = told.outcome else { return Err(Failure::UNEXPECTED) };
        check_room(ENCODED_ID_BYTES * (leases.len() + ids.len()))?;
        leases.extend(ids.into_iter().map(|id| LeaseId { id }));
        if !has_more {
            return Ok(LeasesResponse { header: call.header(told.revision), leases });
        }
    }
}

/// That a lease is gone is no error here.
async fn ask(call: &Call, operation: Operation) -> Result<(Revision, Option<LeaseState>), Failure> {
    match call.order(operation).await.map(|told| (told.revision, told.outcome)) {
        Ok((revision, Outcome::Lease(lease))) => Ok((revision, Some(lease))),
        Ok(_) => Err(Failure::UNEXPECTED),
        Err(Failure::Refused(Refusal::NoSuchLease)) => Ok((call.summarize().await?.revision, None)),
        Err(failure) => Err(failure),
    }
}
