//! Fuzzes the frames that follow an HTTP/2 preface.

use hyper::Version;

use super::send;
use crate::keystores::OWNER_TOKEN;

const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0";
const FRAME_HEAD_BYTES: usize = 9;
pub const DATA: u8 = 0;
pub const HEADERS: u8 = 1;
const RESET: u8 = 3;
const SETTINGS: u8 = 4;
const PING: u8 = 6;
const WINDOW_UPDATE: u8 = 8;
const CONTINUATION: u8 = 9;
pub const END_STREAM: u8 = 1;
pub const END_HEADERS: u8 = 4;
/// `:status: 200`, from HPACK's static table.
const STATUS_OK: u8 = 0x88;

pub fn run(bytes: &[u8]) -> bool {
    let answers = exchange(bytes);
    answers.iter().any(|(kind, payload)| *kind == HEADERS && payload.first() == Some(&STATUS_OK))
}

/// Returns the server's frames, each as its type and payload.
pub fn exchange(frames: &[u8]) -> Vec<(u8, Vec<u8>)> {
    let answer = send(Version::HTTP_2, &[PREFACE, frames].concat());
    let mut rest = &answer[..];
    let next = || {
        let (&[a, b, c, kind, ..], after) = rest.split_first_chunk::<FRAME_HEAD_BYTES>()?;
        let payload;
        (payload, rest) = after.split_at_checked(u32::from_be_bytes([0, a, b, c]) as usize)?;
        Some((kind, payload.to_vec()))
    };
    std::iter::from_fn(next).collect()
}

pub fn frame(kind: u8, flags: u8, stream: u32, payload: &[u8]) -> Vec<u8> {
    let length = (payload.len() as u32).to_be_bytes();
    [&length[1..], &[kind, flags], &stream.to_be_bytes(), payload].concat()
}

/// Encodes request headers with the owner's token in HPACK. Each string must be under 127 bytes.
pub fn header_block(method: &str, path: &str, (name, value): (&str, &str)) -> Vec<u8> {
    let bearer = format!("Bearer {OWNER_TOKEN}");
    let start = [(":method", method), (":scheme", "https"), (":authority", "a"), (":path", path)];
    let text = |text: &str| [&[text.len() as u8], text.as_bytes()].concat();
    let headers = start.into_iter().chain([("authorization", &bearer[..]), (name, value)]);
    headers.flat_map(|(name, value)| [vec![0x40], text(name), text(value)].concat()).collect()
}

pub fn seeds() -> Vec<Vec<u8>> {
    let get = header_block("GET", "/a.txt", ("accept-encoding", "gzip"));
    let whole = |stream| frame(HEADERS, END_HEADERS | END_STREAM, stream, &get);
    let seeds = [
        vec![
            frame(HEADERS, END_STREAM, 1, &get[..9]),
            frame(CONTINUATION, END_HEADERS, 1, &get[9..]),
        ],
        vec![
            frame(HEADERS, END_HEADERS, 1, &header_block("PUT", "/b", ("content-length", "2"))),
            frame(DATA, 0, 1, b"a"),
            whole(3),
            frame(DATA, END_STREAM, 1, b"b"),
        ],
        vec![
            frame(SETTINGS, 0, 0, &[0, 4, 0, 0, 0, 1]),
            whole(1),
            frame(PING, 0, 0, &[0; 8]),
            frame(WINDOW_UPDATE, 0, 1, &[0, 0, 0, 9]),
            whole(3),
            frame(RESET, 0, 3, &[0, 0, 0, 8]),
        ],
    ];
    seeds.map(|frames| frames.concat()).into()
}
