//! etcd's auxiliary calls: authentication, the member list, status and alarms.

use troika_etcd_proto::{
    Alarm, AlarmRequest, AlarmResponse, AuthenticateRequest, AuthenticateResponse, Member,
    MemberListResponse, Nothing, StatusResponse, alarm, alarm_request,
};
use troika_operations::kv::{KvError, REQUEST_BYTES_MAX};

use super::call::EtcdCall;
use super::error::EtcdError;
use crate::node::members::numeric_id;

/// The etcd API version. Clients choose features by it.
const VERSION: &str = "3.5.13";

/// The password is already a token, so no session is kept, and every node accepts it.
pub async fn authenticate(
    call: &EtcdCall,
    AuthenticateRequest { password: token }: AuthenticateRequest,
) -> Result<AuthenticateResponse, EtcdError> {
    let credential = Some(call.node.credentials.from_token(token.as_bytes()));
    match (EtcdCall { credential, ..call.clone() }).summarize().await {
        Ok(summary) => Ok(AuthenticateResponse { header: call.header(summary.revision), token }),
        Err(EtcdError::Refused(KvError::UnknownToken)) => Err(EtcdError::WRONG_PASSWORD),
        Err(error) => Err(error),
    }
}

pub async fn members(call: &EtcdCall, _: Nothing) -> Result<MemberListResponse, EtcdError> {
    let header = call.header(call.summarize().await?.revision);
    let directory = call.node.members.addresses.borrow();
    let members = call.node.members.nodes.iter().enumerate().map(|(id, key)| Member {
        id: numeric_id(&key.0),
        name: format!("node-{id}"),
        peer_ur_ls: directory.get(key).iter().map(|at| format!("https://{}", at.peer)).collect(),
        client_ur_ls: directory
            .get(key)
            .iter()
            .map(|at| at.url.trim_end_matches('/').into())
            .collect(),
    });
    Ok(MemberListResponse { header, members: members.collect() })
}

pub async fn status(call: &EtcdCall, _: Nothing) -> Result<StatusResponse, EtcdError> {
    let summary = call.summarize().await?;
    let (header, own) = (call.header(summary.revision), call.node.status.replica.get());
    let executed = own.map_or(0, |own| own.executed);
    Ok(StatusResponse {
        header,
        version: VERSION.into(),
        leader: own.map_or(0, |own| call.node.members.id_of(own.ordering.leader)),
        raft_index: executed,
        raft_applied_index: executed,
        raft_term: header.map_or(0, |header| header.raft_term),
        db_size: summary.used_bytes.cast_signed(),
        db_size_in_use: summary.used_bytes.cast_signed(),
        db_size_quota: summary.limit_bytes.try_into().unwrap_or(i64::MAX),
    })
}

/// Health checks call this. NOSPACE is reported while the largest request would not fit.
pub async fn alarms(call: &EtcdCall, request: AlarmRequest) -> Result<AlarmResponse, EtcdError> {
    if request.action != i32::from(alarm_request::Action::Get) {
        return Err(EtcdError::unimplemented("raising or clearing an alarm"));
    }
    let summary = call.summarize().await?;
    let full = Alarm {
        member_id: call.node.members.id_of(call.node.members.me),
        alarm: alarm::Kind::Nospace.into(),
    };
    let alarms = Vec::from_iter(
        (summary.used_bytes + REQUEST_BYTES_MAX as u64 > summary.limit_bytes).then_some(full),
    );
    Ok(AlarmResponse { header: call.header(summary.revision), alarms })
}
