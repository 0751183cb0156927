//! What clients call on the way: signing in, the members, and a member's status.

use std::cell::RefCell;

use troika_api::Directory;
use troika_etcd_proto::{
    Alarm, AlarmRequest, AlarmResponse, AuthenticateRequest, AuthenticateResponse, Member,
    MemberListResponse, Nothing, StatusResponse, alarm, alarm_request,
};
use troika_operations::kv::{REQUEST_BYTES_MAX, Refusal};
use troika_wire::term::PublicKey;
use troika_wire::{Digest, NodeId};

use super::call::Call;
use super::failure::Failure;

/// Of the API. Clients choose features by it.
const VERSION: &str = "3.5.13";

/// The cluster and its nodes, by the numbers that etcd would have for them.
pub struct Roll {
    pub cluster_id: u64,
    nodes: Vec<PublicKey>,
    pub addresses: RefCell<Directory>,
}

impl Roll {
    pub fn new(cluster: Digest, nodes: Vec<PublicKey>) -> Self {
        Self { cluster_id: number_of(&cluster.0), nodes, addresses: RefCell::default() }
    }

    pub fn id_of(&self, node: NodeId) -> u64 {
        self.nodes.get(node.index()).map_or(0, |key| number_of(&key.0))
    }
}

fn number_of(bytes: &[u8]) -> u64 {
    bytes.first_chunk().copied().map_or(0, u64::from_be_bytes)
}

/// The password is a token already, so no session has to be kept, and every node takes it.
pub async fn authenticate(
    call: &Call,
    AuthenticateRequest { password: token }: AuthenticateRequest,
) -> Result<AuthenticateResponse, Failure> {
    let credential = Some(call.node.credentials.of_token(token.as_bytes()));
    match (Call { credential, ..call.clone() }).summarize().await {
        Ok(summary) => Ok(AuthenticateResponse { header: call.header(summary.revision), token }),
        Err(Failure::Refused(Refusal::UnknownToken)) => Err(Failure::WRONG_PASSWORD),
        Err(failure) => Err(failure),
    }
}

pub async fn members(call: &Call, _: Nothing) -> Result<MemberListResponse, Failure> {
    let header = call.header(call.summarize().await?.revision);
    let directory = call.node.roll.addresses.borrow();
    let members = call.node.roll.nodes.iter().enumerate().map(|(id, key)| Member {
        id: number_of(&key.0),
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

pub async fn status(call: &Call, _: Nothing) -> Result<StatusResponse, Failure> {
    let summary = call.summarize().await?;
    let (header, own) = (call.header(summary.revision), call.node.status.get());
    let executed = own.map_or(0, |own| own.executed);
    Ok(StatusResponse {
        header,
        version: VERSION.into(),
        leader: own.map_or(0, |own| call.node.roll.id_of(own.ordering.leader)),
        raft_index: executed,
        raft_applied_index: executed,
        raft_term: header.map_or(0, |header| header.raft_term),
        db_size: summary.used_bytes.cast_signed(),
        db_size_in_use: summary.used_bytes.cast_signed(),
        db_size_quota: summary.limit_bytes.try_into().unwrap_or(i64::MAX),
    })
}

/// Health checks ask for it. It stands while the longest request would not fit.
pub async fn alarms(call: &Call, request: AlarmRequest) -> Result<AlarmResponse, Failure> {
    if request.action != i32::from(alarm_request::Action::Get) {
        return Err(Failure::unimplemented("raising or clearing an alarm"));
    }
    let summary = call.summarize().await?;
    let full = Alarm {
        member_id: call.node.roll.id_of(call.node.node),
        alarm: alarm::Kind::Nospace.into(),
    };
    let alarms = Vec::from_iter(
        (summary.used_bytes + REQUEST_BYTES_MAX as u64 > summary.limit_bytes).then_some(full),
    );
    Ok(AlarmResponse { header: call.header(summary.revision), alarms })
}
