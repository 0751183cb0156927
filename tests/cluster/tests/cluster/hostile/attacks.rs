//! Generates slow, oversized, flooding and malformed traffic for one connection.

use rand::RngExt;
use rand_chacha::ChaCha8Rng;
use troika_wire::codec::WIRE_FORMAT;

use crate::random_bytes;
use crate::raw::*;

/// Ten times the limit on streams per connection.
const STREAMS_MAX: u32 = 163_840;
const ANY_WINDOW: u32 = 1 << 30;

pub struct Attack {
    pub transport: Transport,
    pub bytes: Vec<u8>,
}

#[derive(Clone, Copy)]
pub enum Transport {
    /// TLS, with this protocol in ALPN.
    Tls(&'static [u8]),
    /// Raw TCP to the HTTPS port, without a TLS handshake.
    Plain,
    PeerPort,
}

pub struct AttackBuilder<'a> {
    random: &'a mut ChaCha8Rng,
    authorization: String,
}

type AttackFn = fn(&mut AttackBuilder) -> Attack;

pub const KINDS: [(&str, AttackFn); 23] = [
    ("silence", |_| Attack { transport: Transport::Plain, bytes: Vec::new() }),
    ("unfinished handshake", |_| Attack {
        transport: Transport::Plain,
        bytes: unfinished_handshake(),
    }),
    ("strangers among peers", |builder| {
        let channel = builder.pick(&[0, 1, 2, 3, 99, 254]);
        let preamble = [&b"TROIKA"[..], &WIRE_FORMAT.to_be_bytes(), &[channel]].concat();
        let bytes = [preamble, unfinished_handshake()].concat();
        Attack {
            transport: Transport::PeerPort,
            bytes: bytes[..builder.pick(&[0, 9, bytes.len()])].to_vec(),
        }
    }),
    ("ten times a limit", |builder| {
        let (line, headers, body) =
            OVERSIZED_REQUESTS[builder.random.random_range(0..OVERSIZED_REQUESTS.len())]();
        let (authorization, length) = (&builder.authorization, body.len());
        http1(format!(
            "{line} HTTP/1.1\r\nHost: a\r\nAuthorization: {authorization}\r\nContent-Length: {length}\r\n{headers}\r\n{body}"
        ))
    }),
    ("noise", |builder| {
        let transport =
            builder.pick(&[Transport::Plain, Transport::Tls(HTTP1), Transport::Tls(HTTP2)]);
        Attack { transport, bytes: random_bytes(builder.random.random(), 20_000).into() }
    }),
    ("unfinished head", |builder| {
        http1(format!("GET / HTTP/1.1\r\nX: {}", "a".repeat(builder.pick(&[60_000, 655_360]))))
    }),
    ("unread downloads", |builder| {
        let path = builder.page();
        http1(format!("GET {path} HTTP/1.1\r\nHost: a\r\nAccept-Encoding: gzip\r\n\r\n").repeat(50))
    }),
    ("unfinished body", |builder| {
        let (line, length) =
            (builder.write(), builder.pick(&[16_000, 1_500_000, 4_000_000, 40_000_000]));
        let AttackBuilder { authorization, .. } = builder;
        let body = " ".repeat((length - 1).min(1_000_000));
        http1(format!(
            "{line} HTTP/1.1\r\nHost: a\r\nAuthorization: {authorization}\r\nContent-Length: {length}\r\n\r\n{body}"
        ))
    }),
    ("short chunks", |builder| {
        let (line, chunks) = (builder.write(), "1\r\n \r\n".repeat(20_000));
        http1(format!("{line} HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n{chunks}"))
    }),
    ("unread answers", |builder| {
        let block = header_block("GET", builder.page(), &[("accept-encoding", "gzip")]);
        let window = builder.pick(&[0, 1, ANY_WINDOW]);
        builder.streams(window, |id| frame(HEADERS, END_HEADERS | END_STREAM, id, &block))
    }),
    ("cache misses", |builder| {
        let salt: u32 = builder.random.random();
        builder.streams(0, |id| {
            let block = header_block("GET", &format!("/{salt}/{id}"), &[]);
            frame(HEADERS, END_HEADERS | END_STREAM, id, &block)
        })
    }),
    ("unfinished bodies", |builder| {
        let (method, path) = builder.write().split_once(' ').unwrap();
        let block = header_block(method, path, &[("authorization", &builder.authorization)]);
        let body = vec![b' '; builder.pick(&[1, 600, 16_000])];
        builder.streams(0, |id| {
            [frame(HEADERS, END_HEADERS, id, &block), frame(DATA, 0, id, &body)].concat()
        })
    }),
    ("whole bodies", |builder| {
        let block = header_block("POST", "/app/echo", &[]);
        builder.streams(0, |id| {
            let body = frame(DATA, END_STREAM, id, &[b'x'; 16_000]);
            [frame(HEADERS, END_HEADERS, id, &block), body].concat()
        })
    }),
    ("resets", |builder| {
        let block = header_block("GET", builder.page(), &[]);
        builder.streams(ANY_WINDOW, |id| {
            let request = frame(HEADERS, END_HEADERS | END_STREAM, id, &block);
            [request, frame(RESET, 0, id, &[0, 0, 0, 8])].concat()
        })
    }),
    ("repeated headers", |builder| {
        let start = header_block("POST", "/v3/kv/put", &[]);
        let block = [start, literal("a", "", true), vec![0xbe; 3500]].concat();
        builder.streams(0, |id| frame(HEADERS, END_HEADERS, id, &block))
    }),
    ("unfinished headers", |builder| {
        let more = frame(CONTINUATION, 0, 1, &literal("x", &"a".repeat(16_000), false));
        let start = frame(HEADERS, END_STREAM, 1, &header_block("GET", "/", &[]));
        http2(0, [start, more.repeat(builder.pick(&[4, 40]))].concat())
    }),
    ("control frames", |builder| {
        let frames = [frame(PING, 0, 0, &[0; 8]), frame(SETTINGS, 0, 0, &[]), frame(99, 0, 0, &[])];
        http2(0, frames[builder.random.random_range(0..3)].repeat(50_000))
    }),
    ("padding", |_| {
        // Each fragment of the body retains the whole buffer that it was read into.
        let piece = [frame(DATA, 0, 1, &[b' '; 300]), frame(99, 0, 0, &[0; 16_000])].concat();
        let start = frame(HEADERS, END_HEADERS, 1, &header_block("POST", "/v3/kv/put", &[]));
        http2(0, [start, piece.repeat(60)].concat())
    }),
    ("watchers", |builder| {
        let create = watch_request(&vec![b'k'; builder.pick(&[1, 15_000])]);
        builder.grpc("Watch/Watch", &create, 0)
    }),
    ("unread renewals", |builder| {
        builder.grpc("Lease/LeaseKeepAlive", &grpc_frame(&[8, 1]).repeat(100), 0)
    }),
    ("unread values", |builder| {
        builder.grpc("KV/Range", &grpc_frame(&field(1, b"value")), END_STREAM)
    }),
    ("long ranges", |builder| {
        // Every range is different, so none is served from the cache.
        let salt: u32 = builder.random.random();
        builder.calls("KV/Range", END_STREAM, |id| {
            grpc_frame(&[field(1, b"long"), field(2, format!("m{salt}/{id}").as_bytes())].concat())
        })
    }),
    ("malformed calls", |builder| {
        let message = grpc_frame(&random_bytes(builder.random.random(), 200));
        let method = builder.pick(&["KV/Txn", "Lease/LeaseKeepAlive", "Auth/Authenticate", "None"]);
        let too_long = builder.pick(&[false, true]).then_some([0, 0x7f, 0, 0, 0]);
        builder.grpc(method, too_long.as_ref().map_or(&message, |prefix| prefix), END_STREAM)
    }),
];

