//! The Lock service.

use bytes::Bytes;
use troika_etcd_proto::{DeleteRequest, Done, LockRequest, LockResponse, UnlockRequest};

use super::error::Result;
use super::{keys, queue};
use crate::node::Caller;

pub async fn lock(
    caller: &Caller,
    LockRequest { name, lease }: LockRequest,
) -> Result<LockResponse> {
    let (header, own) = queue::win(caller, &name, lease, Bytes::new()).await?;
    Ok(LockResponse { header, key: own.key })
}

pub async fn unlock(caller: &Caller, UnlockRequest { key }: UnlockRequest) -> Result<Done> {
    let deleted = keys::delete(caller, DeleteRequest { key, ..DeleteRequest::default() }).await?;
    Ok(Done { header: deleted.header })
}
