//! etcd's auxiliary calls: authentication, the member list, status and alarms.

use troika_etcd_proto::alarm::Kind;
use troika_etcd_proto::{
    Alarm, AlarmRequest, AlarmResponse, AuthenticateRequest, AuthenticateResponse, Member,
    MemberListResponse, Nothing, StatusResponse, alarm_request,
};
use troika_operations::kv::{KvError, REQUEST_BYTES_MAX};

use super::error::{EtcdError, Result};
use crate::node::Caller;
use crate::node::members::numeric_id;

/// The etcd API version. Clients choose features by it.
const VERSION: &str = "3.5.13";

/// The password is already a token, so no session is kept, and every node accepts it.
pub async fn authenticate(
    caller: &Caller,
    AuthenticateRequest { password: token }: AuthenticateRequest,
) -> Result<AuthenticateResponse> {
    let credential = Some(caller.node.credentials.from_token(token.as_bytes()));
    match (Caller { credential, ..caller.clone() }).summarize().await {
        Ok(summary) => Ok(AuthenticateResponse { header: caller.header(summary.revision), token }),
        Err(EtcdError::Refused(KvError::UnknownToken)) => Err(EtcdError::WRONG_PASSWORD),
        Err(error) => Err(error),
    }
}

pub async fn members(caller: &Caller, _: Nothing) -> Result<MemberListResponse> {
    let header = caller.header(caller.summarize().await?.revision);
    let directory = caller.node.members.addresses.borrow();
    let at = |key| directory.get(key).into_iter();
    let members = caller.node.members.nodes.iter().enumerate().map(|(id, key)| Member {
        id: numeric_id(&key.0),
        name: format!("node-{id}"),
        peer_ur_ls: at(key).map(|at| format!("https://{}", at.peer)).collect(),
        client_ur_ls: at(key).map(|at| at.url.trim_end_matches('/').into()).collect(),
    });
    Ok(MemberListResponse { header, members: members.collect() })
}

pub async fn status(caller: &Caller, _: Nothing) -> Result<StatusResponse> {
    let summary = caller.summarize().await?;
    let (header, own) = (caller.header(summary.revision), caller.node.status.replica.get());
    let executed = own.map_or(0, |own| own.executed);
    Ok(StatusResponse {
        header,
        version: VERSION.into(),
        leader: own.map_or(0, |own| caller.node.members.id_of(own.ordering.leader)),
        raft_index: executed,
        raft_applied_index: executed,
        raft_term: header.map_or(0, |header| header.raft_term),
        db_size: summary.used_bytes.cast_signed(),
        db_size_in_use: summary.used_bytes.cast_signed(),
        db_size_quota: summary.limit_bytes.try_into().unwrap_or(i64::MAX),
    })
}

/// Health checks call this. NOSPACE is reported while the largest request would not fit.
pub async fn alarms(caller: &Caller, request: AlarmRequest) -> Result<AlarmResponse> {
    if request.action != i32::from(alarm_request::Action::Get) {
        return Err(EtcdError::unimplemented("raising or clearing an alarm"));
    }
    let summary = caller.summarize().await?;
    let member_id = caller.node.members.id_of(caller.node.members.me);
    let is_full = summary.used_bytes + REQUEST_BYTES_MAX as u64 > summary.limit_bytes;
    let alarms =
        Vec::from_iter(is_full.then_some(Alarm { member_id, alarm: Kind::Nospace.into() }));
    Ok(AlarmResponse { header: caller.header(summary.revision), alarms })
}
