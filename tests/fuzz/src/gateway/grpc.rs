//! Fuzzes the body of a gRPC call to etcd's API. The first byte selects the method, and the second
//! the size of the DATA frames.

use super::http2::{DATA, END_HEADERS, END_STREAM, HEADERS, exchange, frame, header_block};

/// Each method with a valid request message.
const METHODS: [(&str, &[u8]); 15] = [
    ("KV/Range", b"\x0a\x01a\x12\x01z\x18\x05\x28\x02\x30\x04"),
    ("KV/Put", b"\x0a\x01a\x12\x01c\x20\x01"),
    ("KV/DeleteRange", b"\x0a\x01a\x12\x01z\x18\x01"),
    ("KV/Txn", b"\x0a\x08\x10\x03\x1a\x01a\x3a\x01b\x12\x08\x12\x06\x0a\x01a\x12\x01c\x1a\x09\x22\x07\x12\x05\x0a\x03\x0a\x01a"),
    ("KV/Compact", b"\x08\x02"),
    ("Watch/Watch", b"\x0a\x0a\x0a\x01a\x12\x01z\x18\x01\x30\x01"),
    ("Lease/LeaseGrant", b"\x08\x0a\x10\x07"),
    ("Lease/LeaseKeepAlive", b"\x08\x07"),
    ("Lease/LeaseTimeToLive", b"\x08\x07\x10\x01"),
    ("Lease/LeaseLeases", b""),
    ("Auth/Authenticate", b"\x0a\x01a\x12\x05owner"),
    ("Cluster/MemberList", b""),
    ("Maintenance/Status", b""),
    ("Maintenance/Alarm", b""),
    // This is last so that `seeds` can skip it: there is no lease to revoke.
    ("Lease/LeaseRevoke", b""),
];

pub fn run(bytes: &[u8]) -> bool {
    let [method, frame_bytes, body @ ..] = bytes else { return false };
    let path = format!("/etcdserverpb.{}", METHODS[usize::from(*method) % METHODS.len()].0);
    let head = header_block("POST", &path, ("content-type", "application/grpc"));
    let mut frames = frame(HEADERS, END_HEADERS, 1, &head);
    for chunk in body.chunks(usize::from(*frame_bytes) + 1) {
        frames.extend(frame(DATA, 0, 1, chunk));
    }
    frames.extend(frame(DATA, END_STREAM, 1, &[]));
    // A call that fails sends only headers.
    exchange(&frames).iter().any(|(kind, payload)| *kind == DATA && !payload.is_empty())
}

pub fn seeds() -> Vec<Vec<u8>> {
    let seed = |(method, (_, message)): (u8, &(&str, &[u8]))| {
        [&[method, u8::MAX, 0], &(message.len() as u32).to_be_bytes()[..], message].concat()
    };
    (0..).zip(&METHODS[..METHODS.len() - 1]).map(seed).collect()
}
