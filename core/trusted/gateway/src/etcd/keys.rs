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

use super::call::check_memory;
use super::error::{EtcdError, Result};
use super::range::{self, key_value};
use crate::node::Caller;

/// The memory that one part takes as a request, a step and a response together.
const PART_BYTES: usize = 512;

type StepResults = std::vec::IntoIter<KvStepResult>;

pub async fn range(caller: &Caller, request: RangeRequest) -> Result<RangeResponse> {
    match run(caller, Request::RequestRange(request)).await? {
        (header, Response::ResponseRange(response)) => {
            check_memory(response.encoded_len().min(CHUNK_BYTES))?;
            Ok(RangeResponse { header, ..response })
        }
        _ => Err(EtcdError::UNEXPECTED),
    }
}

pub async fn put(caller: &Caller, request: PutRequest) -> Result<PutResponse> {
    match run(caller, Request::RequestPut(request)).await? {
        (header, Response::ResponsePut(response)) => Ok(PutResponse { header, ..response }),
        _ => Err(EtcdError::UNEXPECTED),
    }
}

pub async fn delete(caller: &Caller, request: DeleteRequest) -> Result<DeleteResponse> {
    match run(caller, Request::RequestDeleteRange(request)).await? {
        (header, Response::ResponseDeleteRange(response)) => {
            Ok(DeleteResponse { header, ..response })
        }
        _ => Err(EtcdError::UNEXPECTED),
    }
}

pub async fn txn(caller: &Caller, request: TxnRequest) -> Result<TxnResponse> {
    match run(caller, Request::RequestTxn(request)).await? {
        (header, Response::ResponseTxn(response)) => Ok(TxnResponse { header, ..response }),
        _ => Err(EtcdError::UNEXPECTED),
    }
}

pub async fn compact(caller: &Caller, request: CompactRequest) -> Result<Done> {
    let revision = request.revision.try_into().or(Err(KvError::Compacted(0)))?;
    Ok(Done {
        header: caller.header(caller.order_kv(KvOperation::Compact(revision)).await?.revision),
    })
}

/// Counts a transaction's parts before decoding: two bytes on the wire can take over 100 in memory.
pub fn precheck_txn(bytes: &[u8]) -> Result<()> {
    fn count(TxnOutline { compare, success, failure }: &TxnOutline) -> usize {
        let nested = success.iter().chain(failure).filter_map(|one| one.request_txn.as_deref());
        compare.len() + success.len() + failure.len() + nested.map(count).sum::<usize>()
    }
    let is_within_limit = bytes.len() <= 2 * TXN_PARTS_MAX
        || count(&prost::Message::decode(bytes).map_err(EtcdError::malformed)?) <= TXN_PARTS_MAX;
    if is_within_limit { Ok(()) } else { Err(KvError::TooManyOperations.into()) }
}

pub fn to_operation(request: &Request) -> KvOperation {
    let mut protobuf = Vec::with_capacity(request.encoded_len());
    request.encode(&mut protobuf);
    KvOperation::Etcd(protobuf.into())
}

async fn run(caller: &Caller, mut request: Request) -> Result<(Option<Header>, Response)> {
    check_memory(count_parts(&request) * PART_BYTES)?;
    // Without the flag, both kinds of read share a cache entry.
    let is_serializable = match &mut request {
        Request::RequestRange(range) => std::mem::take(&mut range.serializable),
        _ => false,
    };
    let operation = to_operation(&request);
    let reply = match &request {
        Request::RequestRange(range) if range.encoded_len() < CHUNK_BYTES => {
            caller.read_kv(operation, &range.key, is_serializable).await?
        }
        _ => caller.order_kv(operation).await?,
    };
    let KvOutcome::Ran(results) = reply.outcome else { return Err(EtcdError::UNEXPECTED) };
    Ok((caller.header(reply.revision), respond(caller, &request, &mut results.into_iter()).await?))
}

fn count_parts(request: &Request) -> usize {
    let Request::RequestTxn(TxnRequest { compare, success, failure }) = request else { return 1 };
    let nested = success.iter().chain(failure).filter_map(|one| one.request.as_ref());
    1 + compare.len() + nested.map(count_parts).sum::<usize>()
}

/// Builds the response by following the branches that the program took.
async fn respond(
    caller: &Caller,
    request: &Request,
    results: &mut StepResults,
) -> Result<Response> {
    let (revision, deleted, found) = match (results.next(), request) {
        (Some(KvStepResult::Accessed { revision, deleted, found }), _) => {
            (revision, deleted, found)
        }
        (Some(KvStepResult::Tested(succeeded)), Request::RequestTxn(txn)) => {
            let mut responses = Vec::new();
            let branch = if succeeded { &txn.success } else { &txn.failure };
            for request in branch.iter().filter_map(|operation| operation.request.as_ref()) {
                let response = Box::pin(respond(caller, request, results)).await?;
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
            ..range::finish(caller, request, found).await?
        }),
        Request::RequestPut(put) => {
            let previous =
                caller.collect_items(&KeySelector::One(put.key.clone()), found).await?.pop();
            Response::ResponsePut(PutResponse { header, prev_kv: previous.map(key_value) })
        }
        Request::RequestDeleteRange(delete) => {
            let keys = KeySelector::from_etcd(&delete.key, &delete.range_end)?;
            let previous = caller.collect_items(&keys, found).await?;
            let prev_kvs = previous.into_iter().map(key_value).collect();
            let deleted = deleted.cast_signed();
            Response::ResponseDeleteRange(DeleteResponse { header, deleted, prev_kvs })
        }
        Request::RequestTxn(_) => return Err(EtcdError::UNEXPECTED),
    })
}
