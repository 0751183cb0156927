//! RangeStream: sends a range one voted reply at a time, so that its length is not limited.

use bytes::Bytes;
use futures_util::Stream;
use prost::Message;
use troika_etcd_proto::range_request::{SortOrder, SortTarget};
use troika_etcd_proto::request_op::Request;
use troika_etcd_proto::{RangeRequest, RangeResponse, RangeStreamResponse};
use troika_operations::kv::{KvOperation, KvOutcome, KvStepResult, RangeResult};

use super::error::{EtcdError, GrpcCode, Result};
use super::framing::Framing;
use super::keys::to_operation;
use super::range::key_value;
use super::reader::MessageReader;
use super::writer::MessageWriter;
use crate::node::Caller;

const SORTED: EtcdError =
    EtcdError::new(GrpcCode::Unimplemented, "RangeStream does not support custom sort orders");
const FILTERED: EtcdError =
    EtcdError::new(GrpcCode::Unimplemented, "RangeStream does not support revision filters");

pub fn serve(
    caller: Caller,
    framing: Framing,
    mut reader: MessageReader,
) -> impl Stream<Item = Result<Bytes>> {
    MessageWriter::open(caller.node.clients.idle_timeout(), async move |writer| {
        let send = async |part| {
            let response = RangeStreamResponse { range_response: Some(part) };
            writer.send(framing.chunks(response, true)).await
        };
        send_parts(&caller, check(reader.read_one().await?)?, send).await
    })
}

fn check(request: RangeRequest) -> Result<RangeRequest> {
    let RangeRequest {
        min_mod_revision,
        max_mod_revision,
        min_create_revision,
        max_create_revision,
        ..
    } = request;
    if request.sort_target() != SortTarget::Key || request.sort_order() == SortOrder::Descend {
        Err(SORTED)
    } else if [min_mod_revision, max_mod_revision, min_create_revision, max_create_revision]
        != [0; 4]
    {
        Err(FILTERED)
    } else {
        Ok(request)
    }
}

/// Only the last part has the header and the count.
async fn send_parts(
    caller: &Caller,
    request: RangeRequest,
    send: impl AsyncFn(RangeResponse) -> Result<()>,
) -> Result<()> {
    let first = caller.order_kv(to_operation(&Request::RequestRange(request.clone()))).await?;
    let KvOutcome::Ran(mut results) = first.outcome else { return Err(EtcdError::UNEXPECTED) };
    let Some(KvStepResult::Accessed { mut found, .. }) = results.pop() else {
        return Err(EtcdError::UNEXPECTED);
    };
    let (mut wanted, mut count, mut more) = (request.items_max(), 0, false);
    loop {
        let RangeResult { items, rest, .. } = found;
        (count, more) = (count + found.count.cast_signed(), more || items.len() > wanted);
        let kvs = Vec::from_iter(items.into_iter().take(wanted).map(key_value));
        wanted -= kvs.len();
        let Some(rest) = rest else {
            return send(RangeResponse { header: caller.header(first.revision), kvs, more, count })
                .await;
        };
        if !kvs.is_empty() {
            send(RangeResponse { kvs, ..RangeResponse::default() }).await?;
        }
        let next = caller.order_kv(KvOperation::EtcdScan(request.encode_to_vec().into(), rest));
        let KvOutcome::Scanned(next) = next.await?.outcome else {
            return Err(EtcdError::UNEXPECTED);
        };
        found = next;
    }
}
