//! The KV service. A range, a put and a deletion each run as a program of one step.

use troika_etcd::request_op::Request;
use troika_etcd::response_op::Response;
use troika_etcd::{
    CompactRequest, DeleteRequest, DeleteResponse, Done, Header, PutRequest, PutResponse,
    RangeRequest, RangeResponse, ResponseOp, TxnRequest, TxnResponse,
};
use troika_wire::kv::{Effect, Keys, Operation, Refusal};

use super::call::Call;
use super::compile::{compile, parts};
use super::failure::Failure;
use super::range::{self, key_value, keys_of};
use super::room::Loan;

/// As a request, a step and an answer.
const PART_BYTES: usize = 512;

type Effects = std::vec::IntoIter<Effect>;

pub async fn range(
    call: &Call,
    request: RangeRequest,
    loan: &mut Loan,
) -> Result<RangeResponse, Failure> {
    match run(call, Request::RequestRange(request), loan).await? {
        (header, Response::ResponseRange(response)) => Ok(RangeResponse { header, ..response }),
        _ => Err(Failure::UNEXPECTED),
    }
}

pub async fn put(
    call: &Call,
    request: PutRequest,
    loan: &mut Loan,
) -> Result<PutResponse, Failure> {
    match run(call, Request::RequestPut(request), loan).await? {
        (header, Response::ResponsePut(response)) => Ok(PutResponse { header, ..response }),
        _ => Err(Failure::UNEXPECTED),
    }
}

pub async fn delete(
    call: &Call,
    request: DeleteRequest,
    loan: &mut Loan,
) -> Result<DeleteResponse, Failure> {
    match run(call, Request::RequestDeleteRange(request), loan).await? {
        (header, Response::ResponseDeleteRange(response)) => {
            Ok(DeleteResponse { header, ..response })
        }
        _ => Err(Failure::UNEXPECTED),
    }
}

pub async fn txn(
    call: &Call,
    request: TxnRequest,
    loan: &mut Loan,
) -> Result<TxnResponse, Failure> {
    match run(call, Request::RequestTxn(request), loan).await? {
        (header, Response::ResponseTxn(response)) => Ok(TxnResponse { header, ..response }),
        _ => Err(Failure::UNEXPECTED),
    }
}

pub async fn compact(call: &Call, request: CompactRequest, _: &mut Loan) -> Result<Done, Failure> {
    let revision = request.revision.try_into().or(Err(Refusal::Compacted(0)))?;
    Ok(Done { header: call.header(call.order(Operation::Compact(revision)).await?.revision) })
}

async fn run(
    call: &Call,
    request: Request,
    loan: &mut Loan,
) -> Result<(Option<Header>, Response), Failure> {
    let program = compile(&request)?;
    call.lend(loan, parts(&program) * PART_BYTES)?;
    let (revision, effects) = call.run(program).await?;
    Ok((call.header(revision), respond(call, &request, &mut effects.into_iter(), loan).await?))
}

/// Follows the path that the program took.
async fn respond(
    call: &Call,
    request: &Request,
    effects: &mut Effects,
    loan: &mut Loan,
) -> Result<Response, Failure> {
    let (revision, deleted, found) = match (effects.next(), request) {
        (Some(Effect::Accessed { revision, deleted, found }), _) => (revision, deleted, found),
        (Some(Effect::Tested(succeeded)), Request::RequestTxn(txn)) => {
            let mut responses = Vec::new();
            let branch = if succeeded { &txn.success } else { &txn.failure };
            for request in branch.iter().filter_map(|operation| operation.request.as_ref()) {
                let response = Box::pin(respond(call, request, effects, loan)).await?;
                responses.push(ResponseOp { response: Some(response) });
            }
            let header = Some(Header::default());
            return Ok(Response::ResponseTxn(TxnResponse { header, succeeded, responses }));
        }
        _ => return Err(Failure::UNEXPECTED),
    };
    let header = Some(Header { revision: revision.cast_signed(), ..Header::default() });
    Ok(match request {
        Request::RequestRange(request) => Response::ResponseRange(RangeResponse {
            header,
            ..range::finish(call, request, found, loan).await?
        }),
        Request::RequestPut(put) => {
            let previous = call.gather(&Keys::One(put.key.clone()), found, loan).await?.pop();
            Response::ResponsePut(PutResponse { header, prev_kv: previous.map(key_value) })
        }
        Request::RequestDeleteRange(delete) => {
            let previous =
                call.gather(&keys_of(&delete.key, &delete.range_end)?, found, loan).await?;
            Response::ResponseDeleteRange(DeleteResponse {
                header,
                deleted: deleted.cast_signed(),
                prev_kvs: previous.into_iter().map(key_value).collect(),
            })
        }
        Request::RequestTxn(_) => return Err(Failure::UNEXPECTED),
    })
}
