//! etcd's auxiliary calls: authentication, the member list and the Maintenance service.

use bytes::Bytes;
use hyper::Uri;
use troika_etcd_proto::alarm::Kind;
use troika_etcd_proto::{
    Alarm, AlarmRequest, AlarmResponse, AuthenticateRequest, AuthenticateResponse, Done,
    HashRequest, HashResponse, Member, MemberListResponse, Nothing, StatusResponse, alarm_request,
};
use troika_operations::kv::{KvError, KvOperation, KvOutcome, KvSummary, REQUEST_BYTES_MAX};

use super::error::{EtcdError, Result};
use crate::node::Caller;
use crate::node::connection::ClientPort;
use crate::node::members::numeric_id;

/// The etcd API version. Clients choose features by it.
pub const VERSION: &str = "3.5.13";
pub const CLUSTER_VERSION: &str = "3.5.0";

/// The password is already a token, so no session is kept, and every node accepts it.
pub async fn authenticate(
    caller: &Caller,
    AuthenticateRequest { password: token, .. }: AuthenticateRequest,
) -> Result<AuthenticateResponse> {
    let credential = Some(caller.node.credentials.from_token(token.as_bytes()));
    match (Caller { credential, ..caller.clone() }).summarize().await {
        Ok(summary) => Ok(AuthenticateResponse { header: caller.header(summary.revision), token }),
        Err(EtcdError::Refused(KvError::UnknownToken)) => Err(EtcdError::WRONG_PASSWORD),
        Err(error) => Err(error),
    }
}

/// Clients ask before they sign in, so it needs no token. Without one it leaves out the peer
/// addresses and the revision, and is answered without a quorum.
pub async fn members(caller: &Caller, port: ClientPort) -> Result<MemberListResponse> {
    let summary = summary_if_signed_in(caller).await?;
    let directory = caller.node.members.addresses.borrow();
    let at = |key| directory.get(key).into_iter();
    let own = caller
        .node
        .members
        .nodes
        .get(caller.node.members.me.index())
        .and_then(|key| directory.get(key));
    let own_url = own.map_or("", |own| &own.url);
    let members = caller.node.members.nodes.iter().enumerate().map(|(id, key)| Member {
        id: numeric_id(&key.0),
        name: format!("node-{id}"),
        peer_ur_ls: at(key)
            .filter(|_| summary.is_some())
            .map(|at| format!("https://{}", at.peer))
            .collect(),
        client_ur_ls: at(key).filter_map(|at| client_url(&at.url, own_url, port)).collect(),
    });
    let header = caller.header(summary.map_or(0, |summary| summary.revision));
    Ok(MemberListResponse { header, members: members.collect() })
}

/// Without a token, it has only the version and the leader.
pub async fn status(caller: &Caller, _: Nothing) -> Result<StatusResponse> {
    let (summary, own) = (summary_if_signed_in(caller).await?, caller.node.status.replica.get());
    let header = caller.header(summary.map_or(0, |summary| summary.revision));
    let public = StatusResponse {
        header,
        version: VERSION.into(),
        leader: own.map_or(0, |own| caller.node.members.id_of(own.ordering.leader)),
        raft_term: header.map_or(0, |header| header.raft_term),
        ..StatusResponse::default()
    };
    let (Some(summary), executed) = (summary, own.map_or(0, |own| own.executed)) else {
        return Ok(public);
    };
    let member_id = caller.node.members.id_of(caller.node.members.me);
    Ok(StatusResponse {
        errors: Vec::from_iter(
            is_full(&summary).then(|| format!("memberID:{member_id} alarm:NOSPACE")),
        ),
        raft_index: executed,
        raft_applied_index: executed,
        db_size: summary.used_bytes.cast_signed(),
        db_size_in_use: summary.used_bytes.cast_signed(),
        db_size_quota: summary.limit_bytes.try_into().unwrap_or(i64::MAX),
        ..public
    })
}

/// Health checks call this.
pub async fn alarms(caller: &Caller, request: AlarmRequest) -> Result<AlarmResponse> {
    if request.action != i32::from(alarm_request::Action::Get) {
        let instead = "NOSPACE clears by itself once there is room";
        return Err(EtcdError::unimplemented("raising or clearing an alarm", instead));
    }
    let summary = caller.summarize().await?;
    let member_id = caller.node.members.id_of(caller.node.members.me);
    let alarm = Alarm { member_id, alarm: Kind::Nospace.into() };
    let alarms = Vec::from_iter(is_full(&summary).then_some(alarm));
    Ok(AlarmResponse { header: caller.header(summary.revision), alarms })
}

/// The store gives back space by itself, so there is nothing to do. Scheduled jobs expect success.
pub async fn defragment(caller: &Caller, _: Nothing) -> Result<Done> {
    Ok(Done { header: caller.header(caller.summarize().await?.revision) })
}

pub async fn hash(caller: &Caller, HashRequest { revision }: HashRequest) -> Result<HashResponse> {
    let summary = caller.summarize().await?;
    let revision = u64::try_from(revision).ok().filter(|it| *it > 0).unwrap_or(summary.revision);
    let (mut hash, mut next) = (0u32, Some(Bytes::new()));
    while let Some(after) = next {
        let reply = caller.order_kv(KvOperation::Hash { revision, after }).await?;
        let KvOutcome::Hashed(sum, rest) = reply.outcome else { return Err(EtcdError::UNEXPECTED) };
        (hash, next) = (hash.wrapping_add(sum), rest);
    }
    Ok(HashResponse {
        header: caller.header(summary.revision),
        hash,
        compact_revision: if summary.compacted == 0 { -1 } else { summary.compacted.cast_signed() },
        hash_revision: revision.cast_signed(),
    })
}

/// Whether the largest request would not fit.
pub fn is_full(summary: &KvSummary) -> bool {
    summary.used_bytes + REQUEST_BYTES_MAX as u64 > summary.limit_bytes
}

async fn summary_if_signed_in(caller: &Caller) -> Result<Option<KvSummary>> {
    match caller.credential {
        Some(_) => caller.summarize().await.map(Some),
        None => Ok(None),
    }
}

/// Where a client of `port` finds the node with this HTTPS URL. The two ports are taken to be as far
/// apart there as on this node. Go's client needs the port even if it is 443.
fn client_url(url: &str, own_url: &str, port: ClientPort) -> Option<String> {
    let port_of = |url: &Uri| url.port_u16().unwrap_or(443);
    let offset = match port {
        ClientPort::Https => 0,
        ClientPort::Etcd(own) => own.wrapping_sub(port_of(&own_url.parse().ok()?)),
    };
    let url = url.parse::<Uri>().ok()?;
    Some(format!("https://{}:{}", url.host()?, port_of(&url).wrapping_add(offset)))
}

#[cfg(test)]
mod tests {
    use super::ClientPort::{Etcd, Https};
    use super::client_url;

    #[test]
    fn a_members_url_has_the_port_that_the_client_uses() {
        for (url, own_url, port, expected) in [
            ("https://b.example/", "https://a.example", Https, "https://b.example:443"),
            ("https://[::2]:8443", "https://[::1]:8443", Https, "https://[::2]:8443"),
            ("https://10.0.0.2", "https://10.0.0.1", Etcd(2379), "https://10.0.0.2:2379"),
            ("https://b:8443", "https://a:8443", Etcd(2379), "https://b:2379"),
            ("https://a:8443", "https://a:8453", Etcd(8456), "https://a:8446"),
        ] {
            assert_eq!(client_url(url, own_url, port).unwrap(), expected);
        }
    }
}
