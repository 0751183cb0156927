//! The KV service. A range, a put and a deletion each run as a program of one step.

use prost::Message;
use troika_etcd_proto::request_op::Request;
use troika_etcd_proto::response_op::Response;
use troika_etcd_proto::{
    CompactRequest, DeleteRequest, DeleteResponse, Done, Header, PutRequest, PutResponse,
    RangeRequest, RangeResponse, ResponseOp, TxnOutline, TxnRequest, TxnResponse,
};
use troika_operations::blobs::CHUNK_BYTES;
use troika_operations::kv::{
    KeySelector, KvError, KvOperation, KvOutcome, KvStepResult, TXN_PARTS_MAX,
};

use super::call::{EtcdCall, check_memory};
use super::error::EtcdError;
use super::range::{self, key_value};

/// The memory that one part takes as a request, a step and a response together.
const PART_BYTES: usize = 512;

type Effects = std::vec::IntoIter<KvStepResult>;

pub async fn range(call: &EtcdCall, request: RangeRequest) -> Result<RangeResponse, EtcdError> {
    match run(call, Request::RequestRange(request)).await? {
        (header, Response::ResponseRange(response)) => {
            check_memory(response.encoded_len().min(CHUNK_BYTES))?;
            Ok(RangeResponse { header, ..response })
        }
        _ => Err(EtcdError::UNEXPECTED),
    }
}

pub async fn put(call: &EtcdCall, request: PutRequest) -> Result<PutResponse, EtcdError> {
    match run(call, Request::RequestPut(request)).await? {
        (header, Response::ResponsePut(response)) => Ok(PutResponse { header, ..response }),
        _ => Err(EtcdError::UNEXPECTED),
    }
}

pub async fn delete(call: &EtcdCall, request: DeleteRequest) -> Result<DeleteResponse, EtcdError> {
    match run(call, Request::RequestDeleteRange(request)).await? {
        (header, Response::ResponseDeleteRange(response)) => {
            Ok(DeleteResponse { header, ..response })
        }
        _ => Err(EtcdError::UNEXPECTED),
    }
}

pub async fn txn(call: &EtcdCall, request: TxnRequest) -> Result<TxnResponse, EtcdError> {
    match run(call, Request::RequestTxn(request)).await? {
        (header, Response::ResponseTxn(response)) => Ok(TxnResponse { header, ..response }),
        _ => Err(EtcdError::UNEXPECTED),
    }
}

pub async fn compact(call: &EtcdCall, request: CompactRequest) -> Result<Done, EtcdError> {
    let revision = request.revision.try_into().or(Err(KvError::Compacted(0)))?;
    Ok(Done { header: call.header(call.order(KvOperation::Compact(revision)).await?.revision) })
}

/// Counts a transaction's parts before decoding: two bytes on the wire can take over 100 in memory.
pub fn precheck_txn(bytes: &[u8]) -> Result<(), EtcdError> {
    fn count(TxnOutline { compare, success, failure }: &TxnOutline) -> usize {
        let nested = success.iter().chain(failure).filter_map(|one| one.request_txn.as_deref());
        compare.len() + success.len() + failure.len() + nested.map(count).sum::<usize>()
    }
    let is_within_limit = bytes.len() <= 2 * TXN_PARTS_MAX
        || count(&prost::Message::decode(bytes).map_err(EtcdError::malformed)?) <= TXN_PARTS_MAX;
    if is_within_limit { Ok(()) } else { Err(KvError::TooManyOperations.into()) }
}

async fn run(call: &EtcdCall, request: Request) -> Result<(Option<Header>, Response), EtcdError> {
    check_memory(parts(&request) * PART_BYTES)?;
    let mut protobuf = Vec::with_capacity(request.encoded_len());
    request.encode(&mut protobuf);
    let operation = KvOperation::Etcd(protobuf.into());
    let reply = match &request {
        Request::RequestRange(range) if range.encoded_len() < CHUNK_BYTES => {
            call.read(operation, &range.key).await?
        }
        _ => call.order(operation).await?,
    };
    let KvOutcome::Ran(effects) = reply.outcome else { return Err(EtcdError::UNEXPECTED) };
    Ok((call.header(reply.revision), respond(call, &request, &mut effects.into_iter()).await?))
}

fn parts(request: &Request) -> usize {
    let Request::RequestTxn(TxnRequest { compare, success, failure }) = request else { return 1 };
    let nested = success.iter().chain(failure).filter_map(|one| one.request.as_ref());
    1 + compare.len() + nested.map(parts).sum::<usize>()
}

/// Builds the response by following the branches that the program took.
async fn respond(
    call: &EtcdCall,
    request: &Request,
    effects: &mut Effects,
) -> Result<Response, EtcdError> {
    let (revision, deleted, found) = match (effects.next(), request) {
        (Some(KvStepResult::Accessed { revision, deleted, found }), _) => {
            (revision, deleted, found)
        }
        (Some(KvStepResult::Tested(succeeded)), Request::RequestTxn(txn)) => {
            let mut responses = Vec::new();
            let branch = if succeeded { &txn.success } else { &txn.failure };
            for request in branch.iter().filter_map(|operation| operation.request.as_ref()) {
                let response = Box::pin(respond(call, request, effects)).await?;
                responses.push(ResponseOp { response: Some(response) });
            }
            let header = Some(Header::default());
            return Ok(Response::ResponseTxn(TxnResponse { header, succeeded, responses }));
        }
        _ => return Err(EtcdError::UNEXPECTED),
    };
    let header = Some(Header { revision: revision.cast_signed(), ..Header::default() });
    Ok(match request {
        Request::RequestRange(request) => Response::ResponseRange(RangeResponse {
            header,
            ..range::finish(call, request, found).await?
        }),
        Request::RequestPut(put) => {
            let previous =
                call.collect_items(&KeySelector::One(put.key.clone()), found).await?.pop();
            Response::ResponsePut(PutResponse { header, prev_kv: previous.map(key_value) })
        }
        Request::RequestDeleteRange(delete) => {
            let previous = call
                .collect_items(&KeySelector::from_etcd(&delete.key, &delete.range_end)?, found)
                .await?;
            Response::ResponseDeleteRange(DeleteResponse {
                header,
                deleted: deleted.cast_signed(),
                prev_kvs: previous.into_iter().map(key_value).collect(),
            })
        }
        Request::RequestTxn(_) => return Err(EtcdError::UNEXPECTED),
    })
}
