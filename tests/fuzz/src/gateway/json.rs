//! Fuzzes the JSON of the etcd and transaction APIs. Each line is a path, a space and a body.

use hyper::Version;

use super::{contains, has_succeeded, request, send};

pub fn run(bytes: &[u8]) -> bool {
    let post = |line: &[u8]| {
        let (path, body) = line.split_at(memchr::memchr(b' ', line).unwrap_or(line.len()));
        request(&[b"POST ", path].concat(), b"", body)
    };
    let requests: Vec<u8> = bytes.split(|byte| *byte == b'\n').flat_map(post).collect();
    let answers = send(Version::HTTP_11, &requests);
    has_succeeded(&answers) && !contains(&answers, b"\"error\"")
}

pub fn seeds() -> Vec<Vec<u8>> {
    let seeds = [
        r#"/v3/kv/range {"key":"YQ==","range_end":"AA==","limit":"5","sort_order":"DESCEND","sort_target":"VALUE","min_mod_revision":1,"keys_only":null}"#,
        r#"/v3/lease/grant {"TTL":10,"ID":"7"}
/v3/kv/put {"key":"Yg==","value":"","lease":7,"prev_kv":true}
/v3/lease/timetolive {"ID":7,"keys":true}
/v3/lease/keepalive {"ID":7}{"ID":8}
/v3/lease/revoke {"ID":7}
/v3/kv/compaction {"revision":3}"#,
        r#"/v3/kv/txn {"compare":[{"key":"YQ==","target":"MOD","result":"GREATER","mod_revision":0}],"success":[{"request_txn":{"success":[{"request_delete_range":{"key":"YQ==","prev_kv":true}}]}}],"failure":[{"request_range":{"key":"YQ==","revision":1,"count_only":true}}]}"#,
        r#"/v3/watch {"create_request":{"key":"YQ==","start_revision":1,"filters":["NODELETE"],"fragment":true,"watch_id":3}}{"progress_request":{}}{"cancel_request":{"watch_id":3}}"#,
        r#"/v3/auth/authenticate {"name":"a","password":"owner"}"#,
        r#"/_troika/txn {"mode":"optimistic","idle_seconds":10,"steps":[{"get":{"key":"a"}},{"put":{"key":"b","value":"\u00e9"}}]}"#,
        r#"/_troika/txn {"mode":"pessimistic","steps":[{"range":{"prefix":"a","limit":2}},{"delete":{"key":{"base64":"YQ=="}}}]}"#,
    ];
    seeds.map(Vec::from).into()
}
