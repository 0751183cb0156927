//! Fuzzes an HTTP/1.1 connection, which starts with a PROXY header if the first byte is odd.

use futures_util::FutureExt;
use hyper::Version;
use troika_https::proxy;

use super::{has_succeeded, request, send};

pub fn run(bytes: &[u8]) -> bool {
    let Some((flags, mut bytes)) = bytes.split_first() else { return false };
    if flags % 2 == 1 && !matches!(proxy::read_client(&mut bytes).now_or_never(), Some(Ok(_))) {
        return false;
    }
    let answers = send(Version::HTTP_11, bytes);
    assert!(answers.is_empty() || answers.starts_with(b"HTTP/1."));
    has_succeeded(&answers)
}

pub fn seeds() -> Vec<Vec<u8>> {
    let owners = [
        ("GET /a.txt?b=%20c", "Range: bytes=0-1,5-,-2\r\nAccept-Encoding: gzip;q=1, *\r\n", ""),
        (
            "GET /folder/",
            "If-Modified-Since: Sun, 06 Nov 1960 08:49:37 GMT\r\nIf-Range: \"a\"\r\n",
            "",
        ),
        (
            "PUT /caf%C3%A9/x.html",
            "Idempotency-Key: \"k\"\r\nIf-None-Match: *\r\nExpect: 100-continue\r\n",
            "a",
        ),
        (
            "PUT /b",
            "Content-Type: text/plain; charset=utf-8\r\nIf-None-Match: W/\"a\", \"b\"\r\n",
            "b",
        ),
        ("DELETE /folder", "", ""),
        ("GET /_troika/access-log?after=1", "", ""),
        ("GET /_troika/site", "", ""),
        ("PATCH /_troika/settings", "", r#"{"access_log":true}"#),
        ("POST /_troika/tokens", "", r#"{"name":"a","access":"write","prefix":"/"}"#),
        ("POST /_troika/site/drafts", "", ""),
    ];
    let others: [&[u8]; 5] = [
        b"\0PUT /c HTTP/1.1\r\nHost: a:1\r\nAuthorization: Basic Om93bmVy\r\nTransfer-Encoding: chunked\r\n\r\n1;x\r\na\r\n0\r\n\r\n",
        b"\0HEAD https://a/a.txt HTTP/1.0\r\n\r\n",
        b"\x01PROXY TCP6 2001:db8::7 2001:db8::1 1000 443\r\nGET /a.txt HTTP/1.1\r\nHost: a\r\n\r\n",
        b"\x01PROXY TCP4 192.0.2.7 192.0.2.1 1000 443\r\nOPTIONS * HTTP/1.1\r\nHost: a\r\n\r\n",
        b"\x01\r\n\r\n\0\r\nQUIT\n\x21\x11\0\x0c\xc0\0\x02\x07\xc0\0\x02\x01\x03\xe8\x01\xbbGET /a.txt HTTP/1.0\r\n\r\n",
    ];
    let owners = owners.map(|(line, headers, body)| {
        [vec![0], request(line.as_bytes(), headers.as_bytes(), body.as_bytes())].concat()
    });
    owners.into_iter().chain(others.map(Vec::from)).collect()
}