/// A method with a path, more headers, and a body.
type OversizedRequest = (String, String, String);

const OVERSIZED_REQUESTS: [fn() -> OversizedRequest; 12] = [
    || (format!("GET /{}", "a".repeat(40_960)), String::new(), String::new()),
    || with_header("GET /", "A: b\r\n".repeat(999) + "A: b"),
    || with_header("GET /long.bin", format!("Range: bytes=0-0{}", ",2-9".repeat(160))),
    || with_header("PUT /upload", format!("If: {}", "(Not <a>)".repeat(2560))),
    || with_header("PUT /upload", format!("Idempotency-Key: {}", "k".repeat(2550))),
    || with_body("PROPFIND /", "<a>".repeat(320)),
    || with_body("PROPPATCH /short.bin", format!("<a>{}</a>", "<b/>".repeat(163_840))),
    || with_body("POST /v3/kv/put", format!(r#"{{"key":"{}"}}"#, "aaaa".repeat(218_454))),
    || with_body("POST /v3/kv/put", format!(r#"{{"value":"{}"}}"#, "aaaa".repeat(5 << 20))),
    || {
        let ranges = [r#"{"request_range":{"key":"YQ=="}}"#; 1280].join(",");
        with_body("POST /v3/kv/txn", format!(r#"{{"success":[{ranges}]}}"#))
    },
    || {
        let steps = vec![r#"{"get":{"key":"a"}}"#; 10_000].join(",");
        with_body("POST /_troika/txn", format!(r#"{{"steps":[{steps}]}}"#))
    },
    || with_body("POST /app/echo", "x".repeat(40 << 20)),
];

fn with_header(line: &str, header: String) -> OversizedRequest {
    (line.into(), header + "\r\n", String::new())
}

fn with_body(line: &str, body: String) -> OversizedRequest {
    (line.into(), String::new(), body)
}

/// Starts a ClientHello of the largest size that OpenSSL accepts.
fn unfinished_handshake() -> Vec<u8> {
    [&[22, 3, 1, 0x40, 0, 1, 2, 0, 0][..], &[0; 0x4000 - 4]].concat()
}

/// Generates an attack of the given kind. Half of the attacks use the valid token.
pub fn generate(kind: usize, random: &mut ChaCha8Rng, token: &str) -> Attack {
    let authorization = format!("Bearer {}", if random.random() { token } else { "guess" });
    KINDS[kind].1(&mut AttackBuilder { random, authorization })
}

fn http1(text: String) -> Attack {
    Attack { transport: Transport::Tls(HTTP1), bytes: text.into() }
}

fn http2(window: u32, frames: Vec<u8>) -> Attack {
    Attack { transport: Transport::Tls(HTTP2), bytes: [preface(window), frames].concat() }
}

impl AttackBuilder<'_> {
    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.random.random_range(0..choices.len())]
    }

    fn page(&mut self) -> &'static str {
        self.pick(&["/short.bin", "/long.bin", "/long.txt", "/missing", "/app/long"])
    }

    fn write(&mut self) -> &'static str {
        self.pick(&[
            "POST /v3/auth/authenticate",
            "POST /v3/kv/put",
            "POST /_troika/txn",
            "POST /app/echo",
            "PUT /upload",
            "PROPFIND /",
        ])
    }

    /// Opens many streams, with up to a few megabytes of frames.
    fn streams(&mut self, window: u32, each: impl Fn(u32) -> Vec<u8>) -> Attack {
        let (count, mut frames) =
            (self.pick(&[100, 100, 100, 1000, 1000, STREAMS_MAX]), Vec::new());
        let bytes_max = if count == STREAMS_MAX { 8 << 20 } else { 1 << 20 };
        for id in (1..).step_by(2).take(count as usize) {
            frames.extend(each(id));
            if frames.len() > bytes_max {
                break;
            }
        }
        http2(window, frames)
    }

    fn grpc(&mut self, method: &str, body: &[u8], flags: u8) -> Attack {
        self.calls(method, flags, |_| body.to_vec())
    }

    fn calls(&mut self, method: &str, flags: u8, body: impl Fn(u32) -> Vec<u8>) -> Attack {
        let headers =
            [("content-type", "application/grpc"), ("authorization", &self.authorization)];
        let block = header_block("POST", &format!("/etcdserverpb.{method}"), &headers);
        self.streams(0, |id| {
            [frame(HEADERS, END_HEADERS, id, &block), frame(DATA, flags, id, &body(id))].concat()
        })
    }
}
