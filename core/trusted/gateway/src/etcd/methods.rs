//! The methods of etcd's API, by their names in gRPC and in the JSON gateway.

use super::error::EtcdError;
use super::framing::Framing;

/// Clients of etcd 3.3 and before use the last two.
const JSON_PREFIXES: [&str; 3] = ["/v3/", "/v3beta/", "/v3alpha/"];

macro_rules! methods {
    ($($method:ident = $grpc:literal, $($json:literal)|+;)+) => {
        #[derive(Clone, Copy, PartialEq, Eq)]
        pub enum EtcdMethod {
            $($method),+
        }

        impl EtcdMethod {
            pub fn at(framing: Framing, path: &str) -> Option<Self> {
                match (framing, json_route(path)) {
                    (Framing::Grpc, _) => match path.strip_prefix('/')? {
                        $($grpc => Some(Self::$method),)+
                        _ => None,
                    },
                    $((Framing::Json, Some($($json)|+)) => Some(Self::$method),)+
                    (Framing::Json, _) => None,
                }
            }

            /// gRPC's service and method, with a slash between them.
            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$method => $grpc),+
                }
            }
        }
    };
}

methods! {
    Range = "etcdserverpb.KV/Range", "kv/range";
    RangeStream = "etcdserverpb.KV/RangeStream", "kv/rangestream";
    Put = "etcdserverpb.KV/Put", "kv/put";
    DeleteRange = "etcdserverpb.KV/DeleteRange", "kv/deleterange";
    Txn = "etcdserverpb.KV/Txn", "kv/txn";
    Compact = "etcdserverpb.KV/Compact", "kv/compaction";
    Watch = "etcdserverpb.Watch/Watch", "watch";
    LeaseGrant = "etcdserverpb.Lease/LeaseGrant", "lease/grant";
    LeaseKeepAlive = "etcdserverpb.Lease/LeaseKeepAlive", "lease/keepalive";
    LeaseRevoke = "etcdserverpb.Lease/LeaseRevoke", "lease/revoke" | "kv/lease/revoke";
    LeaseTimeToLive = "etcdserverpb.Lease/LeaseTimeToLive", "lease/timetolive" | "kv/lease/timetolive";
    LeaseLeases = "etcdserverpb.Lease/LeaseLeases", "lease/leases" | "kv/lease/leases";
    Authenticate = "etcdserverpb.Auth/Authenticate", "auth/authenticate";
    MemberList = "etcdserverpb.Cluster/MemberList", "cluster/member/list";
    Status = "etcdserverpb.Maintenance/Status", "maintenance/status";
    Alarm = "etcdserverpb.Maintenance/Alarm", "maintenance/alarm";
    Defragment = "etcdserverpb.Maintenance/Defragment", "maintenance/defragment";
    HashKv = "etcdserverpb.Maintenance/HashKV", "maintenance/hashkv";
    Lock = "v3lockpb.Lock/Lock", "lock/lock";
    Unlock = "v3lockpb.Lock/Unlock", "lock/unlock";
    Campaign = "v3electionpb.Election/Campaign", "election/campaign";
    Proclaim = "v3electionpb.Election/Proclaim", "election/proclaim";
    Leader = "v3electionpb.Election/Leader", "election/leader";
    Observe = "v3electionpb.Election/Observe", "election/observe";
    Resign = "v3electionpb.Election/Resign", "election/resign";
}

/// The path below the JSON gateway's prefix.
pub fn json_route(path: &str) -> Option<&str> {
    JSON_PREFIXES.iter().find_map(|prefix| path.strip_prefix(prefix))
}

/// The error for any other path. It says what to use instead.
pub fn not_served(path: &str) -> EtcdError {
    let name = json_route(path).or(path.strip_prefix("/etcdserverpb.")).unwrap_or_default();
    let instead = match name.to_ascii_lowercase().split_once('/') {
        Some(("auth", _)) => "Troika has no users or roles, so use `troika token`",
        Some(("cluster", _)) => "change the members with `troika cluster`",
        Some((_, "snapshot")) => "use `troika backup`",
        Some((_, "hash")) => "use HashKV",
        Some((_, "moveleader" | "transfer-leadership")) => "change the leader in the console",
        Some((_, "downgrade")) => "see docs/operate/upgrades.md",
        _ => "docs/use/etcd.md lists the methods",
    };
    EtcdError::unimplemented(path.get(..200).unwrap_or(path), instead)
}
