//! The Election service.

use bytes::Bytes;
use futures_util::Stream;
use troika_etcd_proto::request_op::Request;
use troika_etcd_proto::{
    CampaignRequest, CampaignResponse, Done, Event, LeaderKey, LeaderRequest, LeaderResponse,
    ProclaimRequest, PutRequest, RangeRequest, WatchCreate, event,
};
use troika_operations::kv::KvError;

use super::error::{EtcdError, GrpcCode, Result};
use super::framing::Framing;
use super::reader::MessageReader;
use super::subscription::Subscription;
use super::watch::READER_TIMEOUT;
use super::writer::MessageWriter;
use super::{keys, queue};
use crate::node::Caller;

// Clients match on these texts.
const NO_LEADER: EtcdError = EtcdError::new(GrpcCode::Unknown, "election: no leader");
const NOT_LEADER: EtcdError = EtcdError::new(GrpcCode::Unknown, "election: not leader");
const NO_LEADER_KEY: EtcdError =
    EtcdError::new(GrpcCode::Unknown, r#""leader" field must be provided"#);

pub async fn campaign(caller: &Caller, request: CampaignRequest) -> Result<CampaignResponse> {
    let CampaignRequest { name, lease, value } = request;
    let (header, own) = queue::win(caller, &name, lease, value).await?;
    let leader = LeaderKey { name, key: own.key, rev: own.create_revision, lease: own.lease };
    Ok(CampaignResponse { header, leader: Some(leader) })
}

pub async fn proclaim(caller: &Caller, request: ProclaimRequest) -> Result<Done> {
    let LeaderKey { key, rev, .. } = request.leader.ok_or(NO_LEADER_KEY)?;
    let is_leader = queue::is_created_at(&key, rev);
    let put = PutRequest { key, value: request.value, ignore_lease: true, ..PutRequest::default() };
    let put = keys::txn(caller, queue::txn(vec![is_leader], [Request::RequestPut(put)])).await?;
    if put.succeeded { Ok(Done { header: put.header }) } else { Err(NOT_LEADER) }
}

pub async fn resign(caller: &Caller, request: ProclaimRequest) -> Result<Done> {
    let LeaderKey { key, rev, .. } = request.leader.ok_or(NO_LEADER_KEY)?;
    let resign = queue::txn(vec![queue::is_created_at(&key, rev)], [queue::deletion(key)]);
    Ok(Done { header: keys::txn(caller, resign).await?.header })
}

pub async fn leader(caller: &Caller, request: LeaderRequest) -> Result<LeaderResponse> {
    let mut found = keys::range(caller, queue::first(&request.name)).await?;
    Ok(LeaderResponse { header: found.header, kv: Some(found.kvs.pop().ok_or(NO_LEADER)?) })
}

pub fn observe(
    caller: Caller,
    framing: Framing,
    mut reader: MessageReader,
) -> impl Stream<Item = Result<Bytes>> {
    MessageWriter::open(READER_TIMEOUT, async move |writer| {
        let LeaderRequest { name } = reader.read_one().await?;
        let send = async |response| writer.send(framing.chunks(response, true)).await;
        loop {
            tokio::select! {
                () = writer.closed() => return Ok(()),
                ended = follow_leader(&caller, &name, &send) => match ended {
                    Ok(()) | Err(EtcdError::Refused(KvError::Compacted(_))) => {}
                    Err(error) => return Err(error),
                },
            }
        }
    })
}

/// Sends each value of one leader. Returns when its key is deleted.
async fn follow_leader(
    caller: &Caller,
    name: &[u8],
    send: impl AsyncFn(LeaderResponse) -> Result<()>,
) -> Result<()> {
    let mut found = keys::range(caller, queue::first(name)).await?;
    let (mut leader, after) = (found.kvs.pop(), queue::watch_after(found.header));
    if leader.is_some() {
        send(LeaderResponse { header: found.header, kv: leader.clone() }).await?;
    }
    let RangeRequest { key, range_end, .. } = queue::first(name);
    let mut changes = Subscription::new(caller, &WatchCreate { key, range_end, ..after })?;
    loop {
        for Event { r#type, kv, .. } in changes.next_events(caller).await?.events {
            let kv = kv.ok_or(EtcdError::UNEXPECTED)?;
            // The first key in an empty queue leads.
            if leader.get_or_insert_with(|| kv.clone()).key != kv.key {
                continue;
            } else if r#type == i32::from(event::Kind::Delete) {
                return Ok(());
            }
            let header = caller.header(kv.mod_revision.cast_unsigned());
            send(LeaderResponse { header, kv: Some(kv) }).await?;
        }
    }
}
